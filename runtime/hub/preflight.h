// Checks, before a download fetches any weights, that the model can be run or converted.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "core/gguf.h"
#include "runtime/convert/tensors/mapped_tensors.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/gguf/normalize.h"
#include "runtime/model/weights.h"
#include "runtime/platform/memory.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/vision/encoder_kinds.h"

namespace ix {

// Binds the model to zeros, so it fails with the message that loading would. `header` lists the tensors of all shards.
inline void require_supported(Gguf header) {
  uint64_t largest = 0;
  for (const Tensor& tensor : header.tensors) largest = std::max(largest, tensor.stored_bytes());
  const Memory zeros(largest, false);
  for (Tensor& tensor : header.tensors) tensor.data = {zeros.data(), static_cast<size_t>(tensor.stored_bytes())};

  const ModelHeader normalized = normalize_header(header);
  const Config config(normalized.metadata, {});
  const Weights weights(normalized, config, pick_kernels(""));
  const Rope rope(normalized.metadata, config, config.rotary_dim, {}, weights.rope_divisors);
  const Tokenizer tokenizer(normalized.metadata);
}

// `projector` is an mmproj file's. One with an audio encoder too names the two kinds apart, and LLaVA's names none.
inline void require_known_encoder(const Metadata& projector) {
  if (projector.find<bool>("clip.has_vision_encoder") == false) fail("its projector is only for audio");
  const auto shared = projector.find<std::string_view>("clip.projector_type").value_or("mlp");
  std::ignore = find_encoder_kind(projector.find<std::string_view>("clip.vision.projector_type").value_or(shared));
}

// A dry run of the conversion, for which `folder` needs only ModelFolder::kMetadataFiles. `read_tensor_names` reads
// the remote header of model.safetensors, and is called if the folder has no index of shards.
inline void require_convertible(const ModelFolder& folder,
                                const std::function<std::vector<std::string>()>& read_tensor_names) {
  const ModelMetadata model(folder);
  std::vector<std::string> names;
  if (folder.is_sharded()) {
    const JsonFile index = folder.weight_index();
    for (const auto& [name, shard] : index["weight_map"].items()) names.push_back(name);
  } else {
    names = read_tensor_names();
  }
  const MappedTensors mapped(model, HfCheckpoint::from_names(folder, names));
}

}  // namespace ix
