// Runs a grammar's pushdown automaton as a DFA over bytes, whose states and transitions are built lazily.
//
// A DFA state is a set of items, as in an Earley parser: positions in the program, each with the frame that it returns
// to. A frame is the set of all the items that called a rule at one position of the input, so ambiguous parses share
// a graph-structured stack instead of multiplying. Equal sets get one id, so a loop in the grammar is a loop in the
// DFA.
#pragma once

#include <atomic>
#include <cassert>
#include <memory_resource>
#include <unordered_set>

#include "runtime/text/grammar/program.h"

namespace ix::gbnf {

struct Item {
  int node;
  int count;  // of a bounded repetition; in a member list, the id of the set of members seen
  int frame;
  auto operator<=>(const Item&) const = default;
};

using Items = std::vector<Item>;

struct ItemHash {
  size_t operator()(const Item& item) const noexcept {
    return (uint64_t(item.frame) << 40 ^ uint64_t(item.count) << 20 ^ uint64_t(item.node)) * 0x9E3779B97F4A7C15;
  }
  size_t operator()(const Items& items) const {
    size_t hash = 0;
    for (const Item& item : items) hash = std::rotl(hash, 23) * 31 + (*this)(item);
    return hash;
  }
};

// Interns sets of items, with ids in the order of arrival. The empty set is 0.
class ItemSets {
 public:
  ItemSets() { intern({}); }
  ItemSets(ItemSets&&) = default;  // a copy would point into the original
  ItemSets& operator=(ItemSets&&) = default;

  int intern(Items items) {
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
    // If memory runs out, it does so before anything has changed.
    if (sets_.size() == sets_.capacity()) sets_.reserve(2 * sets_.size() + 1);
    const auto [entry, is_new] = ids_.try_emplace(std::move(items), size());
    if (is_new) {
      sets_.push_back(&entry->first);
      weight_ += entry->first.capacity() + kEntryOverhead;
    }
    return entry->second;
  }

  const Items& operator[](int id) const { return *sets_[id]; }
  [[nodiscard]] int size() const { return int(sets_.size()); }
  [[nodiscard]] size_t weight() const { return weight_; }  // memory, in items

 private:
  static constexpr size_t kEntryOverhead = 8;  // in items

  std::unordered_map<Items, int, ItemHash> ids_;
  std::vector<const Items*> sets_;
  size_t weight_ = 0;
};

using State = uint16_t;
inline constexpr State kDead = 0;  // from every other state, some text completes the grammar

// The work ran out of its step budget, or was cancelled. The states built so far are kept.
struct Interrupted : std::exception {};

// Throws Error if it exceeds a limit. It stays valid after any exception.
class Automaton {
 public:
  explicit Automaton(const Program& program) : program_(program) {}

  State start() {
    if (start_ == kDead) start_ = closure_of({{Program::kStart, 0, 0}});
    return start_;
  }

  [[nodiscard]] const Items& items(State state) const { return states_[state]; }
  [[nodiscard]] bool can_end(State state) const { return state != kDead && items(state)[0].node == Program::kEnd; }

  State advance(State state, uint8_t byte) {
    const State known = table_[state][byte];
    return known != kUnknown ? known : compute_transition(state, byte);
  }

  // A token matches either by its bytes or, at a token terminal, by its id.
  State advance(State state, Token token, std::string_view piece) {
    State by_bytes = piece.empty() ? kDead : state;
    for (const char byte : piece) by_bytes = advance(by_bytes, uint8_t(byte));
    Items moved;
    for (const Item& item : items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op == (node.operand == token ? Op::Token : Op::NotToken))
        moved.push_back({node.next, item.count, item.frame});
    }
    if (moved.empty()) return by_bytes;
    moved.insert(moved.end(), items(by_bytes).begin(), items(by_bytes).end());
    return closure_of(moved);
  }

  // From here on, work throws Interrupted after `steps`, or once `cancelled` is set.
  void reset_budget(size_t steps = SIZE_MAX, const std::atomic<bool>* cancelled = nullptr) {
    steps_ = 0;
    budget_ = steps;
    cancelled_ = cancelled;
  }

  [[nodiscard]] bool needs_compaction() const {
    return states_.size() > kSoftMaxStates ||
           weight() > std::min(2 * kept_weight_ + kSoftMaxWeight, kMaxWeight / 4 * 3);
  }

