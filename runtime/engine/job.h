// One request inside the engine: its tokens, its pages, and what it does with logits.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/kv_store.h"
#include "runtime/engine/prompt_lookup.h"
#include "runtime/engine/sampler.h"

namespace ix {

class Job {
 public:
  Job(Request request, std::shared_ptr<Generation> generation, int index, const Model& model)
      : tokens(std::move(request.prompt)),
        sampler_(std::move(request.sampling), model.kernels),
        request_(std::move(request)),
        generation_(std::move(generation)),
        index_(index),
        kernels_(model.kernels),
        config_(model.config),
        prompt_scores_(request_.score_prompt ? tokens.size() - 1 : 0) {
    usage_.prompt_tokens = static_cast<int>(tokens.size());
  }

  std::vector<Token> tokens;  // the prompt, then what was generated, and during a step the guesses
  KvStore::Sequence sequence, draft_sequence;
  PromptLookup lookup;
  std::vector<std::string> page_names;  // in the prefix store, as far as they were needed
  int saved_pages = 0;
  bool running = false;  // it has its share of the pages
  int share = 0;         // tokens in the step that is being planned

  [[nodiscard]] int unread() const { return static_cast<int>(tokens.size()) - sequence.size(); }
  [[nodiscard]] bool cancelled() const { return generation_->cancelled(index_); }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] bool has_read_prompt() const { return usage_.read_tokens == usage_.prompt_tokens; }
  [[nodiscard]] bool is_answering() const { return has_read_prompt() && unread() == 1; }

  [[nodiscard]] bool embeds() const { return request_.embeds; }

  // The same prompt again needs its last token's logits.
  [[nodiscard]] int fork() const {
    return embeds() ? 0 : request_.fork >= 0 ? request_.fork : usage_.prompt_tokens - 1;
  }

  [[nodiscard]] int tokens_to_come(int context) const {
    const int room = context - static_cast<int>(tokens.size());
    return request_.max_tokens < 0 ? room : std::min(room, request_.max_tokens - usage_.generated_tokens);
  }

  // The tokens whose logits are not needed, so that a cache may stand in for them.
  [[nodiscard]] std::span<const Token> reusable() const {
    return std::span(tokens).first(wants_each_token() ? usage_.read_tokens : tokens.size() - 1);
  }

  [[nodiscard]] int logits_wanted() const { return wants_each_token() ? share : share == unread() ? 1 + guesses_ : 0; }

  [[nodiscard]] int guesses() const { return guesses_; }
  [[nodiscard]] int right_guesses() const { return right_guesses_; }
  void add_guess(Token token) { tokens.push_back(token), ++guesses_, ++share; }

  // From a draft model's logits, with the random number that the real ones will get. False if there is none.
  bool guess_from(std::span<float> logits) {
    const std::optional<Token> token = sampler_.sample(logits, tokens);
    if (token && !is_end(*token)) add_guess(*token);
    return token && !is_end(*token);
  }

  // Runs on the step's threads: for several positions of a prompt at once, and for guesses in their order.
  void use_logits(int position, std::span<float> logits) {
    if (embeds()) return pool(position, logits);
    const int guess = position + 1 - (static_cast<int>(tokens.size()) - guesses_);
    if (guess < 0) return void(prompt_scores_[position] = score(tokens[position + 1], logits));
    if (guess > right_guesses_) return;
    Choice& choice = choices_.emplace_back();
    if (request_.alternatives < 0) {
      choice.token = choose(position, logits);
    } else {
      std::vector<float> changed(logits.begin(), logits.end());
      choice.token = choose(position, changed);
      choice.scores = {score(choice.token.value_or(0), logits)};
    }
    if (guess < guesses_ && choice.token == tokens[position + 1] && !is_end(*choice.token)) ++right_guesses_;
  }

