// Digests of all that decides a model's logits, for the disk cache's keys and the server's system_fingerprint.
#pragma once

#include "core/digest.h"
#include "core/version.h"
#include "runtime/model/model.h"
#include "runtime/platform/parallel.h"

namespace ix {

inline std::string digest_of(const std::vector<LayerMasks>& masks) {
  Digest digest;
  for (const LayerMasks& layer : masks)
    for (const InputMask& mask : layer.all) {
      const std::array<float, 3> numbers = {float(mask.saliency.size()), mask.threshold, mask.quantile};
      digest.add(numbers.data(), sizeof numbers).add(mask.saliency.data(), mask.saliency.size() * sizeof(float));
    }
  return digest.finish();
}

inline std::string digest_of(const std::vector<ScaledAdapter>& adapters) {
  Digest digest;
  for (const ScaledAdapter& each : adapters) {
    digest.add(&each.scale, sizeof each.scale);
    for (const auto& [name, factors] : each.adapter->matrices) {
      digest.add(name).add(&factors.scale, sizeof factors.scale);
      for (const std::span<const uint16_t> factor : factors.halves()) digest.add(factor.data(), factor.size_bytes());
    }
  }
  return digest.finish();
}

// Of everything but the file's contents. Any rebuild may round differently, so the build counts too.
inline std::string computation_digest(const Model& model) {
  Digest digest;
  const auto add = [&](const std::vector<float>& floats) { digest.add(floats.data(), floats.size() * sizeof(float)); };
  for (const KeyTuning& tuning : model.options.key_tunings) {
    digest.add(fmt::to_string(int(tuning.type)));
    add(tuning.mean);
    add(tuning.key_scales);
  }
  if (model.options.masks) digest.add(digest_of(*model.options.masks));
  if (kHasAdapters && !model.options.adapters.empty()) digest.add(digest_of(model.options.adapters));
  return digest
      .add(fmt::format("{} {} {} {} {} {} {}", kBuild, model.kv.sliding_window, os::cpu_name(), model.kernels.name,
                       int(model.options.key_type), int(model.options.value_type), model.rope().describe()))
      .finish();
}

// Of every key and weight. The weights go through a hash that keeps up with memory and is not cryptographic. A large
// model that runs from the disk or over several ranks could take minutes to read, so there the files' stamps stand in
// for their contents.
inline std::string content_digest(const Model& model, int threads) {
  constexpr size_t kPieceBytes = 8 << 20, kQuickBytes = 1 << 30;
  Digest digest;
  const bool runs_from_disk =
      model.memory().experts.on_disk() || (!model.options.repack && model.file.bytes() > kQuickBytes);
  if (runs_from_disk || !model.share.is_whole) {
    for (const MappedFile& shard : model.file.shards()) digest.add(shard.stamp());
    return digest.finish();
  }
  model.file.check_unchanged();
  for (const auto& [key, value] : model.file.metadata().entries()) digest.add(key).add(value.bytes);
  std::vector<std::span<const uint8_t>> pieces;
  for (const Tensor& tensor : model.file.tensors()) {
    digest.add(tensor.name).add(type_info(tensor.type).name).add(tensor.shape.data(), 8 * tensor.shape.size());
    for (size_t at = 0; at < tensor.data.size(); at += kPieceBytes)
      pieces.push_back(tensor.data.subspan(at, std::min(kPieceBytes, tensor.data.size() - at)));
  }
  std::vector<size_t> hashes(pieces.size());
  // In many short regions, between which other models of this process get their steps.
  for (size_t first = 0, end = 0; first < pieces.size(); first = end) {
    for (size_t bytes = 0; end < pieces.size() && bytes < 4 * kPieceBytes * threads; ++end) bytes += pieces[end].size();
    run_in_parallel(threads, [&](int index, int count) {
      for (size_t i = first + index; i < end; i += count) {
        load_file_pages(pieces[i]);
        hashes[i] = std::hash<std::string_view>()({reinterpret_cast<const char*>(pieces[i].data()), pieces[i].size()});
        release_file_pages(pieces[i]);
      }
    });
  }
  model.file.check_unchanged();
  return digest.add(hashes.data(), hashes.size() * sizeof(size_t)).finish();
}

}  // namespace ix
