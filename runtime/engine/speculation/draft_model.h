// Drafting with a draft model: a small model with the target's vocabulary, and a KV cache of its own.
#pragma once

#include <map>

#include "runtime/engine/speculation/model_drafter.h"

namespace ix {

// Fails unless `draft` can propose tokens for `target`. It reads no weights.
inline void check_draft_model(const Metadata& draft, const Metadata& target) {
  constexpr size_t kMaxDifferentTokens = 1024;
  require_decoder(draft);
  const auto draft_pieces = draft.list<std::string_view>("tokenizer.ggml.tokens");
  const auto target_pieces = target.list<std::string_view>("tokenizer.ggml.tokens");
  // Families pad their vocabularies and rename a few control tokens from one size to the next.
  size_t same = 0;
  for (size_t i = 0; i < std::min(draft_pieces.size(), target_pieces.size()); ++i)
    if (draft_pieces[i] == target_pieces[i]) ++same;
  const size_t size = std::max(draft_pieces.size(), target_pieces.size());
  if (size - same > std::min(kMaxDifferentTokens, size / 16))
    fail("the draft model has another vocabulary; give -md a smaller model of the same family");
}

// A draft model never has a turbo cache: its draft tokens are ahead of its sequence, where no block can be sealed.
inline CacheType draft_cache_type(const LoadOptions& target) {
  return target.key_type == CacheType::F16 ? CacheType::F16 : CacheType::Q8_0;
}

class DraftModelDrafter : public ModelDrafter {
 public:
  DraftModelDrafter(const Model& draft, const ModelPlan& target)
      : ModelDrafter(target, draft.vocabulary(), draft_step_bytes(draft, draft)),
        model_(draft),
        runner_(draft),
        kv_(draft.memory(), {.pages = draft.memory().pages}) {}

  void release(const Job& job, bool keeps_state) override {
    ModelDrafter::release(job, keeps_state);
    round_.clear();
    const auto found = sequences_.find(&job);
    if (found == sequences_.end()) return;
    if (keeps_state) {
      kv_.release(found->second);
    } else {
      kv_.discard(found->second);
    }
    sequences_.erase(found);
  }

 private:
  struct Input {
    const Job* job;
    std::vector<Token> tokens;
  };

  // Round 0 computes what the draft model has not seen of the job, or if that is much, only a chunk of it.
  std::optional<Span> span_of(const Job& job, int depth) override {
    KvManager::Sequence& sequence =
        sequences_.try_emplace(&job, KvManager::Sequence::in(job.sequence.scope())).first->second;
    if (depth == 0 && sequence.size() == 0)
      kv_.reuse_prefix(sequence, job.cacheable_content(), job.reusable_prefix(),
                       [&](KvManager::Sequence& own, Content prefix) {
                         while (kv_.reuse_page(own, prefix)) continue;
                         kv_.reuse_partial_page(own, prefix);
                       });
    int room = model_.options.max_step_tokens;
    for (const Input& input : round_) room -= static_cast<int>(input.tokens.size());
    const int first = depth == 0 ? sequence.size() : job.size() - 1;
    const int count = std::min({job.size() - first, std::max(1, room), kv_.max_step_tokens(sequence)});
    const int end = first + count;
    if (model_.config.architecture.learned_positions && end > model_.config.trained_context) return std::nullopt;
    if (count == 0 || !kv_.reserve(sequence, end - sequence.size())) return std::nullopt;
    // The target's vocabulary may be padded further, and any token will do in the place of padding.
    std::vector<Token> tokens;
    for (const Token token : job.tokens().subspan(first, count)) tokens.push_back(token % model_.vocabulary());
    round_.push_back({&job, std::move(tokens)});
    const int logits = end == job.size() ? 1 : 0;
    const int drafts = depth > 0 ? 1 : 0;
    return kv_.span(sequence, round_.back().tokens, logits, drafts, first - sequence.size());
  }

  void forward(Batch batch, int depth, const LogitsSink& sink) override {
    const std::vector<Input> inputs = std::exchange(round_, {});
    runner_.forward(batch, sink);
    // Draft tokens are never recorded in the sequence, so a rejection leaves nothing to roll back.
    for (size_t i = 0; depth == 0 && i < batch.size(); ++i)
      kv_.extend(sequences_[inputs[i].job], inputs[i].job->content().subspan(batch[i].cache_index, batch[i].size()));
  }

  const Model& model_;
  ModelRunner runner_;
  KvManager kv_;
  std::map<const Job*, KvManager::Sequence> sequences_;
  std::vector<Input> round_;  // one for each span so far
};

}  // namespace ix
