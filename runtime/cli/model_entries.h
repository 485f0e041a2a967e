// The models of this machine as a server offers them, and what its routes for pulling and deleting do.
#pragma once

#include <numeric>

#include "runtime/cli/commands/models.h"
#include "runtime/serve/model_entry.h"
#include "runtime/serve/model_outline.h"

namespace ix {

// One on each line, as `ollama show --parameters` has them.
inline std::string parameter_lines(const OllamaManifest& manifest) try {
  const JsonFile parameters = manifest.parameters();
  std::string lines;
  for (const auto& [name, value] : parameters.root().items())
    for (const JsonFile::Node& each : value)
      lines += fmt::format("{}{:30} {}", lines.empty() ? "" : "\n", name, each.dump());
  return lines;
} catch (const Error&) {
  return "";  // loading the model will report it
}

// Fills in what changes with the entry's file.
inline ModelEntry with_version(ModelEntry entry) {
  namespace fs = std::filesystem;
  std::error_code absent;
  fs::file_time_type written = fs::last_write_time(entry.path, absent);
  if (absent) written = {};
  for (const auto& file : fs::directory_iterator(entry.path, absent))
    written = std::max(written, file.last_write_time(absent));
  entry.modified =
      std::chrono::time_point_cast<std::chrono::system_clock::duration>(std::chrono::file_clock::to_sys(written));
  const uint64_t bytes = fs::is_regular_file(entry.path, absent) ? fs::file_size(entry.path, absent) : 0;
  entry.bytes = std::max(entry.bytes, bytes);
  entry.digest =
      Digest().add(fmt::format("{} {} {}", entry.path.string(), bytes, written.time_since_epoch().count())).finish();
  return entry;
}

inline ModelEntry entry_of(const LocalModel& model) {
  // Only a model of `list` is known by its name, which brings its Modelfile or its cached conversion.
  ModelEntry entry = with_version({.name = model.name,
                                   .source = model.store.empty() ? model.path.string() : model.name,
                                   .path = model.path,
                                   .bytes = model.bytes});
  if (!model.manifest) return entry;
  entry.digest = model.manifest->digest();
  entry.parameters = parameter_lines(*model.manifest);
  return entry;
}

// An empty `folder` stands for all that `list` shows. Of two with one name, the first counts.
inline std::vector<ModelEntry> entries_in(const std::filesystem::path& folder) {
  const LocalModels local = folder.empty() ? LocalModels() : LocalModels(folder);
  std::vector<ModelEntry> entries;
  std::set<std::string> names;
  for (const LocalModel& model : local.all())
    if (names.insert(uppercase(model.name)).second) entries.push_back(entry_of(model));
  return entries;
}

// Of -m or -hf. It is downloaded and converted if need be.
inline ModelEntry entry_of(const ModelSource& source, Wanted wanted) {
  if (const std::optional<LocalModel> model = find_local_model(source)) return entry_of(*model);
  const std::filesystem::path path = obtain_model(source, wanted);
  if (!std::filesystem::exists(path)) fail("cannot open {}: there is no such file; check the path", path.string());
  return with_version({.name = "", .source = path.string(), .path = path});
}

inline ModelOutline outline_of(const ModelFolder& folder) {
  const ModelMetadata model(folder);
  const MappedTensors mapped(model, HfCheckpoint(folder, model.hparams().json()));
  ModelOutline outline{.format = "safetensors", .stored_metadata = model.metadata(), .metadata = model.metadata()};
  for (const LazyTensor& tensor : mapped.tensors())
    outline.parameters += std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
  return outline;
}

// As in Ollama, a name is one of its registry unless it starts with hf.co/. So it never chooses a host or a path.
inline void pull_for_client(const std::string& name, const ModelSource& flags, const PullProgress& progress) {
  struct Relay : ProgressReporter {
    const PullProgress& to;

    explicit Relay(const PullProgress& progress) : to(progress) {}
    void progress(std::string_view task, uint64_t done, uint64_t total) override { to(task, done, total); }
    void progress_fraction(std::string_view task, double /*fraction*/) override { to(task, 0, 0); }
    void note(std::string_view line) override { to(line, 0, 0); }
  } relay(progress);
  if (flags.offline || hub_is_offline())
    fail("this server downloads nothing; start it without --offline and HF_HUB_OFFLINE");
  if (const std::optional<std::string> repo = hub_repository_in(name)) {
    std::ignore =
        Repository(RepoRequest(*repo, "", {.draft_head = true, .projector = true}), 0, relay).from_hub(flags.token);
  } else {
    OllamaStore().pull(OllamaName(name), relay);
  }
}

}  // namespace ix
