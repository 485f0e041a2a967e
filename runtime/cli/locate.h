// Resolves -m or -hf to a GGUF file, downloading and converting it if need be. Also the pull, list and rm commands.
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
  return source.repo.empty() && !std::filesystem::exists(source.path, unknown) && environment({"HOME"});
}

// The model from `list` that -m names, if any.
inline std::optional<LocalModel> find_local_model(const ModelSource& source) {
  if (!is_a_name(source)) return std::nullopt;
  const LocalModels local;
  const LocalModel* model = local.find(source.path);
  if (model == nullptr) return std::nullopt;
  if (model->manifest && model->manifest->has_adapter())
    fail("{} has a LoRA adapter, which is not supported; merge it into the weights, or run the base model with -m {}",
         model->name, model->path.string());
  return *model;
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
    if (const std::optional<LocalModel> model = find_local_model(source))
      return model->needs_converting ? Repository(RepoRequest(model->repo, "", wanted), threads, progress).from_cache()
                                     : model->path;
    if (const size_t colon = source.path.find(':');
        colon != std::string::npos && LocalModels::has_repository(source.path.substr(0, colon)))
      return Repository(RepoRequest(source.path, "", wanted), threads, progress).from_cache();
    if (source.may_be_repo && std::ranges::count(source.path, '/') == 1 && !source.path.ends_with(".gguf"))
      return obtain_model({"", source.path, "", source.token, source.offline}, Wanted::Model, threads);
    if (!source.path.ends_with(".gguf"))
      fail("cannot open {}: there is no such file, and no such model in `inference-x list`; check the name",
           source.path);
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

// A draft head is worth its download only to a command that may draft with it.
inline Wanted wanted_by(const Options& options) {
  using enum Command;
  const bool generates = std::set{Chat, Answer, Serve, Batch, Bench, Pull}.contains(options.command);
  const bool has_draft = !options.draft.path.empty() || !options.draft.repo.empty();
  const bool speculates = options.speculate && options.max_draft_tokens > 0;
  return generates && speculates && !has_draft ? Wanted::ModelAndHead : Wanted::Model;
}

inline void pull_model(const Options& options) {
  fmt::print("{}\n", obtain_model(options.model, wanted_by(options), options.load.threads).string());
}

inline void list_models() {
  const LocalModels local;
  if (local.all().empty()) return print_message("No models were found; `inference-x pull REPO` downloads one.\n");
  size_t width = 0;
  for (const LocalModel& model : local.all()) width = std::max(width, model.name.size());
  fmt::print("{:{}}  {:>8}  KEPT BY\n", "NAME", width, "SIZE");
  for (const LocalModel& model : local.all())
    fmt::print("{:{}}  {:5.1f} GB  {}\n", model.name, width, double(model.bytes) / 1e9, model.store);
}

inline void remove_model(const Options& options) {
  const std::string& name = options.model.path;
  const auto refuse = [&] { fail("{} is being downloaded; stop that first", name); };
  const uint64_t unfinished = LocalModels::has_repository(name) ? HubCache(name).remove_unfinished(refuse) : 0;
  const LocalModels local;
  const LocalModel* model = local.find(name);
  if (model == nullptr && unfinished == 0) fail("there is no model named '{}'; see `inference-x list`", name);
  const uint64_t freed = unfinished + (model != nullptr ? local.remove(*model) : 0);
  print_message("Removed {:.1f} GB of {}\n", double(freed) / 1e9, model != nullptr ? model->name : name);
}

}  // namespace ix
