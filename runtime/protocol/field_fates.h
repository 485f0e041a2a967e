// What becomes of each field of a request: it is honoured, harmless, or refused by name.
// tests/serve/test_fields.py checks this table and the option table against the lists of llama.cpp, OpenAI and
// Anthropic.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/session/fields.h"
#include "runtime/session/options/table.h"

namespace ix {

// /apply-template takes the fields of chat completions, and count_tokens those of Messages.
using Api = unsigned;
inline constexpr Api kChatApi = 1, kCompletionsApi = 2, kResponsesApi = 4, kMessagesApi = 8, kLlamaApi = 16;
inline constexpr Api kEmbeddingsApi = 32, kTokenizeApi = 64, kDetokenizeApi = 128;
inline constexpr Api kExtraParams = 256;  // llama-server's object for its own fields inside another API's request
inline constexpr Api kInfillApi = 512, kRerankApi = 1024;
inline constexpr Api kOllamaChatApi = 2048, kOllamaGenerateApi = 4096, kOllamaOptions = 8192, kOllamaEmbedApi = 16384;
inline constexpr Api kOllamaApis = kOllamaChatApi | kOllamaGenerateApi;
inline constexpr Api kTextBatchApis = kEmbeddingsApi | kOllamaEmbedApi | kRerankApi;
inline constexpr Api kOpenAiApis = kChatApi | kCompletionsApi | kResponsesApi;
inline constexpr Api kTemplateApis = kChatApi | kResponsesApi | kMessagesApi;
inline constexpr Api kPromptApis = kCompletionsApi | kLlamaApi | kInfillApi;
inline constexpr Api kGeneratingApis = kTemplateApis | kPromptApis | kExtraParams | kOllamaApis | kOllamaOptions;
inline constexpr Api kAllApis = ~0U;

// Whether a value asks for nothing, so that a field is accepted although its feature is missing.
namespace off {

using Test = bool (*)(const Field& value, const Field& body);

inline double number_or(const Field& value, double fallback) {
  return value && value.json().is_number() ? value.json().get<double>() : fallback;
}

inline bool never(const Field& /*value*/, const Field& /*body*/) { return false; }
inline bool empty(const Field& value, const Field& /*body*/) { return value.is_empty() || number_or(value, 0) < 0; }
inline bool yes(const Field& value, const Field& /*body*/) { return value.is(true); }
inline bool one(const Field& value, const Field& /*body*/) { return value.is(1); }
inline bool two(const Field& value, const Field& /*body*/) { return value.is(2); }
inline bool up_to_one(const Field& value, const Field& /*body*/) { return number_or(value, 2) <= 1; }
inline bool from_one(const Field& value, const Field& /*body*/) { return number_or(value, 0) >= 1; }
inline bool negative(const Field& value, const Field& /*body*/) { return number_or(value, 0) < 0; }

inline bool usual_word(const Field& value, const Field& /*body*/) {
  return value.is_text() && is_among(value.text(), "auto none disabled standard");
}

inline bool only_text(const Field& value, const Field& /*body*/) {
  return value.is_empty() || value.is(Json::array({"text"}));
}

inline bool best_of(const Field& value, const Field& body) { return value.is(1) || body["n"].is(value.json()); }

inline bool do_sample(const Field& value, const Field& body) { return value.is(true) || body["temperature"].is(0); }

}  // namespace off

struct FieldFate {
  enum Fate { Honoured, Harmless, Refused };

