// Activation sparsity: the inputs of a projection that do little for a token are set to zero, so that decode need not
// read their weights. The method is TEAL's, with WINA's weighting by the columns' norms. Unlike in
// those, the matrices that read one input share one mask, so that they stay fused.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/kernel_table.h"

namespace ix {

// The inputs in a layer that can be masked. Each is read by one to three matrices.
enum class MaskSite { Qkv, AttentionOut, GateUp, Down };
inline constexpr std::array kMaskSites = {MaskSite::Qkv, MaskSite::AttentionOut, MaskSite::GateUp, MaskSite::Down};

constexpr bool is_in_ffn(MaskSite site) { return site == MaskSite::GateUp || site == MaskSite::Down; }

// A value for each of a layer's sites.
template <class T>
struct BySite {
  std::array<T, kMaskSites.size()> all = {};

  T& operator[](MaskSite site) { return all[static_cast<size_t>(site)]; }
  const T& operator[](MaskSite site) const { return all[static_cast<size_t>(site)]; }
};

// An input's score is its magnitude times its saliency.
struct InputMask {
  static constexpr int kDensePositions = 64;  // the first tokens are attention sinks, so they are never masked

  std::vector<float> saliency;  // [input]: what a unit of it adds to the output. Empty: the matrices stay dense
  float threshold = 0;          // lower scores are masked
  float quantile = 0;           // if positive, each token's threshold is this quantile of its own scores instead

  [[nodiscard]] bool exists() const { return !saliency.empty(); }

  // `out` may be `in`.
  void apply(const KernelTable& kernels, const float* in, float* out) const {
    const float lowest = quantile > 0 ? score_at_quantile(in) : threshold;
    kernels.mask(in, saliency.data(), lowest, static_cast<int>(saliency.size()), out);
  }

 private:
  // From an even sample, which is within a few percent and takes a few microseconds.
  [[nodiscard]] float score_at_quantile(const float* in) const {
    std::array<float, 512> scores = {};
    const size_t count = std::min(scores.size(), saliency.size());
    for (size_t i = 0; i < count; ++i) {
      const size_t input = i * saliency.size() / count;
      scores[i] = std::fmax(std::abs(in[input]) * saliency[input], 0.0f);  // a NaN would not sort
    }
    float* wanted = &scores[static_cast<size_t>(quantile * float(count))];
    std::nth_element(scores.data(), wanted, scores.data() + count);
    return *wanted;
  }
};

using LayerMasks = BySite<InputMask>;

}  // namespace ix
