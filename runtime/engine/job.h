// One request inside the engine: its tokens, its pages, and what it does with logits.
#pragma once

#include <atomic>
#include <exception>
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
        sampler_(std::move(request.sampling), model.kernels, tokens.size()),
        request_(std::move(request)),
        generation_(std::move(generation)),
        index_(index),
        kernels_(model.kernels),
        config_(model.config),
        most_short_tokens_(model.rope().most_short_tokens()),
        prompt_scores_(request_.score_prompt ? tokens.size() - 1 : 0) {
    usage_.prompt_tokens = static_cast<int>(tokens.size());
    enter_scope();
  }

  std::vector<Token> tokens;  // the prompt, then what was generated, and during a step the guesses
  KvStore::Sequence sequence, draft_sequence;
  PromptLookup lookup;
  std::vector<std::string> page_names;  // in the prefix store, as far as they were needed
  int saved_pages = 0;
  bool running = false;   // it has its share of the pages
  bool deferred = false;  // it was refused that, and nothing has changed since
  int share = 0;          // tokens in the step that is being planned

  [[nodiscard]] int unread() const { return static_cast<int>(tokens.size()) - sequence.size(); }
  [[nodiscard]] bool cancelled() const { return generation_->cancelled(index_); }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] bool has_read_prompt() const { return usage_.read_tokens == usage_.prompt_tokens; }
  [[nodiscard]] bool is_answering() const { return has_read_prompt() && unread() == 1; }

  [[nodiscard]] bool embeds() const { return request_.embeds; }
  [[nodiscard]] bool may_be_saved() const { return request_.may_be_saved; }

  // It changes when the tokens outgrow LongRoPE's short factors. All of them are then read again.
  [[nodiscard]] CacheScope wanted_scope() const {
    return CacheScope::of(request_.cache_salt, std::ssize(tokens) > most_short_tokens_);
  }

  // Its sequences must be empty.
  void enter_scope() {
    sequence = KvStore::Sequence::in(wanted_scope());
    draft_sequence = KvStore::Sequence::in(wanted_scope());
    page_names.clear();
    saved_pages = 0;
  }

  // Guesses must not take it into another scope.
  [[nodiscard]] int guesses_within_scope() const {
    return sequence.scope().has_long_rope() ? INT32_MAX : most_short_tokens_ - static_cast<int>(tokens.size());
  }

  // The last token's logits need the constraint's mask, which may still be in the making.
  [[nodiscard]] int readable() const { return is_mask_ready() ? unread() : unread() - 1; }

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

  // After a step that did not run.
  void drop_guesses() { tokens.resize(tokens.size() - std::exchange(guesses_, 0)); }

  // From a draft model's logits, with the random number that the real ones will get. False if there is none.
  bool guess_from(std::span<float> logits) noexcept try {
    const std::optional<Token> token = sampler_.sample(logits, tokens);
    if (token && !is_end(*token)) add_guess(*token);
    return token && !is_end(*token);
  } catch (const std::bad_alloc&) {
    return false;
  }

  // Runs on the step's threads: for several positions of a prompt at once, and for guesses in their order.
  // A failure is kept for advance(), so that it ends this job alone.
  void use_logits(int position, std::span<float> logits) noexcept try {
    const int guess = position + 1 - (static_cast<int>(tokens.size()) - guesses_);
    if (guess > right_guesses_) return;
    if (!are_finite(logits)) throw Error(kNotANumber);
    if (embeds()) {
      pool(position, logits);
    } else if (guess < 0) {
      prompt_scores_[position] = score(tokens[position + 1], logits);
    } else {
      sample(position, guess, logits);
    }
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
  }

  // After a step that read `share` tokens. The sequence now holds them, but for the wrong guesses.
  void advance(double seconds, int context) try {
    if (failure_) std::rethrow_exception(failure_);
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
  } catch (const std::exception& error) {
    fail_with(error);
  }

  void fail_with(const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr || dynamic_cast<const OutOfMemory*>(&error) != nullptr)
      return finish({.finish = Finish::Failed, .error = kOutOfMemory, .fault = Fault::Memory});
    const bool is_own_fault = dynamic_cast<const Unanswerable*>(&error) != nullptr;
    finish({.finish = Finish::Failed, .error = error.what(), .fault = is_own_fault ? Fault::Request : Fault::Engine});
  }

  void finish(Event event) {
    if (std::exchange(done_, true)) return;
    event.kind = Event::Kind::Done;
    publish(std::move(event));
  }

 private:
  struct Unanswerable : Error {
    using Error::Error;
  };

  struct Choice {
    std::optional<Token> token;
    std::vector<Score> scores;
  };

  [[nodiscard]] bool is_scoring() const { return request_.score_prompt && !has_read_prompt(); }
  [[nodiscard]] bool wants_each_token() const {
    return is_scoring() || (embeds() && (config_.pooling != Pooling::Last || config_.architecture.is_encoder));
  }
  [[nodiscard]] bool is_end(Token token) const { return std::ranges::count(request_.end_tokens, token) > 0; }

  [[nodiscard]] bool is_mask_ready() const { return !request_.constraint || request_.constraint->is_ready(); }

  // `guess` is how many of the step's guesses come before the token that is sampled.
  void sample(int position, int guess, std::span<float> logits) {
    Choice& choice = choices_.emplace_back();
    if (request_.alternatives < 0) {
      choice.token = choose(position, logits);
    } else {
      std::vector<float> changed(logits.begin(), logits.end());
      choice.token = choose(position, changed);
      choice.scores = {score(choice.token.value_or(0), logits)};
    }
    const bool is_right = guess < guesses_ && choice.token == tokens[position + 1] && !is_end(*choice.token);
    // Taking a right guess as wrong only computes its position again, where waiting would hold up the whole step.
    if (is_right && is_mask_ready()) ++right_guesses_;
  }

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

  std::optional<Token> choose(int position, std::span<float> logits) try {
    if (request_.constraint) request_.constraint->mask(logits);
    const std::optional<Token> token = sampler_.sample(logits, std::span(tokens).first(position + 1));
    if (request_.constraint && token && !is_end(*token)) request_.constraint->accept(*token);
    return token;
  } catch (const Error& error) {  // a limit of the constraint
    throw Unanswerable(error.what());
  }

  void emit(Choice choice, int context) {
    if (!choice.token) throw Unanswerable("no token fits here; ban fewer tokens, or simplify the grammar or schema");
    Event event{.kind = Event::Kind::Token, .token = *choice.token, .scores = std::move(choice.scores)};
    if (is_end(event.token)) return finish(std::move(event));
    tokens.push_back(event.token);
    ++usage_.generated_tokens;
    publish(std::move(event));
    if (usage_.generated_tokens == request_.max_tokens) return finish({.finish = Finish::MaxTokens});
    if (std::ssize(tokens) == context) finish({.finish = Finish::ContextFull});
  }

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
  int most_short_tokens_;
  std::atomic<bool> has_failed_ = false;  // several threads may score a prompt
  std::exception_ptr failure_;
  std::vector<float> pooled_;
  std::vector<Score> prompt_scores_;
  std::vector<Choice> choices_;  // of this step
  int guesses_ = 0, right_guesses_ = 0;
  Usage usage_;
  int computed_ = 0;  // prompt tokens; after a preemption, some count twice
  bool done_ = false;
};

}  // namespace ix
