// Describes a batch run by all that decides its output, so that it resumes only as the same job.
#pragma once

#include "runtime/batch/layout.h"
#include "runtime/cli/options.h"
#include "runtime/model/model_hash.h"
#include "runtime/text/tokenizer_settings.h"

namespace ix {

// A file that was converted or split again is the same model; one with another template or RoPE base is not.
inline std::string hash_with_settings(const ModelFile& file) {
  const std::string architecture(file.stored_metadata().require<std::string_view>("general.architecture"));
  std::map<std::string, std::string_view> settings;
  for (const auto& [key, value] : file.stored_metadata().entries())
    if (key.starts_with("tokenizer.") || key.starts_with("general.sampling.") || key.starts_with(architecture + "."))
      settings[key] = value.bytes;
  // Our earlier conversions of the same folder lack these, and a run that began on one goes on with the new one.
  if (has_added_tokens(file.metadata()))
    for (const char* key : {kNfcKey, kPrependSchemeKey, "tokenizer.ggml.suppress_tokens"}) settings.erase(key);
  Digest digest;
  for (const auto& [key, bytes] : settings) digest.add(key).add(bytes);
  return digest.add(model_hash(file)).finish();
}

// Of what --sparsity took from its calibration, wherever that was found. That of --fractal is in the model's hash.
inline std::string hash_of_masks(const std::vector<NeuronMask>& masks) {
  Digest digest;
  for (const NeuronMask& mask : masks) {
    digest.add(fmt::format("{}\n", fmt::join(mask.neurons, " ")));
    for (const std::vector<float>* bars : {&mask.gate_bars, &mask.hidden_bars})
      digest.add(bars->data(), bars->size() * sizeof(float));
  }
  return digest.finish();
}

// The names and spellings are stored in users' progress files.
inline std::map<std::string, std::string> describe_job(const Options& options, const ModelFile& file,
                                                       const BatchInput& input, const RowLayout& layout) {
  std::map<std::string, std::string> job = {
      {"model", hash_with_settings(file)}, {"input", input.hash()}, {"kind of output", layout.name()}};
  const auto add = [&]<class T>(const char* name, const T& value, const std::type_identity_t<T>& usual = {}) {
    if (value != usual) job[name] = replace_invalid_bytes(fmt::to_string(value));
  };
  const auto add_set = [&]<class T>(const char* name, const std::optional<T>& value) {
    if (value) job[name] = replace_invalid_bytes(fmt::to_string(*value));
  };
  const SamplingFlags& sampling = options.sampling;
  const RopeOverrides& rope = options.load.rope;
  add_set("--prompt-template", options.batch.prompt_template), add_set("-sys", options.system_prompt);
  add("Modelfile", options.modelfile.digest);
  add("--choices", fmt::to_string(fmt::join(options.batch.labels, ",")));
  add("-n", options.max_tokens < 0 && options.batch.usual_max_tokens < 0 ? -2 : options.max_tokens, -1);
  add("-j", options.json_schema), add("--grammar", options.grammar);
  add("--chat-template", options.chat_template), add("--chat-template-kwargs", options.chat_template_kwargs);
  add_set("--reasoning", options.reasoning), add("--reasoning-budget", options.reasoning_budget, -1);
  add_set("--temp", sampling.temperature), add_set("--top-k", sampling.top_k);
  add_set("--top-p", sampling.top_p), add_set("--min-p", sampling.min_p);
  add_set("--repeat-penalty", sampling.repeat_penalty), add_set("--repeat-last-n", sampling.repeat_last_n);
  add_set("--presence-penalty", sampling.presence_penalty), add_set("--frequency-penalty", sampling.frequency_penalty);
  add("--seed", sampling.seed.value_or(0)), add("--ignore-eos", sampling.ignore_eos);
  add("-c", options.load.context), add("--sparsity", options.lossy.sparsity);
  add("--pooling", static_cast<int>(options.load.pooling));
  add("-ctk", kCacheTypeNames[static_cast<int>(options.load.key_type)], "f16");
  add("-ctv", kCacheTypeNames[static_cast<int>(options.load.value_type)], "f16");
  add("--rope-scaling", rope.scaling ? static_cast<int>(*rope.scaling) : -1, -1);
  add_set("--rope-freq-base", rope.freq_base), add_set("--rope-freq-scale", rope.freq_scale);
  add_set("--yarn-orig-ctx", rope.yarn_original_context), add_set("--yarn-ext-factor", rope.yarn_ext_factor);
  add_set("--yarn-attn-factor", rope.yarn_attn_factor);
  add_set("--yarn-beta-fast", rope.yarn_beta_fast), add_set("--yarn-beta-slow", rope.yarn_beta_slow);
  add("--reasoning-effort", options.reasoning_effort);
  add_set("--reasoning-preserve", options.preserves_reasoning);
  add("--isa", options.load.isa);
  if (options.load.masks) job["--calibration"] = hash_of_masks(*options.load.masks);
  return job;
}

}  // namespace ix