  // Garbage collection: drops all transitions and all but the `kept` states, which are renumbered in place.
  void compact(std::span<State> kept) {
    std::vector<int> renamed(frames_.size());  // first a mark, then the new id; a frame refers only to earlier ones
    assert(std::ranges::all_of(kept, [&](State state) { return state < states_.size(); }));
    const auto counts_members = [&](const Item& item) {
      return program_.nodes[item.node].op == Op::MemberDone || program_.nodes[item.node].op == Op::NextMember;
    };
    const auto mark = [&](const Items& items) {
      for (const Item& item : items) {
        renamed[item.frame] = 1;
        if (counts_members(item)) renamed[item.count] = 1;
      }
    };
    const auto rename = [&](Items items) {
      for (Item& item : items) {
        item.frame = renamed[item.frame];
        if (counts_members(item)) item.count = renamed[item.count];
      }
      return items;
    };
    for (const State state : kept) mark(states_[state]);
    for (int id = frames_.size(); id-- > 0;)
      if (renamed[id]) mark(frames_[id]);
    ItemSets states;
    ItemSets frames;
    for (int id = 0; id < frames_.size(); ++id)
      if (renamed[id]) renamed[id] = frames.intern(rename(frames_[id]));
    for (State& state : kept) state = State(states.intern(rename(states_[state])));
    // Nothing below allocates, so running out of memory cannot leave the automaton half changed.
    table_.resize(states.size());
    for (Row& row : std::span(table_).subspan(1)) row.fill(kUnknown);
    states_ = std::move(states);
    frames_ = std::move(frames);
    kept_weight_ = weight();
    start_ = kDead;
  }

 private:
  using Row = std::array<State, 256>;

  static constexpr State kUnknown = 0xFFFF;
  static constexpr int kSoftMaxStates = 8192;
  static constexpr size_t kSoftMaxWeight = 1 << 19;
  static constexpr size_t kMaxWeight = 1 << 22;
  static constexpr size_t kMaxParses = 1 << 19;
  static constexpr size_t kMaxSteps = 1 << 28;  // a step is a look at one item
  static constexpr size_t kVisitSteps = 16;     // the cost of following one

  [[noreturn]] static void fail_limit(std::string_view what, size_t limit) {
    fail("the grammar or schema needs more than {} {} for one token; make it less ambiguous", limit, what);
  }

