// The commands that fetch, show and remove models: pull, list, rm, and the program with no arguments.
#pragma once

#include "runtime/cli/locate.h"

namespace ix {

// A name with a slash is a Hugging Face repository, unless it starts with Ollama's host. Nothing for Ollama's registry.
inline std::optional<std::string> repository_named(const std::string& name) {
  if (std::optional<std::string> repo = hub_repository_in(name)) return repo;
  return name.find('/') != std::string::npos && !after_ollama_host(name) ? std::optional(name) : std::nullopt;
}

inline std::filesystem::path pull_from_ollama(const ModelSource& source) try {
  const OllamaName name(source.path);
  if (!source.repo_file.empty()) fail<UsageError>("-hff is for a Hugging Face repository; leave it out");
  if (source.offline || hub_is_offline()) {
    if (const std::optional<LocalModel> model = find_local_model({name.text()})) return model->path;
    fail<NotInRegistry>("{} is not downloaded; pull it without --offline and HF_HUB_OFFLINE", name.text());
  }
  TransferProgress progress;
  return OllamaStore().pull(name, progress);
} catch (const NotInRegistry& error) {
  const std::string_view cause = cause_of(error);
  fail("{}{}{}", cause, LocalModels().names().suggestion(source.path), error.what() + cause.size());
}

inline void pull_model(const Options& options) {
  ModelSource source = options.model;
  if (const std::optional<std::string> repo = repository_named(source.path)) source.repo = *repo;
  fmt::print("{}\n", (source.repo.empty() ? pull_from_ollama(source)
                                          : obtain_model(source, wanted_by(options), options.load.threads))
                         .string());
}

// For `run`: a name that is neither a file nor a model here is pulled.
inline ModelSource pulled_if_missing(ModelSource source) {
  if (!source.may_be_pulled || !is_a_name(source) || find_local_model(source)) return source;
  // It can only be a path, which is missing.
  if (source.path.ends_with(".gguf") || source.path.find_first_of("./~") == 0) return source;
  if (const std::optional<std::string> repo = repository_named(source.path)) {
    source.repo = *repo;
    source.path.clear();
    return source;
  }
  try {
    pull_from_ollama(source);
  } catch (const TransientError& error) {
    fail("{} is not here{}, and pulling it failed: {}", source.path, LocalModels().names().suggestion(source.path),
         error.what());
  }
  source.path = OllamaName(source.path).text();
  return source;
}

inline void print_models(const LocalModels& local) {
  size_t width = 0;
  for (const LocalModel& model : local.all()) width = std::max(width, model.name.size());
  fmt::print("{:{}}  {:>8}  KEPT BY\n", "NAME", width, "SIZE");
  for (const LocalModel& model : local.all())
    fmt::print("{:{}}  {:5.1f} GB  {}\n", model.name, width, double(model.bytes) / 1e9, model.store);
}

inline void list_models() {
  const LocalModels local;
  if (local.all().empty()) return print_message("No models were found; `inference-x pull NAME` downloads one.\n");
  print_models(local);
}

inline void welcome() {
  fmt::print("inference-x runs language models on this machine's CPU.\n\n");
  const LocalModels local;
  if (local.all().empty()) {
    fmt::print("No models are here yet.\n\n");
    fmt::print("  inference-x run HuggingFaceTB/SmolLM2-360M-Instruct\n");
    fmt::print("                        Download a small model, and chat with it\n");
  } else {
    print_models(local);
    fmt::print("\n  inference-x run NAME  Chat with one of them, or pull another\n");
  }
  fmt::print("  inference-x serve     Offer the models to apps, in place of Ollama\n");
  fmt::print("  inference-x help      Show examples, and all the commands\n");
}

struct NoSuchModel : Error {
  using Error::Error;
};

struct RemovedModel {
  std::string name;
  uint64_t bytes = 0;
};

// Null unless the name leaves no doubt. As in Ollama, a name without a tag has the tag "latest".
inline const LocalModel* model_to_remove(const LocalModels& local, const std::string& name) {
  if (const std::optional<std::string> repo = hub_repository_in(name)) {
    const LocalModel* model = repo->find('/') != std::string::npos ? local.find(name, NameMatch::Parts) : nullptr;
    if (model == nullptr || model->store == LocalModels::kOwnStore) return nullptr;
    // Removing a repository takes all its conversions, and not only the one that was named.
    return model->name == model->repo && repo->find(':') != std::string::npos ? nullptr : model;
  }
  const LocalModel* model = local.find(after_ollama_host(name) ? OllamaName(name).text() : name);
  if (model == nullptr || model->store != LocalModels::kOwnStore) return model;
  return uppercase(OllamaName(name).text()) == uppercase(model->name) ? model : nullptr;
}

inline RemovedModel remove_model(const std::string& name) {
  const auto refuse = [&] { fail("{} is being downloaded; stop that first", name); };
  RemovedModel removed{name, LocalModels::has_repository(name) ? HubCache(name).remove_unfinished(refuse) : 0};
  const LocalModels local;
  if (const LocalModel* model = model_to_remove(local, name))
    return {model->name, removed.bytes + local.remove(*model)};
  try {
    if (const OllamaName unfinished(name); OllamaStore().has(unfinished))
      return {unfinished.text(), OllamaStore().remove(unfinished)};
  } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): it is no name of Ollama's
  }
  if (removed.bytes == 0)
    fail<NoSuchModel>("there is no model named '{:.200}'{}; see `inference-x list`", name,
                      local.names().suggestion(name));
  return removed;
}

}  // namespace ix
