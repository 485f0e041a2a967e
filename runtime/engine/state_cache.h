// What a sequence carries forward and then forgets: the state of its recurrent layers, and the pages of its windowed
// ones. KV pages alone do not let such a model go on from a prefix, so this keeps checkpoints where prompts tend to
// part.
#pragma once

#include <algorithm>
#include <cstring>
#include <list>
#include <map>

#include "core/token.h"
#include "runtime/engine/cache_scope.h"
#include "runtime/engine/page_pool.h"
#include "runtime/model/memory_plan.h"

namespace ix {

class StateCache {
 public:
  static constexpr int kLeastKept = 4;  // enough for a chat
  static constexpr int kRungTokens = kBlockTokens;

  struct State {
    std::vector<SharedPage> windows;  // by page; null behind the window
    SharedPage recurrent;
    int pending = 0;  // as in Span
  };

  // Why a checkpoint is wanted, besides the end of a prompt or an answer.
  struct Mark {
    bool is_rung = false;    // one of a few, at doubling distances from a prompt's end; these may go to the disk
    bool is_shared = false;  // two prompts part here
  };

  struct Live {
    State state;
    std::vector<uint8_t*> table;  // of the windows
    std::map<int, Mark> marks;    // positions that are still to come
    bool is_planned = false;
  };

  struct Checkpoint {
    CacheScope scope;
    std::vector<Token> tokens;
    State state;
    int rung = 0;  // the position of one that it serves
    bool is_proven = false;
  };

  struct Match {
    std::list<Checkpoint>::iterator checkpoint;
    int position = 0;  // that it serves
    int common = 0;    // the longest start that any checkpoint's tokens share
  };

  StateCache(const MemoryPlan& plan, int most_kept, size_t most_kept_bytes)
      : plan_(plan),
        windows_(plan.window_page, plan.window_pages),
        states_(plan.state, plan.states),
        most_kept_(most_kept),
        most_kept_bytes_(most_kept_bytes) {}

  // A recurrent state serves only its own position. Windows serve earlier ones as far as they reach.
  Match match(CacheScope scope, std::span<const Token> tokens) {
    Match best;
    for (auto each = kept_.begin(); each != kept_.end(); ++each) {
      if (each->scope != scope) continue;
      const auto common = static_cast<int>(std::ranges::mismatch(tokens, each->tokens).in1 - tokens.begin());
      best.common = std::max(best.common, common);
      if (common > 0 && common >= best.position && serves(*each, common))
        best.checkpoint = each, best.position = common;
    }
    return best;
  }

  // False if there is no room.
  [[nodiscard]] bool restore(Live& live, const Match& match) {
    kept_.splice(kept_.end(), kept_, match.checkpoint);
    kept_.back().is_proven = true;
    live.state = cut(kept_.back().state, match.position);
    live.table.clear();
    const bool ends_in_page = std::ssize(live.state.windows) * plan_.page_tokens > match.position;
    if (ends_in_page && !make_own(live.state.windows.back(), windows_)) return false;
    if (live.state.recurrent && !make_own(live.state.recurrent, states_)) return false;
    for (const SharedPage& page : live.state.windows) live.table.push_back(page.get());
    forget_behind(live, match.position);
    return true;
  }

  // For a sequence that starts to read at `size`. With the rungs, a prompt that parts anywhere reads again at most
  // about as much as follows that place.
  void plan(Live& live, int size, int fork, int common) const {
    constexpr int kLeastShared = 16;
    if (std::exchange(live.is_planned, true)) return;
    if (fork > size) live.marks[fork];
    if (common >= size + kLeastShared && common < fork) live.marks[common].is_shared = true;
    // A turbo cache may soon have lost the open pages before the fork.
    const int furthest = most_kept_ > kLeastKept ? fork : plan_.open_page > 0 ? 0 : -1;
    for (int distance = 0; distance <= furthest; distance = 2 * distance + kRungTokens)
      if (const int rung = (fork - distance) / kRungTokens * kRungTokens; rung > size) live.marks[rung].is_rung = true;
  }

  // Only a recurrent state must stop at a mark.
  [[nodiscard]] int most_in_step(const Live& live, int size) const {
    return plan_.state > 0 && !live.marks.empty() ? live.marks.begin()->first - size : INT32_MAX;
  }

  [[nodiscard]] bool reserve(Live& live, size_t pages) {
    if (plan_.state > 0 && !live.state.recurrent && !(live.state.recurrent = take(states_))) return false;
    while (plan_.window > 0 && live.table.size() < pages) {
      SharedPage page = take(windows_);
      if (!page) return false;
      live.table.push_back(page.get()), live.state.windows.push_back(std::move(page));
    }
    return true;
  }

  // After a step that brought the sequence to `size`. tokens() gives all of them.
  template <class Tokens>
  void advance(Live& live, CacheScope scope, int size, int pending, const Tokens& tokens) {
    live.state.pending = pending;
    if (const auto end = live.marks.upper_bound(size); end != live.marks.begin()) {
      Checkpoint made{scope, tokens(), cut(live.state, size)};
      for (auto mark = live.marks.begin(); mark != end; mark = live.marks.erase(mark))
        made.rung = mark->second.is_rung ? mark->first : made.rung, made.is_proven |= mark->second.is_shared;
      keep(std::move(made));
    }
    forget_behind(live, size);
  }

