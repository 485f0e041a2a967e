// The calibrate command: writes a model's calibration, and shows what the lossy options gain and lose on held-out text.
#pragma once

#include <chrono>

#include "runtime/cli/lossy.h"
#include "runtime/cli/outputs.h"

namespace ix {

// Twice each value's rank, centred on zero. Equal values share their mean rank.
inline std::vector<double> centred_ranks(std::vector<double> values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  for (double& value : values) {
    const auto [first, end] = std::ranges::equal_range(sorted, value);
    value = double((first - sorted.begin()) + (end - sorted.begin()) - std::ssize(sorted));
  }
  return values;
}

inline double spearman_correlation(const std::vector<double>& first, const std::vector<double>& second) {
  const std::vector<double> a = centred_ranks(first);
  const std::vector<double> b = centred_ranks(second);
  const auto dot = [](const auto& x, const auto& y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); };
  return dot(a, b) / std::max(std::sqrt(dot(a, a) * dot(b, b)), 1.0);
}

class CalibrateCommand {
 public:
  explicit CalibrateCommand(const Options& options)
      : options_(options),
        path_(locate_model(options)),
        model_(options, path_),
        calibrator_(model_.file(), options.load, options.prompt ? *options.prompt : kCalibrationText,
                    model_.reporter()) {}

  void run() {
    const std::filesystem::path output = choose_output();
    const ModelPlan plan(model_.file(), calibrator_.options());
    const bool can_mask = is_maskable(plan);
    // Even floats have use for them, once --fractal has quantized them.
    if (has_dense_ffn(plan)) calibration_.layers = calibrator_.masks();
    calibration_.tensors = calibrator_.precision();
    save(output);
    fmt::print("Wrote {}\n", output.string());

    fmt::print(
        "\nOn {} tokens of held-out text:\n\n| Setting | In memory | Tokens/s | Mean KL divergence | Same top token "
        "|\n|---|--:|--:|--:|--:|\n",
        calibrator_.held_out().size() * (Calibrator::kPassageTokens - InputMask::kDensePositions));
    LoadOptions load = calibrator_.options();
    print_row("plain", model_.file(), load);
    for (const double sparsity : {0.3, 0.45, 0.6}) {
      if (!can_mask) break;
      load.masks = choose_masks(calibration_.layers, plan, sparsity);
      print_row(fmt::format("--sparsity {}", sparsity), model_.file(), load);
    }
    if (const std::optional<PrecisionGoal>& goal = options_.lossy.fractal)
      print_row("--fractal", ModelFile(model_.requantized(model_.recipe(calibration_, *goal))), calibrator_.options());
    print_predictions();
  }

 private:
  // Tells the user why, if the model cannot be masked.
  bool is_maskable(const ModelPlan& plan) try {
    check_maskable(plan);
    return true;
  } catch (const Error& error) {
    model_.reporter().note(error.what());
    if (has_dense_ffn(plan)) model_.reporter().note("Its masks are calibrated all the same, for use with --fractal.");
    return false;
  }

  void save(const std::filesystem::path& output) const {
    const InterruptScope interrupts;  // so that Ctrl-C removes the temporary file
    if (options_.embed) {
      model_.sidecars().write_embedded(calibration_, output);
    } else {
      model_.sidecars().write(calibration_, output);
    }
  }

  // The default is beside the model, but never inside a cache of downloads or conversions, which may be cleared.
  // Whatever could stop the file from being written is checked here, before minutes of calibration.
  [[nodiscard]] std::filesystem::path choose_output() const {
    std::filesystem::path output = options_.output;
    const std::filesystem::path beside = model_.sidecars().beside_model(options_.embed ? "calibrated" : "calibration");
    const bool is_users_folder =
        path_ == options_.model.path && os::is_writable(std::filesystem::absolute(beside).parent_path());
    if (output.empty() && options_.embed && !is_users_folder) fail<UsageError>("--embed needs -o FILE for this model");
    if (output.empty()) output = is_users_folder ? beside : model_.sidecars().in_cache("calibration");
    if (options_.output.empty() && !is_users_folder) make_folders(output.parent_path());
    FileGuard::check_output(output);
    if (!options_.output.empty() || options_.embed) check_gguf_output(output);
    remove_stale_temp_files(output);
    if (!options_.embed && holds_weights(output))
      fail<UsageError>("{} is a model; name another file for the sidecar", output.string());
    const AtomicFile can_be_written(output);
    return output;
  }

  static bool holds_weights(const std::filesystem::path& path) try {
    return !ModelFile(path).tensors().empty();
  } catch (const Error&) {
    return false;
  }

  void print_row(const std::string& setting, const ModelFile& file, const LoadOptions& load) {
    Model model(plan_model(file, load));
    model.load();
    if (!reference_) reference_.emplace(model, calibrator_.held_out(), InputMask::kDensePositions);
    const KlStats loss = reference_->measure(model);
    fmt::print("| {} | {} | {:.1f} | {:.4f} | {:.1f}% |\n", setting, readable_bytes(model.memory().weight_bytes),
               decode_rate(model), std::max(loss.divergence, 0.0), 100 * loss.same_top);
    flush_standard_output();
  }

  // Tokens a second, from the median decode step. It starts after the positions that masks leave dense.
  [[nodiscard]] double decode_rate(const Model& model) const {
    constexpr int kFirst = InputMask::kDensePositions, kSteps = 48;
    const std::span<const Token> tokens = calibrator_.held_out()[0];
    const auto ignore = [](int /*token*/, std::span<float> /*logits*/) {};
    ModelRunner runner(model);
    const ScratchSequence sequence(model, kFirst + kSteps);
    sequence.prefill(runner, tokens.first(kFirst), 0, kFirst, ignore);
    std::vector<double> seconds;
    for (int position = kFirst; position < kFirst + kSteps; ++position) {
      const auto start = std::chrono::steady_clock::now();
      sequence.prefill(runner, tokens.subspan(position, 1), position, 0, ignore);
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::ranges::sort(seconds);
    return 1 / seconds[kSteps / 2];
  }

  void print_predictions() const {
    if (calibration_.tensors.empty()) return;
    fmt::print("\nPredicted for --fractal (give it to calibrate to measure one):\n\n");
    fmt::print("| Mean KL divergence | Weights |\n|--:|--:|\n");
    for (const double loss : {0.004, PrecisionGoal::kDefaultLoss, 0.04, 0.12})
      fmt::print("| {} | {} |\n", loss,
                 readable_bytes(choose_precision(model_.file(), calibration_, {.loss = loss}).bytes));
    std::vector<double> cliffs, sensitivities;
    for (const auto& [name, tensor] : calibration_.tensors) {
      cliffs.push_back(tensor.cliff);
      sensitivities.push_back(tensor.sensitivity / double(model_.file().find(name)->values()));
    }
    fmt::print("\nRank correlation of cliff score and sensitivity for each weight, over {} tensors: {:.2f}\n",
               cliffs.size(), spearman_correlation(cliffs, sensitivities));
  }

  const Options& options_;
  std::filesystem::path path_;
  LossyModel model_;
  Calibrator calibrator_;
  Calibration calibration_;
  std::optional<ReferenceLogits> reference_;
};

}  // namespace ix
