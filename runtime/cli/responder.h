// A loaded model that streams answers to the screen: what chat and one-answer mode share.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cli/commands.h"
#include "runtime/cli/conversation.h"
#include "runtime/cli/generation_flags.h"
#include "runtime/cli/screen.h"
#include "runtime/engine/scheduler.h"
#include "runtime/platform/signals.h"
#include "runtime/text/schema_validator.h"
#include "runtime/text/steering.h"

namespace ix {

struct Response {
  Reply reply;
  std::vector<Token> tokens;
  Finish finish = Finish::EndToken;
  Usage usage;
  std::string violation;  // of the schema, by an answer that the model ended
};

inline SchemaValidator choose_validator(const Options& options) try {
  return SchemaValidator(parse_json(options.json_schema));
} catch (const Error& error) {
  fail<UsageError>("the JSON schema cannot be used: {}", error.what());
}

inline std::string describe(const Usage& usage) {
  const auto rate = [](int tokens, double seconds) {
    return seconds > 0 && tokens > 0 ? fmt::format(" at {:.1f} tokens/s", tokens / seconds) : "";
  };
  const int read = usage.read_tokens - usage.cached_tokens;
  const std::string guesses =
      usage.guesses > 0 ? fmt::format(", {} of {} guesses right", usage.right_guesses, usage.guesses) : "";
  return fmt::format("prompt: {} tokens, {} cached, {} read{}\nanswer: {} tokens{}{}", usage.prompt_tokens,
                     usage.cached_tokens, read, rate(read, usage.prompt_seconds), usage.generated_tokens,
                     rate(usage.generated_tokens, usage.generation_seconds), guesses);
}

class Responder {
 public:
  // The members' order puts what can be refused quickly before the weights.
  Responder(const Options& options, Screen& screen)
      : screen_(screen),
        template_options_(choose_template(options)),
        stops_(options.modelfile.stops),
        name_(options.model.repo.empty() ? options.model.path : options.model.repo),
        file_(open_model(options.model)),
        tokenizer_(file_.metadata()),
        request_{{}, options.max_tokens, tokenizer_.end_tokens(), choose_sampling(options.sampling, file_.metadata())} {
    require_decoder(file_.metadata());
    if (request_.max_tokens < 0) request_.max_tokens = options.modelfile.max_tokens;
    if (options.sampling.ignore_eos) request_.sampling.banned = tokenizer_.end_tokens();
    if (!options.raw_completion) format_.emplace(file_.metadata(), tokenizer_, template_options_);
    const bool is_off = json_member(template_options_.variables, "enable_thinking") == false;
    rules_ = {.may_think = format_ && format_->knows_thinking(),
              .thinking_budget = is_off ? 0 : options.reasoning_budget};
    if (const std::string grammar = choose_grammar(options); !grammar.empty()) {
      rules_.answer = std::make_shared<const Grammar>(grammar, tokenizer_);
      trie_ = std::make_unique<TokenTrie>(tokenizer_);
      request_.sampling.banned.clear();  // a grammar that is complete leaves nothing but an end token
    }
    if (!options.json_schema.empty()) validator_ = choose_validator(options);
    SchedulerOptions engine;
    engine.speculation = choose_speculation(options);
    scheduler_.emplace(file_, options.load, std::move(engine));
    if (format_ && format_->is_a_guess())
      screen_.note("warning: the model has no chat template, so ChatML is a guess; see --chat-template and -no-cnv");
    if (format_ && !format_->note().empty()) screen_.note("note: " + format_->note());
    if (!scheduler_->context_note().empty()) screen_.note("note: " + scheduler_->context_note());
    if (options.verbose) screen_.note(describe_settings());
  }

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] int context() const { return scheduler_->context(); }
  [[nodiscard]] bool is_greedy() const { return request_.sampling.temperature <= 0 || request_.sampling.top_k == 1; }
  [[nodiscard]] Conversation start_conversation() const {
    return {tokenizer_, *format_, context(), request_.max_tokens};
  }

  [[nodiscard]] std::string describe_model() const {
    return fmt::format("{}\n{} tokens of context, {}", name_, context(), scheduler_->model().describe());
  }

