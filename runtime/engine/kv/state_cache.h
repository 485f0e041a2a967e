// The prefix cache for recurrent and sliding-window layers. Those overwrite or drop what they knew of earlier tokens,
// so KV pages alone do not let such a model resume from a prefix. It also needs a checkpoint: a copy of the recurrent
// state, and references to the pages of the window. Checkpoints are made where prompts tend to diverge.
#pragma once

#include <algorithm>
#include <cassert>
#include <list>
#include <map>

#include "runtime/engine/kv/cache_scope.h"
#include "runtime/engine/kv/page_pool.h"
#include "runtime/engine/prompt.h"
#include "runtime/model/memory_plan.h"

namespace ix {

class StateCache {
 public:
  static constexpr int kMinCheckpoints = 4;  // enough for a chat
  // An aligned checkpoint lies at a multiple of this, where a page of any kind ends, so it can go to the disk cache.
  static constexpr int kAlignment = kTurboBlockTokens;

  struct State {
    std::vector<SharedPage> windows;  // one for each KV page; null behind the sliding window
    SharedPage recurrent;
    int drafts_to_replay = 0;  // as in Span
  };

  // With neither flag, it is at the request's reusable prefix.
  struct PlannedCheckpoint {
    bool is_aligned = false;
    bool is_shared = false;  // two prompts are known to diverge here
  };

  // What a running sequence has.
  struct RunningState {
    State state;
    std::vector<uint8_t*> window_table;        // state.windows, as the model reads it
    std::map<int, PlannedCheckpoint> planned;  // by length
    bool is_planned = false;
  };

  struct Checkpoint {
    CacheScope scope;
    std::vector<ContentHash> content;
    State state;
    int aligned_length = 0;     // an aligned length that it serves, or 0
    bool is_protected = false;  // it has been of use, or is sure to be: see evict()
  };

  struct Match {
    std::list<Checkpoint>::iterator checkpoint;
    int length = 0;  // of the prefix that it serves
    int common = 0;  // the longest prefix that any checkpoint shares, whether it serves that or not
  };

  StateCache(const MemoryPlan& plan, int max_checkpoints, size_t max_bytes)
      : plan_(plan),
        windows_(plan.window_page_bytes, plan.window_pages),
        states_(plan.state_bytes, plan.states),
        max_checkpoints_(max_checkpoints),
        max_bytes_(max_bytes) {}

  CopyObserver on_copy;

  // The checkpoint that serves the longest prefix of `content`.
  Match match(CacheScope scope, Content content) {
    Match best;
    for (auto each = checkpoints_.begin(); each != checkpoints_.end(); ++each) {
      if (each->scope != scope) continue;
      const int common = common_prefix(content, each->content);
      best.common = std::max(best.common, common);
      if (common == 0 || common < best.length || !can_resume_at(*each, common)) continue;
      best.checkpoint = each;
      best.length = common;
    }
    return best;
  }

  // False if there is no room for a copy of what the sequence will write to.
  [[nodiscard]] bool restore(RunningState& running, const Match& match) {
    assert(match.length > 0);
    checkpoints_.splice(checkpoints_.end(), checkpoints_, match.checkpoint);
    match.checkpoint->is_protected = true;
    running.state = truncated(match.checkpoint->state, match.length);
    running.window_table.clear();
    const bool ends_in_page = std::ssize(running.state.windows) * plan_.page_tokens > match.length;
    if (ends_in_page && !copy_on_write(running.state.windows.back(), windows_)) return false;
    if (running.state.recurrent && !copy_on_write(running.state.recurrent, states_)) return false;
    for (const SharedPage& page : running.state.windows) running.window_table.push_back(page.get());
    slide_window(running, match.length);
    return true;
  }

