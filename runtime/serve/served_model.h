// A loaded model that turns tasks into answers. Any thread may use it.
#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "runtime/engine/scheduler.h"
#include "runtime/model/fingerprint.h"
#include "runtime/serve/answer_check.h"
#include "runtime/serve/prompt_length.h"
#include "runtime/serve/task.h"
#include "runtime/serve/truncation.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/steering.h"
#include "runtime/text/tools/call_grammar.h"

namespace ix {

struct ServedOptions {
  std::string name;
  LoadOptions load;
  SchedulerOptions scheduler;
  TemplateOptions format;
  Task defaults;            // its max_tokens is also the most that a request gets
  bool fixed_seed = false;  // otherwise each task starts with a random one
  bool split_thinking = true;
  int usual_max_tokens = -1;  // of a request that sets none, if `defaults` has none either
  std::string modelfile_digest;
};

// The hash is one that no client can steer to another's. A salt that nobody else has makes a request read all of its
// prompt.
inline void set_caching(Request& request, const std::string& salt, bool caches_prompt) {
  const std::string digest = Digest().add(caches_prompt ? salt : random_id("")).finish();
  std::from_chars(digest.data(), digest.data() + 16, request.cache_salt, 16);
  request.may_be_saved = caches_prompt;
}

class ServedModel {
 public:
  // The members' order puts what can be refused quickly before the weights.
  ServedModel(const ModelFile& file, ServedOptions options)
      : options_(std::move(options)),
        tokenizer_(file.metadata()),
        format_(file.metadata(), tokenizer_, options_.format),
        trie_(tokenizer_),
        default_grammar_(options_.defaults.grammar.empty() ? nullptr : compile(options_.defaults.grammar)),
        default_validator_(validator_of(options_.defaults.schema)),
        scheduler_(file, options_.load, options_.scheduler) {
    // Without repacking, starting reads no weights, so the fingerprint waits until it is asked for.
    if (options_.load.repack && !embeds()) fingerprint_ = make_fingerprint(scheduler_.model().most_threads());
  }

  [[nodiscard]] const std::string& name() const { return options_.name; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const ChatTemplate& format() const { return format_; }
  [[nodiscard]] const Scheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] int most_running() const { return options_.scheduler.most_running; }
  [[nodiscard]] bool embeds() const { return scheduler_.model().config.pooling != Pooling::None; }
  [[nodiscard]] std::time_t started() const { return started_; }

  [[nodiscard]] const std::string& fingerprint() const {
    const std::lock_guard lock(fingerprint_mutex_);
    if (fingerprint_.empty()) fingerprint_ = make_fingerprint(1);
    return fingerprint_;
  }

  [[nodiscard]] std::string bytes_of(Token token) const { return std::string(tokenizer_.piece_or_name(token)); }

  [[nodiscard]] Task new_task() const {
    Task task = options_.defaults;
    if (task.max_tokens < 0) task.max_tokens = options_.usual_max_tokens;
    if (!options_.fixed_seed) task.sampling.seed = std::random_device()();
    return task;
  }

  [[nodiscard]] std::vector<TextSpan> render(const Task& task) const {
    TemplateInput input{.messages = task.messages, .variables = task.variables};
    if (!task.tools.empty()) input.tools = task.tools;
    if (task.thinking) input.variables["enable_thinking"] = input.variables["thinking"] = *task.thinking;
    input.continue_last = continues(task);
    input.add_generation_prompt = !input.continue_last && task.adds_generation_prompt;
    return format_.render(std::move(input));
  }

  // A prompt's tokens depend on its text alone, never on what is cached, so neither does the answer.
  [[nodiscard]] std::vector<Token> encode(std::span<const TextSpan> spans) const {
    return tokenizer_.encode(spans, true);
  }

  // More would not fit in the context if it were all the longest token.
  [[nodiscard]] size_t most_prompt_bytes() const {
    return static_cast<size_t>(std::min<uint64_t>(uint64_t{longest_token_} * scheduler_.context(), SIZE_MAX / 8));
  }

  // For a task whose texts are only the starts of a request's: if it is too long, so is the request. Answers do not
  // count, since a template drops their thinking only if it sees the end of it.
  void check_excerpt(Task task) const {
    if (task.truncates) return;
    for (Json& message : task.messages)
      if (message["role"] == "assistant") message["content"] = "";
    if (!task.messages.is_null()) check_length(encode_prompt(render(task)).size(), 1);
  }