  Api apis;
  Fate fate;
  std::string_view names;  // "a.b" is the member b of the object a
  off::Test is_off = off::empty;
  const char* advice = "leave it out";
};

// The request fields of the option table are honoured on every generating route, and need no row here. For any other
// field, the first row that has the API and the name counts.
inline constexpr FieldFate kFieldFates[] = {
    {kGeneratingApis, FieldFate::Honoured,
     "lora n_indent t_max_predict_ms logit_bias stop stop_sequences stopping_strings stream cache_salt grammar "
     "grammar_string json_schema response_format chat_template_kwargs parallel_tool_calls enable_thinking think "
     "thinking thinking.type thinking.budget_tokens reasoning_effort reasoning_format reasoning reasoning.effort "
     "reasoning.enabled reasoning.max_tokens prompt_cache_options prompt_cache_options.prewarm output_config "
     "output_config.effort output_config.format"},
    {kTextBatchApis, FieldFate::Honoured, "cache_prompt cache_salt lora truncate truncation truncate_prompt_tokens"},
    {kTemplateApis | kPromptApis, FieldFate::Honoured, "extra_params"},
    {kTemplateApis, FieldFate::Honoured, "tools tool_choice"},
    {kChatApi | kMessagesApi, FieldFate::Honoured, "messages continue_final_message add_generation_prompt"},
    {kChatApi | kResponsesApi, FieldFate::Honoured, "top_logprobs"},
    {kChatApi | kPromptApis, FieldFate::Honoured, "n n_cmpl logprobs n_probs"},
    {kChatApi | kCompletionsApi, FieldFate::Honoured, "stream_options stream_options.include_usage"},
    {kChatApi, FieldFate::Honoured, "return_progress"},
    {kPromptApis, FieldFate::Honoured, "prompt"},
    {kCompletionsApi, FieldFate::Honoured, "echo suffix"},
    {kLlamaApi | kInfillApi, FieldFate::Honoured, "return_tokens response_fields return_progress"},
    {kInfillApi, FieldFate::Honoured, "input_prefix input_suffix input_extra truncate"},
    {kOllamaApis, FieldFate::Honoured, "options format keep_alive truncate logprobs top_logprobs"},
    {kOllamaChatApi, FieldFate::Honoured, "messages tools tool_choice system"},
    {kOllamaGenerateApi, FieldFate::Honoured, "prompt suffix system template context raw images"},
    {kOllamaEmbedApi, FieldFate::Honoured, "input prompt dimensions options keep_alive"},
    {kRerankApi, FieldFate::Honoured,
     "query documents texts top_n top_k return_documents return_text raw_scores max_tokens_per_doc"},
    {kResponsesApi, FieldFate::Honoured, "input instructions include truncation text text.format"},
    {kMessagesApi, FieldFate::Honoured, "system output_format"},
    {kEmbeddingsApi, FieldFate::Honoured, "input content dimensions encoding_format"},
    {kTokenizeApi, FieldFate::Honoured, "content add_special parse_special with_pieces"},
    {kDetokenizeApi, FieldFate::Honoured, "tokens"},

    // Who asks, and how a provider routes, bills, stores and caches the request.
    {kAllApis, FieldFate::Harmless,
     "model user metadata client_metadata safety_identifier service_tier speed store storage_routing access_programs "
     "betas billing_policy inference_geo user_profile_id workspace_id fallbacks fallback_credit_token diagnostics "
     "server_timeout_minutes cache_control prompt_cache_key prompt_cache_retention prompt_cache_options.ttl "
     "prompt_cache_options.mode prompt_cache_options.comparison_response_id"},
    // Speed, and how much is reported beside the answer.
    {kGeneratingApis, FieldFate::Harmless,
     "prediction t_max_prompt_ms id_slot n_cache_reuse backend_sampling speculative verbose timings_per_token "
     "return_progress sse_ping_interval stream_options stream_options.include_usage stream_options.include_obfuscation "
     "reasoning_control include include_reasoning reasoning.summary reasoning.generate_summary reasoning.exclude "
     "thinking.display thinking.block_binding"},
    // A server of several models reads this one before it knows the route's dialect.
    {kAllApis, FieldFate::Harmless, "keep_alive"},
    // Ollama's options that place work or shift a full context, and those that it no longer reads itself.
    {kOllamaApis, FieldFate::Harmless, "shift"},
    {kOllamaOptions, FieldFate::Harmless,
     "num_batch num_gpu main_gpu num_thread use_mmap use_mlock num_keep draft_num_predict numa low_vram f16_kv "
     "logits_all vocab_only embedding_only penalize_newline tfs_z"},
    // Hints that only a provider's own models are trained on. Which earlier reasoning is shown is the template's
    // choice.
    {kGeneratingApis, FieldFate::Harmless, "verbosity text.verbosity reasoning.context"},
    // Ways to make room in the context. Without them a prompt that is too long is an error, and none is cut.
    {kAllApis, FieldFate::Harmless, "context_management truncation n_keep n_discard num_ctx truncation_length"},
    {kAllApis, FieldFate::Refused, "truncate_prompt_tokens"},
    // Settings of features that are refused below when they are turned on, and of hosted tools.
    {kGeneratingApis, FieldFate::Harmless,
     "adaptive_decay smoothing_curve grammar_triggers background_options max_tool_calls multi_agent "
     "multi_agent.max_concurrent_subagents resumption"},
    {kResponsesApi, FieldFate::Harmless, "image"},  // options for images, not an image
    {kTemplateApis, FieldFate::Harmless, "add_special_tokens add_bos_token"},

    // Samplers of llama.cpp, vLLM and text-generation-webui.
    {kGeneratingApis, FieldFate::Refused,
     "dynamic_temperature top_a skew smoothing_factor epsilon_cutoff eta_cutoff penalty_alpha no_repeat_ngram_size "
     "use_beam_search negative_prompt"},
    {kGeneratingApis, FieldFate::Refused, "tfs tfs_z", off::from_one},
    {kGeneratingApis, FieldFate::Refused, "num_beams", off::up_to_one},
    {kGeneratingApis, FieldFate::Refused, "n n_cmpl guidance_scale length_penalty", off::one},
    {kGeneratingApis, FieldFate::Refused, "adaptive_target", off::negative},
    {kGeneratingApis, FieldFate::Refused, "best_of", off::best_of},
    {kGeneratingApis, FieldFate::Refused, "do_sample", off::do_sample, "set temperature to 0"},
    // Other ways to constrain, end or report an answer.
    {kGeneratingApis, FieldFate::Refused,
     "suffix min_tokens min_length stop_token_ids include_stop_str_in_output bad_words banned_strings "
     "allowed_token_ids grammar_lazy preserved_tokens post_sampling_probs prompt_logprobs chat_template documents "
     "reasoning_budget_message reasoning_budget_start_tag reasoning_budget_end_tag reasoning_budget_end_tags"},
    {kGeneratingApis, FieldFate::Refused, "skip_special_tokens add_special_tokens add_bos_token", off::yes},
    {kGeneratingApis, FieldFate::Refused, "structured_outputs guided_json guided_regex guided_choice guided_grammar",
     off::empty, "use response_format or grammar"},
    {kGeneratingApis, FieldFate::Refused, "format schema", off::empty, "use response_format"},
    {kGeneratingApis, FieldFate::Refused, "system_prompt", off::empty, "send a system message"},
    {kGeneratingApis, FieldFate::Refused, "extra_body", off::empty, "put its members in the body itself"},
    {kGeneratingApis, FieldFate::Refused, "functions", off::empty, "use tools"},
    {kGeneratingApis, FieldFate::Refused, "function_call", off::usual_word, "use tool_choice"},
    {kGeneratingApis, FieldFate::Refused, "images image_data", off::empty,
     "an image goes in a message, or in a prompt's multimodal_data"},
    {kGeneratingApis, FieldFate::Refused, "audio", off::empty, "answers are only text"},
    {kGeneratingApis, FieldFate::Refused, "modalities", off::only_text, "answers are only text"},
    // What a provider runs or keeps.
    {kGeneratingApis, FieldFate::Refused, "previous_response_id conversation thread", off::empty,
     "nothing is stored here, so send the history whole"},
    {kResponsesApi, FieldFate::Refused, "prompt", off::empty, "give instructions and input"},
    {kGeneratingApis, FieldFate::Refused,
     "background moderation container mcp_servers compaction multi_agent.enabled reasoning.experimental "
     "resumption.token output_config.task_budget"},
    {kGeneratingApis, FieldFate::Refused, "web_search_options", off::never},
    {kGeneratingApis, FieldFate::Refused, "reasoning.mode resumption.type", off::usual_word},
    {kEmbeddingsApi, FieldFate::Refused, "embd_normalize", off::two, "vectors always have a length of 1"},
    {kEmbeddingsApi, FieldFate::Refused, "normalize add_special_tokens", off::yes},
    {kOllamaApis, FieldFate::Refused, "_debug_render_only", off::empty, "use /apply-template"},
    {kRerankApi, FieldFate::Refused, "instruction instruct rank_fields"},
    {kRerankApi, FieldFate::Refused, "max_chunks_per_doc", off::up_to_one, "split long documents, or send truncate"},
    {kTokenizeApi, FieldFate::Refused, "add_special_tokens", off::empty, "use add_special"},
};

// Clients send fields of their own and of other servers, so a field that is in no row cannot be an error. One that
// looks like a typo of a known field is, and so is one that another route would honour.
class FieldCheck {
 public:
  FieldCheck(const Field& body, Api api) : body_(body), api_(api) {}

