// The experts of a mapped model that is larger than its budget. They stay in the file, and those that are routed to are
// read into slots whose number is the budget.
//
// Each layer keeps its busiest experts in slots of its own: under one shared order of last use, a token whose experts
// do not all fit would evict each just before its next use. The others go through a few slots that the layers share.
#pragma once

#include <chrono>
#include <numeric>
#include <span>
#include <vector>

#include "runtime/model/expert_reader.h"
#include "runtime/model/expert_traffic.h"

namespace ix {

struct LiveExpert {
  int expert = 0, tokens = 0;
  std::array<uint8_t*, 3> packed = {};  // gate, up and down; null: where the weights say
};

// One thread at a time calls it.
class ExpertCache {
 public:
  explicit ExpertCache(const Model& model) : model_(model), memory_(model.plan().experts.bytes), reader_(model) {
    const ExpertPlan& plan = model.plan().experts;
    uint8_t* at = memory_.data();
    const auto carve = [&](std::vector<ExpertSlot>& slots, int count, size_t bytes) {
      for (int i = 0; i < count; ++i, at += bytes) slots.push_back({at});
    };
    carve(passing_, plan.passing, std::ranges::max(plan.slot_bytes));
    for (size_t i = 0; i < plan.kept.size(); ++i) {
      Layer& layer = layers_.emplace_back();
      carve(layer.kept, plan.kept[i], plan.slot_bytes[i]);
      layer.experts.resize(model.config.experts.count);
    }
  }

  [[nodiscard]] ExpertTraffic traffic() const {
    const auto lock = reader_.lock();
    ExpertTraffic now = traffic_;
    now.bytes = reader_.bytes_read();
    return now;
  }

  // Whether this step should say which experts it expects. A long one needs most of them anyway.
  bool begin_step(int tokens) {
    traffic_.tokens += tokens, started_ = Clock::now();
    const Prefetch choice = model_.options.expert_prefetch;
    is_short_ = tokens <= kMostTokensToPredict;
    return is_short_ && (choice == Prefetch::Auto ? trial_.is_on() : choice == Prefetch::On);
  }

  void end_step() {
    if (is_short_) trial_.record(std::chrono::duration<double>(Clock::now() - started_).count());
    auto lock = reader_.lock();
    if (reader_.error.empty()) return;
    reader_.settle_guesses([&](ExpertSlot& slot) { forget(slot); });
    const auto clear = [&](std::vector<ExpertSlot>& slots) {
      for (ExpertSlot& slot : slots) {
        while (slot.missing > 0) reader_.await_a_slot(lock);
        forget(slot), slot.held = false;
      }
    };
    clear(passing_);
    for (Layer& layer : layers_) clear(layer.kept);
    throw Error(std::exchange(reader_.error, ""));
  }

  // Starts on what a layer needs. next_wave then hands it out.
  void ask(int layer, std::span<const LiveExpert> needed) {
    const auto lock = reader_.lock();
    layer_ = layer, waiting_.assign(needed.begin(), needed.end());
    std::vector<Expert>& experts = layers_[layer].experts;
    int choices = 0;
    for (const LiveExpert& live : needed) choices += live.tokens;
    // A prompt counts for no more than a few tokens of the answer would.
    const float tokens = float(choices) / float(model_.config.experts.used), counted = std::min(tokens, kMostCounted);
    const float fading = std::pow(kFading, counted);
    for (Expert& expert : experts) expert.heat *= fading;
    for (const LiveExpert& live : needed) {
      Expert& expert = experts[live.expert];
      expert.heat += float(live.tokens) * counted / tokens;
      ++traffic_.uses, traffic_.right += expert.expected ? 1 : 0;
      if (expert.slot == nullptr) continue;
      traffic_.hits += expert.slot->guessed ? 0 : 1;
      hold(*expert.slot);
    }
    for (Expert& expert : experts) traffic_.predictions += std::exchange(expert.expected, false) ? 1 : 0;
    reader_.settle_guesses([&](ExpertSlot& slot) { forget(slot); });
    // The busiest get first pick of the slots.
    std::ranges::stable_sort(waiting_, std::greater(),
                             [&](const LiveExpert& live) { return experts[live.expert].heat; });
    start_reads();
  }

