// The models that are on this machine already: in the Hugging Face cache, in Ollama's store and in ours like it, and
// in LM Studio's folder.
#pragma once

#include <map>
#include <optional>

#include "runtime/hub/model_names.h"
#include "runtime/hub/ollama_store.h"
#include "runtime/hub/repository.h"

namespace ix {

struct LocalModel {
  std::string name;
  std::string_view store;      // "Hugging Face", "Ollama", "LM Studio" or LocalModels::kOwnStore
  std::filesystem::path path;  // a GGUF file, or a snapshot of safetensors
  uint64_t bytes = 0;
  std::string repo = {};             // in the Hugging Face cache
  std::set<std::string> files = {};  // in its snapshots
  bool needs_converting = false;
  std::optional<OllamaManifest> manifest = {};
  std::vector<std::string> heads = {};       // the draft heads beside it, named as `files` are. It runs with the first
  std::vector<std::string> projectors = {};  // likewise
};

class LocalModels {
 public:
  static constexpr std::string_view kOwnStore = "inference-x";

  LocalModels() {
    for (const Path& folder : entries_of(hub_cache_folder())) add_repository(folder.filename().string());
    add_ollama_store(OllamaStore::own_root(), kOwnStore);  // first, since it is pulled only if Ollama's copy differs
    for (const Path& root : OllamaStore::ollamas_roots()) add_ollama_store(root, "Ollama");
    for (const Path& root : {home_folder() / ".lmstudio" / "models", home_folder() / ".cache" / "lm-studio" / "models"})
      add_ggufs({"", "LM Studio", root}, files_under(root, 4));
  }

  // Those in one folder, as --models-dir names them: a GGUF file by its stem, and a folder with one model by its own
  // name.
  explicit LocalModels(const std::filesystem::path& folder) {
    std::set<std::string> files = files_under(folder, 3);
    std::erase_if(files, [](const std::string& file) { return file.starts_with('.'); });
    add_ggufs({"", "", folder}, files);
    std::map<Path, int> in_folder;
    for (const LocalModel& model : models_) ++in_folder[model.path.parent_path()];
    for (LocalModel& model : models_) {
      const Path relative = model.name;
      const bool is_alone = relative.has_parent_path() && in_folder[model.path.parent_path()] == 1;
      model.name = (is_alone ? relative.parent_path() : relative.parent_path() / relative.stem()).generic_string();
    }
    for (const Path& entry : entries_of(folder)) {
      if (std::error_code unreadable; !std::filesystem::is_directory(entry, unreadable) || in_folder.contains(entry))
        continue;
      if (const ModelFolder saved(entry); can_convert(saved))
        add({.name = entry.filename().string(),
             .store = "",
             .path = entry,
             .bytes = bytes_of(entry, saved.weight_files()),
             .needs_converting = true});
    }
  }

  [[nodiscard]] const std::vector<LocalModel>& all() const { return models_; }

  [[nodiscard]] ModelNames names() const {
    std::vector<std::string> names;
    names.reserve(models_.size());
    for (const LocalModel& model : models_) names.push_back(model.name);
    return ModelNames(std::move(names));
  }

  // Null if none matches.
  [[nodiscard]] const LocalModel* find(const std::string& name, NameMatch match = NameMatch::Whole) const {
    const std::optional<size_t> index = names().find(name, match);
    return index ? &models_[*index] : nullptr;
  }

  // Whether the Hugging Face cache has anything of this repository.
  static bool has_repository(const std::string& name) {
    return std::ranges::count(name, '/') == 1 && std::filesystem::exists(hub_cache_folder() / HubCache(name).name());
  }

