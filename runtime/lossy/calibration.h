// The statistics that calibration measures for activation sparsity and for mixed-precision quantization, and their
// stored form: GGUF keys, in a sidecar file or in the model itself.
#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/digest.h"
#include "core/importance.h"
#include "runtime/model/input_mask.h"
#include "runtime/model/model_hash.h"

namespace ix {

// For the mask at one site of a layer. Without losses, the site cannot be masked.
struct SiteCalibration {
  // A level masks a fraction of the inputs, from none to 95%.
  static constexpr int kLevels = 39;
  static constexpr double fraction(int level) { return level * 0.025; }

  std::vector<float> saliency;    // as InputMask's. Empty: it is taken from the weights
  std::vector<float> thresholds;  // [level]. Empty: each token finds its own
  std::vector<float> losses;      // [level]: the KL divergence that this mask alone causes

  [[nodiscard]] bool fits(size_t inputs) const {
    return (saliency.empty() || saliency.size() == inputs) && (thresholds.empty() || thresholds.size() == kLevels) &&
           losses.size() == kLevels;
  }

  [[nodiscard]] InputMask mask_at(int level) const {
    if (thresholds.empty()) return {.saliency = saliency, .quantile = float(fraction(level))};
    return {.saliency = saliency, .threshold = thresholds[level]};
  }
};

using LayerCalibration = BySite<SiteCalibration>;

struct TensorCalibration {
  float sensitivity = 0;          // KL divergence for each unit of squared relative error in its weights
  float cliff = 1;                // the ratio of its two largest singular values
  std::vector<float> importance;  // [column]: the mean square of the input, as in an imatrix; may be empty
};

// Either part may be empty.
struct Calibration {
  std::vector<LayerCalibration> layers;
  std::map<std::string, TensorCalibration> tensors;

  [[nodiscard]] Importance importance() const {
    Importance all;
    for (const auto& [name, tensor] : tensors)
      if (!tensor.importance.empty()) all[name] = tensor.importance;
    return all;
  }
};

// Reads and writes a Calibration as GGUF metadata.
class CalibrationKeys {
 public:
  static constexpr uint32_t kVersion = 2;

  static bool are_in(const Metadata& metadata) { return metadata.has(key("version")); }

  static void write(const Calibration& calibration, const ModelFile& model, Metadata& metadata) {
    metadata.erase_all(kCalibrationPrefix);
    metadata.set(key("version"), kVersion);
    metadata.set(key("model"), model_hash(model));
    if (!calibration.layers.empty()) metadata.set(key("layers"), static_cast<uint32_t>(calibration.layers.size()));
    const auto put = [&](const std::string& name, const auto& values) {
      if (!values.empty()) metadata.set(name, values);  // not every reader takes an empty array
    };
    for (size_t i = 0; i < calibration.layers.size(); ++i) for_each_list(i, calibration.layers[i], put);
    for (const auto& [name, tensor] : calibration.tensors) {
      metadata.set(key(name + ".sensitivity"), tensor.sensitivity);
      metadata.set(key(name + ".cliff"), tensor.cliff);
      put(key(name + ".importance"), tensor.importance);
    }
    seal(metadata);
  }

  static void seal(Metadata& metadata) { metadata.set(key("checksum"), checksum(metadata)); }

