// A loaded model that streams answers to the screen: what chat and one-answer mode share.
#pragma once

#include <chrono>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "runtime/cli/commands.h"
#include "runtime/cli/conversation.h"
#include "runtime/cli/screen.h"
#include "runtime/engine/scheduler.h"
#include "runtime/platform/signals.h"

namespace ix {

// A flag wins over the model's general.sampling.* key, and that over the default.
inline SamplingOptions choose_sampling(const SamplingFlags& flags, const Metadata& metadata) {
  SamplingOptions sampling;
  const auto choose = [&]<class T>(T& value, const std::optional<T>& flag, const std::string& key) {
    value = flag ? *flag : metadata.get<T>("general.sampling." + key, value);
  };
  choose(sampling.temperature, flags.temperature, "temp");
  choose(sampling.top_k, flags.top_k, "top_k");
  choose(sampling.top_p, flags.top_p, "top_p");
  choose(sampling.min_p, flags.min_p, "min_p");
  choose(sampling.repeat_penalty, flags.repeat_penalty, "penalty_repeat");
  choose(sampling.repeat_last_n, flags.repeat_last_n, "penalty_last_n");
  sampling.presence_penalty = flags.presence_penalty.value_or(sampling.presence_penalty);
  sampling.frequency_penalty = flags.frequency_penalty.value_or(sampling.frequency_penalty);
  sampling.seed = flags.seed ? *flags.seed : std::random_device()();
  return sampling;
}

inline TemplateOptions choose_template(const Options& options) {
  TemplateOptions chosen{options.chat_template};
  try {
    if (!options.chat_template_kwargs.empty()) chosen.variables = parse_json(options.chat_template_kwargs);
    if (!chosen.variables.is_object()) fail("it is not an object");
  } catch (const Error& error) {
    fail<UsageError>(R"(--chat-template-kwargs: {}; give one like '{{"enable_thinking": false}}')", error.what());
  }
  if (options.reasoning) chosen.variables["enable_thinking"] = *options.reasoning;
  return chosen;
}

struct Response {
  Reply reply;
  std::vector<Token> tokens;
  Finish finish = Finish::EndToken;
  Usage usage;
};

inline std::string describe(const Usage& usage) {
  const auto rate = [](int tokens, double seconds) {
    return seconds > 0 && tokens > 0 ? fmt::format(" at {:.1f} tokens/s", tokens / seconds) : "";
  };
  const int read = usage.read_tokens - usage.cached_tokens;
  return fmt::format("prompt: {} tokens, {} cached, {} read{}\nanswer: {} tokens{}", usage.prompt_tokens,
                     usage.cached_tokens, read, rate(read, usage.prompt_seconds), usage.generated_tokens,
                     rate(usage.generated_tokens, usage.generation_seconds));
}

class Responder {
 public:
  // The members' order puts what can be refused quickly before the weights.
  Responder(const Options& options, Screen& screen)
      : screen_(screen),
        template_options_(choose_template(options)),
        name_(options.model.repo.empty() ? options.model.path : options.model.repo),
        file_(locate_model(options.model)),
        tokenizer_(file_.metadata()),
        request_{{}, options.max_tokens, tokenizer_.end_tokens(), choose_sampling(options.sampling, file_.metadata())} {
    if (options.sampling.ignore_eos) request_.sampling.banned = tokenizer_.end_tokens();
    if (!options.raw_completion) format_.emplace(file_.metadata(), tokenizer_, template_options_);
    scheduler_.emplace(file_, options.load);
    if (format_ && format_->is_a_guess())
      screen_.note("warning: the model has no chat template, so ChatML is a guess; see --chat-template and -no-cnv");
    if (options.verbose) screen_.note(describe_settings());
  }

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] int context() const { return scheduler_->context(); }
  [[nodiscard]] bool is_greedy() const { return request_.sampling.temperature <= 0 || request_.sampling.top_k == 1; }
  [[nodiscard]] Conversation start_conversation() const {
    return {tokenizer_, *format_, context(), request_.max_tokens};
  }

  [[nodiscard]] std::string describe_model() const {
    return fmt::format("{}\n{} tokens of context, {}", name_, context(), scheduler_->describe());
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
    request_.prompt = prompt.tokens;
    const std::shared_ptr<Generation> generation = scheduler_->submit(request_);
    const ThinkingTags tags = format_ ? format_->thinking_tags() : ThinkingTags();
    ThinkingSplitter splitter(tags, prompt.opens_thinking);
    Utf8Stream characters;
    Response response;
    const auto emit = [&](const Reply& part) {
      screen_.show(part);
      response.reply.thinking += part.thinking, response.reply.answer += part.answer;
    };
    const auto emit_text = [&](const std::string& text) { emit(format_ ? splitter.push(text) : Reply{"", text}); };

    const Event done = follow(*generation, prompt.tokens.size(), [&](Token token) {
      std::string_view text = tokenizer_.text(token);  // a tag may be a control token, which has no piece
      if (text != tags.open && text != tags.close) text = tokenizer_.piece(token);
      if (response.tokens.empty() && prompt.needs_space && text.starts_with(' ')) text.remove_prefix(1);
      response.tokens.push_back(token);
      emit_text(characters.push(text));
    });
    emit_text(characters.flush());
    emit(splitter.flush());
    screen_.end_reply();
    if (done.finish == Finish::Failed) throw Error(done.error);
    if (done.finish == Finish::ContextFull)
      screen_.note(fmt::format("[the answer reached the end of the context, {} tokens; -c sets it]", context()));
    response.finish = done.finish, response.usage = done.usage;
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
  std::string name_;
  ModelFile file_;
  Tokenizer tokenizer_;
  Request request_;
  std::optional<ChatTemplate> format_;  // none for raw completion
  std::optional<Scheduler> scheduler_;
};

}  // namespace ix