  std::vector<std::string> run() && {
    check_members(body_, "");
    return std::move(unknown_);
  }

 private:
  static constexpr size_t kMaxUnknown = 256;  // each is compared with every name

  [[nodiscard]] bool generates() const { return (api_ & kGeneratingApis) != 0; }

  void check_members(const Field& object, const std::string& prefix) {
    for (const auto& item : object.object().items())
      if (const Field value = object[item.key()]) check(value, prefix + item.key());
  }

  void check(const Field& value, const std::string& name) {
    for (const Option& option : kOptions)
      if (generates() && is_among(name, option.request_fields)) return;
    bool is_another_routes = false;
    for (const FieldFate& row : kFieldFates) {
      if (!is_among(name, row.names)) continue;
      if ((row.apis & api_) == 0) {
        is_another_routes |= generates() && (row.apis & kGeneratingApis) != 0;
        continue;
      }
      if (row.fate == FieldFate::Refused && !row.is_off(value, body_)) value.refuse("is not supported; {}", row.advice);
      if (value.is_object() && has_members(name)) check_members(value, name + ".");
      return;
    }
    if (!is_another_routes) return check_unknown(value, name);
    if (!value.is_empty()) value.refuse("is a field of another route, and would have no effect here; leave it out");
  }

  // Whether the table has rows for the members of this object.
  [[nodiscard]] bool has_members(const std::string& name) const {
    const std::string start = " " + name + ".";  // no row starts with a member
    return std::ranges::any_of(kFieldFates, [&](const FieldFate& row) {
      return (row.apis & api_) != 0 && row.names.find(start) != std::string_view::npos;
    });
  }

