// Whether we can run a model, as far as its header tells. A download asks before it fetches the weights.
#pragma once

#include <algorithm>

#include "core/gguf.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/spelling/respell.h"
#include "runtime/model/weights.h"
#include "runtime/platform/memory.h"
#include "runtime/text/tokenizer.h"

namespace ix {

// Binds the model as loading would, and fails as that would. The tensors are those of all shards, and need no data.
inline void require_supported(Gguf header) {
  uint64_t largest = 0;
  for (const Tensor& tensor : header.tensors) largest = std::max(largest, tensor.stored_bytes());
  const Memory zeros(largest, false);
  for (Tensor& tensor : header.tensors) tensor.data = {zeros.data(), static_cast<size_t>(tensor.stored_bytes())};

  const ModelHeader respelled = respell(header);
  const Config config(respelled.metadata, {});
  const Weights weights(respelled, config, pick_kernels(""));
  const Rope rope(respelled.metadata, config, config.rope_width, {}, weights.rope_divisors);
  const Tokenizer tokenizer(respelled.metadata);
}

}  // namespace ix
