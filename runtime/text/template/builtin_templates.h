// The built-in chat templates, for model files that carry none, and how a file's family is detected. The names are
// llama.cpp's, where it has the template.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/features.h"
#include "core/metadata.h"
#include "runtime/text/template/builtin/deepseek.h"
#include "runtime/text/template/builtin/gemma.h"
#include "runtime/text/template/builtin/glm.h"
#include "runtime/text/template/builtin/gpt_oss.h"
#include "runtime/text/template/builtin/mistral.h"
#include "runtime/text/template/builtin/others.h"
#include "runtime/text/template/builtin/qwen.h"
#include "runtime/text/utf8.h"

namespace ix {

struct BuiltinTemplate {
  using Condition = std::function<bool(const Metadata&)>;

  std::string_view name;
  std::string source;
  std::vector<std::string_view> markers;  // tokens that the family's vocabularies have
  Condition condition = nullptr;          // where two families share a vocabulary
};

namespace builtin {

inline BuiltinTemplate::Condition key_has(std::string_view key, std::string_view word) {
  return [=](const Metadata& metadata) {
    // The raw bytes, since a descriptive key of the wrong type must not stop a model.
    const auto entry = metadata.entries().find(std::string(key));
    return entry != metadata.entries().end() && ascii_lowercase(entry->second.bytes).find(word) != std::string::npos;
  };
}

inline BuiltinTemplate::Condition architecture(std::string_view word) { return key_has("general.architecture", word); }
inline BuiltinTemplate::Condition named(std::string_view word) { return key_has("general.name", word); }

inline bool is_small_gemma4(const Metadata& metadata) {
  return metadata.get<int>("gemma4.embedding_length_per_layer_input", 0) > 0;
}

inline bool is_glm47_or_later(const Metadata& metadata) {
  return architecture("deepseek2")(metadata) || architecture("glm-dsa")(metadata);
}

// No model of these families fits into WebAssembly's memory.
inline std::vector<BuiltinTemplate> of_large_models() {
  if (!kRunsLargeModels) return {};
  return {
      {"gpt-oss", gpt_oss(), {"<|start|>", "<|channel|>"}},
      {"kimi-k2-thinking", kimi_k2_thinking(), {"<|im_middle|>", "<think>"}},
      {"kimi-k2", kimi_k2(), {"<|im_middle|>"}},
      {"minimax-m2", minimax_m2(), {"]~b]"}},
      {"glm-4.7", glm4_7(), {"[gMASK]", "<arg_key>"}, is_glm47_or_later},
      {"glm-4.5", glm4_5(), {"[gMASK]", "<arg_key>"}},
      {"deepseek4", deepseek4(), {"<｜Assistant｜>", "｜DSML｜"}, architecture("deepseek4")},
      {"deepseek3.2", deepseek3_2(), {"<｜Assistant｜>", "｜DSML｜"}},
      {"deepseek3.1", deepseek3_1(), {"<｜Assistant｜>", "<｜search▁begin｜>"}},
  };
}

inline std::vector<BuiltinTemplate> of_other_models() {
  const BuiltinTemplate::Condition is_bpe = key_has("tokenizer.ggml.model", "gpt2");
  return {
      {"gemma4-small", with("is_small") + gemma4(), {"<|turn>"}, is_small_gemma4},
      {"gemma4", gemma4(), {"<|turn>"}},
      {"deepseek-r1", deepseek_r1(), {"<｜Assistant｜>", "<think>"}},
      {"deepseek3", deepseek3(), {"<｜Assistant｜>"}},
      {"deepseek2", deepseek2(), {"<｜end▁of▁sentence｜>"}, architecture("deepseek2")},
      {"granite-4.0", granite4(), {"<|start_of_role|>", "<tool_response>"}},
      {"granite", granite(), {"<|start_of_role|>"}},
      {"lfm2", with("has_wrappers") + lfm2(), {"<|tool_call_start|>", "<|tool_list_start|>"}},
      {"lfm2.5", lfm2(), {"<|tool_call_start|>"}},
      {"phi4", phi4(), {"<|im_sep|>"}},
      {"smollm3", smollm3(), {"<|im_start|>"}, architecture("smollm3")},
      {"qwen3.8", with("preserve_thinking") + with("has_efforts") + qwen3_5(), {"<|im_start|>"}, named("qwen3.8")},
      {"ornith", with("preserve_thinking") + qwen3_5(), {"<|im_start|>"}, named("ornith")},
      {"qwen3.5", qwen3_5(), {"<|im_start|>"}, architecture("qwen35")},
      {"qwen3-coder", qwen3_coder(), {"<|im_start|>", "<think>"}, named("coder")},
      {"qwen3-thinking", with("always_thinks") + qwen3(), {"<|im_start|>", "<think>"}, named("thinking")},
      {"qwen3", qwen3(), {"<|im_start|>", "<think>"}},
      {"qwen2.5", qwen2_5(), {"<|im_start|>", "<tool_call>"}},
      {"chatml", chatml(), {"<|im_start|>"}},
      {"llama3.1", llama3_1(), {"<|start_header_id|>", "<|python_tag|>"}},
      {"llama3", llama3(), {"<|start_header_id|>"}},
      {"gemma", gemma(), {"<start_of_turn>"}},
      {"phi4-mini", phi4_mini(), {"<|assistant|>", "<|tool|>"}},
      {"phi3", phi3(), {"<|assistant|>"}},
      {"mistral-v13", mistral_v13(), {"[ARGS]", "[THINK]"}},
      {"mistral-v11", mistral_v11(), {"[ARGS]"}},
      {"mistral-v7-tekken", with("is_tekken") + mistral_v7(), {"[SYSTEM_PROMPT]"}, is_bpe},
      {"mistral-v7", mistral_v7(), {"[SYSTEM_PROMPT]"}},
      {"mistral-v3-tekken", with("is_tekken") + mistral_v3(), {"[INST]"}, is_bpe},
      {"mistral-v3", mistral_v3(), {"[INST]"}},
  };
}

}  // namespace builtin

// A file gets the first one whose markers and condition it matches, so the more specific ones come first.
inline const std::vector<BuiltinTemplate>& builtin_templates() {
  static const std::vector<BuiltinTemplate> templates = [] {
    std::vector<BuiltinTemplate> all = builtin::of_large_models();
    for (BuiltinTemplate& other : builtin::of_other_models()) all.push_back(std::move(other));
    return all;
  }();
  return templates;
}

}  // namespace ix
