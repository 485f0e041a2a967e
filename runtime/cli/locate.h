// From -m or -hf to a GGUF file. `pull` prints its path.
#pragma once

#include <filesystem>

#include "runtime/cli/options.h"
#include "runtime/cli/transfer_progress.h"
#include "runtime/hub/repository.h"

namespace ix {

// `threads` is for a conversion; 0 means the default.
inline std::filesystem::path obtain_model(const ModelSource& source, int threads = 0) {
  if (!source.located.empty()) return source.located;
  TransferProgress progress;
  if (!source.repo.empty()) {
    const Repository repository(RepoRequest(source.repo, source.repo_file), threads, progress);
    return source.offline || hub_is_offline() ? repository.from_cache() : repository.from_hub(source.token);
  }
  const std::optional<ModelFolder> folder = ModelFolder::at(source.path);
  if (!folder) return source.path;
  const auto conversion = CachedConversion::of_folder(*folder, quant_mix(std::string(kDefaultQuantMix)));
  conversion.make(*folder, threads, progress);
  return conversion.path();
}

inline void pull_model(const Options& options) {
  fmt::print("{}\n", obtain_model(options.model, options.load.threads).string());
}

}  // namespace ix