  // Plans the checkpoints of a prefill that starts at `length`. Aligned ones lie at doubling distances from the end,
  // so a prompt that diverges anywhere recomputes at most about as much as follows that place.
  void plan_checkpoints(RunningState& running, int length, int reusable_prefix, int common) const {
    constexpr int kMinSharedTokens = 16;  // fewer are cheaper to recompute than a checkpoint is to keep
    if (running.is_planned) return;
    running.is_planned = true;
    if (reusable_prefix > length) running.planned.try_emplace(reusable_prefix);
    if (common >= length + kMinSharedTokens && common < reusable_prefix) running.planned[common].is_shared = true;
    // With room for few, only a turbo cache gets one, since it may soon lose the open pages before the prefix's end.
    const bool has_room = max_checkpoints_ > kMinCheckpoints;
    if (!has_room && plan_.open_page_bytes == 0) return;
    for (int distance = 0; distance <= (has_room ? reusable_prefix : 0); distance = 2 * distance + kAlignment) {
      const int aligned = (reusable_prefix - distance) / kAlignment * kAlignment;
      if (aligned > length) running.planned[aligned].is_aligned = true;
    }
  }

  // A step must stop at a planned checkpoint of a recurrent state. A window also serves earlier lengths.
  [[nodiscard]] int max_step_tokens(const RunningState& running, int length) const {
    return plan_.state_bytes > 0 && !running.planned.empty() ? running.planned.begin()->first - length : INT32_MAX;
  }

  // Gives the sequence its recurrent state, and window pages up to the number of its KV pages. False if there are none.
  [[nodiscard]] bool reserve(RunningState& running, size_t pages) {
    if (plan_.state_bytes > 0 && !running.state.recurrent) {
      running.state.recurrent = allocate(states_);
      if (!running.state.recurrent) return false;
    }
    while (plan_.sliding_window > 0 && running.window_table.size() < pages) {
      SharedPage page = allocate(windows_);
      if (!page) return false;
      running.window_table.push_back(page.get());
      running.state.windows.push_back(std::move(page));
    }
    return true;
  }

  // After a step that brought the sequence to `length`. get_content() is called only if a checkpoint is due.
  template <class GetContent>
  void advance(RunningState& running, CacheScope scope, int length, int drafts_to_replay,
               const GetContent& get_content) {
    running.state.drafts_to_replay = drafts_to_replay;
    if (const auto end = running.planned.upper_bound(length); end != running.planned.begin()) {
      Checkpoint made{scope, get_content(), truncated(running.state, length)};
      for (auto due = running.planned.begin(); due != end; due = running.planned.erase(due)) {
        if (due->second.is_aligned) made.aligned_length = due->first;
        if (due->second.is_shared) made.is_protected = true;
      }
      insert(std::move(made));
    }
    slide_window(running, length);
  }

  // Turns the state of a sequence that ends into a checkpoint.
  void retire(RunningState& running, CacheScope scope, std::vector<ContentHash> content) {
    Checkpoint made{scope, std::move(content), {}};
    made.state = truncated(std::exchange(running, {}).state, static_cast<int>(made.content.size()));
    if (!made.content.empty()) insert(std::move(made));
  }

  // The aligned checkpoints of prefixes of `content`, by length.
  [[nodiscard]] std::map<int, State> aligned_checkpoints(CacheScope scope, Content content) const {
    std::map<int, State> found;
    for (const Checkpoint& each : checkpoints_) {
      const int length = each.aligned_length;
      if (each.scope == scope && length > 0 && can_resume_at(each, length) &&
          common_prefix(content, each.content) >= length)
        found[length] = truncated(each.state, length);
    }
    return found;
  }

  // The memory that an aligned checkpoint consists of.
  [[nodiscard]] std::vector<std::span<uint8_t>> buffers_of(const State& state, int length) const {
    std::vector<std::span<uint8_t>> buffers;
    if (state.recurrent) buffers.emplace_back(state.recurrent.get(), plan_.state_bytes);
    for (size_t page = first_window_page(length); page < state.windows.size(); ++page)
      buffers.emplace_back(state.windows[page].get(), plan_.window_page_bytes);
    return buffers;
  }

  // Adds the aligned checkpoint at the end of `content`, unless load(buffers) returns false.
  template <class Load>
  void load_checkpoint(CacheScope scope, Content content, const Load& load) {
    const auto length = static_cast<int>(content.size());
    assert(length % kAlignment == 0);
    RunningState running;
    if (plan_.sliding_window > 0) {
      running.window_table.resize(first_window_page(length));
      running.state.windows.resize(first_window_page(length));
    }
    if (reserve(running, length / plan_.page_tokens) && load(buffers_of(running.state, length)))
      insert({scope, {content.begin(), content.end()}, std::move(running.state), length, true});
  }