  [[nodiscard]] size_t weight() const { return states_.weight() + frames_.weight(); }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > budget_) throw Interrupted();
    if (steps_ > kMaxSteps) fail_limit("steps", kMaxSteps / kVisitSteps);
  }

  int intern_frame(Items items) {
    if (weight() > kMaxWeight) fail_limit("parser items", kMaxWeight);
    return frames_.intern(std::move(items));
  }

  State intern_state(Items items) {
    if (states_.size() == kUnknown) fail_limit("states", kUnknown);
    if (weight() > kMaxWeight) fail_limit("parser items", kMaxWeight);
    // The row comes first, so that no state lacks one if memory runs out.
    if (std::ssize(table_) == states_.size()) table_.emplace_back().fill(kUnknown);
    return State(states_.intern(std::move(items)));
  }

  // Also fills in the transitions of the byte's equivalence class: the bytes that no item of the state tells from it.
  State compute_transition(State state, uint8_t byte) {
    spend(items(state).size());
    Items moved;
    ByteSet equivalent;
    equivalent.fill(~uint64_t{0});
    for (const Item& item : items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op != Op::Byte) continue;
      const ByteSet& set = program_.byte_sets[node.operand];
      const bool fits = has_bit(set, byte);
      if (fits) moved.push_back({node.next, item.count, item.frame});
      for (size_t word = 0; word < equivalent.size(); ++word) equivalent[word] &= fits ? set[word] : ~set[word];
    }
    const State next = moved.empty() ? kDead : closure_of(moved);
    Row& row = table_[state];
    for (size_t word = 0; word < equivalent.size(); ++word)
      for (uint64_t bits = equivalent[word]; bits; bits &= bits - 1) row[64 * word + std::countr_zero(bits)] = next;
    return next;
  }

  struct Closure {
    std::array<std::byte, 4096> storage;  // most closures need no more
    std::pmr::monotonic_buffer_resource arena{storage.data(), storage.size()};
    std::pmr::vector<Item> open{&arena};     // yet to be followed
    std::pmr::vector<Item> waiting{&arena};  // for input
    std::pmr::unordered_set<Item, ItemHash> seen{&arena};
    std::pmr::map<std::array<int, 3>, Items> callers{&arena};  // by the called rule's rank, start and initial count
  };

  // The epsilon closure. Rules are entered in order of rank, so that all their callers are known by then.
  State closure_of(const Items& moved) {
    if (cancelled_ && *cancelled_) throw Interrupted();
    Closure closure;
    closure.open.assign(moved.begin(), moved.end());
    follow(closure, true);
    while (!closure.callers.empty()) {
      auto call = closure.callers.extract(closure.callers.begin());
      const auto [rank, rule_start, count] = call.key();
      closure.open.push_back({rule_start, count, intern_frame(std::move(call.mapped()))});
      follow(closure, false);  // the callers of a nullable rule have already stepped over it
    }
    return intern_state({closure.waiting.begin(), closure.waiting.end()});
  }

  void follow(Closure& closure, bool may_return) {
    auto& open = closure.open;
    while (!open.empty()) {
      const Item item = open.back();
      open.pop_back();
      spend(kVisitSteps);
      if (closure.seen.size() > kMaxParses) fail_limit("parses at once", kMaxParses);
      const Node& node = program_.nodes[item.node];
      if (!node.live || !closure.seen.insert(item).second) continue;
      const Item next{node.next, item.count, item.frame};
      switch (node.op) {
        case Op::Return:
          if (may_return) open.insert(open.end(), frames_[item.frame].begin(), frames_[item.frame].end());
          break;
        case Op::Fork:
          open.insert(open.end(), {next, {node.operand, item.count, item.frame}});
          break;
        case Op::Call:
          call(closure, program_.rules[node.operand], next);
          if (program_.rules[node.operand].nullable) open.push_back(next);
          break;
        case Op::Repeat:
          if (item.count >= node.min) open.push_back(next);
          if (item.count < node.max) {
            const bool counts = item.count < node.min || node.max != kUnbounded;
            call(closure, program_.rules[node.operand], {item.node, item.count + int(counts), item.frame});
          }
          break;
        case Op::Count:
          if (item.count < node.max) open.push_back({node.next, item.count + 1, item.frame});
          break;
        case Op::NextMember:
          for (const MemberList::Member* member : next_members(program_.lists[node.operand], item.count))
            call(closure, program_.rules[member->rule], {member->done_node, item.count, item.frame});
          break;
        case Op::MemberDone:
          open.push_back({node.next, with_member(item.count, node), item.frame});
          break;
        case Op::ListEnd: {
          const MemberList& list = program_.lists[node.operand];
          if (missing_members(list, item.count) == 0) open.push_back(next);
          if (!next_members(list, item.count).empty()) open.push_back({list.separator, item.count, item.frame});
          break;
        }
        default:
          closure.waiting.push_back(item);
      }
    }
  }

  // The members seen so far are interned among the frames, as items of their MemberDone nodes. A member that repeats is
  // there once for each occurrence if the list has a maximum, and otherwise not at all.
  int with_member(int seen_id, const Node& done_node) {
    const MemberList& list = program_.lists[program_.nodes[done_node.next].operand];
    const MemberList::Member& member = list.members[done_node.operand];
    if (member.repeats && list.max == kUnbounded) return seen_id;
    Items members = frames_[seen_id];
    spend(members.size());
    members.push_back({member.done_node, 0, member.repeats ? seen_id : 0});  // the frame keeps repeats from merging
    return intern_frame(std::move(members));
  }

  [[nodiscard]] int missing_members(const MemberList& list, int seen_id) const {
    const auto is_required = [&](const Item& item) { return list.members[program_.nodes[item.node].operand].required; };
    return list.required - int(std::ranges::count_if(frames_[seen_id], is_required));
  }

  std::vector<const MemberList::Member*> next_members(const MemberList& list, int seen_id) {
    spend(4 * list.members.size());
    const Items& read = frames_[seen_id];
    const bool has_room = std::ssize(read) + missing_members(list, seen_id) < list.max;
    std::vector<const MemberList::Member*> found;
    for (const MemberList::Member& member : list.members) {
      if (!member.repeats && std::ranges::binary_search(read, Item{member.done_node, 0, 0})) continue;
      const bool is_live = program_.nodes[program_.rules[member.rule].start].live;
      if (is_live && (member.required || has_room)) found.push_back(&member);
      if (member.required && list.ordered) break;
    }
    return found;
  }

  // A tail call inherits its caller's frame and count, so right recursion does not grow the stack.
  void call(Closure& closure, const Rule& rule, const Item& resume) {
    spend(4 * kVisitSteps);
    const bool is_tail = resume.node == Program::kReturn;
    const Op first = program_.nodes[rule.start].op;
    const int count = is_tail && first != Op::Repeat && first != Op::NextMember ? resume.count : 0;
    Items& callers = closure.callers[{rule.rank, rule.start, count}];
    if (!is_tail) return callers.push_back(resume);
    const Items& inherited = frames_[resume.frame];
    spend(kVisitSteps * inherited.size());
    callers.insert(callers.end(), inherited.begin(), inherited.end());
  }

  const Program& program_;
  ItemSets states_;
  ItemSets frames_;
  State start_ = kDead;            // until it is computed
  std::vector<Row> table_{Row{}};  // [state][byte]
  size_t steps_ = 0;
  size_t budget_ = SIZE_MAX;
  size_t kept_weight_ = 0;  // after the last compaction
  const std::atomic<bool>* cancelled_ = nullptr;
};

}  // namespace ix::gbnf
