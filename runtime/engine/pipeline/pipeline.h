// Pipeline parallelism, as rank 0 runs it. A step starts here, passes through the other ranks' layers, and comes back
// for the heads. While it is away, rank 0 starts the next ones.
#pragma once

#include <array>
#include <deque>
#include <unordered_map>

#include "runtime/engine/pipeline/step_message.h"
#include "runtime/model/runner.h"

namespace ix {

class Pipeline {
 public:
  using Ticket = uint64_t;

  Pipeline(Ring& ring, const Model& model, ModelRunner& runner) : ring_(ring), model_(model), runner_(runner) {}
  Pipeline(const Pipeline&) = delete;

  // Otherwise the span counts as computed at once, since every rank has computed it before it sees a later step. So
  // one prompt's chunks follow each other through the ranks.
  [[nodiscard]] bool must_come_back(const Span& span) const {
    return span.logits > 0 || (model_.draft_head() != nullptr && !span.images.empty());
  }

  // `sink` gets the logits during a later call. If this throws, no other rank has seen the step.
  Ticket launch(Batch batch, LogitsSink sink) {
    if (failure_) std::rethrow_exception(failure_);
    runner_.forward_layers(batch, residuals_);
    StepMessage step{copies_, {}};
    for (const Span& span : batch)
      step.spans.emplace_back(span, model_.kv.is_turbo_cache, std::bind_front(&Pipeline::id_of, this));
    const Ring::Message message = make_message(MessageKind::Step, step, residuals_);
    away_.push_back({std::move(step), std::move(sink)});
    try {
      ring_.send(message);
    } catch (...) {
      away_.pop_back();
      throw;
    }
    copies_.clear();
    const Ticket ticket = returned_ + away_.size();
    if (!std::ranges::all_of(batch, [&](const Span& span) { return must_come_back(span); })) last_unawaited_ = ticket;
    return ticket;
  }

  // Steps come back in their order.
  void wait_for(Ticket ticket) {
    if (failure_) std::rethrow_exception(failure_);
    while (returned_ < ticket) {
      StepAway step = take_back();
      runner_.forward_heads(step.message.batch([&](PageId id) { return pages_[id.pool][id.index]; }, true), residuals_,
                            step.sink);
    }
  }

  // A draft head's part of a page is written only when its step is back, though the page may count as computed.
  void wait_for_draft_head() {
    if (model_.draft_head() != nullptr) wait_for(last_unawaited_);
  }

  // After a failure. No sink is called.
  void drop_all() {
    while (!away_.empty()) take_back();
    failure_ = nullptr;
  }

  void before_copy(uint8_t* from, uint8_t* to) {
    try {
      wait_for_draft_head();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    const PageId source = ids_.at(from);
    copies_.push_back({source, id_of(static_cast<PageId::Pool>(source.pool), to)});
  }

 private:
  struct StepAway {
    StepMessage message;
    LogitsSink sink;
  };

  PageId id_of(PageId::Pool pool, uint8_t* page) {
    if (const auto known = ids_.find(page); known != ids_.end()) return known->second;
    pages_[pool].push_back(page);
    return ids_[page] = {pool, static_cast<uint32_t>(pages_[pool].size() - 1)};
  }

  StepAway take_back() {
    const Ring::Message reply = ring_.receive();
    StepAway step = std::move(away_.front());
    away_.pop_front();
    ++returned_;
    read_message(reply, residuals_);
    return step;
  }

  Ring& ring_;
  const Model& model_;
  ModelRunner& runner_;
  std::unordered_map<uint8_t*, PageId> ids_;
  std::array<std::vector<uint8_t*>, PageId::kNoPage> pages_;  // [pool][index]
  std::vector<PageCopy> copies_;
  std::deque<StepAway> away_;
  Ticket returned_ = 0, last_unawaited_ = 0;
  std::vector<float> residuals_;
  std::exception_ptr
      failure_;  // of a step that came back during a copy; it concerns all the jobs, so it waits for the engine
};

}  // namespace ix
