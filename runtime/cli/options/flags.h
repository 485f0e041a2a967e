// The flags that several commands share, beside those of the option table.
// Names, meanings and variables are llama.cpp's where it has them.
#pragma once

#include <filesystem>

#include "runtime/cli/options/options.h"
#include "runtime/cli/options/table_flags.h"

namespace ix {

inline void add_hub_flags(FlagParser& flags, ModelSource& model) {
  flags.text({"-hf -hfr --hf-repo REPO[:QUANT]", "A Hugging Face repository, downloaded once", "LLAMA_ARG_HF_REPO"},
             model.repo);
  flags.text({"-hff --hf-file FILE", "The file to take from it", "LLAMA_ARG_HF_FILE"}, model.repo_file);
  flags.text({"-hft --hf-token TOKEN", "Access token (default: HF_TOKEN)"}, model.token);
  flags.toggle({"--offline", "Use only what is already downloaded", "LLAMA_ARG_OFFLINE LLAMA_OFFLINE"}, model.offline);
}

// With `paths`, -m may be repeated, and its values go there.
inline void add_source_flags(FlagParser& flags, ModelSource& model, std::vector<std::string>* paths = nullptr) {
  flags.group("Model");
  const FlagParser::Flag flag = {"-m --model PATH", "A GGUF file or shard, a safetensors folder, or a name from `list`",
                                 "LLAMA_ARG_MODEL"};
  if (paths != nullptr) {
    flags.texts(flag, *paths);
  } else {
    flags.text(flag, model.path);
  }
  add_hub_flags(flags, model);
}

inline void add_model_flags(FlagParser& flags, ModelSource& model, std::vector<std::string>* paths = nullptr) {
  add_source_flags(flags, model, paths);
  flags.texts({"--trust KEY", "Refuse files that no public key in this PEM file has signed"}, model.trusted);
}

// One flag under both names, so that the adapters' ids are in the order of the arguments.
inline void add_lora_flags(FlagParser& flags, Options& options, const std::string& help) {
  const auto add = [&options](const std::string& list) {
    constexpr float kMaxScale = 1e3;
    if (list.empty()) throw UsageError("the path of an adapter");
    for (const std::string& item : std::filesystem::exists(list) ? std::vector{list} : CLI::detail::split(list, ',')) {
      const size_t drive = std::filesystem::path(item).root_name().string().size();  // as in C:
      const size_t last_colon = std::filesystem::exists(item) ? std::string::npos : item.rfind(':');
      const size_t colon = last_colon < drive ? std::string::npos : last_colon;
      const float scale = colon == std::string::npos ? 1 : parse_number(item.substr(colon + 1), -kMaxScale, kMaxScale);
      options.adapters.push_back({item.substr(0, colon), scale});
    }
  };
  flags.value({"--lora --lora-scaled PATH[:SCALE]", help}, add)->take_all();
}

inline void add_lora_flags(FlagParser& flags, Options& options) {
  add_lora_flags(flags, options, "A LoRA adapter: a GGUF file or PEFT's folder. May be repeated");
}

// Values are applied in the order of their declaration, whatever the order of the arguments.
inline void add_load_flags(FlagParser& flags, Settings& settings, const std::optional<std::string>& context_help = {}) {
  LoadOptions& load = settings.load;
  flags.group("Speed and memory");
  add_option(flags, settings, "-c", context_help);
  add_options(flags, settings, Option::Load);
  flags.value({"-b --batch-size N", "A cap on -ub", "LLAMA_ARG_BATCH"}, [&](const std::string& text) {
    load.max_step_tokens = std::min(load.max_step_tokens, parse_number(text, 1, kMaxTokens));
  });
  flags.value({"-lm --load-mode MODE", "", "LLAMA_ARG_LOAD_MODE"}, [&](const std::string& text) {
    constexpr std::string_view kModes[] = {"mlock", "mmap+mlock", "auto", "none", "mmap", "dio"};
    // Last, so that LLAMA_ARG_MLOCK=0 does not undo it.
    if (kModes[parse_choice(text, kModes)].ends_with("mlock")) flags.after_parsing([&] { load.lock_memory = true; });
  });

  flags.group("RoPE (default: the model's own)");
  flags.value({"--rope-scale X", "Stretch the context X times", "LLAMA_ARG_ROPE_SCALE"},
              [&](const std::string& text) { load.rope.freq_scale = 1 / parse_number(text, 1e-3f, 1e6f); });
  add_options(flags, settings, Option::Rope);
}

inline PrecisionGoal parse_fractal_goal(const std::string& text, bool has_a_query) try {
  if (text == FlagParser::kNoValue) return {.fits_ram = true};
  if (text == "auto" && has_a_query) return {.follows_query = true};
  if (!text.empty() && std::isalpha(static_cast<uint8_t>(text.back())) != 0) return {.bytes = parse_size(text)};
  return {.loss = parse_number(text, 0.0, 10.0)};
} catch (const UsageError&) {
  fail<UsageError>("a KL divergence such as 0.02, or a size such as 900M{}",
                   has_a_query ? ", or auto" : " (auto is for chat and -p)");
}

inline void add_lossy_flags(FlagParser& flags, Settings& settings, bool has_a_query) {
  flags.group("Speed at some loss");
  const Option& sparsity = option_named("--sparsity");
  flags.value(flag_of(sparsity), [&](const std::string& text) {
    settings.lossy.masks_follow_fractal = text == "auto";
    parse_option(sparsity, text == "auto" ? "0" : text, settings);
  });
  add_option(flags, settings, "--calibration");
  flags.optional_value(
      {"--fractal [GOAL]",
       fmt::format("A precision for each tensor, to meet a loss, a size or --ram{}", has_a_query ? "; or auto" : "")},
      [&settings, has_a_query](const std::string& text) {
        settings.lossy.fractal = parse_fractal_goal(text, has_a_query);
      });
}

inline void add_drafter_flags(FlagParser& flags, Options& options) {
  flags.text({"-md --model-draft --spec-draft-model PATH", "A draft head, or a small model of the same family",
              "LLAMA_ARG_SPEC_DRAFT_MODEL LLAMA_ARG_MODEL_DRAFT"},
             options.draft.path);
  flags.text({"-hfd -hfrd --hf-repo-draft --spec-draft-hf REPO[:QUANT]", "The same from Hugging Face",
              "LLAMA_ARG_SPEC_DRAFT_HF_REPO LLAMA_ARG_HFD_REPO"},
             options.draft.repo);
}

inline void add_speculation_flags(FlagParser& flags, Options& options) {
  flags.group("Speculation (it never changes an answer)");
  add_options(flags, options, Option::Speculation);
  add_drafter_flags(flags, options);
}

}  // namespace ix