  [[nodiscard]] std::string describe_work(const Usage& usage) const {
    const ExpertTraffic experts = scheduler_->status().experts;
    return describe(usage) + (experts.uses > 0 ? "\n" + experts.describe() : "");
  }

  [[nodiscard]] std::string describe_settings() const {
    const SamplingOptions& s = request_.sampling;
    return fmt::format("sampling: temp {}, top-k {}, top-p {}, min-p {}, repeat penalty {}\nseed {}, {}", s.temperature,
                       s.top_k, s.top_p, s.min_p, s.repeat_penalty, s.seed, format_ ? format_->name() : "raw text");
  }

  // Randomness is keyed by seed and position, so the same prompt needs another seed to get another answer.
  void change_seed() { ++request_.sampling.seed; }

  // Within an InterruptScope, Ctrl-C ends it with Finish::Cancelled.
  Response respond(const Prompt& prompt) {
    AnswerFormat format = prompt.answer;
    format.needs_space &= !rules_.answer;
    request_.prompt = prompt.tokens, request_.fork = format.fork_of(tokenizer_, prompt.tokens);
    request_.constraint = Steering::make(tokenizer_, trie_.get(), format, rules_);
    const std::shared_ptr<Generation> generation = scheduler_->submit(request_);
    AnswerReader reader(tokenizer_, format, nullptr, true, stops_);
    Response response;
    const auto emit = [&](const std::vector<Fragment>& fragments) {
      for (const auto& [kind, text] : fragments) {
        const Reply part = kind == Fragment::Kind::Thinking ? Reply{text, ""} : Reply{"", text};
        screen_.show(part);
        response.reply.thinking += part.thinking, response.reply.answer += part.answer;
      }
    };

    const Event done = follow(*generation, prompt.tokens.size(), [&](Token token) {
      if (reader.has_ended()) return;
      response.tokens.push_back(token);
      emit(reader.push(token));
      if (reader.has_ended()) generation->cancel();
    });
    emit(reader.flush());
    screen_.end_reply();
    if (done.finish == Finish::Failed) throw Error(done.error);
    response.finish = reader.has_ended() ? Finish::EndToken : done.finish;
    response.usage = done.usage;
    if (validator_ && response.finish == Finish::EndToken)
      if (const std::optional<std::string> violation = validator_->find_violation(response.reply.answer))
        response.violation = "the answer breaks its schema: " + *violation;
    if (response.finish == Finish::ContextFull)
      screen_.note(fmt::format("[the answer reached the end of the context, {} tokens; -c sets it]", context()));
    return response;
  }

 private:
  // Passes on the tokens and returns the last event. Until the first token, a long wait shows progress.
  template <class OnToken>
  Event follow(Generation& generation, size_t prompt_size, OnToken on_token) {
    using namespace std::chrono_literals;
    const auto patient_until = std::chrono::steady_clock::now() + 500ms;
    for (Usage usage;;) {
      const std::optional<Event> event = generation.next(50ms);
      if (InterruptScope::take()) generation.cancel();
      if (event) usage = event->usage;
      if (event && event->kind == Event::Kind::Done) {
        Event done = *event;
        if (generation.cancelled()) done.finish = Finish::Cancelled;
        return done;
      }
      if (event && event->kind == Event::Kind::Token) {
        prompt_size = 0;
        on_token(event->token);
      } else if (prompt_size > 0 && std::chrono::steady_clock::now() > patient_until) {
        screen_.progress(generation.cancelled() ? "Stopping"
                         : usage.read_tokens == 0
                             ? "Reading the prompt"
                             : fmt::format("Reading the prompt: {} of {} tokens", usage.read_tokens, prompt_size));
      }
    }
  }

  Screen& screen_;
  TemplateOptions template_options_;
  std::vector<std::string> stops_;
  std::string name_;
  ModelFile file_;
  Tokenizer tokenizer_;
  std::unique_ptr<TokenTrie> trie_;  // only with a grammar
  SteeringRules rules_;
  std::optional<SchemaValidator> validator_;
  Request request_;
  std::optional<ChatTemplate> format_;  // none for raw completion
  std::optional<Scheduler> scheduler_;
};

}  // namespace ix