  // An error has only the reason, to which the caller adds the file's name. A null `model` skips the check of its hash.
  static Calibration read(const Metadata& metadata, const ModelFile* model) {
    if (!are_in(metadata)) fail("it holds no calibration");
    const auto version = metadata.get<uint32_t>(key("version"), 0);
    if (version > kVersion) fail("it is from a later version of inference-x");
    if (metadata.get<std::string_view>(key("checksum"), "") != checksum(metadata)) fail("it is damaged");
    if (model != nullptr && metadata.get<std::string_view>(key("model"), "") != model_hash(*model))
      fail("it was made for another model, or another quantization of this one");
    const auto take = [&](const std::string& name, std::vector<float>& values) { values = read_list(metadata, name); };
    Calibration calibration;
    calibration.layers.resize(metadata.get<uint16_t>(key("layers"), 0));
    for (size_t i = 0; i < calibration.layers.size(); ++i) {
      if (version == 1) {
        calibration.layers[i] = migrate_layer(metadata, i);
      } else {
        for_each_list(i, calibration.layers[i], take);
      }
    }
    constexpr std::string_view kSuffix = ".sensitivity";
    for (const auto& [name, value] : metadata.entries()) {
      if (!name.starts_with(kCalibrationPrefix) || !name.ends_with(kSuffix)) continue;
      const std::string stem = name.substr(0, name.size() - kSuffix.size());
      if (stem.size() <= kCalibrationPrefix.size()) fail("it is damaged");
      TensorCalibration& tensor = calibration.tensors[stem.substr(kCalibrationPrefix.size())];
      tensor = {metadata.require<float>(name), metadata.get<float>(stem + ".cliff", 1), {}};
      if (version == 1) tensor.sensitivity *= 2;  // it predicted about half of the true divergence
      if (tensor.sensitivity < 0 || !std::isfinite(tensor.sensitivity)) fail("it is damaged");
      take(stem + ".importance", tensor.importance);
    }
    return calibration;
  }

 private:
  static std::string key(const std::string& name) { return std::string(kCalibrationPrefix) + name; }

  // The keys' names are part of the file format.
  template <class Layer, class Visit>
  static void for_each_list(size_t index, Layer& layer, const Visit& visit) {
    constexpr BySite<const char*> kNames = {{"qkv", "attn_output", "gate_up", "down"}};
    for (const MaskSite site : kMaskSites) {
      const std::string prefix = key(fmt::format("blk.{}.{}.", index, kNames[site]));
      visit(prefix + "saliency", layer[site].saliency);
      visit(prefix + "thresholds", layer[site].thresholds);
      visit(prefix + "losses", layer[site].losses);
    }
  }

  static std::vector<float> read_list(const Metadata& metadata, const std::string& name) {
    std::vector<float> values = metadata.list<float>(name);
    if (!std::ranges::all_of(values, [](float value) { return value >= 0 && std::isfinite(value); }))
      fail("it is damaged");
    return values;
  }

  // Version 1 masked neurons by their gates, so its thresholds do not apply. Its saliency of down's inputs does, and so
  // does how much each layer loses. The losses take a typical shape: the small inputs are spread evenly, so the energy
  // that a mask drops grows at first with the cube of its fraction, and far more slowly for down.
  static LayerCalibration migrate_layer(const Metadata& metadata, size_t index) {
    constexpr size_t kUsualLevel = 24;
    const std::vector<float> losses = read_list(metadata, key(fmt::format("blk.{}.losses", index)));
    LayerCalibration layer;
    if (losses.size() <= kUsualLevel) return layer;
    layer[MaskSite::Down].saliency = read_list(metadata, key(fmt::format("blk.{}.hidden_worths", index)));
    for (int level = 0; level < SiteCalibration::kLevels; ++level) {
      const double fraction = SiteCalibration::fraction(level);
      const auto loss = float(6 * losses[kUsualLevel] * fraction * fraction * fraction / (1 - fraction));
      layer[MaskSite::GateUp].losses.push_back(loss);
      layer[MaskSite::Down].losses.push_back(loss / 16);
    }
    return layer;
  }

  static std::string checksum(const Metadata& metadata) {
    Digest digest;
    for (const auto& [name, value] : metadata.entries())
      if (name.starts_with(kCalibrationPrefix) && name != key("checksum"))
        digest.add(fmt::format("{} {} {}\n", name, static_cast<int>(value.type), value.count)).add(value.bytes);
    return digest.finish();
  }
};

}  // namespace ix
