// A hash that identifies a model's weights. Sidecars and batch runs store it, so it must never change.
#pragma once

#include <map>
#include <string>

#include "core/digest.h"
#include "runtime/model/model_file.h"

namespace ix {

// Of each tensor's name, type, shape, and first and last bytes. That tells fine-tunes apart without reading gigabytes
// at each start, and stays the same when the file is split or its metadata changes.
inline std::string model_hash(const ModelFile& file) {
  std::map<std::string, const Tensor*> sorted;
  for (const Tensor& tensor : file.tensors()) sorted[tensor.name] = &tensor;
  Digest digest;
  for (const auto& [name, tensor] : sorted) {
    const size_t end = std::min<size_t>(tensor->data.size(), 4096);
    digest.add(fmt::format("{} {} {}\n", name, type_info(tensor->type).name, fmt::join(tensor->shape, " ")));
    digest.add(tensor->data.data(), end).add(tensor->data.last(end).data(), end);
  }
  return digest.finish();
}

}  // namespace ix
