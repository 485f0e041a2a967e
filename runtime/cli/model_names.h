// Tells whether a name that a client sends is that of another model on this machine.
#pragma once

#include "runtime/cli/options/options.h"
#include "runtime/hub/local_models.h"

namespace ix {

// `file` is the GGUF that was loaded for `source`.
inline bool is_another_local_model(const std::string& name, const ModelSource& source,
                                   const std::filesystem::path& file) {
  if (name.empty() || !has_home_folder()) return false;
  const LocalModels local;
  const LocalModel* model = nullptr;
  try {
    model = local.find(name);
  } catch (const Error&) {
    return true;  // the name is ambiguous
  }
  if (model == nullptr) return false;
  std::error_code missing;
  for (const std::filesystem::path& ours : {file, std::filesystem::path(source.path)})
    if (std::filesystem::equivalent(model->path, ours, missing)) return false;
  if (!model->needs_converting) return true;
  return !file.string().starts_with((CachedConversion::folder_of(HubCache(model->repo).name()) / "").string());
}

}  // namespace ix
