// Expert streaming, for an MoE model that is larger than the memory budget. The experts stay in the file, and those
// that the router chooses are read into a fixed number of slots.
//
// Each layer keeps its most frequently used experts in slots of its own (LFU with decay). With one LRU list for all
// layers, a token whose experts do not all fit would evict each of them just before its next use. The other experts
// pass through a few slots that the layers share.
#pragma once

#include <cassert>
#include <chrono>
#include <span>
#include <vector>

#include "runtime/model/ffn/expert_reader.h"
#include "runtime/model/ffn/expert_traffic.h"

namespace ix {

// An expert that some of a step's tokens are routed to.
struct ActiveExpert {
  int expert = 0, tokens = 0;
  std::array<uint8_t*, 3> cached = {};  // its packed gate, up and down in a slot; null if the experts are resident
};

// One thread at a time calls it.
class ExpertCache {
 public:
  explicit ExpertCache(const Model& model) : model_(model), memory_(model.memory().experts.bytes), reader_(model) {
    const ExpertPlan& plan = model.memory().experts;
    uint8_t* next = memory_.data();
    const auto make_slots = [&](std::vector<ExpertSlot>& slots, int count, size_t bytes) {
      for (int i = 0; i < count; ++i) slots.push_back({next + i * bytes});
      next += count * bytes;
    };
    make_slots(shared_slots_, plan.shared_slots, std::ranges::max(plan.slot_bytes));
    for (size_t i = 0; i < plan.layer_slots.size(); ++i) {
      Layer& layer = layers_.emplace_back();
      make_slots(layer.slots, plan.layer_slots[i], plan.slot_bytes[i]);
      layer.experts.resize(model.config.experts.count);
    }
    assert(next <= memory_.data() + memory_.size());
  }

  [[nodiscard]] ExpertTraffic traffic() const {
    const auto lock = reader_.lock();
    ExpertTraffic traffic = traffic_;
    traffic.bytes = reader_.bytes_read();
    return traffic;
  }

  // Returns whether this step should prefetch. Only decode does, since prefill needs most of the experts anyway.
  bool begin_step(int tokens) {
    traffic_.tokens += tokens;
    step_start_ = Clock::now();
    is_decode_ = tokens <= kMaxDecodeTokens;
    const Prefetch choice = model_.options.expert_prefetch;
    return is_decode_ && (choice == Prefetch::Auto ? trial_.is_on() : choice == Prefetch::On);
  }

  // If a read has failed, it empties the cache and throws.
  void end_step() {
    if (is_decode_) trial_.record(std::chrono::duration<double>(Clock::now() - step_start_).count());
    auto lock = reader_.lock();
    if (reader_.error.empty()) return;
    reader_.resolve_prefetches([&](ExpertSlot& slot) { evict(slot); });
    const auto clear = [&](std::vector<ExpertSlot>& slots) {
      for (ExpertSlot& slot : slots) {
        while (slot.pending_reads > 0) reader_.await_a_slot(lock);
        evict(slot);
        slot.pinned = false;
      }
    };
    clear(shared_slots_);
    for (Layer& layer : layers_) clear(layer.slots);
    throw Error(std::exchange(reader_.error, ""));
  }

  // Starts to read the experts that a layer needs. next_wave() then hands them out.
  void request(int layer, std::span<const ActiveExpert> needed) {
    const auto lock = reader_.lock();
    layer_ = layer;
    waiting_.assign(needed.begin(), needed.end());
    std::vector<Expert>& experts = layers_[layer].experts;
    update_frequencies(experts, needed);
    for (const ActiveExpert& active : needed) {
      const Expert& expert = experts[active.expert];
      ++traffic_.uses;
      if (expert.predicted) ++traffic_.correct_predictions;
      if (expert.slot == nullptr) continue;
      if (!expert.slot->prefetched) ++traffic_.hits;
      expert.slot->pinned = true;
      expert.slot->prefetched = false;
      expert.slot->last_use = ++clock_;
    }
    for (Expert& expert : experts) {
      if (expert.predicted) ++traffic_.predictions;
      expert.predicted = false;
    }
    reader_.resolve_prefetches([&](ExpertSlot& slot) { evict(slot); });
    // The most frequently used get first pick of the slots.
    std::ranges::stable_sort(waiting_, std::greater(),
                             [&](const ActiveExpert& active) { return experts[active.expert].frequency; });
    start_reads();
  }

  // Call it for the likeliest expert first.
  void prefetch(int layer, int expert) {
    const auto lock = reader_.lock();
    Expert& state = layers_[layer].experts[expert];
    const bool is_repeat = std::exchange(state.predicted, true);
    if (!is_repeat && reader_.error.empty() && state.slot == nullptr) start_read(layer, expert, /*is_prefetch=*/true);
  }

