// From a task to the engine's requests: one for each answer, with its sampling options and its logits processor.
#pragma once

#include <charconv>
#include <memory>
#include <mutex>
#include <vector>

#include "core/digest.h"
#include "runtime/session/choice.h"
#include "runtime/session/image_prompts.h"
#include "runtime/session/sampler_tokens.h"
#include "runtime/session/task.h"
#include "runtime/text/output_constraint.h"
#include "runtime/text/template/chat_template.h"
#include "runtime/text/tools/tool_call_grammar.h"

namespace ix {

// The salt is hashed with SHA-256, so that no client can aim at another's. With a random salt, nothing in the prefix
// cache matches.
inline void set_caching(Request& request, const std::string& salt, bool caches_prompt) {
  constexpr int kHex = 16;
  const std::string digest = Digest().add(caches_prompt ? salt : random_id("")).finish();
  std::from_chars(digest.data(), digest.data() + 2 * sizeof request.cache_salt, request.cache_salt, kHex);
  request.saves_to_disk = caches_prompt;
}

class RequestBuilder {
 public:
  // `chat_template` is null if only raw prompts are taken. All three must outlive the builder.
  RequestBuilder(const Tokenizer& tokenizer, const ChatTemplate* chat_template, const Task& defaults)
      : tokenizer_(tokenizer),
        chat_template_(chat_template),
        defaults_(defaults),
        default_grammar_(defaults.grammar.empty() ? nullptr : compile(defaults.grammar)) {}

  // Only constrained decoding needs it, and for a large vocabulary it takes a while to make.
  const TokenTrie& token_trie() {
    const std::lock_guard lock(trie_mutex_);
    if (!trie_) trie_ = std::make_unique<TokenTrie>(tokenizer_);
    return *trie_;
  }

  // The answers to one prompt are neighbours, and differ by their seeds.
  std::vector<Request> build(const Task& task, const ImagePrompts& image_prompts) {
    const OutputRules rules = rules_of(task);
    const Request common = common_request(task, rules);
    const TokenTrie* trie = rules.content_grammar || rules.tool_call_grammar ? &token_trie() : nullptr;
    std::vector<Request> requests;
    std::span<const SharedImage> images = task.prompt_images;
    for (const std::vector<Token>& prompt : task.prompts) {
      const SegmentedPrompt segments = image_prompts.segments_of(prompt, images);
      for (int i = 0; i < task.choices; ++i) {
        Request& request = requests.emplace_back(common);
        request.prompt = segments;
        request.reusable_prefix = task.output_format.reasoning_start(tokenizer_, prompt);
        request.sampling.seed += i;
        request.constraint = OutputConstraint::make(tokenizer_, trie, task.output_format, rules);
      }
    }
    return requests;
  }

 private:
  [[nodiscard]] std::shared_ptr<const Grammar> compile(const std::string& gbnf) const {
    return std::make_shared<const Grammar>(gbnf, tokenizer_);
  }

  [[nodiscard]] OutputRules rules_of(const Task& task) const {
    OutputRules rules{.allows_reasoning = chat_template_ != nullptr && chat_template_->supports_reasoning(),
                      .reasoning_budget = task.reasoning == false ? 0 : task.reasoning_budget,
                      .tool_call_required = task.tool_choice == Task::ToolChoice::Required,
                      .tool_calls_forbidden = task.tool_choice == Task::ToolChoice::None && !task.tools.empty()};
    if (!task.grammar.empty() && !rules.tool_call_required)
      rules.content_grammar = task.grammar == defaults_.grammar ? default_grammar_ : compile(task.grammar);

    const Json tools = callable_tools(task);
    for (const Json& tool : tools) rules.tool_names.push_back(tool["function"]["name"].get<std::string>());
    const auto is_strict = [](const Json& tool) { return tool["function"].contains("strict"); };
    const bool enforced =
        rules.requires_grammar() || !task.allowed_tools.empty() || std::ranges::any_of(tools, is_strict);
    if (!tools.empty() && enforced)
      rules.tool_call_grammar =
          compile(tool_call_gbnf(chat_template_->tool_syntax(), tokenizer_, tools, task.parallel_calls));
    return rules;
  }

  static Json callable_tools(const Task& task) {
    if (task.tool_choice == Task::ToolChoice::Required && task.tools.empty())
      fail("tool_choice asks for a call, and there are no tools");
    if (task.tool_choice == Task::ToolChoice::None) return Json::array();
    Json tools = Json::array();
    std::set<std::string> missing = task.allowed_tools;
    for (const Json& tool : task.tools)
      if (task.allowed_tools.empty() || missing.erase(tool["function"]["name"]) > 0) tools.push_back(tool);
    if (!missing.empty()) fail("tool_choice names '{:.64}', which is not among the tools", *missing.begin());
    return tools;
  }

  [[nodiscard]] Request common_request(const Task& task, const OutputRules& rules) const {
    Request request;
    request.adapter_scales = task.adapter_scales;
    request.max_draft_tokens = task.max_draft_tokens;
    request.max_tokens = task.max_tokens;
    if (const int limit = defaults_.max_tokens; limit >= 0 && (task.max_tokens < 0 || task.max_tokens > limit))
      request.max_tokens = limit;
    request.end_tokens = tokenizer_.end_tokens();
    request.sampling = task.sampling;
    request.top_logprobs = task.top_logprobs;
    if (task.echo && task.top_logprobs >= 0) request.output_kind = OutputKind::Score;
    set_caching(request, task.cache_salt, task.caches_prompt);

    std::vector<Token>& banned = request.sampling.banned;
    // A grammar that is complete allows nothing but an end token, so with one they cannot be banned.
    if (task.ignore_eos && !rules.content_grammar && !rules.tool_call_grammar)
      banned.insert(banned.end(), request.end_tokens.begin(), request.end_tokens.end());
    // Tools that must not be called stay in the prompt, to keep its prefix cached. What starts a call is banned.
    if (rules.tool_calls_forbidden)
      for (const std::string_view opener : chat_template_->tool_syntax().openers)
        if (const std::optional<Token> token = tokenizer_.find(opener); token && !opener.starts_with('{'))
          banned.push_back(*token);
    add_sampler_tokens(request.sampling, tokenizer_, !rules.content_grammar && !rules.tool_call_grammar);
    return request;
  }

  const Tokenizer& tokenizer_;
  const ChatTemplate* chat_template_;
  const Task& defaults_;
  const std::shared_ptr<const Grammar> default_grammar_;
  std::mutex trie_mutex_;
  std::unique_ptr<TokenTrie> trie_;
};

}  // namespace ix
