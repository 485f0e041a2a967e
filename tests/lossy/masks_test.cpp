// How --sparsity spends its loss.
#include "runtime/lossy/masks.h"

#include <gtest/gtest.h>

#include "runtime/lossy/score_histogram.h"
#include "tests/support/tiny_model.h"

namespace ix::testing::masks_test {

class Masks : public ::testing::Test {
 protected:
  // Each threshold is its level's fraction, so that a mask tells how much it skips.
  Masks() {
    for (size_t layer = 0; layer < layers.size(); ++layer)
      for (const MaskSite kind : kMaskSites) {
        SiteCalibration& site = layers[layer][kind];
        for (int level = 0; level < SiteCalibration::kLevels; ++level) {
          const auto fraction = float(SiteCalibration::fraction(level));
          site.thresholds.push_back(fraction);
          site.losses.push_back(fraction * fraction * fraction);
        }
      }
  }

  void scale_losses(size_t layer, MaskSite site, float factor) {
    for (float& loss : layers[layer][site].losses) loss *= factor;
  }

  [[nodiscard]] double skipped_share_of_ffns(double sparsity) const {
    const auto masks = choose_masks(layers, plan, sparsity);
    double skipped = 0, all = 0;
    for (size_t layer = 0; layer < layers.size(); ++layer)
      for (const MaskSite site : {MaskSite::GateUp, MaskSite::Down})
        for (const Linear* linear : matrices_at(plan, layer, site)) {
          all += double(file_bytes(linear->matrix));
          skipped += double(file_bytes(linear->matrix)) * (*masks)[layer][site].threshold;
        }
    return skipped / all;
  }

  const ModelPlan plan{tiny_wide_model(), {}};
  std::vector<LayerCalibration> layers{plan.config.layers.size()};
};

TEST_F(Masks, SkipTwoThirdsOfTheSparsity) {
  for (const double sparsity : {0.3, 0.6, 0.9}) {
    EXPECT_GE(skipped_share_of_ffns(sparsity), sparsity * 2 / 3 - 1e-6);
    EXPECT_LT(skipped_share_of_ffns(sparsity), sparsity * 2 / 3 + 0.2);  // one site of four is a large step
  }
}

// With losses that rise steeply, no site stays dense, and a step is one level.
TEST_F(Masks, SkipNoMoreThanTheyMust) {
  for (LayerCalibration& layer : layers)
    for (SiteCalibration& site : layer.all)
      for (float& loss : site.losses) loss = std::pow(loss, 4.0f);
  EXPECT_NEAR(skipped_share_of_ffns(0.9), 0.61, 0.015);
}

TEST_F(Masks, GoWhereTheyLoseLeast) {
  scale_losses(0, MaskSite::GateUp, 100);
  scale_losses(1, MaskSite::Down, 0.01f);
  scale_losses(1, MaskSite::AttentionOut, 0.01f);
  const auto masks = *choose_masks(layers, plan, 0.45);
  EXPECT_FALSE(masks[0][MaskSite::GateUp].exists());
  EXPECT_GT(masks[1][MaskSite::Down].threshold, masks[1][MaskSite::GateUp].threshold);
  EXPECT_TRUE(masks[1][MaskSite::AttentionOut].exists());
  EXPECT_FALSE(masks[0][MaskSite::AttentionOut].exists());
}

TEST_F(Masks, NeverSkipTooLittleToPay) {
  for (const double sparsity : {0.01, 0.1, 0.3}) {
    const auto masks = choose_masks(layers, plan, sparsity);
    for (const LayerMasks& layer : *masks)
      for (const InputMask& mask : layer.all) EXPECT_TRUE(!mask.exists() || mask.threshold > 0.2) << mask.threshold;
  }
}

TEST_F(Masks, OfOtherSizesAreRefused) {
  layers[1][MaskSite::Down].saliency.assign(3, 1);
  EXPECT_THROW(choose_masks(layers, plan, 0.3), Error);
  layers.pop_back();
  EXPECT_THROW(choose_masks(layers, plan, 0.3), Error);
}

TEST(MaskThresholds, DropTheirLevelsFraction) {
  constexpr int kInputs = 4000, kLevel = 12;
  std::mt19937 random(1);
  const std::vector<float> x = normal_floats(random, kInputs);
  SiteCalibration site{.saliency = std::vector<float>(kInputs, 2), .thresholds = {}, .losses = {}};
  const InputMask by_quantile = site.mask_at(kLevel);
  ScoreHistogram histogram;
  for (const float value : x) histogram.add(2 * std::abs(value));
  histogram.choose_thresholds(site);
  for (const auto& [mask, tolerance] : {std::pair{site.mask_at(kLevel), 0.01}, {by_quantile, 0.06}}) {
    std::vector<float> masked(kInputs);
    mask.apply(pick_kernels(""), x.data(), masked.data());
    EXPECT_NEAR(double(std::ranges::count(masked, 0)) / kInputs, SiteCalibration::fraction(kLevel), tolerance);
  }
}

}  // namespace ix::testing::masks_test