  // Unpins the last wave, and waits until more of the requested experts are in memory. The wave is empty once all have
  // been handed out. Returns false if a read has failed.
  bool next_wave(std::vector<ActiveExpert>& wave) {
    auto lock = reader_.lock();
    for (ExpertSlot* slot : handed_out_) slot->pinned = false;
    handed_out_.clear();
    wave.clear();
    while (reader_.error.empty() && !waiting_.empty()) {
      start_reads();
      std::erase_if(waiting_, [&](const ActiveExpert& active) {
        ExpertSlot* slot = layers_[layer_].experts[active.expert].slot;
        if (slot == nullptr || slot->pending_reads > 0) return false;
        wave.push_back({active.expert, active.tokens, reader_.parts_of(*slot)});
        handed_out_.push_back(slot);
        return true;
      });
      if (!wave.empty()) break;
      reader_.await_a_slot(lock);
    }
    return reader_.error.empty();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kMaxDecodeTokens = 4;

  struct Expert {
    ExpertSlot* slot = nullptr;
    float frequency = 0;  // a count of its uses that decays with each token
    bool predicted = false;
  };

  struct Layer {
    std::vector<ExpertSlot> slots;
    std::vector<Expert> experts;
  };

  void update_frequencies(std::vector<Expert>& experts, std::span<const ActiveExpert> needed) const {
    // A prefill counts for no more than a few decoded tokens, so that it does not flush the cache.
    constexpr float kDecayPerToken = 0.97f, kMaxCountedTokens = 16;
    int choices = 0;
    for (const ActiveExpert& active : needed) choices += active.tokens;
    const float tokens = float(choices) / float(model_.config.experts.top_k);
    const float counted = std::min(tokens, kMaxCountedTokens), decay = std::pow(kDecayPerToken, counted);
    for (Expert& expert : experts) expert.frequency *= decay;
    for (const ActiveExpert& active : needed)
      experts[active.expert].frequency += float(active.tokens) * counted / tokens;
  }

  void evict(ExpertSlot& slot) {
    if (slot.layer >= 0) layers_[slot.layer].experts[slot.expert].slot = nullptr;
    slot.layer = -1;
    slot.last_use = 0;
  }

  // For as many of the waiting experts as there are slots.
  void start_reads() {
    if (!reader_.error.empty()) return;
    for (const ActiveExpert& active : waiting_) {
      if (layers_[layer_].experts[active.expert].slot != nullptr) continue;
      if (!start_read(layer_, active.expert, /*is_prefetch=*/false)) return;
    }
  }

  // False if no slot is free.
  bool start_read(int layer, int expert, bool is_prefetch) {
    Expert& state = layers_[layer].experts[expert];
    // The frequency of a prefetched expert does not include the coming use yet.
    ExpertSlot* slot = find_victim(layers_[layer], state.frequency + (is_prefetch ? 1.0f : 0.0f), is_prefetch);
    if (slot == nullptr) return false;
    evict(*slot);
    *slot = {slot->memory, layer, expert, /*pinned=*/!is_prefetch, /*prefetched=*/is_prefetch, ++clock_};
    state.slot = slot;
    reader_.fill(*slot);
    return true;
  }

  // The slot of the layer's least frequently used expert, if that is below `frequency`; or else the least recently used
  // shared slot.
  ExpertSlot* find_victim(Layer& layer, float frequency, bool is_prefetch) {
    const auto can_evict = [&](const ExpertSlot& slot) {
      const bool predicted = slot.layer >= 0 && layers_[slot.layer].experts[slot.expert].predicted;
      return !slot.pinned && slot.pending_reads == 0 && !(predicted && is_prefetch);
    };
    ExpertSlot* victim = nullptr;
    for (ExpertSlot& slot : layer.slots) {
      const float occupant = slot.layer < 0 ? -1 : layer.experts[slot.expert].frequency;
      if (occupant >= frequency || !can_evict(slot)) continue;
      victim = &slot;
      frequency = occupant;
    }
    if (victim != nullptr) return victim;
    for (ExpertSlot& slot : shared_slots_)
      if (can_evict(slot) && (victim == nullptr || slot.last_use < victim->last_use)) victim = &slot;
    return victim;
  }

  const Model& model_;
  Memory memory_;
  std::vector<Layer> layers_;
  std::vector<ExpertSlot> shared_slots_;
  int layer_ = 0;                      // of the last request
  std::vector<ActiveExpert> waiting_;  // its experts that have not been handed out
  std::vector<ExpertSlot*> handed_out_;
  int64_t clock_ = 0;  // counts uses, for LRU
  ExpertTraffic traffic_;
  PrefetchTrial trial_;
  Clock::time_point step_start_;
  bool is_decode_ = false;
  ExpertReader reader_;  // last, so that its threads stop first
};

}  // namespace ix