  // As encode(), but it refuses a prompt that is far too long as soon as that shows.
  [[nodiscard]] std::vector<Token> encode_prompt(std::span<const TextSpan> spans) const {
    return encode_unless_huge(total_bytes(spans), scheduler_.context(), most_prompt_bytes(),
                              [&](size_t bytes) { return encode(first_bytes(spans, bytes)); });
  }

  // A raw prompt, in which special tokens count.
  [[nodiscard]] std::vector<Token> encode_prompt(const std::string& text) const {
    return encode_prompt(std::vector<TextSpan>{{text, true}});
  }

  std::shared_ptr<Generation> submit(Request request) { return scheduler_.submit(std::move(request)); }
  std::shared_ptr<Generation> submit(std::vector<Request> requests) { return scheduler_.submit(std::move(requests)); }

  // `room` is the least that an answer takes.
  void check_length(size_t tokens, size_t room) const {
    const size_t context = scheduler_.context();
    if (tokens + room > context) throw PromptTooLong(tokens, context, false);
  }

  std::unique_ptr<Answers> start(Task task) {
    require_decoder(scheduler_.model().file.metadata());
    AnswerFormat format;
    if (!task.messages.is_null()) {
      if (task.truncates) truncate(task);
      const std::vector<TextSpan> spans = render(task);
      task.prompts = {encode_prompt(spans)};
      format = format_of(task, spans);
    }
    if (task.prompts.size() * task.choices > kMostChoices)
      fail("the request asks for {} answers, and the most is {}; split it", task.prompts.size() * task.choices,
           kMostChoices);
    for (const std::vector<Token>& prompt : task.prompts) check_length(prompt.size(), 1);
    const SteeringRules rules = rules_of(task);
    const Request common = request_of(task, rules);
    AnswerFormat shown = format;
    if (!task.splits_thinking.value_or(options_.split_thinking)) shown.keeps_thinking = true;
    const bool has_default_schema = task.schema == options_.defaults.schema;
    AnswerCheck check(has_default_schema ? default_validator_ : validator_of(task.schema), task.tools, shown);

    std::vector<Request> requests;
    std::vector<Choice> choices;
    std::vector<AnswerReader> readers;
    for (const std::vector<Token>& prompt : task.prompts)
      for (int i = 0; i < task.choices; ++i) {
        Request& request = requests.emplace_back(common);
        request.prompt = prompt, request.fork = format.fork_of(tokenizer_, prompt), request.sampling.seed += i;
        request.constraint = Steering::make(tokenizer_, &trie_, format, rules);
        choices.push_back({.index = static_cast<int>(choices.size()), .prompt = prompt});
        readers.emplace_back(tokenizer_, shown, task.tools, task.parallel_calls, task.stops);
      }
    auto answers = std::make_unique<Answers>(tokenizer_, std::move(choices), std::move(readers), task.choices,
                                             task.stops, std::move(check));
    answers->follow(scheduler_.submit(std::move(requests)));
    return answers;
  }

 private:
  // Once turns have to go, enough of them go to leave the answer some room.
  void truncate(Task& task) const {
    const auto leaves = [&](int room) {
      try {
        return std::ssize(encode_prompt(render(task))) + room <= scheduler_.context();
      } catch (const PromptTooLong&) {
        return false;
      }
    };
    if (leaves(1)) return;
    const int quarter = scheduler_.context() / 4;
    const int room = task.max_tokens > 0 ? std::min(task.max_tokens, quarter) : quarter;
    const Json all = std::move(task.messages);
    task.messages = without_oldest_turns(all, [&](Json fewer) {
      task.messages = std::move(fewer);
      return leaves(room);
    });
  }

