// Activation sparsity (--sparsity): chooses from a calibration which matrices to mask, and how much.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/lossy/calibration.h"
#include "runtime/lossy/saliency.h"
#include "runtime/model/model_plan.h"

namespace ix {

// The matrices that a mask at this site would serve. There are none in a layer of experts, which are sparse already.
inline std::vector<const Linear*> matrices_at(const ModelPlan& model, size_t layer, MaskSite site) {
  if (model.config.layers[layer].has_experts) return {};
  return model.weights().layers[layer].readers_of(site);
}

inline bool lies_in(const Matrix& matrix, const Tensor& tensor) {
  return uintptr_t(matrix.data) - uintptr_t(tensor.data.data()) < tensor.data.size();
}

inline bool has_dense_ffn(const ModelPlan& model) {
  return std::ranges::any_of(model.config.layers,
                             [](const LayerConfig& layer) { return layer.has_ffn() && !layer.has_experts; });
}

inline void require_dense_ffn(const ModelPlan& model) {
  if (!has_dense_ffn(model))
    fail("--sparsity cannot be used with this model: its FFNs are experts, which are sparse already");
}

// Throws unless some FFN can be masked.
inline void check_maskable(const ModelPlan& model) {
  require_dense_ffn(model);
  TensorType type = TensorType::F32;
  for (size_t layer = 0; layer < model.config.layers.size(); ++layer)
    for (const Linear* down : matrices_at(model, layer, MaskSite::Down)) {
      type = down->matrix.type;
      if (model.kernels.code_bits(type) > 0) return;
    }
  fail("--sparsity cannot be used with this model: ffn_down in {} cannot be masked; use a Q4_K_M or Q8_0 file",
       type_info(type).name);
}

// A price is KL divergence for each byte that decode is spared. Returns the two on either side of where `is_too_low`
// turns false.
template <class Test>
std::pair<double, double> bracket_price(const Test& is_too_low) {
  double low = 1e-30, high = 1e10;
  while (high > low * 1.0001) {
    const double middle = std::sqrt(low * high);
    (is_too_low(middle) ? low : high) = middle;
  }
  return {low, high};
}

// Spends the loss where it saves the most reading: at a price, each site takes the level that is the best bargain.
class MaskPlanner {
 public:
  struct Prices {
    double ffn, attention;
  };

  // The first two must outlive it. `new_types` are those that some tensors are about to get.
  MaskPlanner(const std::vector<LayerCalibration>& layers, const ModelPlan& model,
              const std::map<std::string, TensorType>& new_types = {})
      : model_(model) {
    // A valid checksum does not show who wrote the file, so its sizes are checked before they are used as indices.
    if (layers.size() != model.config.layers.size()) fail(kMisfit);
    for (size_t layer = 0; layer < layers.size(); ++layer)
      for (const MaskSite site : kMaskSites) add_site({layer, site, &layers[layer][site]}, new_types);
  }

  // The lowest prices at which two thirds of `sparsity` of the FFNs' weights are skipped. That is as if the fraction
  // `sparsity` of two of an FFN's three matrices were.
  [[nodiscard]] Prices prices_for(double sparsity) const {
    double most = 0;
    for (const Site& site : sites_)
      if (is_in_ffn(site.kind)) most += site.bytes * SiteCalibration::fraction(SiteCalibration::kLevels - 1);
    if (most == 0) fail(kMisfit);
    const double wanted = std::min(sparsity * 2 / 3 * ffn_bytes_, kReachable * most);
    const double price = bracket_price([&](double tried) { return skipped_bytes_at({tried, 0}) < wanted; }).second;
    return {price, price * kAttentionDiscount};
  }

  // The skipped weights' share of the file. Their scales count too, though those are read all the same.
  [[nodiscard]] double skipped_bytes_at(Prices prices) const {
    double skipped = 0;
    for (const Site& site : sites_) skipped += site.bytes * SiteCalibration::fraction(level_at(site, prices));
    return skipped;
  }

  // The predicted KL divergence.
  [[nodiscard]] double loss_at(Prices prices) const {
    double loss = 0;
    for (const Site& site : sites_) loss += site.calibration->losses[level_at(site, prices)];
    return loss;
  }