  // Removes the model's conversions, and those of its files that we downloaded, with the draft heads and
  // projectors that no other model needs. Returns the bytes freed.
  [[nodiscard]] uint64_t remove(const LocalModel& model) const {
    namespace fs = std::filesystem;
    if (model.store == kOwnStore) return OllamaStore().remove(OllamaName(model.name));
    if (model.repo.empty()) fail("{} is {}'s; remove it there", model.name, model.store);
    const HubCache cache(model.repo);
    uint64_t freed = 0;
    if (model.needs_converting && model.name != model.repo) {
      fs::remove_all(CachedConversion::folder_of(cache.name()) / model.name.substr(model.repo.size() + 1));
      return model.bytes;
    }
    if (model.needs_converting) {
      freed = converted_bytes(cache);
      fs::remove_all(CachedConversion::folder_of(cache.name()));
    }
    std::set<std::string> companions = companions_only_of(model, &LocalModel::heads);
    companions.merge(companions_only_of(model, &LocalModel::projectors));
    std::set<Path> blobs, companion_blobs;
    std::multimap<Path, Path> links;  // by their blob
    for (const Revision& revision : cache.revisions())
      for (const std::string& file : revision.files) {
        const Path link = cache.snapshot(revision.commit) / file;
        const Path blob = cache.holder_of(link);
        if (!fs::exists(blob) || !DownloadRecord(cache, blob).is_valid()) continue;
        links.emplace(blob, link);
        if (model.files.contains(file)) blobs.insert(blob);
        if (companions.contains(file)) companion_blobs.insert(blob);
      }
    // A model that another program downloaded stays, and so do its companions.
    if (!blobs.empty()) blobs.merge(companion_blobs);
    for (const Path& blob : blobs) {
      freed += DownloadRecord(cache, blob).remove_with_blob();
      for (auto [link, end] = links.equal_range(blob); link != end; ++link) fs::remove(link->second);
    }
    if (freed == 0) fail("inference-x has no record of downloading {}; remove it with `hf cache`", model.name);
    return freed;
  }

 private:
  using Path = std::filesystem::path;

  // Its heads or its projectors, with their shards. One that no model runs with goes with the last model that could.
  [[nodiscard]] std::set<std::string> companions_only_of(const LocalModel& model,
                                                         std::vector<std::string> LocalModel::* kind) const {
    std::set<std::string> files;
    for (const std::string& file : model.*kind) {
      const auto keeps_it = [&](const LocalModel& other) {
        const std::vector<std::string>& theirs = other.*kind;
        if (other.repo != model.repo || other.name == model.name || theirs.empty()) return false;
        return file == theirs.front() || (file != (model.*kind).front() && std::ranges::count(theirs, file) > 0);
      };
      if (std::ranges::any_of(models_, keeps_it)) continue;
      for (const std::string& shard : FileChooser::shards_of(file)) files.insert(shard);
    }
    return files;
  }

  // None if it is absent or cannot be read.
  static std::set<Path> entries_of(const Path& folder) {
    std::error_code unreadable;
    return {std::filesystem::directory_iterator(folder, unreadable), std::filesystem::directory_iterator()};
  }

  static std::set<std::string> files_under(const Path& folder, int depth) {
    std::set<std::string> files;
    std::error_code unreadable;
    for (const Path& entry : entries_of(folder)) {
      if (std::filesystem::is_regular_file(entry, unreadable)) files.insert(entry.filename().string());
      if (depth > 1)
        for (const std::string& inner : files_under(entry, depth - 1))
          files.insert(entry.filename().string() + "/" + inner);
    }
    return files;
  }

  static uint64_t bytes_of(const Path& folder, const std::set<std::string>& files) {
    uint64_t bytes = 0;
    for (const std::string& file : files) bytes += std::filesystem::file_size(folder / file);
    return bytes;
  }

  static uint64_t converted_bytes(const HubCache& cache) {
    const Path home = CachedConversion::folder_of(cache.name());
    return bytes_of(home, files_under(home, 2));
  }

  // Of models with the same name and store, the first is kept, which is that of the newest revision.
  void add(LocalModel model) {
    if (names_.insert(model.name + std::string(model.store)).second) models_.push_back(std::move(model));
  }