  // The sequence is done, and its state lives on.
  void retire(Live& live, CacheScope scope, std::vector<Token> tokens) {
    Checkpoint made{scope, std::move(tokens), {}};
    made.state = cut(std::exchange(live, {}).state, static_cast<int>(made.tokens.size()));
    if (!made.tokens.empty()) keep(std::move(made));
  }

  // The rungs within these tokens, by position.
  [[nodiscard]] std::map<int, State> rungs_of(CacheScope scope, std::span<const Token> tokens) const {
    std::map<int, State> found;
    for (const Checkpoint& each : kept_)
      if (each.scope == scope && each.rung > 0 && each.rung <= std::ssize(tokens) && serves(each, each.rung) &&
          std::equal(tokens.begin(), tokens.begin() + each.rung, each.tokens.begin()))
        found[each.rung] = cut(each.state, each.rung);
    return found;
  }

  // What a state at the end of a page consists of.
  [[nodiscard]] std::vector<std::span<uint8_t>> pieces_of(const State& state, int position) const {
    std::vector<std::span<uint8_t>> pieces;
    if (state.recurrent) pieces.emplace_back(state.recurrent.get(), plan_.state);
    for (size_t page = first_seen(position); page < state.windows.size(); ++page)
      pieces.emplace_back(state.windows[page].get(), plan_.window_page);
    return pieces;
  }

  // Adds the rung at the end of these tokens, unless fill(pieces) returns false.
  template <class Fill>
  void fill_rung(CacheScope scope, std::span<const Token> tokens, const Fill& fill) {
    const auto position = static_cast<int>(tokens.size());
    Live live;
    if (plan_.window > 0) live.table.resize(first_seen(position)), live.state.windows.resize(first_seen(position));
    if (reserve(live, position / plan_.page_tokens) && fill(pieces_of(live.state, position)))
      keep({scope, {tokens.begin(), tokens.end()}, std::move(live.state), position, true});
  }

 private:
  // The first page that a query at this position looks at.
  [[nodiscard]] size_t first_seen(int position) const {
    return std::max(0, position - plan_.window + 1) / plan_.page_tokens;
  }

  [[nodiscard]] bool serves(const Checkpoint& checkpoint, int position) const {
    if (plan_.state > 0 && position != std::ssize(checkpoint.tokens)) return false;
    const std::vector<SharedPage>& windows = checkpoint.state.windows;
    return first_seen(position) >= windows.size() || windows[first_seen(position)] != nullptr;
  }

  // Without the pages from a position on. Turbo blocks count only when they are full.
  [[nodiscard]] State cut(State state, int position) const {
    if (plan_.window > 0)
      state.windows.resize(plan_.open_page > 0 ? position / kBlockTokens : plan_.pages_for(position));
    return state;
  }

  void forget_behind(Live& live, int size) const {
    if (plan_.window == 0) return;
    for (size_t page = first_seen(size - size % plan_.page_tokens); page > 0 && live.table[page - 1] != nullptr; --page)
      live.table[page - 1] = nullptr, live.state.windows[page - 1].reset();
  }

  // The last page of a window may stay shared with a sequence, which only adds to it.
  void keep(Checkpoint made) {
    const auto is_same = [&](const Checkpoint& each) { return each.scope == made.scope && each.tokens == made.tokens; };
    if (const auto same = std::ranges::find_if(kept_, is_same); same != kept_.end()) {
      same->is_proven |= made.is_proven, same->rung = std::max(same->rung, made.rung);
      return kept_.splice(kept_.end(), kept_, same);
    }
    while (std::ssize(kept_) >= kLeastKept && (std::ssize(kept_) >= most_kept_ || kept_bytes() >= most_kept_bytes_))
      evict();
    if (!made.state.recurrent || make_own(made.state.recurrent, states_)) kept_.push_back(std::move(made));
  }

  // Shared pages count for each holder.
  [[nodiscard]] size_t kept_bytes() const {
    size_t bytes = 0;
    for (const Checkpoint& each : kept_)
      bytes += plan_.state + plan_.window_page * std::ranges::count_if(each.state.windows, [](const SharedPage& page) {
                               return page != nullptr;
                             });
    return bytes;
  }

  // Those that were of use get half of the room, so that a run of new prompts cannot flush them.
  void evict() {
    const bool has_enough = 2 * std::ranges::count(kept_, true, &Checkpoint::is_proven) > std::ssize(kept_);
    kept_.erase(std::ranges::find(kept_, has_enough, &Checkpoint::is_proven));
  }

  SharedPage take(PagePool& pool) {
    SharedPage page = pool.take();
    for (; !page && !kept_.empty(); page = pool.take()) evict();
    return page;
  }

  // If there is no room for a copy, making room may leave the page to this holder alone.
  [[nodiscard]] bool make_own(SharedPage& page, PagePool& pool) {
    if (page.use_count() == 1) return true;
    const SharedPage copy = take(pool);
    if (copy) std::memcpy(copy.get(), page.get(), pool.bytes), page = copy;
    return copy || page.use_count() == 1;
  }

  const MemoryPlan& plan_;
  PagePool windows_, states_;
  int most_kept_;
  size_t most_kept_bytes_;
  std::list<Checkpoint> kept_;  // the longest unused first
};

}  // namespace ix
