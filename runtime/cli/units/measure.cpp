// Compiles the commands that measure or inspect a model. They share the forward pass and the tokenizers.
#include "runtime/cli/commands/bench.h"
#include "runtime/cli/commands/calibrate.h"
#include "runtime/cli/commands/inspect.h"
#include "runtime/cli/commands/perplexity.h"
#include "runtime/cli/commands/tokenize.h"

namespace ix {

void run_bench(const Options& options) { print_benchmarks(options); }
void run_inspect(const Options& options) { print_inspection(options); }
void run_tokenize(const Options& options) { print_tokens(options); }
void run_perplexity(const Options& options) { Perplexity(options).run(); }
void run_calibrate(const Options& options) { CalibrateCommand(options).run(); }
Options prepare_lossy(const Options& options) { return with_lossy_choices(options); }

QuantRecipe fractal_recipe(const Options& options, const std::filesystem::path& model_path) {
  LossyModel model(options, model_path);
  return model.recipe(model.calibration(CalibrationPart::Precision), *options.lossy.fractal);
}

}  // namespace ix