  // `common` has what the models share: their folder as its path, and the prefix of their names.
  void add_ggufs(const LocalModel& common, const std::set<std::string>& files) {
    const SearchScope scope = common.repo.empty() ? SearchScope::Folder : SearchScope::Repository;
    std::set<std::string> heads;
    for (const std::string& file : files)
      if (FileChooser::may_be_head(file) && (GgufName(file).is_surely_a_head() || is_head_file(common.path / file)))
        heads.insert(file);
    std::set<std::string> lone_heads = heads;
    for (const std::vector<std::string>& shards : FileChooser::complete_models(files)) {
      if (heads.contains(shards[0])) continue;
      LocalModel model = gguf_entry(common, shards[0], files);
      model.heads = rank_draft_heads(heads, shards[0], scope);
      if (!model.heads.empty()) model.bytes += gguf_entry(common, model.heads.front(), files).bytes;
      model.projectors = rank_projectors(files, shards[0], scope);
      if (!model.projectors.empty()) model.bytes += gguf_entry(common, model.projectors.front(), files).bytes;
      for (const std::string& head : model.heads) lone_heads.erase(head);
      add(std::move(model));
    }
    // A head without its model, as -hfd downloads one, needs a name for -md and rm.
    for (const std::string& head : lone_heads) add(gguf_entry(common, head, files));
  }

  static LocalModel gguf_entry(LocalModel common, const std::string& first_shard, const std::set<std::string>& files) {
    for (const std::string& shard : FileChooser::shards_of(first_shard))
      if (files.contains(shard)) common.files.insert(shard);
    common.bytes = bytes_of(common.path, common.files);
    common.name += first_shard;
    common.path /= Path(first_shard).make_preferred();
    return common;
  }

  void add_repository(const std::string& folder) {
    constexpr std::string_view kStart = "models--";
    const size_t gap = folder.find("--", kStart.size());
    if (!folder.starts_with(kStart) || gap == std::string::npos) return;
    const std::string repo = folder.substr(kStart.size(), gap - kStart.size()) + "/" + folder.substr(gap + 2);
    const HubCache cache(repo);
    for (Revision& revision : cache.revisions()) {
      const Path snapshot = cache.snapshot(revision.commit);
      add_ggufs({repo + "/", "Hugging Face", snapshot, 0, repo}, revision.files);
      std::erase_if(revision.files, [](const std::string& file) { return file.ends_with(".gguf"); });
      const uint64_t converted = converted_bytes(cache);
      if (converted == 0 && !can_convert(ModelFolder(snapshot))) continue;
      add({repo, "Hugging Face", snapshot, bytes_of(snapshot, revision.files) + converted, repo, revision.files, true});
      // The repository's own name stands for its conversion to the default type.
      for (const Path& conversion : entries_of(CachedConversion::folder_of(cache.name()))) {
        const std::string type = conversion.filename().string();
        if (const uint64_t bytes = bytes_of(conversion, files_under(conversion, 1));
            bytes > 0 && type != kDefaultQuantMix)
          add({fmt::format("{}:{}", repo, type), "Hugging Face", snapshot, bytes, repo, {}, true});
      }
    }
  }

  static bool can_convert(const ModelFolder& folder) try {
    const Hparams convertible(folder.config());
    return std::ranges::all_of(folder.weight_files(), [&](const std::string& file) { return folder.has(file); });
  } catch (const Error&) {
    return false;
  }

  void add_ollama_store(const Path& root, std::string_view store) {
    for (const std::string& manifest : files_under(root / "manifests", 4)) add_ollama(root, store, manifest);
  }

  // A manifest's path is HOST/OWNER/NAME/TAG. A model's name leaves out the default host and the owner "library".
  void add_ollama(const Path& root, std::string_view store, const std::string& manifest) try {
    std::vector<std::string> parts;
    for (const Path& part : Path(manifest)) parts.push_back(part.string());
    if (parts.size() != 4) return;
    const bool is_default_host = parts[0].find("ollama") != std::string::npos;
    const std::string name =
        fmt::format("{}{}{}:{}", is_default_host ? "" : parts[0] + "/",
                    is_default_host && parts[1] == "library" ? "" : parts[1] + "/", parts[2], parts[3]);
    const OllamaManifest layers(root, root / "manifests" / manifest);
    const std::optional<Path> blob = layers.weights();
    if (!blob) return;
    uint64_t bytes = MappedFile(*blob).bytes().size();
    std::error_code absent;
    if (const uint64_t more = std::filesystem::file_size(layers.projector().value_or(""), absent); !absent)
      bytes += more;
    add({.name = name, .store = store, .path = *blob, .bytes = bytes, .manifest = layers});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a pull that is under way, or a stray file
  }

  std::vector<LocalModel> models_;
  std::set<std::string> names_;
};

}  // namespace ix
