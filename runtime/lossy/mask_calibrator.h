// Calibrates activation sparsity. For each site it measures the inputs' saliency, chooses the threshold of each level,
// and estimates the KL divergence that the level causes.
#pragma once

#include "runtime/lossy/layer_probe.h"
#include "runtime/lossy/masks.h"
#include "runtime/lossy/score_histogram.h"

namespace ix {

class MaskCalibrator {
 public:
  // The matrices keep the dense layout, in which a mask only zeroes their inputs. So any format can be calibrated.
  MaskCalibrator(const ModelFile& file, const LoadOptions& options) : model_(file, options) {
    layers_.resize(model_.config.layers.size());
    for (int layer = 0; layer < std::ssize(layers_); ++layer)
      for (const MaskSite kind : kMaskSites)
        if (!matrices_at(model_, layer, kind).empty()) sites_.push_back({layer, kind, &layers_[layer][kind]});
    run_in_parallel(model_.max_threads(), [&](int index, int count) {
      for (size_t i = index; i < sites_.size(); i += count)
        sites_[i].found->saliency = column_saliency(matrices_at(model_, sites_[i].layer, sites_[i].kind), INT32_MAX);
    });
    model_.load();
  }

  // The thresholds come from `passages`, and the KL divergences from `probes`. Calls report(fraction done) at times.
  template <class Report>
  std::vector<LayerCalibration> run(const Passages& passages, const Passages& probes, const Report& report) {
    constexpr double kThresholdsShare = 0.2;  // of the time
    choose_thresholds(passages, [&](double done) { report(kThresholdsShare * done); });
    LayerProbe probe(model_, probes, InputMask::kDensePositions);
    for (int layer = 0; layer < std::ssize(layers_); ++layer) {
      report(kThresholdsShare + (1 - kThresholdsShare) * probe.progress(layer));
      for (const Site& site : sites_)
        if (site.layer == layer) measure_error(site, probe);
      probe.finish_layer(layer);
    }
    for (const Site& site : sites_) scale_losses(site, probe.cost(site.layer));
    return layers_;
  }

 private:
  struct Site {
    int layer;
    MaskSite kind;
    SiteCalibration* found;
  };

  // Near the levels that get used. Down's inputs have the heaviest tails, so they take the most.
  static constexpr BySite<int> kProbedLevels = {{12, 18, 14, 26}};

  static void scale_losses(const Site& site, double factor) {
    for (float& loss : site.found->losses) loss = float(loss * factor);
  }

  template <class Report>
  void choose_thresholds(const Passages& passages, const Report& report) {
    std::map<const Linear*, size_t> site_of;
    for (size_t i = 0; i < sites_.size(); ++i) site_of[matrices_at(model_, sites_[i].layer, sites_[i].kind)[0]] = i;
    std::vector<ScoreHistogram> histograms(sites_.size());
    observe_inputs(model_, passages, InputMask::kDensePositions, report,
                   [&](const Linear& linear, std::span<const float> input) {
                     const auto found = site_of.find(&linear);
                     if (found == site_of.end()) return;
                     const std::vector<float>& saliency = sites_[found->second].found->saliency;
                     ScoreHistogram& histogram = histograms[found->second];
                     for (size_t i = 0; i < input.size(); ++i) histogram.add(std::abs(input[i]) * saliency[i]);
                   });
    for (size_t i = 0; i < sites_.size(); ++i) histograms[i].choose_thresholds(*sites_[i].found);
  }

  // The error is taken to be proportional to the squared scores that are dropped, so one probe scales all the levels.
  void measure_error(const Site& site, LayerProbe& probe) {
    const std::vector<float>& energies = site.found->losses;
    int level = kProbedLevels[site.kind];
    while (energies[level] == 0 && level + 1 < SiteCalibration::kLevels) ++level;  // most inputs may be zero anyway
    const InputMask mask = site.found->mask_at(level);
    Linear& linear = *model_.changeable_weights().layers[site.layer].readers_of(site.kind)[0];
    linear.mask = &mask;
    const double error = probe.measure_error(site.layer);
    linear.mask = nullptr;
    if (energies[level] > 0) scale_losses(site, std::max(error, 1e-12) / energies[level]);
  }

  Model model_;
  std::vector<LayerCalibration> layers_;
  std::vector<Site> sites_;
};

}  // namespace ix
