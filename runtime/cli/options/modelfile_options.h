// Fills in what the flags leave open from an Ollama model's Modelfile.
#pragma once

#include <climits>
#include <optional>
#include <set>
#include <string>

#include "core/digest.h"
#include "core/strings.h"
#include "runtime/cli/locate.h"
#include "runtime/model/architecture.h"
#include "runtime/model/model_file.h"
#include "runtime/session/options/table.h"

namespace ix {

class ModelfileOptions {
 public:
  ModelfileOptions(Options options, const LocalModel& model, const OllamaManifest& manifest)
      : options_(std::move(options)), model_(model), parameters_(manifest.parameters()) {
    options_.modelfile = manifest.modelfile();
  }

  Options apply() && {
    Modelfile& modelfile = options_.modelfile;
    read_table_options();
    read_limits();
    read_stops();
    refuse_the_rest();
    modelfile.digest = digest_of(modelfile);
    if (!options_.model.trusted.empty() && (!modelfile.digest.empty() || !parameters_.root().empty()))
      fail("a signature does not cover the Modelfile of {}; with --trust, give -m {}", model_.name,
           model_.path.string());
    if (owns_system_message(options_.command))
      options_.system_prompt = options_.system_prompt.value_or(modelfile.system);
    return std::move(options_);
  }

 private:
  std::optional<double> number(const std::string& name, double min, double max) {
    known_.insert(name);
    const std::optional<double> value = parameters_.find<double>(name);
    if (value && (*value < min || *value > max)) refuse(name, fmt::format("which is not from {} to {}", min, max));
    return value;
  }

  void read_table_options() {
    for (const Option& option : kOptions) {
      if (*option.modelfile == '\0') continue;
      known_.insert(option.modelfile);
      if (option.is_given(options_)) continue;
      if (const std::optional<double> value = number(option.modelfile, option.values.min, option.values.max))
        option.give_number(options_, *value);
    }
  }

  // These two do not mean quite what -n and -c do, so they are not in the table.
  void read_limits() {
    // It is a default and no cap, and any number below 1 means no limit.
    const int tokens = static_cast<int>(number("num_predict", -2, INT_MAX).value_or(-1));
    if (!options_.gives_max_tokens && tokens > 0) options_.modelfile.max_tokens = tokens;
    const int context = static_cast<int>(number("num_ctx", 0, INT_MAX).value_or(0));
    if (options_.gives_context || context == 0) return;
    // Ollama caps it at the model's own, and some of its library's models ask for more.
    const ModelFile file(model_.path);
    options_.load.context = std::min(context, ArchitectureKeys(file.metadata()).size("context_length", INT_MAX));
  }

  void read_stops() {
    known_.insert("stop");
    for (const JsonFile::Node& each : parameters_["stop"])
      if (auto stop = parameters_.as<std::string>(each, "stop"); !stop.empty())
        options_.modelfile.stops.push_back(std::move(stop));
  }

  void refuse_the_rest() const {
    // These only place work, or shift a full context.
    constexpr std::string_view kHarmless = "num_batch num_gpu main_gpu num_thread use_mmap draft_num_predict num_keep";
    // Ollama itself no longer reads these.
    constexpr std::string_view kDropped =
        "f16_kv logits_all low_vram mirostat mirostat_eta mirostat_tau num_gqa numa penalize_newline "
        "rope_frequency_base rope_frequency_scale tfs_z use_mlock vocab_only";
    for (const auto& item : parameters_.root().items()) {
      const std::string& name = item.key();
      const bool is_ignored = is_among(name, kHarmless) || is_among(name, kDropped);
      if (!item.value().is_null() && !is_ignored && !known_.contains(name)) refuse(name, "which is not supported");
    }
  }

  [[noreturn]] void refuse(const std::string& name, std::string_view why) const {
    fail(
        "the Modelfile of {} sets {:.40} to {:.40}, {}; create the model without it, or run its bare weights with -m "
        "{}",
        model_.name, name, parameters_[name].dump(), why, model_.path.string());
  }

  static std::string digest_of(const Modelfile& file) {
    const auto describe = [](const Modelfile& each) {
      const JsonFile::Node parts{each.system,   each.go_template, each.renderer,  each.has_parser,
                                 each.messages, each.stops,       each.max_tokens};
      return parts.dump();
    };
    return describe(file) == describe({}) ? "" : Digest().add(describe(file)).finish();
  }

  Options options_;
  const LocalModel& model_;
  JsonFile parameters_;
  std::set<std::string> known_;
};

inline Options with_own_projector(Options options, const OllamaManifest& manifest) {
  options.found_mmproj = manifest.projector().value_or("").string();
  return options;
}

inline Options with_modelfile_options(const Options& options) {
  const std::optional<LocalModel> model = find_local_model(options.model);
  if (!model || !model->manifest) return options;
  return with_own_projector(ModelfileOptions(options, *model, *model->manifest).apply(), *model->manifest);
}

}  // namespace ix
