// Tells whether a model has an image encoder, without loading or converting it.
#pragma once

#include <map>
#include <mutex>

#include "runtime/cli/commands.h"
#include "runtime/model/projector_files.h"
#include "runtime/vision/vision.h"

namespace ix {

// Clients ask for the list of models every few seconds, so what lies inside a model is kept until that changes.
class EncoderSearch {
 public:
  bool has_one_for(const ModelEntry& entry) {
    if (std::filesystem::is_directory(entry.path))
      return std::filesystem::exists(entry.path / "preprocessor_config.json") ||
             std::filesystem::exists(entry.path / "processor_config.json");
    const std::lock_guard lock(mutex_);
    auto found = by_name_.find(entry.name);
    if (found == by_name_.end() || found->second.digest != entry.digest)
      found = by_name_.insert_or_assign(entry.name, Known{entry.digest, has_own_encoder(entry)}).first;
    return found->second.has_own_encoder || projector_beside(entry.path);
  }

 private:
  struct Known {
    std::string digest;
    bool has_own_encoder;
  };

  // In its file, or as a layer of an Ollama model.
  static bool has_own_encoder(const ModelEntry& entry) {
    Options options;
    options.model.path = entry.source;
    return !apply_modelfile(options).mmproj.empty() || holds_image_encoder(ModelFile(entry.path));
  }

  std::mutex mutex_;
  std::map<std::string, Known> by_name_;
};

}  // namespace ix
