// What can be told of a model without loading or converting its weights.
#pragma once

#include "runtime/model/load_options.h"
#include "runtime/model/model_file.h"
#include "runtime/text/template/template_choice.h"

namespace ix {

struct ModelOutline {
  const char* format = "gguf";
  Metadata stored_metadata, metadata;  // as in ModelFile
  int64_t parameters = 0;
  LoadOptions load = {};
  TemplateOptions chat_template = {};
};

inline ModelOutline outline_of(const ModelFile& file) {
  ModelOutline outline{.stored_metadata = file.stored_metadata(), .metadata = file.metadata()};
  for (const Tensor& tensor : file.tensors()) outline.parameters += tensor.values();
  return outline;
}

}  // namespace ix
