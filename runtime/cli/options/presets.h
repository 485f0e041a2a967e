// --models-preset: each model's own flags, as llama-server reads them. The command line wins over a model's section,
// and that over [*].
#pragma once

#include "runtime/cli/options/arguments.h"
#include "runtime/cli/options/ini_file.h"

namespace ix {

class PresetReader {
 public:
  // It parses the server's command line again, with these arguments before its own.
  using Parse = std::function<Options(const std::vector<std::string>&)>;

  // `line` is the server's, parsed.
  PresetReader(const Arguments& line, Parse parse)
      : line_(line), path_(line.options.serve.presets_file), parse_(std::move(parse)) {}

  // The server's options with those of [*], and with the other sections as their presets.
  [[nodiscard]] Options read() const {
    const std::vector<IniSection> sections = parse_ini(read_text(path_), path_);
    for (const IniSection::Setting& setting : sections[0].settings)
      if (setting.key != "version" || setting.value != "1")
        fail<UsageError>("{} sets {:.40} outside any section; put it under [*] or a model's name", path_, setting.key);
    const auto common = std::ranges::find(sections, "*", &IniSection::name);
    const IniSection for_all = common != sections.end() ? *common : IniSection{"*"};
    const Preset base = read_section(for_all, {});
    if (base.source.is_given() || !base.aliases.empty() || base.loads_at_start)
      fail<UsageError>("in {}, [*] has a key that is for one model; move it to that model's section", path_);
    Options options = *base.options;
    for (const IniSection& section : std::span(sections).subspan(1))
      if (section.name != "*") options.serve.presets.push_back(read_section(section, for_all));
    return options;
  }

 private:
  // These are for the whole server. Ignoring one of them might leave it open.
  static constexpr std::string_view kServerFlags =
      "--host --port --api-key --api-key-file --cors-origins --allowed-hosts --ram --timeout --heartbeat --drain --ui "
      "--no-ui --models-dir --models-preset --models-max --models-autoload --no-models-autoload --embedding-model "
      "--trust --log-file --help --help-all --version";

  [[nodiscard]] Preset read_section(const IniSection& section, const IniSection& for_all) const try {
    Preset preset{section.name, line_.options.embedder, {}, false, nullptr};  // that source has only the hub's flags
    std::map<std::string, std::vector<std::string>> inherited = flags_of(for_all, preset),
                                                    own = flags_of(section, preset);
    std::vector<std::string> arguments;
    for (const auto* flags : {&inherited, &own})
      for (const auto& [flag, values] : *flags) {
        if (line_.flags.given(flag) || (flags == &inherited && own.contains(flag))) continue;
        for (const std::string& value : values) arguments.push_back(fmt::format("{}={}", flag, value));
      }
    preset.options = std::make_shared<Options>(parse_(arguments));
    for (const AdapterSource& adapter : preset.options->adapters)
      if (!std::filesystem::exists(adapter.path))
        fail<UsageError>("there is no adapter {}; check the path", std::filesystem::path(adapter.path).string());
    return preset;
  } catch (const UsageError& error) {
    fail<UsageError>("in [{:.100}] of {}, {}", section.name, path_, error.what());
  }

  // The values of each flag. Keys that say which model it is go into `preset`.
  std::map<std::string, std::vector<std::string>> flags_of(const IniSection& section, Preset& preset) const {
    std::map<std::string, std::vector<std::string>> flags;
    for (const auto& [key, value] : section.settings) {
      // These are for llama-server's child processes and its cache.
      if (is_among(key, "stop-timeout dedup-cache-models")) continue;
      if (key == "load-on-startup") {
        preset.loads_at_start = parse_on_or_off(value).value_or(false);
        if (!parse_on_or_off(value)) fail<UsageError>("{} must be true or false", key);
        continue;
      }
      const std::optional<std::string> flag = line_.flags.flag_for_key(key);
      if (!flag)
        fail<UsageError>("{:.40} is no flag{}; {}", key, line_.flags.suggestion("--" + key), line_.flags.see_help());
      if (is_among(*flag, kServerFlags))
        fail<UsageError>("{} is for the whole server; give it on the command line", key);
      if (flag == "--model") {
        preset.source.path = value;
      } else if (flag == "--hf-repo") {
        preset.source.repo = value;
      } else if (flag == "--hf-file") {
        preset.source.repo_file = value;
      } else if (flag == "--alias") {
        for (const std::string& alias : CLI::detail::split(value, ',')) preset.aliases.push_back(trimmed(alias));
      } else {
        flags[*flag].push_back(value);
      }
    }
    if (!preset.source.path.empty() && !preset.source.repo.empty())
      fail<UsageError>("model and hf-repo are both set; keep one");
    return flags;
  }

  const Arguments& line_;
  const std::string path_;
  const Parse parse_;
};

}  // namespace ix