  // All that a request does not say and that can change its answer.
  [[nodiscard]] std::string make_fingerprint(int threads) const {
    const Task& task = options_.defaults;
    const SamplingOptions& sampling = task.sampling;
    const std::string settings =
        fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}", sampling.temperature, sampling.top_k,
                    sampling.top_p, sampling.min_p, sampling.repeat_penalty, sampling.presence_penalty,
                    sampling.frequency_penalty, sampling.repeat_last_n, task.max_tokens, task.ignore_eos,
                    task.thinking ? int(*task.thinking) : -1, task.thinking_budget, options_.split_thinking,
                    scheduler_.context(), task.grammar.size(), json_text(options_.format.variables));
    Digest digest;
    digest.add(content_digest(scheduler_.model(), threads)).add(computation_digest(scheduler_.model()));
    if (!options_.modelfile_digest.empty()) digest.add(options_.modelfile_digest);
    return "fp_" + digest.add(settings).add(task.grammar).add(options_.format.choice).finish().substr(0, 16);
  }

  [[nodiscard]] std::shared_ptr<const Grammar> compile(const std::string& gbnf) const {
    return std::make_shared<const Grammar>(gbnf, tokenizer_);
  }

  static std::optional<SchemaValidator> validator_of(const Json& schema) {
    if (schema.is_null()) return std::nullopt;
    return AnswerCheck::validator_of(schema, "the JSON schema");
  }

  static size_t longest_token(const Tokenizer& tokenizer) {
    size_t longest = 0;
    for (Token token = 0; token < tokenizer.size(); ++token)
      longest = std::max(longest, tokenizer.piece_or_name(token).size());
    return longest;
  }

  static bool continues(const Task& task) {
    const Json& last = task.messages.back();
    return task.may_continue && last["role"] == "assistant" && !last.contains("tool_calls");
  }

  [[nodiscard]] AnswerFormat format_of(const Task& task, std::span<const TextSpan> prompt) const {
    AnswerFormat format = format_.answer_format(prompt, continues(task));
    if (!task.tools.empty() && task.calls != Task::Calls::None) format.syntax = &format_.tool_syntax();
    format.needs_space &= task.grammar.empty();
    return format;
  }

  [[nodiscard]] SteeringRules rules_of(const Task& task) const {
    SteeringRules rules{.may_think = format_.knows_thinking(),
                        .thinking_budget = task.thinking == false ? 0 : task.thinking_budget,
                        .must_call = task.calls == Task::Calls::Required,
                        .must_not_call = task.calls == Task::Calls::None && !task.tools.empty()};
    if (!task.grammar.empty() && !rules.must_call)
      rules.answer = task.grammar == options_.defaults.grammar ? default_grammar_ : compile(task.grammar);

    const Json tools = callable_tools(task);
    const auto is_strict = [](const Json& tool) { return tool["function"].contains("strict"); };
    const bool enforced = rules.must_fit() || !task.allowed_tools.empty() || std::ranges::any_of(tools, is_strict);
    if (!tools.empty() && enforced)
      rules.calls = compile(tool_call_gbnf(format_.tool_syntax(), tokenizer_, tools, task.parallel_calls));
    return rules;
  }

  static Json callable_tools(const Task& task) {
    if (task.calls == Task::Calls::Required && task.tools.empty())
      fail("tool_choice asks for a call, and there are no tools");
    if (task.calls == Task::Calls::None) return Json::array();
    Json tools = Json::array();
    std::set<std::string> missing = task.allowed_tools;
    for (const Json& tool : task.tools)
      if (task.allowed_tools.empty() || missing.erase(tool["function"]["name"]) > 0) tools.push_back(tool);
    if (!missing.empty()) fail("tool_choice names '{:.64}', which is not among the tools", *missing.begin());
    return tools;
  }

  [[nodiscard]] Request request_of(const Task& task, const SteeringRules& rules) const {
    Request request{
        .prompt = {}, .max_tokens = task.max_tokens, .end_tokens = tokenizer_.end_tokens(), .sampling = task.sampling};
    if (const int most = options_.defaults.max_tokens; most >= 0 && (task.max_tokens < 0 || task.max_tokens > most))
      request.max_tokens = most;
    set_caching(request, task.cache_salt, task.caches_prompt);
    request.alternatives = task.alternatives;
    request.score_prompt = task.echo && task.alternatives >= 0;
    std::vector<Token>& banned = request.sampling.banned;
    // A grammar that is complete leaves nothing but an end token.
    if (task.ignore_eos && !rules.answer && !rules.calls)
      banned.insert(banned.end(), request.end_tokens.begin(), request.end_tokens.end());
    // The tools stay in the prompt, which is then the same as when they may be called.
    if (rules.must_not_call)
      for (const std::string_view opener : format_.tool_syntax().openers)
        if (const std::optional<Token> token = tokenizer_.find(opener); token && !opener.starts_with('{'))
          banned.push_back(*token);
    return request;
  }

  const ServedOptions options_;
  const std::time_t started_ = std::time(nullptr);
  const Tokenizer tokenizer_;
  const size_t longest_token_ = longest_token(tokenizer_);
  const ChatTemplate format_;
  const TokenTrie trie_;
  const std::shared_ptr<const Grammar> default_grammar_;
  const std::optional<SchemaValidator> default_validator_;
  Scheduler scheduler_;
  mutable std::mutex fingerprint_mutex_;
  mutable std::string fingerprint_;
};

}  // namespace ix
