// The flags that several commands share. Names, meanings and variables are llama.cpp's where it has them.
#pragma once

#include <cmath>

#include "runtime/cli/flag_parser.h"
#include "runtime/cli/log.h"
#include "runtime/cli/options.h"

namespace ix {

inline constexpr int kMaxThreads = 1024, kMaxTokens = 1 << 30;

// "512M", "1.5GiB": powers of 1024.
inline size_t parse_size(const std::string& text) {
  char* unit = nullptr;
  const double number = std::strtod(text.c_str(), &unit);
  const std::string suffix = CLI::detail::to_lower(unit);
  for (int power = 1; power <= 4; ++power) {
    const std::string letter(1, "kmgt"[power - 1]);
    const double bytes = std::ldexp(number, 10 * power);
    if ((suffix == letter || suffix == letter + "b" || suffix == letter + "ib") && bytes >= 1 && bytes < 0x1p60)
      return static_cast<size_t>(bytes);
  }
  throw UsageError("a size with its unit, such as 512M or 1.5G");
}

inline void add_hub_flags(FlagParser& flags, ModelSource& model) {
  flags.text({"-hf -hfr --hf-repo REPO[:QUANT]", "A Hugging Face repository, downloaded once", "LLAMA_ARG_HF_REPO"},
             model.repo);
  flags.text({"-hff --hf-file FILE", "The file to take from it", "LLAMA_ARG_HF_FILE"}, model.repo_file);
  flags.text({"-hft --hf-token TOKEN", "Access token (default: HF_TOKEN)"}, model.token);
  flags.toggle({"--offline", "Use only what is already downloaded", "LLAMA_ARG_OFFLINE LLAMA_OFFLINE"}, model.offline);
}

inline void add_source_flags(FlagParser& flags, ModelSource& model) {
  flags.group("Model");
  flags.text(
      {"-m --model PATH", "A GGUF file or shard, a safetensors folder, or a name from `list`", "LLAMA_ARG_MODEL"},
      model.path);
  add_hub_flags(flags, model);
}

inline void add_model_flags(FlagParser& flags, ModelSource& model) {
  add_source_flags(flags, model);
  flags.texts({"--trust KEY", "Refuse files that no public key in this PEM file has signed"}, model.trusted);
}

inline void add_thread_flag(FlagParser& flags, const FlagParser::Flag& flag, int& threads) {
  flags.value(flag, [&](const std::string& text) { threads = std::max(parse_number(text, -1, kMaxThreads), 0); });
}

inline void add_rope_flags(FlagParser& flags, RopeOverrides& rope) {
  // llama.cpp has a value for "the model's own".
  const auto override_with = [&](const FlagParser::Flag& flag, std::optional<float>& target, float unset, float most) {
    flags.value(flag, [=, &target](const std::string& text) {
      const float number = parse_number(text, unset, most);
      if (number != unset && number >= 0) target = number;
    });
  };
  flags.group("Position encoding (default: the model's own)");
  flags.value({"--rope-scaling KIND", "none, linear or yarn", "LLAMA_ARG_ROPE_SCALING_TYPE"}, [&](const auto& text) {
    rope.scaling = static_cast<RopeScaling>(parse_choice(text, {"none", "linear", "yarn"}));
  });
  flags.value({"--rope-scale X", "Stretch the context X times", "LLAMA_ARG_ROPE_SCALE"},
              [&](const std::string& text) { rope.freq_scale = 1 / parse_number(text, 1e-3f, 1e6f); });
  override_with({"--rope-freq-scale X", "Stretch it 1/X times", "LLAMA_ARG_ROPE_FREQ_SCALE"}, rope.freq_scale, 0, 1e3f);
  override_with({"--rope-freq-base X", "Base frequency", "LLAMA_ARG_ROPE_FREQ_BASE"}, rope.freq_base, 0, 1e12f);
  flags.value({"--yarn-orig-ctx N", "The context before stretching", "LLAMA_ARG_YARN_ORIG_CTX"}, [&](const auto& text) {
    if (const int tokens = parse_number(text, 0, kMaxTokens); tokens != 0) rope.yarn_original_context = tokens;
  });
  override_with({"--yarn-ext-factor X", "Share of extrapolation", "LLAMA_ARG_YARN_EXT_FACTOR"}, rope.yarn_ext_factor,
                -1, 1);
  override_with({"--yarn-attn-factor X", "Scale of attention", "LLAMA_ARG_YARN_ATTN_FACTOR"}, rope.yarn_attn_factor, -1,
                1e3f);
  override_with({"--yarn-beta-fast X", "Turns above which nothing is stretched", "LLAMA_ARG_YARN_BETA_FAST"},
                rope.yarn_beta_fast, -1, 1e6f);
  override_with({"--yarn-beta-slow X", "Turns below which all is stretched", "LLAMA_ARG_YARN_BETA_SLOW"},
                rope.yarn_beta_slow, -1, 1e6f);
}

// llama.cpp's other types get the nearest that there is.
inline CacheType parse_cache_type(const std::string& text) {
  static const std::map<std::string, std::string> kNearest = {
      {"f32", "f16"},   {"bf16", "f16"},    {"f8_e4m3", "q8_0"}, {"q5_1", "q8_0"},
      {"q5_0", "q8_0"}, {"q4_1", "turbo4"}, {"iq4_nl", "turbo4"}};
  std::string name = CLI::detail::to_lower(text);
  if (name == "q4_0") name = "turbo4";
  if (const auto nearest = kNearest.find(name); nearest != kNearest.end()) {
    print_message("note: there is no {} cache, so {} is used\n", name, nearest->second);
    name = nearest->second;
  }
  return static_cast<CacheType>(parse_choice(name, {std::begin(kCacheTypeNames), std::end(kCacheTypeNames)}));
}

inline void add_isa_flag(FlagParser& flags, LoadOptions& load) {
  flags.value({"--isa NAME", "Kernels to use (default: the best for this CPU)"},
              [&](const std::string& text) { load.isa = text; });
}

inline void add_load_flags(FlagParser& flags, LoadOptions& load, const std::string& context_help) {
  const auto cache_type = [&](const FlagParser::Flag& flag, CacheType& target) {
    flags.value(flag, [&target](const std::string& text) { target = parse_cache_type(text); });
  };
  flags.group("Speed and memory");
  flags.number({"-c --ctx-size N", context_help, "LLAMA_ARG_CTX_SIZE"}, load.context, 0, kMaxTokens);
  add_thread_flag(flags, {"-t --threads N", "Threads (default: the physical cores)", "LLAMA_ARG_THREADS"},
                  load.threads);
  add_thread_flag(flags, {"-tb --threads-batch N", "Threads for prompts (default: as -t)"}, load.batch_threads);
  // Values are applied in this order, whatever the arguments' own.
  flags.number({"-ub --ubatch-size N", "Most tokens in one step (default: 512)", "LLAMA_ARG_UBATCH"}, load.chunk, 1,
               1 << 16);
  flags.value({"-b --batch-size N", "A cap on -ub", "LLAMA_ARG_BATCH"},
              [&](const std::string& text) { load.chunk = std::min(load.chunk, parse_number(text, 1, kMaxTokens)); });
  cache_type(
      {"-ctk --cache-type-k TYPE", "Cached keys: f16 (default), q8_0, turbo4 or turbo3", "LLAMA_ARG_CACHE_TYPE_K"},
      load.key_type);
  cache_type({"-ctv --cache-type-v TYPE", "Cached values: the same", "LLAMA_ARG_CACHE_TYPE_V"}, load.value_type);
  flags.value({"--ram SIZE", "Memory for weights and cache, such as 8G (default: what is available)"},
              [&](const std::string& text) { load.ram = parse_size(text); });
  flags.toggle(
      {"--repack -nr --no-repack", "Pack weights for speed (default), or use the mapped file", "LLAMA_ARG_REPACK"},
      load.repack);
  flags.value({"--expert-prefetch WHEN", "Read experts from disk a layer early: auto (default), on or off"},
              [&](const std::string& text) {
                load.expert_prefetch = static_cast<Prefetch>(parse_choice(text, {"auto", "on", "off"}));
              });
  flags.toggle({"--mlock", "Keep the weights from being swapped out", "LLAMA_ARG_MLOCK"}, load.lock_memory);
  flags.value({"-lm --load-mode MODE", "", "LLAMA_ARG_LOAD_MODE"}, [&](const std::string& text) {
    load.lock_memory |= parse_choice(text, {"mlock", "mmap+mlock", "auto", "none", "mmap", "dio"}) < 2;
  });
  add_isa_flag(flags, load);
  add_rope_flags(flags, load.rope);
}

inline FractalGoal parse_fractal_goal(const std::string& text, bool has_a_query) try {
  if (text == FlagParser::kNoValue) return {.fits_ram = true};
  if (text == "auto" && has_a_query) return {.follows_query = true};
  if (!text.empty() && std::isalpha(static_cast<uint8_t>(text.back())) != 0) return {.bytes = parse_size(text)};
  return {.loss = parse_number(text, 0.0, 10.0)};
} catch (const UsageError&) {
  fail<UsageError>("a KL divergence such as 0.02, or a size such as 900M{}",
                   has_a_query ? ", or auto" : " (auto is for chat and -p)");
}

inline void add_calibration_flag(FlagParser& flags, LossyOptions& lossy) {
  flags.text({"--calibration FILE", "A sidecar from `calibrate` (default: look for one, or make one)"},
             lossy.calibration);
}

inline void add_lossy_flags(FlagParser& flags, LossyOptions& lossy, bool has_a_query) {
  flags.group("Speed at some loss");
  flags.number({"--sparsity X", "Skip this share of the FFN's up and down, such as 0.3"}, lossy.sparsity, 0.0, 0.9);
  flags.optional_value(
      {"--fractal [GOAL]",
       fmt::format("A precision for each tensor, to meet a loss, a size or --ram{}", has_a_query ? "; or auto" : "")},
      [&lossy, has_a_query](const std::string& text) { lossy.fractal = parse_fractal_goal(text, has_a_query); });
  add_calibration_flag(flags, lossy);
}

inline void add_speculation_flags(FlagParser& flags, Options& options) {
  flags.group("Speculation (it never changes an answer)");
  flags.toggle({"--speculate --no-speculate", "Check guesses of the next tokens while that pays (default)"},
               options.speculate);
  flags.number({"--draft-max --draft --draft-n --spec-draft-n-max N", "Most guesses at once (default: 15)",
                "LLAMA_ARG_SPEC_DRAFT_N_MAX LLAMA_ARG_DRAFT_MAX"},
               options.most_guesses, 0, 1024);
  flags.text({"-md --model-draft --spec-draft-model PATH", "A small model of the same family to guess with",
              "LLAMA_ARG_SPEC_DRAFT_MODEL LLAMA_ARG_MODEL_DRAFT"},
             options.draft.path);
  flags.text({"-hfd -hfrd --hf-repo-draft --spec-draft-hf REPO[:QUANT]", "The same from Hugging Face",
              "LLAMA_ARG_SPEC_DRAFT_HF_REPO LLAMA_ARG_HFD_REPO"},
             options.draft.repo);
}

inline void add_sampling_flags(FlagParser& flags, SamplingFlags& sampling) {
  flags.group("Sampling (default: the model's own, else as shown)");
  flags.number({"--temp --temperature X", "0 or less takes the likeliest token (0.8)", "LLAMA_ARG_TEMPERATURE"},
               sampling.temperature, -1e3f, 1e3f);
  flags.number({"--top-k N", "Keep the N likeliest; 0 keeps all (40)", "LLAMA_ARG_TOP_K"}, sampling.top_k, -1,
               kMaxTokens);
  flags.number({"--top-p X", "Keep this much probability (0.95)", "LLAMA_ARG_TOP_P"}, sampling.top_p, 0.f, 1.f);
  flags.number({"--min-p X", "Drop tokens below X times the likeliest (0.05)", "LLAMA_ARG_MIN_P"}, sampling.min_p, 0.f,
               1.f);
  flags.number({"--repeat-penalty X", "Divide the logits of recent tokens (1)", "LLAMA_ARG_REPEAT_PENALTY"},
               sampling.repeat_penalty, 1e-3f, 1e3f);
  flags.number({"--presence-penalty X", "Subtract X once from recent tokens (0)", "LLAMA_ARG_PRESENCE_PENALTY"},
               sampling.presence_penalty, -1e3f, 1e3f);
  flags.number({"--frequency-penalty X", "Subtract X for each use (0)", "LLAMA_ARG_FREQUENCY_PENALTY"},
               sampling.frequency_penalty, -1e3f, 1e3f);
  flags.number({"--repeat-last-n N", "Tokens that count as recent; -1: all (64)"}, sampling.repeat_last_n, -1,
               kMaxTokens);
  flags.value({"-s --seed N", "The same seed gives the same answer (-1: a random one)"}, [&](const std::string& text) {
    if (const auto seed = parse_number<int64_t>(text, -1, INT64_MAX); seed != -1) sampling.seed = seed;
  });
  flags.toggle({"--ignore-eos", "Ban every end token"}, sampling.ignore_eos);
}

inline void add_parallel_flag(FlagParser& flags, ServeFlags& serve) {
  flags.value({"-np --parallel N", "Most answers at once (default: 64)", "LLAMA_ARG_N_PARALLEL"},
              [&](const std::string& text) {
                if (const int count = parse_number(text, -1, 1 << 16); count > 0) serve.parallel = count;
              });
}

inline void add_pooling_flag(FlagParser& flags, LoadOptions& load) {
  flags.value({"--pooling HOW", "Of embeddings: mean, cls or last (default: the model's own)", "LLAMA_ARG_POOLING"},
              [&](const std::string& text) {
                load.pooling = static_cast<Pooling>(1 + parse_choice(text, {"mean", "cls", "last"}));
              });
}

}  // namespace ix
