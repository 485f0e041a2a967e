// The models that a server of many offers, by its flags: those of -m and of the presets, and those of --models-dir or
// of `list`. A request only picks among these.
#pragma once

#include "runtime/cli/encoder_search.h"
#include "runtime/cli/options/served_options.h"
#include "runtime/hub/model_names.h"
#include "runtime/serve/model_pool.h"

namespace ix {

class LocalCatalog : public ModelCatalog {
 public:
  using Open = std::function<OpenedModel(const Options&)>;

  // The models that are named by a flag or a preset are downloaded now.
  LocalCatalog(Options options, Open open)
      : options_(std::move(options)), flags_(options_.serve), open_(std::move(open)) {
    if (!flags_.models_folder.empty() && !std::filesystem::is_directory(flags_.models_folder))
      fail("--models-dir {} is not a folder; check the path", flags_.models_folder);
    for (const ModelSource& source : flags_.models) add_named(source, "");
    for (const Preset& preset : flags_.presets)
      if (preset.source.is_given()) add_named(preset.source, preset.name);
    const ModelNames names = names_of(entries(/*may_be_recent=*/false));
    for (const Preset& preset : flags_.presets) {
      try {
        if (names.find(preset.name, NameMatch::Parts)) continue;
      } catch (const Error& ambiguous) {
        fail<UsageError>("in {}, {}", flags_.presets_file, ambiguous.what());
      }
      log_line(fmt::format("warning: [{}] of {} is for no model that is here{}", preset.name, flags_.presets_file,
                           names.suggestion(preset.name)));
    }
  }

  [[nodiscard]] std::vector<ModelEntry> list() override { return entries(/*may_be_recent=*/false); }

  [[nodiscard]] ModelEntry find(const std::string& name) override {
    const std::array spellings = {uppercase(name), uppercase(name) + ":LATEST"};
    std::vector<ModelEntry> known;
    for (const bool may_be_recent : {true, false}) {
      known = entries(may_be_recent);
      if (name.empty() && known.size() == 1) return refreshed(known[0]);
      const auto has_alias = [&](const ModelEntry& entry) {
        const auto is_meant = [&](const std::string& alias) {
          return std::ranges::count(spellings, uppercase(alias) + ":LATEST") > 0;
        };
        return std::ranges::any_of(entry.aliases, is_meant) || std::ranges::count(entry.aliases, name) > 0;
      };
      if (const auto found = std::ranges::find_if(known, has_alias); found != known.end()) return refreshed(*found);
      if (name.empty() || name.size() > kMaxNameBytes) continue;
      if (const std::optional<size_t> index = names_of(known).find(name, NameMatch::Parts))
        return refreshed(known[*index]);
    }
    throw not_found(name, known);
  }

  [[nodiscard]] OpenedModel open(const ModelEntry& entry) override try {
    const Preset* preset = preset_of(entry.name);
    Options options = preset != nullptr ? *preset->options : options_;
    options.model.path = entry.source;
    options.serve.aliases = {entry.name};
    OpenedModel model = open_(apply_modelfile(options));
    if (options.serve.keep_alive != flags_.keep_alive) model.keep_alive = KeepAlive(options.serve.keep_alive);
    return model;
  } catch (const Error& error) {
    throw Error(replaced(error.what(), entry.path.string(), entry.name));  // a client is told no path
  }

  [[nodiscard]] ModelOutline outline(const ModelEntry& entry) override {
    return std::filesystem::is_directory(entry.path) ? outline_folder(entry.path) : open(entry).outline();
  }

  [[nodiscard]] bool has_image_encoder(const ModelEntry& entry) override try {
    const Preset* preset = preset_of(entry.name);
    const Options& options = preset != nullptr ? *preset->options : options_;
    if (!options.mmproj.empty()) return true;
    return options.finds_mmproj && encoders_.has_one_for(entry);
  } catch (const Error&) {  // a damaged file, which its first request will report
    return false;
  }

  void pull(const std::string& name, const PullProgress& progress) override {
    if (!offers_list()) refuse_to_manage();
    pull_for_server(name, options_.model, progress);
    entries(/*may_be_recent=*/false);
  }

