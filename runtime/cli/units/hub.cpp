// Compiles the commands that need the hub or the converter, so that no other file includes those.
#include "runtime/cli/commands.h"
#include "runtime/cli/commands/convert.h"
#include "runtime/cli/commands/trust.h"
#include "runtime/cli/locate.h"
#include "runtime/cli/model_names.h"
#include "runtime/cli/options/modelfile_options.h"

std::filesystem::path ix::locate_model(const Options& options) {
  return obtain_model(options.model, wanted_by(options));
}
ix::ModelFile ix::open_model(const Options& options) {
  return open_trusted(locate_model(options), options.model.trusted);
}
ix::ModelFile ix::open_model(const ModelSource& source) {
  return open_trusted(obtain_model(source, Wanted::ModelOrHead), source.trusted);
}
ix::Options ix::apply_modelfile(const Options& options) { return with_modelfile_options(options); }
void ix::run_pull(const Options& options) { pull_model(options); }
void ix::run_list() { list_models(); }
void ix::run_remove(const Options& options) { remove_model(options); }
void ix::run_convert(const Options& options) { convert_model(options); }
void ix::run_sign(const Options& options) { sign_model(options); }
void ix::run_verify(const Options& options) { verify_model(options); }

bool ix::names_another_model(const std::string& name, const ModelSource& source, const std::filesystem::path& file) {
  return is_another_local_model(name, source, file);
}

void ix::requantize(const ModelFile& file, const QuantRecipe& recipe, const std::filesystem::path& output,
                    int threads) {
  TransferProgress progress;
  Converter(nullptr, recipe, threads, progress).convert(file, output);
}