  [[nodiscard]] std::shared_ptr<const std::vector<LayerMasks>> masks_at(Prices prices) const {
    auto masks = std::make_shared<std::vector<LayerMasks>>(model_.config.layers.size());
    for (const Site& site : sites_) {
      const int level = level_at(site, prices);
      if (level == 0) continue;
      InputMask& mask = (*masks)[site.layer][site.kind];
      mask = site.calibration->mask_at(level);
      if (!mask.exists()) mask.saliency = column_saliency(matrices_at(model_, site.layer, site.kind), kSampledRows);
    }
    return masks;
  }

 private:
  static constexpr const char* kMisfit =
      "the calibration does not fit the model's layers; run `inference-x calibrate` again";
  static constexpr int kSampledRows = 256;  // for a saliency that is measured at each start
  // Where some matrices' formats have no kernel, the others do not make up for all of it: the model would break.
  static constexpr double kReachable = 0.7;
  // What the sparse GEMV costs, in the bytes that a dense one would read meanwhile: it reads a little slower, and each
  // run has a start.
  static constexpr double kSlowdown = 1.1, kBytesToStartRun = 256;
  // --sparsity counts only the FFN, so whatever attention loses comes on top. It has to be a much better bargain.
  static constexpr double kAttentionDiscount = 0.1;

  struct Site {
    size_t layer;
    MaskSite kind;
    const SiteCalibration* calibration;
    double bytes = 0;       // of its matrices, in the file
    double live_bytes = 0;  // the part of their cost that a mask can skip
    double scale_bytes = 0;
  };

  void add_site(Site site, const std::map<std::string, TensorType>& new_types) {
    const std::vector<const Linear*> matrices = matrices_at(model_, site.layer, site.kind);
    bool has_kernels = !matrices.empty();
    for (const Linear* linear : matrices) {
      Matrix matrix = linear->matrix;
      for (const Tensor& tensor : model_.file.tensors())
        if (lies_in(matrix, tensor) && new_types.contains(tensor.name)) matrix.type = new_types.at(tensor.name);
      const double code_bytes = multiply_adds(matrix) * model_.kernels.code_bits(matrix.type) / 8;
      has_kernels = has_kernels && code_bytes > 0;
      site.bytes += double(file_bytes(matrix));
      const double runs = double(matrix.columns) * ceil_div(matrix.rows, kBandRows);
      site.live_bytes += code_bytes + std::min(kBytesToStartRun * runs, code_bytes / 2);
      site.scale_bytes += double(file_bytes(matrix)) - code_bytes;
    }
    if (is_in_ffn(site.kind)) ffn_bytes_ += site.bytes;
    if (!has_kernels) return;
    // Version 1 has nothing for attention, nor for a layer whose down projection had no kernel.
    if (site.calibration->losses.empty()) return;
    if (!site.calibration->fits(matrices[0]->matrix.columns)) fail(kMisfit);
    sites_.push_back(site);
  }

  // 0 leaves it dense, and so does any level that would make it slower. This rule counts bytes and times nothing, so
  // the masks are the same on every machine.
  [[nodiscard]] int level_at(const Site& site, Prices prices) const {
    const double price = is_in_ffn(site.kind) ? prices.ffn : prices.attention;
    int best = 0;
    double best_profit = 0;
    for (int level = 1; level < SiteCalibration::kLevels; ++level) {
      const double cost = (site.scale_bytes + site.live_bytes * (1 - SiteCalibration::fraction(level))) * kSlowdown;
      const double profit = price * (site.bytes - cost) - site.calibration->losses[level];
      if (profit <= best_profit) continue;
      best = level;
      best_profit = profit;
    }
    return best;
  }

  const ModelPlan& model_;
  std::vector<Site> sites_;
  double ffn_bytes_ = 0;
};

inline std::shared_ptr<const std::vector<LayerMasks>> choose_masks(const std::vector<LayerCalibration>& layers,
                                                                   const ModelPlan& model, double sparsity) {
  const MaskPlanner planner(layers, model);
  return planner.masks_at(planner.prices_for(sparsity));
}

}  // namespace ix