  void check_unknown(const Field& value, const std::string& name) {
    if (unknown_.size() == kMaxUnknown) body_.refuse("has more than {} unknown fields", kMaxUnknown);
    const std::string given = folded(name);
    std::string meant;
    bool is_also_given = false;  // some clients send both their own spelling and the API's
    const auto compare_with = [&](std::string_view names) {
      while (!names.empty()) {
        const std::string known(take_name(names));
        if (!is_typo_of(given, folded(known))) continue;
        if (meant.empty()) meant = known;
        if (body_[known]) is_also_given = true;
      }
    };
    for (const Option& option : kOptions)
      if (generates()) compare_with(option.request_fields);
    for (const FieldFate& row : kFieldFates)
      if ((row.apis & api_) != 0 && row.fate == FieldFate::Honoured) compare_with(row.names);
    if (!meant.empty() && !is_also_given) value.refuse("is unknown; did you mean {}?", meant);
    unknown_.push_back(name);
  }

  // So that maxTokens and max-tokens are max_tokens.
  static std::string folded(std::string_view name) {
    std::string letters;
    for (const char byte : name)
      if (byte != '_' && byte != '-') letters += byte >= 'A' && byte <= 'Z' ? char(byte - 'A' + 'a') : byte;
    return letters;
  }

  // Equal, or one letter added, lost or changed, or two swapped. Short names are that close without being typos.
  static bool is_typo_of(std::string_view given, std::string_view known) {
    constexpr size_t kMinLengthForTypos = 8;
    if (known.size() < kMinLengthForTypos) return given == known;
    while (!given.empty() && !known.empty() && given.front() == known.front()) {
      given.remove_prefix(1);
      known.remove_prefix(1);
    }
    while (!given.empty() && !known.empty() && given.back() == known.back()) {
      given.remove_suffix(1);
      known.remove_suffix(1);
    }
    if (given.size() == 2 && known.size() == 2) return given[0] == known[1] && given[1] == known[0];
    return given.size() <= 1 && known.size() <= 1;
  }

  const Field& body_;
  const Api api_;
  std::vector<std::string> unknown_;
};

// Refuses what the table says to, and returns the names that it lacks.
inline std::vector<std::string> check_fields(const Field& body, Api api) { return FieldCheck(body, api).run(); }

}  // namespace ix
