// One request inside the engine: its tokens, its pages, and what it does with logits.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/kv_store.h"
#include "runtime/engine/sampler.h"

namespace ix {

class Job {
 public:
  Job(Request request, std::shared_ptr<Generation> generation, int index, const KernelTable& kernels)
      : tokens(std::move(request.prompt)),
        sampler_(std::move(request.sampling), kernels),
        request_(std::move(request)),
        generation_(std::move(generation)),
        index_(index),
        kernels_(kernels),
        prompt_scores_(request_.score_prompt ? tokens.size() - 1 : 0) {
    usage_.prompt_tokens = static_cast<int>(tokens.size());
  }

  std::vector<Token> tokens;  // the prompt, then what was generated
  KvStore::Sequence sequence;
  std::vector<std::string> page_names;  // in the prefix store, as far as they were needed
  int saved_pages = 0;
  bool running = false;  // it has its share of the pages
  int share = 0;         // tokens in the step that is being planned

  [[nodiscard]] int unread() const { return static_cast<int>(tokens.size()) - sequence.size(); }
  [[nodiscard]] bool cancelled() const { return generation_->cancelled(index_); }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] bool has_read_prompt() const { return usage_.read_tokens == usage_.prompt_tokens; }

  // The tokens whose logits are not needed, so that a cache may stand in for them.
  [[nodiscard]] std::span<const Token> reusable() const {
    return std::span(tokens).first(is_scoring() ? usage_.read_tokens : tokens.size() - 1);
  }

  [[nodiscard]] int logits_wanted() const { return is_scoring() ? share : share == unread() ? 1 : 0; }

  // Runs on the step's threads, for several positions at once.
  void use_logits(int position, std::span<float> logits) {
    if (position + 1 < std::ssize(tokens)) {
      prompt_scores_[position] = score(tokens[position + 1], logits);
    } else if (request_.alternatives < 0) {
      choose(logits);
    } else {
      std::vector<float> changed(logits.begin(), logits.end());
      choose(changed);
      last_score_ = score(sampled_.value_or(0), logits);
    }
  }

  // After a step that read `share` tokens, which the sequence now holds.
  void advance(double seconds, int context) {
    const bool was_reading = !has_read_prompt(), was_scoring = is_scoring();
    (was_reading ? usage_.prompt_seconds : usage_.generation_seconds) += seconds;
    if (was_reading) {
      computed_ += share;
      usage_.read_tokens = std::max(usage_.read_tokens, sequence.size());
      usage_.cached_tokens = std::max(0, usage_.read_tokens - computed_);
    }
    if (unread() > 0) return publish({.kind = Event::Kind::Progress});
    if (was_scoring) publish({.kind = Event::Kind::Progress, .scores = std::move(prompt_scores_)});

    if (request_.max_tokens == 0) return finish({.finish = Finish::MaxTokens});
    if (!sampled_) return finish({.finish = Finish::Failed, .error = why_no_token()});
    Event event{.kind = Event::Kind::Token, .token = *sampled_};
    if (request_.alternatives >= 0) event.scores.push_back(std::move(last_score_));
    if (is_end(*sampled_)) return finish(std::move(event));
    tokens.push_back(*sampled_);
    ++usage_.generated_tokens;
    publish(std::move(event));
    if (usage_.generated_tokens == request_.max_tokens) return finish({.finish = Finish::MaxTokens});
    if (std::ssize(tokens) == context) finish({.finish = Finish::ContextFull});
  }

  void finish(Event event) {
    if (std::exchange(done_, true)) return;
    event.kind = Event::Kind::Done;
    publish(std::move(event));
  }

 private:
  [[nodiscard]] bool is_scoring() const { return request_.score_prompt && !has_read_prompt(); }
  [[nodiscard]] bool is_end(Token token) const { return std::ranges::count(request_.end_tokens, token) > 0; }

  void choose(std::span<float> logits) {
    if (request_.constraint) request_.constraint->mask(logits);
    sampled_ = sampler_.sample(logits, tokens);
    if (request_.constraint && sampled_ && !is_end(*sampled_)) request_.constraint->accept(*sampled_);
  }

  [[nodiscard]] const char* why_no_token() const {
    return request_.constraint ? kNoTokenFits : "the model's output is not a number; convert or download it again";
  }

  [[nodiscard]] Score score(Token chosen, std::span<const float> logits) const {
    std::vector<float> probabilities(logits.size());
    const float total = kernels_.softmax(logits.data(), 1, static_cast<int>(logits.size()), probabilities.data());
    Score made{{chosen, logits[chosen] - total}, {}};
    std::vector<Candidate> likeliest;
    if (request_.alternatives > 0) select_likeliest(logits, request_.alternatives, likeliest);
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
  std::vector<Score> prompt_scores_;
  Score last_score_;
  std::optional<Token> sampled_;
  Usage usage_;
  int computed_ = 0;  // prompt tokens; after a preemption, some count twice
  bool done_ = false;
};

}  // namespace ix
