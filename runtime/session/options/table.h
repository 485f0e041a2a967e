// The option table. Flags and their help, environment variables, request fields, the library's options, Modelfile
// parameters, /props, fingerprints and batch progress all derive from it.
//
// To add an option, give it a member with a default in Settings (or a struct within it) and a row here. If the row has
// request_fields, the member belongs in TaskOptions.
#pragma once

#include <climits>

#include "runtime/session/options/option.h"

namespace ix {

inline constexpr int kMaxThreads = 1024, kMaxTokens = 1 << 30;

namespace option_table {

using enum Option::Group;
using enum OptionValues::Kind;
using enum OptionValues::MeansDefault;
using enum SamplerStage;

inline constexpr std::string_view kEfforts[] = {"default", "none", "minimal", "low", "medium", "high", "xhigh", "max"};
inline constexpr std::string_view kPrefetchModes[] = {"auto", "on", "off"};
inline constexpr std::string_view kRopeScalings[] = {"none", "linear", "yarn"};
inline constexpr std::string_view kEncoderPrecisions[] = {"auto", "int8", "f32"};
inline constexpr std::string_view kPoolings[] = {"model", "mean", "cls", "last", "rank"};

#define IX_FIELD(member) [](Settings& settings) { return OptionField(&settings.member); }

// clang-format off
inline constexpr Option kOptions[] = {
    {.group = Answers, .flags = "-n --predict --n-predict N", .variables = "LLAMA_ARG_N_PREDICT",
     .help = "Most tokens in an answer; -1: no limit (default: {})",
     .field = IX_FIELD(max_tokens), .values = {Integer, -2, INT_MAX, IfNegative, /*json_min=*/-1},
     .request_fields = "max_completion_tokens max_output_tokens n_predict max_tokens max_new_tokens num_predict"},
    {.group = Answers, .flags = "-j --json-schema JSON", .help = "Answer in JSON that fits this schema",
     .field = IX_FIELD(json_schema), .values = {Text}},
    {.group = Answers, .flags = "--grammar GBNF", .help = "Answer within this grammar",
     .field = IX_FIELD(grammar), .values = {Text}},

    {.group = Template, .flags = "--chat-template NAME", .variables = "LLAMA_ARG_CHAT_TEMPLATE",
     .help = "A built-in template, or Jinja text",
     .field = IX_FIELD(chat_template), .values = {Text}, .library_key = "chat_template"},
    {.group = Template, .flags = "--chat-template-kwargs JSON",
     .variables = "LLAMA_ARG_CHAT_TEMPLATE_KWARGS LLAMA_CHAT_TEMPLATE_KWARGS",
     .help = "More variables for the template", .field = IX_FIELD(chat_template_kwargs), .values = {Text}},
    {.group = Template, .flags = "-rea --reasoning WHEN", .variables = "LLAMA_ARG_REASONING",
     .help = "Reasoning: on, off or auto (default)", .field = IX_FIELD(reasoning), .stored_name = "--reasoning"},
    {.group = Template, .flags = "--reasoning-effort LEVEL", .variables = "LLAMA_ARG_REASONING_EFFORT",
     .help = "For templates that take one: none, low, medium, high...",
     .field = IX_FIELD(reasoning_effort), .values = {.kind = Word, .choices = kEfforts}},
    {.group = Template, .flags = "--reasoning-preserve --no-reasoning-preserve",
     .variables = "LLAMA_ARG_REASONING_PRESERVE",
     .help = "Show the model its earlier reasoning (default: as the template does)",
     .field = IX_FIELD(preserves_reasoning)},
    {.group = Template, .flags = "--reasoning-budget N", .variables = "LLAMA_ARG_THINK_BUDGET",
     .help = "Most tokens of reasoning (default: {}, no limit)",
     .field = IX_FIELD(reasoning_budget), .values = {Integer, -1, INT_MAX},
     .request_fields = "thinking_budget_tokens reasoning_budget_tokens"},

    // The sampler's stages are in their default order.
    {.group = Sampling, .flags = "--repeat-penalty X", .variables = "LLAMA_ARG_REPEAT_PENALTY",
     .help = "Divide the logits of recent tokens ({})",
     .field = IX_FIELD(sampling.repeat_penalty), .values = {Real, 1e-3, 1e3},
     .request_fields = "repeat_penalty repetition_penalty", .modelfile = "repeat_penalty", .gguf_key = "penalty_repeat",
     .sampler = {Penalties, 1}},
    {.group = Sampling, .flags = "--presence-penalty X", .variables = "LLAMA_ARG_PRESENCE_PENALTY",
     .help = "Subtract X once from recent tokens ({})",
     .field = IX_FIELD(sampling.presence_penalty), .values = {Real, -1e3, 1e3},
     .request_fields = "presence_penalty", .modelfile = "presence_penalty", .sampler = {Penalties, 0}},
    {.group = Sampling, .flags = "--frequency-penalty X", .variables = "LLAMA_ARG_FREQUENCY_PENALTY",
     .help = "Subtract X for each use ({})",
     .field = IX_FIELD(sampling.frequency_penalty), .values = {Real, -1e3, 1e3},
     .request_fields = "frequency_penalty", .modelfile = "frequency_penalty", .sampler = {Penalties, 0}},
    {.group = Sampling, .flags = "--repeat-last-n N", .help = "Tokens that count as recent; -1: all ({})",
     .field = IX_FIELD(sampling.repeat_last_n), .values = {Integer, -1, INT_MAX},
     .request_fields = "repeat_last_n", .modelfile = "repeat_last_n", .gguf_key = "penalty_last_n"},
    {.group = Sampling, .flags = "--dry-multiplier X", .help = "DRY: penalize a token that would extend a repetition ({})",
     .field = IX_FIELD(sampling.dry_multiplier), .values = {Real, 0, 1e3},
     .request_fields = "dry_multiplier", .sampler = {Dry, 0}},
    {.group = Sampling, .flags = "--dry-base X", .help = "Each further token multiplies that penalty by X ({})",
     .field = IX_FIELD(sampling.dry_base), .values = {Real, 0, 1e3}, .request_fields = "dry_base"},
    {.group = Sampling, .flags = "--dry-allowed-length N", .help = "Shorter repetitions are not penalized ({})",
     .field = IX_FIELD(sampling.dry_allowed_length), .values = {Integer, 0, INT_MAX},
     .request_fields = "dry_allowed_length"},
    {.group = Sampling, .flags = "--dry-penalty-last-n N", .help = "Tokens that DRY searches; -1: all ({})",
     .field = IX_FIELD(sampling.dry_penalty_last_n), .values = {Integer, -1, INT_MAX},
     .request_fields = "dry_penalty_last_n"},
    {.group = Sampling, .flags = "--dry-sequence-breaker TEXT",
     .help = "No repetition reaches across these; or none ({})",
     .field = IX_FIELD(sampling.dry_sequence_breakers), .values = {Texts, 0, 64},
     .request_fields = "dry_sequence_breakers"},
    {.group = Sampling, .flags = "--top-nsigma --top-n-sigma X",
     .help = "Keep the logits within X standard deviations of the highest ({}, off)",
     .field = IX_FIELD(sampling.top_n_sigma), .values = {Real, -1e3, 1e3},
     .request_fields = "top_n_sigma nsigma", .sampler = {TopNSigma, -1}},
    {.group = Sampling, .flags = "--top-k N", .variables = "LLAMA_ARG_TOP_K",
     .help = "Keep the N likeliest; 0 keeps all ({})",
     .field = IX_FIELD(sampling.top_k), .values = {Integer, -1, INT_MAX},
     .request_fields = "top_k", .modelfile = "top_k", .gguf_key = "top_k", .sampler = {TopK, 0}},
    {.group = Sampling, .flags = "--typical --typical-p X",
     .help = "Locally typical sampling: keep this much probability ({})",
     .field = IX_FIELD(sampling.typical_p), .values = {Real, 0, 1e3},
     .request_fields = "typical_p typical", .modelfile = "typical_p",
     .sampler = {TypicalP, 1}},
    {.group = Sampling, .flags = "--top-p X", .variables = "LLAMA_ARG_TOP_P", .help = "Keep this much probability ({})",
     .field = IX_FIELD(sampling.top_p), .values = {Real, 0, 1},
     .request_fields = "top_p", .modelfile = "top_p", .gguf_key = "top_p",
     .sampler = {TopP, 1}},
    {.group = Sampling, .flags = "--min-p X", .variables = "LLAMA_ARG_MIN_P",
     .help = "Drop tokens below X times the likeliest ({})", .field = IX_FIELD(sampling.min_p), .values = {Real, 0, 1},
     .request_fields = "min_p", .modelfile = "min_p", .gguf_key = "min_p", .sampler = {MinP, 0}},
    {.group = Sampling, .flags = "--xtc-probability X", .help = "XTC: how often the likeliest tokens are dropped ({})",
     .field = IX_FIELD(sampling.xtc_probability), .values = {Real, 0, 1},
     .request_fields = "xtc_probability", .sampler = {Xtc, 0}},
    {.group = Sampling, .flags = "--xtc-threshold X", .help = "Of the tokens with this probability, one is left ({})",
     .field = IX_FIELD(sampling.xtc_threshold), .values = {Real, 0, 1}, .request_fields = "xtc_threshold"},
    {.group = Sampling, .flags = "--min-keep N", .help = "Typical, top-p, min-p and XTC leave N tokens or more ({})",
     .field = IX_FIELD(sampling.min_keep), .values = {Integer, 0, INT_MAX}, .request_fields = "min_keep"},
    {.group = Sampling, .flags = "--temp --temperature X", .variables = "LLAMA_ARG_TEMPERATURE",
     .help = "0 or less takes the likeliest token left ({})",
     .field = IX_FIELD(sampling.temperature), .values = {Real, -1e3, 1e3, Never, /*json_min=*/0},
     .request_fields = "temperature", .modelfile = "temperature", .gguf_key = "temp",
     .sampler = {Temperature, 1}},
    {.group = Sampling, .flags = "--dynatemp-range X",
     .help = "The temperature follows the entropy, by up to X either way ({})",
     .field = IX_FIELD(sampling.dynatemp_range), .values = {Real, -1e3, 1e3},
     .request_fields = "dynatemp_range", .sampler = {Temperature, 0}},
    {.group = Sampling, .flags = "--dynatemp-exp X", .help = "The power of the entropy that it follows ({})",
     .field = IX_FIELD(sampling.dynatemp_exponent), .values = {Real, 0, 1e3}, .request_fields = "dynatemp_exponent"},
    {.group = Sampling, .flags = "--mirostat N", .help = "Mirostat 1 or 2, in place of all but the temperature ({}, off)",
     .field = IX_FIELD(sampling.mirostat), .values = {Integer, 0, 2}, .request_fields = "mirostat mirostat_mode"},
    {.group = Sampling, .flags = "--mirostat-ent X", .help = "Its target entropy, tau ({})",
     .field = IX_FIELD(sampling.mirostat_tau), .values = {Real, 0, 1e3}, .request_fields = "mirostat_tau"},
    {.group = Sampling, .flags = "--mirostat-lr X", .help = "Its learning rate, eta ({})",
     .field = IX_FIELD(sampling.mirostat_eta), .values = {Real, 0, 1e3}, .request_fields = "mirostat_eta"},
    {.group = Sampling, .flags = "--samplers --sampler-seq --sampling-seq LIST",
     .help = "The stages to run, in order, such as 'top_k;temperature' or kt",
     .field = IX_FIELD(sampling.stages), .values = {Stages}, .request_fields = "samplers"},
    {.group = Sampling, .flags = "-s --seed N", .help = "The same seed gives the same answer (-1: a random one)",
     .field = IX_FIELD(sampling.seed), .values = {Seed, -1, 0x1p53, IfNegative},
     .request_fields = "seed", .modelfile = "seed", .stored_name = "--seed"},
    {.group = Sampling, .flags = "--ignore-eos", .help = "Ban every end token",
     .field = IX_FIELD(ignore_eos), .request_fields = "ignore_eos ban_eos_token"},

    {.group = Load, .flags = "-c --ctx-size N", .variables = "LLAMA_ARG_CTX_SIZE",
     .help = "Context in tokens (default: {}, the model's own)",
     .field = IX_FIELD(load.context), .values = {Integer, 0, kMaxTokens}, .library_key = "context"},
    {.group = Load, .flags = "-t --threads N", .variables = "LLAMA_ARG_THREADS",
     .help = "Threads (default: up to the physical cores)",
     .field = IX_FIELD(load.threads), .values = {Integer, -1, kMaxThreads, IfNegative, /*json_min=*/0},
     .library_key = "threads", .changes_answer = false},
    {.group = Load, .flags = "-tb --threads-batch N", .help = "Threads for prefill (default: as -t)",
     .field = IX_FIELD(load.batch_threads), .values = {Integer, -1, kMaxThreads, IfNegative}, .changes_answer = false},
    {.group = Load, .flags = "-ub --ubatch-size N", .variables = "LLAMA_ARG_UBATCH",
     .help = "Most tokens in one step (default: {})",
     .field = IX_FIELD(load.max_step_tokens), .values = {Integer, 1, 1 << 16},
     .library_key = "batch", .changes_answer = false},
    {.group = Load, .flags = "-ctk --cache-type-k TYPE", .variables = "LLAMA_ARG_CACHE_TYPE_K",
     .help = "Cached keys: f16 (default), q8_0, turbo4 or turbo3", .field = IX_FIELD(load.key_type),
     .values = {.kind = Choice, .choices = kCacheTypeNames}, .library_key = "cache_type_k"},
    {.group = Load, .flags = "-ctv --cache-type-v TYPE", .variables = "LLAMA_ARG_CACHE_TYPE_V",
     .help = "Cached values: the same", .field = IX_FIELD(load.value_type),
     .values = {.kind = Choice, .choices = kCacheTypeNames}, .library_key = "cache_type_v"},
    {.group = Load, .flags = "--ram SIZE",
     .help = "Memory for weights and cache, such as 8G (default: what is available)",
     .field = IX_FIELD(load.ram), .values = {Size}, .library_key = "ram", .changes_answer = false},
    {.group = Load, .flags = "--repack -nr --no-repack", .variables = "LLAMA_ARG_REPACK",
     .help = "Pack weights for speed (default), or use the mapped file",
     .field = IX_FIELD(load.repack), .library_key = "repack", .changes_answer = false},
    {.group = Load, .flags = "--expert-prefetch WHEN",
     .help = "Read experts from disk a layer early: auto (default), on or off", .field = IX_FIELD(load.expert_prefetch),
     .values = {.kind = Choice, .choices = kPrefetchModes}, .changes_answer = false},
    {.group = Load, .flags = "--mlock", .variables = "LLAMA_ARG_MLOCK",
     .help = "Keep the weights from being swapped out", .field = IX_FIELD(load.lock_memory), .changes_answer = false},
    {.group = Load, .flags = "--isa NAME", .help = "Kernels to use (default: the best for this CPU)",
     .field = IX_FIELD(load.isa), .values = {Word}, .library_key = "isa"},

    // The encoder's own digest is in fingerprints, wherever its file lies.
    {.group = Images, .flags = "-mm --mmproj FILE", .variables = "LLAMA_ARG_MMPROJ",
     .help = "The model's image encoder (default: the one in its file or beside it)",
     .field = IX_FIELD(mmproj), .values = {Text}, .library_key = "mmproj", .changes_answer = false},
    {.group = Images, .flags = "--mmproj-auto --no-mmproj --no-mmproj-auto", .variables = "LLAMA_ARG_MMPROJ_AUTO",
     .help = "Find and download the encoder (default), or read only text",
     .field = IX_FIELD(finds_mmproj), .library_key = "mmproj_auto", .changes_answer = false},
    {.group = Images, .flags = "--mmproj-precision TYPE",
     .help = "The encoder's arithmetic: int8, f32, or auto (default): f32 only for an F32 file",
     .field = IX_FIELD(load.images.precision), .values = {.kind = Choice, .choices = kEncoderPrecisions},
     .library_key = "mmproj_precision"},
    {.group = Images, .flags = "--image-min-tokens N", .variables = "LLAMA_ARG_IMAGE_MIN_TOKENS",
     .help = "Enlarge a smaller image, if the model takes any size",
     .field = IX_FIELD(load.images.min_tokens), .values = {Integer, -1, 16384, IfNotPositive},
     .library_key = "image_min_tokens"},
    {.group = Images, .flags = "--image-max-tokens N", .variables = "LLAMA_ARG_IMAGE_MAX_TOKENS",
     .help = "Shrink a larger one (default: as the model does, up to 4096)",
     .field = IX_FIELD(load.images.max_tokens), .values = {Integer, -1, 16384, IfNotPositive},
     .library_key = "image_max_tokens"},

    {.group = Rope, .flags = "--rope-scaling KIND", .variables = "LLAMA_ARG_ROPE_SCALING_TYPE",
     .help = "none, linear or yarn",
     .field = IX_FIELD(load.rope.scaling), .values = {.kind = Choice, .choices = kRopeScalings}},
    {.group = Rope, .flags = "--rope-freq-scale X", .variables = "LLAMA_ARG_ROPE_FREQ_SCALE",
     .help = "Stretch the context 1/X times",
     .field = IX_FIELD(load.rope.freq_scale), .values = {Real, 0, 1e3, IfNotPositive}},
    {.group = Rope, .flags = "--rope-freq-base X", .variables = "LLAMA_ARG_ROPE_FREQ_BASE", .help = "Base frequency",
     .field = IX_FIELD(load.rope.freq_base), .values = {Real, 0, 1e12, IfNotPositive}},
    {.group = Rope, .flags = "--yarn-orig-ctx N", .variables = "LLAMA_ARG_YARN_ORIG_CTX",
     .help = "The context before stretching",
     .field = IX_FIELD(load.rope.yarn_original_context), .values = {Integer, 0, kMaxTokens, IfNotPositive}},
    {.group = Rope, .flags = "--yarn-ext-factor X", .variables = "LLAMA_ARG_YARN_EXT_FACTOR",
     .help = "Extrapolation mix factor",
     .field = IX_FIELD(load.rope.yarn_ext_factor), .values = {Real, -1, 1, IfNegative}},
    {.group = Rope, .flags = "--yarn-attn-factor X", .variables = "LLAMA_ARG_YARN_ATTN_FACTOR",
     .help = "Scale of attention",
     .field = IX_FIELD(load.rope.yarn_attn_factor), .values = {Real, -1, 1e3, IfNegative}},
    {.group = Rope, .flags = "--yarn-beta-fast X", .variables = "LLAMA_ARG_YARN_BETA_FAST",
     .help = "Rotations above which a dimension is not interpolated",
     .field = IX_FIELD(load.rope.yarn_beta_fast), .values = {Real, -1, 1e6, IfNegative}},
    {.group = Rope, .flags = "--yarn-beta-slow X", .variables = "LLAMA_ARG_YARN_BETA_SLOW",
     .help = "Rotations below which it is fully interpolated",
     .field = IX_FIELD(load.rope.yarn_beta_slow), .values = {Real, -1, 1e6, IfNegative}},

    {.group = Speculation, .flags = "--speculate --no-speculate",
     .help = "Verify draft tokens while that pays (default)",
     .field = IX_FIELD(speculate), .library_key = "speculate", .changes_answer = false},
    {.group = Speculation, .flags = "--draft-max --draft --draft-n --spec-draft-n-max N",
     .variables = "LLAMA_ARG_SPEC_DRAFT_N_MAX LLAMA_ARG_DRAFT_MAX", .help = "Most draft tokens at once (default: {})",
     .field = IX_FIELD(max_draft_tokens), .values = {Integer, 0, 1024}, .request_fields = "speculative.n_max",
     .changes_answer = false},

    {.flags = "--sparsity X", .help = "Skip two thirds of X (up to 0.9) of the FFN; or auto, with --fractal",
     .field = IX_FIELD(lossy.sparsity), .values = {Real, 0, 0.9}, .library_key = "sparsity"},
    // The path changes no answer. The masks and tensor types that come from the file do, and are hashed themselves.
    {.flags = "--calibration FILE",
     .help = "A sidecar from `calibrate` (default: look for one, or make one)",
     .field = IX_FIELD(lossy.calibration), .values = {Text}, .library_key = "calibration", .changes_answer = false},

    {.flags = "--reasoning-format FORMAT", .variables = "LLAMA_ARG_THINK",
     .help = "auto, or none to leave reasoning in the text", .field = IX_FIELD(keep_thinking)},
    {.flags = "--prefill-assistant --no-prefill-assistant", .variables = "LLAMA_ARG_PREFILL_ASSISTANT",
     .help = "Continue a last message that is the assistant's (default)", .field = IX_FIELD(continues_answers)},
    {.flags = "--spm-infill", .help = "To fill in code, put the suffix before the prefix",
     .field = IX_FIELD(infills_suffix_first)},
    {.flags = "--pooling HOW", .variables = "LLAMA_ARG_POOLING",
     .help = "Of embeddings: mean, cls or last; rank for a reranker (default: the model's own)",
     .field = IX_FIELD(load.pooling), .values = {.kind = Choice, .choices = kPoolings}, .library_key = "pooling"},
    {.flags = "-np --parallel N", .variables = "LLAMA_ARG_N_PARALLEL", .help = "Most answers at once (default: {})",
     .field = IX_FIELD(parallel), .values = {Integer, -1, INT_MAX, IfNotPositive, /*json_min=*/1},
     .library_key = "parallel", .changes_answer = false},
    {.flags = "-cram --cache-ram MIB", .variables = "LLAMA_ARG_CACHE_RAM",
     .help = "Memory for the prefix cache; -1: all (default: 8192)",
     .field = IX_FIELD(cache_ram), .values = {Size}, .library_key = "cache_ram", .changes_answer = false},
    {.flags = "--cache-prompt --no-cache-prompt", .variables = "LLAMA_ARG_CACHE_PROMPT",
     .help = "Use the prefix cache unless a request says otherwise (default)",
     .field = IX_FIELD(caches_prompt), .request_fields = "cache_prompt", .changes_answer = false},
};
// clang-format on

#undef IX_FIELD

}  // namespace option_table

using option_table::kOptions;

// Null if no row has that Option::name().
inline const Option* find_option(std::string_view name) {
  for (const Option& option : kOptions)
    if (option.name() == name) return &option;
  return nullptr;
}

inline const Option& option_named(std::string_view name) {
  const Option* option = find_option(name);
  assert(option != nullptr);
  return *option;
}

}  // namespace ix
