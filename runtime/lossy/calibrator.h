// Splits a text into calibration passages and held-out ones, and runs the two calibrations: that of the masks
// (activation sparsity) and that of the precision (each tensor's sensitivity to quantization).
#pragma once

#include "runtime/convert/progress_reporter.h"
#include "runtime/lossy/mask_calibrator.h"
#include "runtime/lossy/precision_calibrator.h"
#include "runtime/platform/signals.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

class Calibrator {
 public:
  static constexpr int kPassageTokens = 256;

  Calibrator(const ModelFile& file, const LoadOptions& options, std::string_view text, ProgressReporter& reporter)
      : file_(file), reporter_(reporter) {
    require_decoder(file.metadata());
    options_.isa = options.isa;
    options_.threads = options.threads;
    options_.batch_threads = options.batch_threads;
    options_.rope = options.rope;
    options_.context = kPassageTokens;
    options_.max_step_tokens = kPassageTokens;
    split_text(Tokenizer(file.metadata()), text);
  }

  // These have the default KV cache type and no memory budget, so that one calibration is valid for any options.
  // The context is one passage, so LongRoPE uses its short factors.
  [[nodiscard]] const LoadOptions& options() const { return options_; }
  [[nodiscard]] const Passages& held_out() const { return held_out_; }

  [[nodiscard]] std::vector<LayerCalibration> masks() const { return run<MaskCalibrator>("Calibrating the masks"); }
  [[nodiscard]] std::map<std::string, TensorCalibration> precision() const {
    return run<PrecisionCalibrator>("Calibrating the precision");
  }

 private:
  static constexpr size_t kMaxPassages = 16, kHeldOutOneIn = 4, kMaxSampleBytes = 4096;
  // Few passages are used as probes, because they go through the model many times.
  static constexpr size_t kProbes = 2;

  // A long text is sampled evenly.
  void split_text(const Tokenizer& tokenizer, std::string_view text) {
    Passages all;
    const bool samples = text.size() > kMaxPassages * kMaxSampleBytes;
    for (size_t i = 0; i < (samples ? kMaxPassages : 1); ++i) {
      const std::string_view part = samples ? text.substr(text.size() / kMaxPassages * i, kMaxSampleBytes) : text;
      const std::vector<Token> tokens = tokenizer.encode(part, false, false);
      for (auto at = tokens.begin(); tokens.end() - at >= kPassageTokens; at += kPassageTokens) {
        all.emplace_back(at, at + kPassageTokens);
        if (tokenizer.adds_bos()) all.back()[0] = tokenizer.bos().value_or(*at);
      }
    }
    if (all.size() < kHeldOutOneIn)
      fail("the text is too short to calibrate on; give at least {} tokens", kHeldOutOneIn * kPassageTokens);
    Passages chosen = sample_evenly(all, kMaxPassages);
    for (size_t i = 0; i < chosen.size(); ++i) {
      Passages& split = (i + 1) % kHeldOutOneIn == 0 ? held_out_ : training_;
      split.push_back(std::move(chosen[i]));
    }
  }

  static Passages sample_evenly(const Passages& passages, size_t max_count) {
    Passages chosen;
    const size_t count = std::min(max_count, passages.size());
    for (size_t i = 0; i < count; ++i) chosen.push_back(passages[i * passages.size() / count]);
    return chosen;
  }

  template <class Method>
  auto run(std::string_view task) const -> decltype(std::declval<Method>().run({}, {}, std::function<void(double)>())) {
    const InterruptScope interrupts;
    const std::function<void(double)> report = [&](double fraction) {
      InterruptScope::throw_if_interrupted();
      reporter_.progress_fraction(task, fraction);
    };
    report(0);
    auto found = Method(file_, options_).run(training_, sample_evenly(training_, kProbes), report);
    report(1);
    return found;
  }

  const ModelFile& file_;
  ProgressReporter& reporter_;
  LoadOptions options_;
  Passages training_, held_out_;
};

}  // namespace ix