  // After a step that read `share` tokens. The sequence now holds them, but for the wrong guesses.
  void advance(double seconds, int context) {
    const bool was_reading = !has_read_prompt(), was_scoring = is_scoring();
    (was_reading ? usage_.prompt_seconds : usage_.generation_seconds) += seconds;
    if (was_reading) {
      computed_ += share;
      usage_.read_tokens = std::max(usage_.read_tokens, sequence.size());
      usage_.cached_tokens = std::max(0, usage_.read_tokens - computed_);
    }
    tokens.resize(tokens.size() - guesses_);
    usage_.guesses += std::exchange(guesses_, 0), usage_.right_guesses += std::exchange(right_guesses_, 0);
    if (unread() > 0) return publish({.kind = Event::Kind::Progress});
    if (embeds()) return finish({.embedding = std::move(pooled_)});
    if (was_scoring) publish({.kind = Event::Kind::Progress, .scores = std::move(prompt_scores_)});
    if (request_.max_tokens == 0) return finish({.finish = Finish::MaxTokens});
    for (Choice& choice : std::exchange(choices_, {})) emit(std::move(choice), context);
  }

  void finish(Event event) {
    if (std::exchange(done_, true)) return;
    event.kind = Event::Kind::Done;
    publish(std::move(event));
  }

 private:
  struct Choice {
    std::optional<Token> token;
    std::vector<Score> scores;
  };

  [[nodiscard]] bool is_scoring() const { return request_.score_prompt && !has_read_prompt(); }
  [[nodiscard]] bool wants_each_token() const {
    return is_scoring() || (embeds() && (config_.pooling != Pooling::Last || config_.architecture.is_encoder));
  }
  [[nodiscard]] bool is_end(Token token) const { return std::ranges::count(request_.end_tokens, token) > 0; }

  // After a preemption, some positions come again.
  void pool(int position, std::span<const float> hidden) {
    const int count = usage_.prompt_tokens;
    const float weight = config_.pooling == Pooling::Mean ? 1 / static_cast<float>(count)
                         : position == (config_.pooling == Pooling::First ? 0 : count - 1) ? 1
                                                                                           : 0;
    pooled_.resize(hidden.size());
    if (weight > 0 && position >= usage_.read_tokens)
      kernels_.add_weighted(hidden.data(), weight, config_.width, pooled_.data());
  }

  std::optional<Token> choose(int position, std::span<float> logits) {
    if (request_.constraint) request_.constraint->mask(logits);
    const std::optional<Token> token = sampler_.sample(logits, std::span(tokens).first(position + 1));
    if (request_.constraint && token && !is_end(*token)) request_.constraint->accept(*token);
    return token;
  }

  void emit(Choice choice, int context) {
    if (!choice.token) return finish({.finish = Finish::Failed, .error = why_no_token()});
    Event event{.kind = Event::Kind::Token, .token = *choice.token, .scores = std::move(choice.scores)};
    if (is_end(event.token)) return finish(std::move(event));
    tokens.push_back(event.token);
    ++usage_.generated_tokens;
    publish(std::move(event));
    if (usage_.generated_tokens == request_.max_tokens) return finish({.finish = Finish::MaxTokens});
    if (std::ssize(tokens) == context) finish({.finish = Finish::ContextFull});
  }

  [[nodiscard]] const char* why_no_token() const { return request_.constraint ? kNoTokenFits : kNotANumber; }

  [[nodiscard]] Score score(Token chosen, std::span<const float> logits) const {
    std::vector<float> probabilities(logits.size());
    const float total = kernels_.softmax(logits.data(), 1, static_cast<int>(logits.size()), probabilities.data());
    Score made{{chosen, logits[chosen] - total}, {}};
    std::vector<Candidate> likeliest;
    if (request_.alternatives > 0) select_likeliest(kernels_, logits, request_.alternatives, likeliest);
    for (const auto& [logit, token] : likeliest) made.likeliest.push_back({token, logit - total});
    return made;
  }

  void publish(Event event) {
    event.usage = usage_, event.request = index_;
    generation_->publish(std::move(event));
  }

  Sampler sampler_;
  Request request_;  // less its prompt and its sampling
  std::shared_ptr<Generation> generation_;
  int index_;
  const KernelTable& kernels_;
  const Config& config_;
  std::vector<float> pooled_;
  std::vector<Score> prompt_scores_;
  std::vector<Choice> choices_;  // of this step
  int guesses_ = 0, right_guesses_ = 0;
  Usage usage_;
  int computed_ = 0;  // prompt tokens; after a preemption, some count twice
  bool done_ = false;
};

}  // namespace ix
