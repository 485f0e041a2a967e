// Drafting with the model's own draft head. All that it knows of a job lies in the job's own pages.
#pragma once

#include "runtime/engine/speculation/model_drafter.h"

namespace ix {

class HeadDrafter : public ModelDrafter {
 public:
  // The runner and the KV cache are the target's.
  HeadDrafter(const Model& target, ModelRunner& runner, const KvManager& kv)
      : ModelDrafter(target, target.vocabulary(), draft_head_step_bytes(target)), runner_(runner), kv_(kv) {}

 private:
  std::optional<Span> span_of(const Job& job, int depth) override {
    Span span = kv_.span(job.sequence, job.tokens().last(1), /*logits=*/1, /*drafts=*/0, /*earlier_drafts=*/depth);
    span.images = job.images.spans();  // with M-RoPE they shift the positions that follow
    return span;
  }

  void forward(Batch batch, int depth, const LogitsSink& sink) override {
    runner_.forward_draft_head(batch, depth, sink);
  }

  ModelRunner& runner_;
  const KvManager& kv_;
};

}  // namespace ix
