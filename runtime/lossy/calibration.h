// The statistics that calibration measures for activation sparsity and for mixed-precision quantization, and their
// stored form: GGUF keys, in a sidecar file or in the model itself.
#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/digest.h"
#include "core/importance.h"
#include "runtime/model/model_hash.h"

namespace ix {

// For the activation sparsity of one gated FFN, down(act(gate x) * up x). "Hidden" is the product that down reads.
// A neuron's score for a token is its activation's magnitude times its saliency, and it is skipped below a threshold.
struct LayerCalibration {
  // Sparsity level i skips the fraction i * kLevelStep of up's rows and down's columns.
  static constexpr int kLevels = 37;
  static constexpr double kLevelStep = 0.025;

  std::vector<int> dead_neurons;  // sorted; they never mattered on the calibration text, and are pruned
  // [neuron]: what a unit of the activation typically adds to the FFN's output. Empty if the layer cannot be masked.
  std::vector<float> gate_saliency, hidden_saliency;
  std::vector<float> gate_thresholds, hidden_thresholds;  // [level]: the lowest score that is kept
  std::vector<float> losses;                              // [level]: the KL divergence that this layer then causes
};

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
  static constexpr uint32_t kVersion = 1;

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
    if (metadata.get<uint32_t>(key("version"), 0) > kVersion) fail("it is from a later version of inference-x");
    if (metadata.get<std::string_view>(key("checksum"), "") != checksum(metadata)) fail("it is damaged");
    if (model != nullptr && metadata.get<std::string_view>(key("model"), "") != model_hash(*model))
      fail("it was made for another model, or another quantization of this one");
    const auto take = [&]<class T>(const std::string& name, std::vector<T>& values) {
      values = metadata.list<T>(name);
      if (!std::ranges::all_of(values, [](T value) { return value >= 0 && std::isfinite(value); }))
        fail("it is damaged");
    };
    Calibration calibration;
    calibration.layers.resize(metadata.get<uint16_t>(key("layers"), 0));
    for (size_t i = 0; i < calibration.layers.size(); ++i) for_each_list(i, calibration.layers[i], take);
    constexpr std::string_view kSuffix = ".sensitivity";
    for (const auto& [name, value] : metadata.entries()) {
      if (!name.starts_with(kCalibrationPrefix) || !name.ends_with(kSuffix)) continue;
      const std::string stem = name.substr(0, name.size() - kSuffix.size());
      if (stem.size() <= kCalibrationPrefix.size()) fail("it is damaged");
      TensorCalibration& tensor = calibration.tensors[stem.substr(kCalibrationPrefix.size())];
      tensor = {metadata.require<float>(name), metadata.get<float>(stem + ".cliff", 1), {}};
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
    const std::string prefix = key(fmt::format("blk.{}.", index));
    visit(prefix + "frozen", layer.dead_neurons);
    visit(prefix + "losses", layer.losses);
    visit(prefix + "gate_worths", layer.gate_saliency);
    visit(prefix + "hidden_worths", layer.hidden_saliency);
    visit(prefix + "gate_bars", layer.gate_thresholds);
    visit(prefix + "hidden_bars", layer.hidden_thresholds);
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
