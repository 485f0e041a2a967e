// The models that a server of many offers, by its flags: those of -m and of the presets, and those of --models-dir or
// of `list`. A request only picks among these.
#pragma once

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
    const std::vector<ModelEntry> entries = scan();
    for (const Preset& preset : flags_.presets)
      if (!names_of(entries).find(preset.name, NameMatch::Parts))
        log_line(fmt::format("warning: [{}] of {} is for no model that is here{}", preset.name, flags_.presets_file,
                             names_of(entries).suggestion(preset.name)));
  }

  [[nodiscard]] std::vector<ModelEntry> list() override { return entries(/*may_be_recent=*/false); }

  [[nodiscard]] ModelEntry find(const std::string& name) override {
    std::vector<ModelEntry> known;
    for (const bool may_be_recent : {true, false}) {
      known = entries(may_be_recent);
      if (name.empty() && known.size() == 1) return known[0];
      const auto has_alias = [&](const ModelEntry& entry) { return std::ranges::count(entry.aliases, name) > 0; };
      if (const auto found = std::ranges::find_if(known, has_alias); found != known.end()) return *found;
      if (name.empty() || name.size() > kMaxNameBytes) continue;
      if (const std::optional<size_t> index = names_of(known).find(name, NameMatch::Parts)) return known[*index];
    }
    throw not_found(name, known);
  }

  [[nodiscard]] OpenedModel open(const ModelEntry& entry) override {
    const Preset* preset = preset_of(entry.name, entries(/*may_be_recent=*/true));
    Options options = preset != nullptr ? *preset->options : options_;
    options.model.path = entry.source;
    options.serve.aliases = {entry.name};
    options = apply_modelfile(options);
    if (!options.gives_context && options.load.context == 0) options.load.context = flags_.default_context;
    OpenedModel model = open_(options);
    if (options.serve.keep_alive != flags_.keep_alive) model.keep_alive = KeepAlive(options.serve.keep_alive);
    return model;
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

  [[nodiscard]] const Preset* preset_of(const std::string& name, const std::vector<ModelEntry>& entries) const {
    const ModelNames names = names_of(entries);
    for (const Preset& preset : flags_.presets)
      if (const std::optional<size_t> index = section_index(preset, names); index && entries[*index].name == name)
        return &preset;
    return nullptr;
  }

  // A pull may have made a section's name ambiguous, which must not stop the other models.
  static std::optional<size_t> section_index(const Preset& preset, const ModelNames& names) try {
    return names.find(preset.name, NameMatch::Parts);
  } catch (const Error&) {
    return std::nullopt;
  }

  [[nodiscard]] std::vector<ModelEntry> scan() const {
    std::vector<ModelEntry> entries;
    entries.reserve(named_.size());
    for (const ModelEntry& entry : named_) entries.push_back(entry.source == entry.path ? refresh_entry(entry) : entry);
    if (offers_list() || !flags_.models_folder.empty())
      for (ModelEntry& entry : list_entries(flags_.models_folder))
        if (std::ranges::count(named_, entry.name, &ModelEntry::name) == 0) entries.push_back(std::move(entry));
    const ModelNames names = names_of(entries);
    for (const Preset& preset : flags_.presets)
      if (const std::optional<size_t> index = section_index(preset, names)) entries[*index].aliases = preset.aliases;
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
  std::mutex mutex_;  // for the next two
  std::vector<ModelEntry> entries_;
  Clock::time_point scanned_ = Clock::time_point::min();
};

}  // namespace ix
