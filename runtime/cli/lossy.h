// Makes a model ready for --sparsity and --fractal: finds or makes its calibration, its masks and its requantized copy.
#pragma once

#include "runtime/cli/commands.h"
#include "runtime/cli/commands/trust.h"
#include "runtime/cli/terminal/transfer_progress.h"
#include "runtime/convert/quant_recipe.h"
#include "runtime/lossy/calibration_text.h"
#include "runtime/lossy/calibrator.h"
#include "runtime/lossy/joint_goal.h"
#include "runtime/lossy/sidecars.h"
#include "runtime/session/loader.h"

namespace ix {

class LossyModel {
 public:
  LossyModel(const Options& options, const std::filesystem::path& path)
      : options_(options), path_(path), file_(open_trusted(path, options.model.trusted)) {}

  [[nodiscard]] const ModelFile& file() const { return file_; }
  [[nodiscard]] const Sidecars& sidecars() const { return sidecars_; }
  [[nodiscard]] ProgressReporter& reporter() { return progress_; }

  Calibration calibration(CalibrationPart part) {
    if (const std::vector<std::string>& keys = options_.model.trusted; !keys.empty()) {
      const auto verify = [&](const MappedFile& sidecar) { Signature({&sidecar, 1}).verify(keys); };
      if (auto found = sidecars_.find(part, options_.lossy.calibration, verify)) return *found;
      fail("--trust needs a signed calibration; run `inference-x calibrate`, and sign what it writes");
    }
    if (auto found = sidecars_.find(part, options_.lossy.calibration)) return *found;
    const std::filesystem::path path = sidecars_.in_cache(part);
    const FileLock lock = lock_for(path);
    // Another process may have made it while this one waited for the lock.
    if (auto found = sidecars_.find(part, options_.lossy.calibration)) return *found;
    progress_.note(fmt::format(
        "For {}, this model has no calibration yet, so one is made now and kept; see `inference-x calibrate --help`.",
        part == CalibrationPart::Masks ? "--sparsity" : "--fractal"));
    const Calibrator calibrator(file_, options_.load, kCalibrationText, progress_);
    Calibration made;
    if (part == CalibrationPart::Masks) {
      made.layers = calibrator.masks();
    } else {
      made.tensors = calibrator.precision();
    }
    sidecars_.write(made, path);
    return made;
  }

  QuantRecipe recipe(const Calibration& calibration, const PrecisionGoal& asked) {
    const PrecisionGoal goal = resolve_goal(asked);
    const PrecisionMap map = choose_precision(file_, calibration, goal);
    if (goal.bytes > 0 && map.bytes > goal.bytes)
      fail("at its coarsest this model is still {} too large for that; allow more, or use a smaller model",
           readable_bytes(map.bytes - goal.bytes));
    progress_.note(fmt::format("fractal precision: {} instead of {}, for a predicted KL divergence of {:.4f}",
                               readable_bytes(map.bytes), readable_bytes(tensor_bytes()), map.loss));
    return {map.types, calibration.importance()};
  }

  // The path of the cached copy with these types, which is made if need be; or of the model itself if nothing changes.
  std::filesystem::path requantized(const QuantRecipe& recipe) {
    namespace fs = std::filesystem;
    if (recipe.types.empty()) return path_;
    Digest digest;
    // The hash of the model leaves out its metadata, which the copy has too.
    for (const auto& [key, value] : file_.stored_metadata().entries()) digest.add(key).add(value.bytes);
    for (const auto& [name, type] : recipe.types) digest.add(name).add(type_info(type).name);
    for (const auto& [name, values] : recipe.importance) digest.add(values.data(), values.size() * sizeof(float));
    const fs::path path = sidecars_.in_cache(kCopyPrefix + digest.finish().substr(0, 16));
    const FileLock lock = lock_for(path);
    if (!fs::exists(path)) {
      evict_old_copies(path.parent_path());
      requantize(file_, recipe, path, options_.load.threads);
    }
    // The lock file records the last use. The copy's own time must not change: it is part of the disk cache's keys.
    fs::last_write_time(path.string() + ".lock", fs::file_time_type::clock::now());
    return path;
  }

