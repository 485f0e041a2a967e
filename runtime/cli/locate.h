// Resolves -m or -hf to a GGUF file, downloading and converting it if need be.
#pragma once

#include <filesystem>

#include "runtime/cli/options/options.h"
#include "runtime/cli/terminal/transfer_progress.h"
#include "runtime/hub/local_models.h"
#include "runtime/platform/file_guard.h"

namespace ix {

// Whether -m is no path, and so may be the name of a downloaded model.
inline bool is_a_name(const ModelSource& source) {
  std::error_code unknown;
  return source.repo.empty() && !std::filesystem::exists(source.path, unknown) && has_home_folder();
}

// The model from `list` that -m names, if any.
inline std::optional<LocalModel> find_local_model(const ModelSource& source) {
  if (!is_a_name(source)) return std::nullopt;
  const LocalModels local;
  const LocalModel* model = local.find(source.path);
  // What looks like a file or a repository is no short name. REPO:QUANT is for the repository's own choice of a file.
  const bool has_slash = source.path.find('/') != std::string::npos;
  if (model == nullptr && (hub_repository_in(source.path) || after_ollama_host(source.path) ||
                           !(has_slash || source.path.ends_with(".gguf"))))
    model = local.find(source.path, NameMatch::Words);
  return model != nullptr ? std::optional(*model) : std::nullopt;
}

// `threads` is for a conversion; 0 means the default.
inline std::filesystem::path obtain_model(const ModelSource& source, Wanted wanted, int threads = 0) {
  if (!source.located.empty()) return source.located;
  TransferProgress progress;
  if (!source.repo.empty()) {
    const Repository repository(RepoRequest(source.repo, source.repo_file, wanted), threads, progress);
    return source.offline || hub_is_offline() ? repository.from_cache() : repository.from_hub(source.token);
  }
  if (is_a_name(source)) {
    if (const std::optional<LocalModel> model = find_local_model(source)) {
      if (!uppercase(model->name).starts_with(uppercase(source.path))) progress.note("Using " + model->name);
      if (!model->needs_converting) return model->path;
      return Repository(RepoRequest(model->name, "", wanted), threads, progress).from_cache();
    }
    if (const size_t colon = source.path.find(':');
        colon != std::string::npos && LocalModels::has_repository(source.path.substr(0, colon)))
      return Repository(RepoRequest(source.path, "", wanted), threads, progress).from_cache();
    if (source.may_be_repo && std::ranges::count(source.path, '/') == 1 && !source.path.ends_with(".gguf"))
      return obtain_model({"", source.path, "", source.token, source.offline}, Wanted{}, threads);
    if (!source.path.ends_with(".gguf"))
      fail("cannot open {}: there is no such file, and no such model in `inference-x list`{}; check the name",
           source.path, LocalModels().names().suggestion(source.path));
  }
  const std::optional<ModelFolder> folder = ModelFolder::at(source.path);
  if (!folder) return source.path;
  // No output may overwrite these, although they are never opened if a conversion is cached.
  for (const std::string& file : folder->weight_files()) FileGuard::add_input(folder->path() / file);
  for (const std::string_view file : ModelFolder::kMetadataFiles) FileGuard::add_input(folder->path() / file);
  const auto conversion = CachedConversion::of_folder(*folder, quant_mix(std::string(kDefaultQuantMix)));
  conversion.make(*folder, threads, progress);
  return conversion.path();
}

// A draft head or a projector is worth its download only to a command that may use it.
inline Wanted wanted_by(const Options& options) {
  using enum Command;
  const bool generates = std::set{Chat, Answer, Serve, Batch, Pull}.contains(options.command);
  const bool speculates = options.speculate && options.max_draft_tokens > 0;
  return {.draft_head = (generates || options.command == Bench) && speculates && !options.draft.is_given(),
          .projector = generates && options.finds_mmproj && options.mmproj.empty()};
}

}  // namespace ix