 private:
  // The first page that the token after `length` others attends to.
  [[nodiscard]] size_t first_window_page(int length) const {
    return std::max(0, length - plan_.sliding_window + 1) / plan_.page_tokens;
  }

  // A recurrent state serves only its own length. Window pages serve shorter ones, as far back as they reach.
  [[nodiscard]] bool can_resume_at(const Checkpoint& checkpoint, int length) const {
    if (plan_.state_bytes > 0 && length != std::ssize(checkpoint.content)) return false;
    const std::vector<SharedPage>& windows = checkpoint.state.windows;
    return first_window_page(length) >= windows.size() || windows[first_window_page(length)] != nullptr;
  }

  // Without the window pages past `length`. Turbo blocks count only when they are full.
  [[nodiscard]] State truncated(State state, int length) const {
    if (plan_.sliding_window > 0)
      state.windows.resize(plan_.open_page_bytes > 0 ? length / kTurboBlockTokens : plan_.pages_for(length));
    return state;
  }

  // Drops the pages that no token from the start of the current page on attends to.
  void slide_window(RunningState& running, int length) const {
    if (plan_.sliding_window == 0) return;
    size_t page = first_window_page(length - length % plan_.page_tokens);
    for (; page > 0 && running.window_table[page - 1] != nullptr; --page) {
      running.window_table[page - 1] = nullptr;
      running.state.windows[page - 1].reset();
    }
  }

  // The recurrent state is copied. The last window page may stay shared with a sequence, which only appends to it.
  void insert(Checkpoint made) {
    const auto same = std::ranges::find_if(
        checkpoints_, [&](const Checkpoint& each) { return each.scope == made.scope && each.content == made.content; });
    if (same != checkpoints_.end()) {
      same->is_protected |= made.is_protected;
      same->aligned_length = std::max(same->aligned_length, made.aligned_length);
      return checkpoints_.splice(checkpoints_.end(), checkpoints_, same);
    }
    while (std::ssize(checkpoints_) >= kMinCheckpoints && is_full()) evict();
    if (!made.state.recurrent || copy_on_write(made.state.recurrent, states_)) checkpoints_.push_back(std::move(made));
  }

  // A shared page counts once for each checkpoint that has it.
  [[nodiscard]] bool is_full() const {
    if (std::ssize(checkpoints_) >= max_checkpoints_) return true;
    size_t bytes = checkpoints_.size() * plan_.state_bytes;
    for (const Checkpoint& each : checkpoints_)
      for (const SharedPage& page : each.state.windows)
        if (page) bytes += plan_.window_page_bytes;
    return bytes >= max_bytes_;
  }

  // Eviction is segmented LRU: protected checkpoints keep half of the room, so a run of new prompts cannot flush them.
  void evict() {
    const auto protected_count = std::ranges::count(checkpoints_, true, &Checkpoint::is_protected);
    const bool evicts_protected = 2 * protected_count > std::ssize(checkpoints_);
    checkpoints_.erase(std::ranges::find(checkpoints_, evicts_protected, &Checkpoint::is_protected));
  }

  // Null if running sequences hold the whole pool.
  SharedPage allocate(PagePool& pool) {
    SharedPage page = pool.allocate();
    for (; !page && !checkpoints_.empty(); page = pool.allocate()) evict();
    return page;
  }

  // Makes the page private. Even without room for a copy, eviction may have removed its other holders.
  [[nodiscard]] bool copy_on_write(SharedPage& page, PagePool& pool) {
    if (page.use_count() == 1) return true;
    SharedPage copy = allocate(pool);
    if (!copy) return page.use_count() == 1;
    copy_page(page.get(), copy.get(), pool.page_bytes, on_copy);
    page = std::move(copy);
    return true;
  }

  const MemoryPlan& plan_;
  PagePool windows_, states_;
  int max_checkpoints_;
  size_t max_bytes_;
  std::list<Checkpoint> checkpoints_;  // the least recently used first
};

}  // namespace ix
