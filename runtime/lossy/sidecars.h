// Where a model's calibration and its requantized copies are kept: in a sidecar file beside the model, inside the
// model, or in the user's cache.
#pragma once

#include <filesystem>
#include <functional>

#include "core/gguf_writer.h"
#include "runtime/lossy/mixed_precision.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/storage.h"

namespace ix {

enum class CalibrationPart { Masks, Precision };

class Sidecars {
 public:
  using Path = std::filesystem::path;
  using Verify = std::function<void(const MappedFile&)>;

  Sidecars(const ModelFile& model, Path path) : model_(model), path_(std::move(path)) {}

  // A split model's sidecar is named after its first shard.
  [[nodiscard]] Path beside_model(const char* kind = "calibration") const {
    return Path(model_.shards()[0].name()).replace_extension(fmt::format("{}.gguf", kind));
  }

  [[nodiscard]] Path in_cache(const std::string& name) const {
    return user_cache_folder() / "inference-x" / "calibrated" / model_hash(model_).substr(0, 32) / (name + ".gguf");
  }
  [[nodiscard]] Path in_cache(CalibrationPart part) const {
    return in_cache(part == CalibrationPart::Masks ? "masks" : "precision");
  }

  // Looks for the part in `given` (or else beside the model), then in the model itself, then in the cache.
  // `verify` checks a sidecar's signature before it is read, and may throw. With it, the unsigned cache is skipped.
  [[nodiscard]] std::optional<Calibration> find(CalibrationPart part, const Path& given,
                                                const Verify& verify = {}) const {
    const auto if_has_part = [&](Calibration found) -> std::optional<Calibration> {
      if (part == CalibrationPart::Masks ? found.layers.empty() : found.tensors.empty()) return std::nullopt;
      return found;
    };
    const auto in_file = [&](const Path& path) {
      return std::filesystem::exists(path) ? if_has_part(read(path, verify)) : std::nullopt;
    };
    if (auto found = given.empty() ? in_file(beside_model()) : if_has_part(read(given, verify))) return found;
    if (CalibrationKeys::are_in(model_.metadata()))
      if (auto found = if_has_part(read(path_, {}))) return found;
    if (verify) return std::nullopt;
    if (auto found = in_file(in_cache("calibration"))) return found;
    try {
      return in_file(in_cache(part));
    } catch (const Error&) {
      return std::nullopt;  // it came from the built-in text, so it can be made again
    }
  }

  void write(const Calibration& calibration, const Path& path) const {
    Metadata metadata;
    metadata.set("general.type", "calibration");
    metadata.set("general.architecture", model_.stored_metadata().require<std::string_view>("general.architecture"));
    CalibrationKeys::write(calibration, model_, metadata);
    AtomicFile file(path);
    const GgufWriter header(metadata, {}, [&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  }

  // Writes a copy of the model with the calibration in its metadata. A split model becomes one file.
  void write_embedded(const Calibration& calibration, const Path& path) const {
    Metadata metadata = model_.unsplit_metadata();
    CalibrationKeys::write(calibration, model_, metadata);
    AtomicFile file(path);
    require_free_space(path, model_.bytes());
    GgufWriter writer(metadata, model_.tensors(), [&](std::string_view bytes) { file.write(bytes); });
    for (const Tensor& tensor : model_.tensors())
      if (!tensor.data.empty()) writer.write(tensor.data);
    file.commit();
  }

 private:
  [[nodiscard]] Calibration read(const Path& path, const Verify& verify) const try {
    const MappedFile file(path);
    if (verify) verify(file);
    return CalibrationKeys::read(GgufParser(file.bytes(), path.string()).parse().metadata, &model_);
  } catch (const Error& error) {
    fail("the calibration {} cannot be used: {}; make a new one with `inference-x calibrate -m {}`", path.string(),
         cause_of(error), path_.string());
  }

  const ModelFile& model_;
  Path path_;
};

}  // namespace ix
