// GGUF writers differ in their names and in what they leave implicit. This normalizes a header to the one convention
// that the model code reads: that of llama.cpp's current converter, with every implicit value written out.
#pragma once

#include "runtime/model/gguf/ik_llama_cpp.h"
#include "runtime/model/gguf/llama_cpp.h"
#include "runtime/model/gguf/ollama.h"

namespace ix {

// Only names and keys change here. Fused tensors are split when they are bound, once the layers' sizes are known.
inline ModelHeader normalize_header(const Gguf& stored) {
  ModelHeader header(stored);
  ollama_gguf::normalize(header);
  ik_llama_cpp_gguf::normalize(header);
  llama_cpp_gguf::normalize(header);
  return header;
}

}  // namespace ix
