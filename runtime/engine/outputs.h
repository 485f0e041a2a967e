// The kinds of output that a request can name, and what each does with the model's logits or hidden states.
#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/job.h"
#include "runtime/engine/sampling/sampler.h"
#include "runtime/model/heads/pooling.h"

namespace ix {

// Samples tokens, and verifies draft tokens: each index is sampled as it would have been without them, and a draft
// token is accepted only if it equals the sample.
class GenerateOutput : public OutputHandler {
 public:
  GenerateOutput(Request& request, const ModelPlan& model)
      : model_(model), sampler_(std::move(request.sampling), model.kernels, request.prompt.size()) {}

  void consume(Job& job, int index, std::span<float> logits) override {
    Sample& sample = samples_.emplace_back();
    if (job.request.top_logprobs < 0) {
      sample.token = sample_token(job, index, logits);
    } else {
      std::vector<float> processed(logits.begin(), logits.end());  // logprobs are of the raw logits
      sample.token = sample_token(job, index, processed);
      sample.logprobs = {logprobs_of(job, sample.token.value_or(0), logits)};
    }
    const bool is_right = index + 1 < job.size() && sample.token == job.tokens()[index + 1];
    // Rejecting a right draft token only computes it again, whereas waiting for a grammar mask holds up the step.
    if (is_right && !is_end(job, *sample.token) && job.is_grammar_mask_ready()) ++job.accepted_tokens;
  }

  void publish(Job& job) override {
    if (job.request.max_tokens == 0) return job.finish({.finish = Finish::MaxTokens});
    for (Sample& sample : std::exchange(samples_, {})) publish_token(job, std::move(sample));
  }

  [[nodiscard]] bool samples() const override { return true; }

  std::optional<DraftToken> sample_draft(const Job& job, std::span<float> logits) override {
    // A constraint cannot take back a token, so it masks only the first of a draft.
    if (job.request.constraint && job.draft_tokens == 0 && std::ssize(logits) == model_.vocabulary())
      job.request.constraint->mask(logits);
    const std::optional<DraftToken> drafted = sampler_.sample_draft(logits, job.tokens());
    return drafted && !is_end(job, drafted->token) ? drafted : std::nullopt;
  }

 protected:
  [[nodiscard]] Logprobs logprobs_of(const Job& job, Token chosen, std::span<const float> logits) const {
    const KernelTable& kernels = model_.kernels;
    std::vector<float> probabilities(logits.size());
    const float log_sum_exp = kernels.softmax(logits.data(), 1, static_cast<int>(logits.size()), probabilities.data());
    Logprobs logprobs{{chosen, logits[chosen] - log_sum_exp}, {}};
    std::vector<Candidate> top;
    if (job.request.top_logprobs > 0) select_likeliest(kernels, logits, job.request.top_logprobs, top);
    for (const auto& [logit, token] : top) logprobs.top.push_back({token, logit - log_sum_exp});
    return logprobs;
  }

 private:
  struct Sample {
    std::optional<Token> token;  // nothing if every token was banned
    std::vector<Logprobs> logprobs;
  };

  static bool is_end(const Job& job, Token token) { return std::ranges::count(job.request.end_tokens, token) > 0; }

  std::optional<Token> sample_token(const Job& job, int index, std::span<float> logits) try {
    LogitsProcessor* constraint = job.request.constraint.get();
    if (constraint != nullptr) constraint->mask(logits);
    const std::optional<Token> token = sampler_.sample(logits, job.tokens().first(index + 1));
    if (constraint != nullptr && token && !is_end(job, *token)) constraint->accept(*token);
    return token;
  } catch (const Error& error) {  // the constraint reached one of its limits
    throw Unanswerable(error.what());
  }

  void publish_token(Job& job, Sample sample) const {
    assert(!job.done());
    if (!sample.token) throw Unanswerable("no token fits here; ban fewer tokens, or simplify the grammar or schema");
    Event event{.kind = Event::Kind::Token, .token = *sample.token, .logprobs = std::move(sample.logprobs)};
    if (is_end(job, event.token)) return job.finish(std::move(event));
    job.append_token(event.token);
    ++job.usage.generated_tokens;
    job.publish(std::move(event));
    if (job.usage.generated_tokens == job.request.max_tokens) return job.finish({.finish = Finish::MaxTokens});
    if (job.size() == model_.memory().context) job.finish({.finish = Finish::ContextFull});
  }

  const ModelPlan& model_;
  Sampler sampler_;
  std::vector<Sample> samples_;  // of this step: the accepted draft tokens, and one more
};

// Gives the logprobs of the prompt's tokens, and then generates.
class ScoreOutput : public GenerateOutput {
 public:
  ScoreOutput(Request& request, const ModelPlan& model)
      : GenerateOutput(request, model), prompt_logprobs_(request.prompt.size() - 1) {}

  [[nodiscard]] bool needs_every_token() const override { return true; }

  void consume(Job& job, int index, std::span<float> logits) override {
    if (index + 1 >= job.usage.prompt_tokens) return GenerateOutput::consume(job, index, logits);
    prompt_logprobs_[index] = logprobs_of(job, job.tokens()[index + 1], logits);
  }

  void publish(Job& job) override {
    if (job.usage.generated_tokens == 0)
      job.publish({.kind = Event::Kind::Progress, .logprobs = std::move(prompt_logprobs_)});
    GenerateOutput::publish(job);
  }

 private:
  std::vector<Logprobs> prompt_logprobs_;
};

class EmbedOutput : public OutputHandler {
 public:
  explicit EmbedOutput(const ModelPlan& model) : model_(model) {}

  [[nodiscard]] bool needs_every_token() const override { return pooling_needs_every_token(model_.config); }

  void consume(Job& job, int index, std::span<float> hidden) override {
    // After a preemption, some tokens come again.
    if (index < job.usage.prefilled_tokens) return;
    pool_hidden_state(model_, index, job.usage.prompt_tokens, hidden, pooled_);
    const bool is_complete = pools_only_cls(model_.config) || index == job.usage.prompt_tokens - 1;
    if (!is_complete) return;
    for (const FloatLayer& layer : model_.weights().pooled_layers) pooled_ = layer.apply(pooled_, model_.kernels);
    if (kReranks && model_.config.pooling == Pooling::Rank)
      pooled_ = {model_.weights().classifier.logit(pooled_, model_.kernels)};
  }

  void publish(Job& job) override { job.finish({.embedding = std::move(pooled_)}); }

 private:
  const ModelPlan& model_;
  std::vector<float> pooled_;
};

class LogitsOutput : public OutputHandler {
 public:
  void consume(Job& job, int /*index*/, std::span<float> logits) override {
    if (job.request.logit_tokens.empty()) logits_.assign(logits.begin(), logits.end());
    for (const Token token : job.request.logit_tokens) logits_.push_back(logits[token]);
  }

  void publish(Job& job) override { job.finish({.logits = std::move(logits_)}); }

 private:
  std::vector<float> logits_;
};

// It takes the request's sampling options.
inline std::unique_ptr<OutputHandler> make_output_handler(Request& request, const ModelPlan& model) {
  if (request.output_kind == OutputKind::Score) return std::make_unique<ScoreOutput>(request, model);
  if (request.output_kind == OutputKind::Embed) return std::make_unique<EmbedOutput>(model);
  if (request.output_kind == OutputKind::Logits) return std::make_unique<LogitsOutput>();
  return std::make_unique<GenerateOutput>(request, model);
}

}  // namespace ix