  std::string remove(const std::string& name) override {
    if (!offers_list()) refuse_to_manage();
    const std::optional<std::string> removed = remove_for_server(name);
    const std::vector<ModelEntry> left = entries(/*may_be_recent=*/false);
    if (!removed) throw not_found(name, left);
    return *removed;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMaxNameBytes = 512;

  [[nodiscard]] bool offers_list() const { return flags_.models.empty() && flags_.models_folder.empty(); }

  static ModelNames names_of(const std::vector<ModelEntry>& entries) {
    std::vector<std::string> names;
    names.reserve(entries.size());
    for (const ModelEntry& entry : entries) names.push_back(entry.name);
    return ModelNames(std::move(names));
  }

  static ApiError not_found(const std::string& name, const std::vector<ModelEntry>& known) {
    std::string names;
    for (const ModelEntry& entry : known) names += (names.empty() ? "" : ", ") + entry.name;
    const std::string advice =
        known.empty() ? "this server has no models yet, so pull one" : "this server has " + names;
    if (name.empty()) return {400, "model is required; " + advice, "model_required", "model"};
    return {404, fmt::format("model '{:.200}' not found{}; {}", name, names_of(known).suggestion(name), advice),
            "model_not_found", "model"};
  }

  void add_named(const ModelSource& source, const std::string& name) {
    ModelEntry entry = locate_entry(source, options_);
    if (!name.empty()) entry.name = name;
    if (entry.name.empty())
      entry.name = source.repo.empty() && !std::filesystem::exists(source.path) ? source.path : served_name(source);
    if (std::ranges::count(named_, entry.name, &ModelEntry::name) > 0)
      fail<UsageError>("two models would be named {}; name them apart in a --models-preset file", entry.name);
    named_.push_back(std::move(entry));
  }

  static ModelEntry refreshed(const ModelEntry& entry) {
    return entry.source == entry.path ? refresh_entry(entry) : entry;
  }

  [[nodiscard]] const Preset* preset_of(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = presets_.find(name);
    return found != presets_.end() ? found->second : nullptr;
  }

  // A section stays with its model, even if a later pull makes its name ambiguous.
  void assign_presets(const std::vector<ModelEntry>& entries) {
    const ModelNames names = names_of(entries);
    for (const Preset& preset : flags_.presets) {
      try {
        if (const std::optional<size_t> index = names.find(preset.name, NameMatch::Parts))
          presets_.emplace(entries[*index].name, &preset);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the constructor refuses one that is ambiguous at once
      }
    }
  }

  [[nodiscard]] std::vector<ModelEntry> scan() {
    std::vector<ModelEntry> entries;
    entries.reserve(named_.size());
    for (const ModelEntry& entry : named_) entries.push_back(refreshed(entry));
    if (offers_list() || !flags_.models_folder.empty())
      for (ModelEntry& entry : list_entries(flags_.models_folder))
        if (std::ranges::count(named_, entry.name, &ModelEntry::name) == 0) entries.push_back(std::move(entry));
    assign_presets(entries);
    for (ModelEntry& entry : entries)
      if (presets_.contains(entry.name)) entry.aliases = presets_[entry.name]->aliases;
    return entries;
  }

  // Models come and go while the server runs, but the folders need not be read for every request.
  std::vector<ModelEntry> entries(bool may_be_recent) {
    constexpr std::chrono::seconds kRecent{2};
    const std::lock_guard lock(mutex_);
    if (!may_be_recent || Clock::now() > scanned_ + kRecent) {
      entries_ = scan();
      scanned_ = Clock::now();
    }
    return entries_;
  }

  const Options options_;
  const ServeFlags& flags_;
  const Open open_;
  std::vector<ModelEntry> named_;
  EncoderSearch encoders_;
  std::mutex mutex_;                              // for all below
  std::map<std::string, const Preset*> presets_;  // by their models' names
  std::vector<ModelEntry> entries_;
  Clock::time_point scanned_ = Clock::time_point::min();
};

}  // namespace ix