  // The likeliest first.
  void expect(int layer, int expert) {
    const auto lock = reader_.lock();
    Expert& state = layers_[layer].experts[expert];
    if (std::exchange(state.expected, true) || !reader_.error.empty()) return;
    if (state.slot == nullptr) start_read(layer, expert, true);
  }

  // Waits until some of the layer's experts are at hand, and lets go of the last wave. None come when all have.
  // False if the disk has failed.
  bool next_wave(std::vector<LiveExpert>& wave) {
    auto lock = reader_.lock();
    for (ExpertSlot* slot : handed_out_) slot->held = false;
    handed_out_.clear(), wave.clear();
    while (reader_.error.empty() && !waiting_.empty()) {
      start_reads();
      std::erase_if(waiting_, [&](const LiveExpert& live) {
        ExpertSlot* slot = layers_[layer_].experts[live.expert].slot;
        if (slot == nullptr || slot->missing > 0) return false;
        wave.push_back({live.expert, live.tokens, reader_.parts_of(*slot)}), handed_out_.push_back(slot);
        return true;
      });
      if (!wave.empty()) break;
      reader_.await_a_slot(lock);
    }
    return reader_.error.empty();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kMostTokensToPredict = 4;
  static constexpr float kFading = 0.97f, kMostCounted = 16;

  struct Expert {
    ExpertSlot* slot = nullptr;
    float heat = 0;  // its uses, fading with each token
    bool expected = false;
  };

  struct Layer {
    std::vector<ExpertSlot> kept;
    std::vector<Expert> experts;
  };

  void hold(ExpertSlot& slot) { slot.held = true, slot.guessed = false, slot.used_at = ++clock_; }

  void forget(ExpertSlot& slot) {
    if (slot.layer >= 0) layers_[slot.layer].experts[slot.expert].slot = nullptr;
    slot.layer = -1, slot.used_at = 0;
  }

  void start_reads() {
    for (const LiveExpert& live : waiting_)
      if (reader_.error.empty() && layers_[layer_].experts[live.expert].slot == nullptr &&
          !start_read(layer_, live.expert, false))
        return;
  }

  bool start_read(int layer, int expert, bool guessed) {
    Expert& state = layers_[layer].experts[expert];
    ExpertSlot* slot = free_slot(layers_[layer], state.heat + (guessed ? 1.0f : 0.0f), guessed);
    if (slot == nullptr) return false;
    forget(*slot);
    *slot = {slot->memory, layer, expert, !guessed, guessed, ++clock_};
    reader_.fill(*(state.slot = slot));
    return true;
  }

  // That of the layer's coldest expert, if this one is warmer; or else the passing slot that has waited longest.
  ExpertSlot* free_slot(Layer& layer, float heat, bool for_a_guess) {
    const auto is_free = [&](const ExpertSlot& slot) {
      const bool expected = slot.layer >= 0 && layers_[slot.layer].experts[slot.expert].expected;
      return !slot.held && slot.missing == 0 && !(expected && for_a_guess);
    };
    ExpertSlot* best = nullptr;
    for (ExpertSlot& slot : layer.kept)
      if (const float own = slot.layer < 0 ? -1 : layer.experts[slot.expert].heat; own < heat && is_free(slot))
        best = &slot, heat = own;
    if (best != nullptr) return best;
    for (ExpertSlot& slot : passing_)
      if (is_free(slot) && (best == nullptr || slot.used_at < best->used_at)) best = &slot;
    return best;
  }

  const Model& model_;
  Memory memory_;
  std::vector<Layer> layers_;
  std::vector<ExpertSlot> passing_;
  int layer_ = 0;
  std::vector<LiveExpert> waiting_;
  std::vector<ExpertSlot*> handed_out_;
  int64_t clock_ = 0;
  ExpertTraffic traffic_;
  PrefetchTrial trial_;
  Clock::time_point started_;
  bool is_short_ = false;
  ExpertReader reader_;  // last, so that its threads stop first
};

}  // namespace ix
