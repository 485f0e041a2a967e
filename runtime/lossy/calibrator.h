// Cuts a text into passages to learn from and passages to be judged on, and runs the two calibrations.
#pragma once

#include "runtime/hub/reporter.h"
#include "runtime/lossy/mask_calibrator.h"
#include "runtime/lossy/precision_calibrator.h"
#include "runtime/platform/signals.h"
#include "runtime/text/tokenizer.h"

namespace ix {

class Calibrator {
 public:
  static constexpr int kPassageTokens = 256;

  Calibrator(const ModelFile& file, const LoadOptions& options, std::string_view text, Reporter& reporter)
      : file_(file), reporter_(reporter) {
    require_decoder(file.metadata());
    options_.isa = options.isa, options_.threads = options.threads, options_.batch_threads = options.batch_threads;
    options_.context = options_.chunk = kPassageTokens, options_.rope = options.rope;
    cut(Tokenizer(file.metadata()), text);
  }

  // With a plain cache and no budget, so that the same calibration serves any options. The context is a passage's, so
  // LongRoPE has its short factors here.
  [[nodiscard]] const LoadOptions& options() const { return options_; }
  [[nodiscard]] const Passages& held_out() const { return held_out_; }

  [[nodiscard]] std::vector<LayerCalibration> masks() const { return run<MaskCalibrator>("Calibrating the masks", 3); }
  [[nodiscard]] std::map<std::string, TensorCalibration> precision() const {
    return run<PrecisionCalibrator>("Calibrating the precision", 2);
  }

 private:
  static constexpr size_t kMostPassages = 40, kHeldOutOneIn = 4, kMostSampleBytes = 4096;

  // A long text is sampled evenly.
  void cut(const Tokenizer& tokenizer, std::string_view text) {
    Passages all;
    const bool samples = text.size() > kMostPassages * kMostSampleBytes;
    for (size_t i = 0; i < (samples ? kMostPassages : 1); ++i) {
      const std::string_view part = samples ? text.substr(text.size() / kMostPassages * i, kMostSampleBytes) : text;
      const std::vector<Token> tokens = tokenizer.encode(part, false, false);
      for (auto at = tokens.begin(); tokens.end() - at >= kPassageTokens; at += kPassageTokens) {
        all.emplace_back(at, at + kPassageTokens);
        if (tokenizer.adds_bos()) all.back()[0] = tokenizer.bos().value_or(*at);
      }
    }
    if (all.size() < kHeldOutOneIn)
      fail("the text is too short to calibrate on; give at least {} tokens", kHeldOutOneIn * kPassageTokens);
    size_t index = 0;
    for (std::vector<Token>& passage : spread(all, kMostPassages))
      (++index % kHeldOutOneIn == 0 ? held_out_ : learning_).push_back(std::move(passage));
  }

  static Passages spread(const Passages& passages, size_t most) {
    Passages chosen;
    const size_t count = std::min(most, passages.size());
    for (size_t i = 0; i < count; ++i) chosen.push_back(passages[i * passages.size() / count]);
    return chosen;
  }

  template <class Kind>
  auto run(std::string_view task, size_t probes) const
      -> decltype(std::declval<Kind>().run({}, {}, std::function<void(double)>())) {
    const InterruptScope interrupts;
    const std::function<void(double)> advance = [&](double share) {
      InterruptScope::throw_if_interrupted();
      reporter_.advance(task, share);
    };
    advance(0);
    auto found = Kind(file_, options_).run(learning_, spread(learning_, probes), advance);
    advance(1);
    return found;
  }

  const ModelFile& file_;
  Reporter& reporter_;
  LoadOptions options_;
  Passages learning_, held_out_;
};

}  // namespace ix
