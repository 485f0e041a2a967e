#include "runtime/cli/calibrate.h"

namespace ix {

void run_calibrate(const Options& options) { CalibrateCommand(options).run(); }
Options prepare_lossy(const Options& options) { return with_lossy_choices(options); }

Recipe fractal_recipe(const Options& options, const std::filesystem::path& model_path) {
  LossyModel model(options, model_path);
  return model.recipe(model.calibration(CalibrationPart::Precision), *options.lossy.fractal);
}

}  // namespace ix
