// The forward pass of a draft head: a few layers that were trained to predict one token further than their target. The
// input is a token's embedding, joined with the target's last hidden state of the token before it. The output is
// logits, and a prediction of the token's own hidden state, so that the head can go on from its draft.
//
// An MTP head (Qwen, DeepSeek, GLM) is one layer with its own keys and values, so it has to see every token. An
// assistant (Gemma 4) has only queries, and reads its target's KV cache.
#pragma once

#include "core/half.h"
#include "runtime/model/heads/draft_lm_head.h"
#include "runtime/model/layer_stack.h"

namespace ix {

// Applies the output norm to the residual, in place.
inline Rows normalize_output(Step& step, const Model& model) {
  step.worker.parallel_for(step.size(), [&](int row) {
    model.normalize(step.residual[row], model.weights().output_norm.data(), model.config.hidden_size,
                    step.residual[row]);
  });
  return step.residual;
}

inline double draft_head_step_bytes(const Model& target) {
  return draft_step_bytes(*target.draft_head(), target.owner_of_draft_lm_head());
}

class DraftHead {
 public:
  DraftHead(const Model& target, const Embedding& target_embedding)
      : target_(target),
        head_(*target.draft_head()),
        weights_(head_.weights().draft),
        hidden_size_(target.config.hidden_size),
        stack_(head_),
        embedding_(head_.weights().own_embedding.rows > 0 ? stack_.embedding() : target_embedding),
        lm_head_(target.owner_of_draft_lm_head()) {
    thread_rows_.reserve(target.max_threads(), sizeof(float) * hidden_size_);
  }

  // Before the parallel region of update_cache().
  void begin_target_step(Batch batch) {
    if (head_.config.is_assistant()) return;
    head_.file.check_unchanged();
    spans_.assign(batch.begin(), batch.end());
    for (Span& span : spans_) span.logits = 0;
    begin_step(batch);
  }

  // After the target's last layer: caches its hidden states, and an MTP head's keys and values. It happens within the
  // target's step because a page must be complete by the end of the step that fills it.
  void update_cache(Step& target_step) {
    cache_hidden_states(target_step);
    if (!head_.config.is_assistant()) {
      Step step = stack_.step_of(target_step.worker, nullptr);
      step.kv_only = true;
      run_layers(step);
      stack_.paged_attention().seal_blocks(step);
      std::ignore = target_step.keep_only_output_tokens(target_step.residual, 0);
    }
    target_step.end_phase(Phase::Draft);
  }

  // Before the parallel region of draft().
  void begin_draft(Batch batch, int depth) {
    head_.file.check_unchanged();
    spans_.assign(batch.begin(), batch.end());
    // An assistant adds nothing to the cache, and asks for all its draft tokens from the same position.
    for (size_t i = 0; head_.config.is_assistant() && i < spans_.size(); ++i) {
      spans_[i].position -= depth;
      spans_[i].cache_index -= depth;
    }
    begin_step(batch);
    lm_head_.reserve(spans_);
  }

  // It writes only to the slots of tokens that the target has yet to compute, so a rejection leaves nothing to undo.
  void draft(Worker& worker, const LogitsSink& sink) {
    Step step = stack_.step_of(worker, nullptr);
    run_layers(step);
    const Rows hidden = normalize_output(step, head_);
    if (weights_.out.exists()) stack_.projector().run(step, {hidden}, {{&weights_.out, joined_.rows()}});
    const Rows predicted_hidden = weights_.out.exists() ? joined_.rows() : hidden;
    worker.parallel_for(step.size(), [&](int row) {
      const Span& span = target_batch_[row];
      store(predicted_hidden[row], target_.kv.hidden_state(span, span.cache_index));
    });
    lm_head_.run(step, hidden, sink);
  }

 private:
  void begin_step(Batch target_batch) {
    target_batch_ = target_batch;
    stack_.begin_step(spans_, target_.options.threads);
    joined_.reserve(stack_.token_count(), sizeof(float) * 2 * hidden_size_);
  }

  void store(const float* hidden, uint16_t* cached) const {
    constexpr float kLargestHalf = 65504;
    for (int i = 0; i < hidden_size_; ++i)
      cached[i] = float_to_half(std::clamp(hidden[i], -kLargestHalf, kLargestHalf));
  }

  void cache_hidden_states(Step& step) const {
    // Without an MTP head, prefill has dropped most tokens by now. Their slots must not keep what another sequence
    // left.
    if (head_.config.is_assistant())
      step.worker.parallel_for(static_cast<int>(step.batch.size()), [&](int i) {
        const Span& span = step.batch[i];
        for (int at = span.cache_index; at < span.cache_end() - span.logits; ++at)
          std::fill_n(target_.kv.hidden_state(span, at), hidden_size_, 0);
        if (target_.kv.completes_block(span))
          std::fill_n(target_.kv.sealed_hidden_state(span, span.cache_index), hidden_size_, 0);
      });
    step.worker.parallel_for(step.size(), [&](int row) {
      const BatchToken& token = step.tokens[row];
      const Span& span = *token.span;
      float* hidden = thread_rows_.rows()[step.worker.index];
      target_.normalize(step.residual[row], target_.weights().output_norm.data(), hidden_size_, hidden);
      store(hidden, target_.kv.hidden_state(span, token.cache_index()));
      if (token.index + 1 == span.size() && target_.kv.completes_block(span))
        store(hidden, target_.kv.sealed_hidden_state(span, token.cache_index()));
    });
  }

  void run_layers(Step& step) {
    step.worker.parallel_for(step.size(), [&](int row) {
      join_inputs(step, step.tokens[row], joined_.rows()[row]);
      stack_.begin_token(step, row);
    });
    stack_.projector().run(step, {joined_.rows()}, {{&weights_.in, step.residual}});
    for (; step.layer < std::ssize(head_.config.layers); ++step.layer) stack_.run_layer(step);
  }

  void join_inputs(const Step& step, const BatchToken& token, float* joined) const {
    float *embedding = joined, *hidden = joined + hidden_size_;
    embedding_.embed(step.worker.index, token, embedding);
    const Span& span = target_batch_[token.span - spans_.data()];
    if (const int previous = span.cache_index + token.index - 1; previous >= 0) {
      std::ranges::transform(std::span(target_.kv.hidden_state(span, previous), hidden_size_), hidden,
                             [](uint16_t half) { return half_to_float(half); });
    } else {
      std::fill_n(hidden, hidden_size_, 0);
    }
    if (weights_.hidden_norm.empty()) return;
    head_.normalize(embedding, weights_.embedding_norm.data(), hidden_size_, embedding);
    head_.normalize(hidden, weights_.hidden_norm.data(), hidden_size_, hidden);
  }

  const Model &target_, &head_;
  const DraftHeadWeights& weights_;
  const int hidden_size_;  // the target's
  LayerStack stack_;
  const Embedding& embedding_;
  DraftLmHead lm_head_;
  Batch target_batch_;       // the step's spans as they were given, which locate the hidden states
  std::vector<Span> spans_;  // the same, as the head's layers see them
  ScratchRows joined_;       // [token][embedding, hidden state]
  ScratchRows thread_rows_;
};

}  // namespace ix