  // For --fractal with masks. The model's own calibration serves its requantized copy too.
  void requantize_and_mask(Options& ready) {
    const LossyOptions& lossy = options_.lossy;
    const ModelPlan source(file_, options_.load);
    require_dense_ffn(source);
    Calibration both = calibration(CalibrationPart::Precision);
    both.layers = calibration(CalibrationPart::Masks).layers;
    JointGoal goal{resolve_goal(*lossy.fractal), {}};
    if (lossy.masks_follow_fractal) goal = share_goal(source, both, goal.precision);
    ready.model.located = requantized(recipe(both, goal.precision)).string();

    const ModelFile copy(ready.model.located);
    const ModelPlan plan(copy, options_.load);
    check_maskable(plan);
    const MaskPlanner planner(both.layers, plan);
    const auto prices = lossy.masks_follow_fractal ? goal.masks : planner.prices_for(lossy.sparsity);
    ready.load.masks = planner.masks_at(prices);
    const auto skipped = size_t(planner.skipped_bytes_at(prices));
    if (skipped == 0) return progress_.note("masks: none, since the types save more for the same loss");
    progress_.note(fmt::format("masks: a token skips {} of the weights, for a predicted KL divergence of {:.4f} more",
                               readable_bytes(skipped), planner.loss_at(prices)));
  }

 private:
  static constexpr const char* kCopyPrefix = "map-";
  static constexpr size_t kMaxCopies = 3;  // as many as `--fractal auto` chooses from

  FileLock lock_for(const std::filesystem::path& path) {
    return {path.string() + ".lock",
            [&] { progress_.note("Waiting for another process that is preparing this model"); }};
  }

  static void evict_old_copies(const std::filesystem::path& folder) {
    std::multimap<std::filesystem::file_time_type, std::filesystem::path> by_use;
    std::error_code gone;
    for (const auto& entry : std::filesystem::directory_iterator(folder))
      if (entry.path().filename().string().starts_with(kCopyPrefix) && entry.path().extension() == ".gguf")
        by_use.emplace(std::filesystem::last_write_time(entry.path().string() + ".lock", gone), entry.path());
    while (by_use.size() >= kMaxCopies) {
      std::filesystem::remove(by_use.begin()->second, gone);
      by_use.erase(by_use.begin());
    }
  }

  [[nodiscard]] size_t tensor_bytes() const {
    size_t bytes = 0;
    for (const Tensor& tensor : file_.tensors()) bytes += tensor.data.size();
    return bytes;
  }

  // Turns `auto` into a loss, and "as precise as fits" into a size.
  PrecisionGoal resolve_goal(const PrecisionGoal& goal) {
    if (goal.follows_query) {
      const double complexity =
          query_complexity(Tokenizer(file_.metadata()).encode(options_.prompt.value_or(""), false, false));
      progress_.note(fmt::format("the query's complexity is {:.2f}", complexity));
      return goal_for_complexity(complexity);
    }
    if (!goal.fits_ram || options_.load.ram == 0) return goal;
    const size_t room = MemoryLedger(options_.load).room_for_tensors(file_, tensor_bytes(), options_.lossy.has_masks());
    return {.bytes = std::max<size_t>(room, 1)};  // 0 would mean no limit
  }

  const Options& options_;
  std::filesystem::path path_;
  ModelFile file_;
  Sidecars sidecars_{file_, path_};
  TransferProgress progress_;
};

inline Options with_lossy_choices(const Options& options) {
  Options ready = options;
  const LossyOptions& lossy = options.lossy;
  if (!lossy.has_masks() && !lossy.fractal) return ready;
  ready.model.located = locate_model(options).string();
  // A requantized copy lies in the cache, away from the projector.
  if (ready.found_mmproj.empty()) ready.found_mmproj = projector_beside(ready.model.located).value_or("").string();
  LossyModel model(options, ready.model.located);
  if (!lossy.fractal) {
    ready.load = with_sparsity(model.file(), options.load, lossy.sparsity,
                               [&] { return model.calibration(CalibrationPart::Masks); });
  } else if (lossy.has_masks()) {
    model.requantize_and_mask(ready);
  } else {
    ready.model.located =
        model.requantized(model.recipe(model.calibration(CalibrationPart::Precision), *lossy.fractal)).string();
  }
  return ready;
}

}  // namespace ix
