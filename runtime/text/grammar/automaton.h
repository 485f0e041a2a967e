// A deterministic automaton over bytes, built as it is used.
//
// A state is a set of items: places in the program, each with the frame that it returns to. A frame is the set of all
// the items that called a rule at one position, so ambiguous parses share their stacks instead of multiplying. Equal
// sets get one number, which makes a loop in the grammar a loop in the table.
#pragma once

#include <atomic>
#include <memory_resource>
#include <unordered_set>

#include "runtime/text/grammar/program.h"

namespace ix::gbnf {

struct Item {
  int node, count, frame;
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

// Numbers sets of items in the order in which they first come. The empty set is 0.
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
      weight_ += entry->first.capacity() + 8;
    }
    return entry->second;
  }

  const Items& operator[](int id) const { return *sets_[id]; }
  [[nodiscard]] int size() const { return int(sets_.size()); }
  [[nodiscard]] size_t weight() const { return weight_; }  // memory, in items

 private:
  std::unordered_map<Items, int, ItemHash> ids_;
  std::vector<const Items*> sets_;
  size_t weight_ = 0;
};

using State = uint16_t;
inline constexpr State kDead = 0;  // from every other state the answer can be finished

// The work was given fewer steps than it needs, or was cancelled. What it found out so far is kept.
struct Unfinished : std::exception {};

// Throws Error past its limits. It stays valid after any exception.
class Automaton {
 public:
  explicit Automaton(const Program& program) : program_(program) {}

  State start() {
    if (start_ == kDead) start_ = close({{Program::kStart, 0, 0}});
    return start_;
  }

  [[nodiscard]] const Items& items(State state) const { return states_[state]; }
  [[nodiscard]] bool can_end(State state) const { return state != kDead && items(state)[0].node == Program::kEnd; }

  State after(State state, uint8_t byte) {
    const State known = table_[state][byte];
    return known != kUnknown ? known : discover(state, byte);
  }

  // A token is read either as its bytes or, by a token terminal, as a whole.
  State after(State state, Token token, std::string_view piece) {
    State spelled = piece.empty() ? kDead : state;
    for (const char byte : piece) spelled = after(spelled, uint8_t(byte));
    Items moved;
    for (const Item& item : items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op == (node.operand == token ? Op::Token : Op::OtherToken))
        moved.push_back({node.next, item.count, item.frame});
    }
    if (moved.empty()) return spelled;
    moved.insert(moved.end(), items(spelled).begin(), items(spelled).end());
    return close(moved);
  }

  // For the work from here on, which throws Unfinished after `steps`, or once `cancelled` is set.
  void renew_budget(size_t steps = SIZE_MAX, const std::atomic<bool>* cancelled = nullptr) {
    steps_ = 0;
    budget_ = steps;
    cancelled_ = cancelled;
  }

  [[nodiscard]] bool is_crowded() const {
    return states_.size() > kRoomyStates || weight() > std::min(2 * kept_weight_ + kRoomyWeight, kMaxWeight / 4 * 3);
  }

  // Forgets all but the given states, which get new numbers.
  void keep_only(std::span<State> kept) {
    std::vector<int> renamed(frames_.size());  // at first only a mark; a frame refers to none but earlier ones
    const auto counts_members = [&](const Item& item) {
      return program_.nodes[item.node].op == Op::Wrote || program_.nodes[item.node].op == Op::Pick;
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
    ItemSets states, frames;
    for (int id = 0; id < frames_.size(); ++id)
      if (renamed[id]) renamed[id] = frames.intern(rename(frames_[id]));
    for (State& state : kept) state = State(states.intern(rename(states_[state])));
    // Nothing below allocates.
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
  static constexpr int kRoomyStates = 8192;
  static constexpr size_t kRoomyWeight = 1 << 19, kMaxWeight = 1 << 22, kMaxParses = 1 << 19;
  static constexpr size_t kMaxSteps = 1 << 28, kVisitSteps = 16;  // a step is a look at one item

  [[noreturn]] static void give_up(std::string_view what, size_t limit) {
    fail("the grammar or schema needs more than {} {} for one token; make it less ambiguous", limit, what);
  }

  [[nodiscard]] size_t weight() const { return states_.weight() + frames_.weight(); }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > budget_) throw Unfinished();
    if (steps_ > kMaxSteps) give_up("steps", kMaxSteps / kVisitSteps);
  }

  int frame_of(Items items) {
    if (weight() > kMaxWeight) give_up("parser items", kMaxWeight);
    return frames_.intern(std::move(items));
  }

  State state_of(Items items) {
    if (states_.size() == kUnknown) give_up("states", kUnknown);
    if (weight() > kMaxWeight) give_up("parser items", kMaxWeight);
    // The row comes first, so that no state lacks one if memory runs out.
    if (std::ssize(table_) == states_.size()) table_.emplace_back().fill(kUnknown);
    return State(states_.intern(std::move(items)));
  }

  // Also fills in the other bytes that no item of the state tells from this one.
  State discover(State state, uint8_t byte) {
    spend(items(state).size());
    Items moved;
    ByteSet alike;
    alike.fill(~uint64_t{0});
    for (const Item& item : items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op != Op::Byte) continue;
      const ByteSet& set = program_.byte_sets[node.operand];
      const bool fits = has_bit(set, byte);
      if (fits) moved.push_back({node.next, item.count, item.frame});
      for (size_t word = 0; word < alike.size(); ++word) alike[word] &= fits ? set[word] : ~set[word];
    }
    const State next = moved.empty() ? kDead : close(moved);
    Row& row = table_[state];
    for (size_t word = 0; word < alike.size(); ++word)
      for (uint64_t bits = alike[word]; bits; bits &= bits - 1) row[64 * word + std::countr_zero(bits)] = next;
    return next;
  }

  struct Closure {
    std::array<std::byte, 4096> room;  // most closures need no more
    std::pmr::monotonic_buffer_resource arena{room.data(), room.size()};
    std::pmr::vector<Item> open{&arena}, waiting{&arena};
    std::pmr::unordered_set<Item, ItemHash> seen{&arena};
    std::pmr::map<std::array<int, 3>, Items> callers{&arena};  // by the called rule's rank, start and first count
  };

  // Follows everything that reads nothing. Rules are entered in order of rank, when all their callers are known.
  State close(const Items& moved) {
    if (cancelled_ && *cancelled_) throw Unfinished();
    Closure closure;
    closure.open.assign(moved.begin(), moved.end());
    follow(closure, true);
    while (!closure.callers.empty()) {
      auto call = closure.callers.extract(closure.callers.begin());
      closure.open.push_back({call.key()[1], call.key()[2], frame_of(std::move(call.mapped()))});
      follow(closure, false);  // a rule that returns at once was stepped over by its callers
    }
    return state_of({closure.waiting.begin(), closure.waiting.end()});
  }

  void follow(Closure& closure, bool may_return) {
    auto& open = closure.open;
    while (!open.empty()) {
      const Item item = open.back();
      open.pop_back();
      spend(kVisitSteps);
      if (closure.seen.size() > kMaxParses) give_up("parses at once", kMaxParses);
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
        case Op::Tick:
          if (item.count < node.max) open.push_back({node.next, item.count + 1, item.frame});
          break;
        case Op::Pick:
          for (const MemberList::Member* member : next_members(program_.lists[node.operand], item.count))
            call(closure, program_.rules[member->rule], {member->wrote, item.count, item.frame});
          break;
        case Op::Wrote:
          open.push_back({node.next, with_member(item.count, node), item.frame});
          break;
        case Op::More: {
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

  // The members that have been read are kept among the frames, as items of their `Wrote` nodes. One that repeats is
  // there once for each time if the list has a maximum, and otherwise not at all.
  int with_member(int written, const Node& wrote) {
    const MemberList& list = program_.lists[program_.nodes[wrote.next].operand];
    const MemberList::Member& member = list.members[wrote.operand];
    if (member.repeats && list.max == kUnbounded) return written;
    Items members = frames_[written];
    spend(members.size());
    members.push_back({member.wrote, 0, member.repeats ? written : 0});  // equal items would merge
    return frame_of(std::move(members));
  }

  [[nodiscard]] int missing_members(const MemberList& list, int written) const {
    const auto is_required = [&](const Item& item) { return list.members[program_.nodes[item.node].operand].required; };
    return list.required - int(std::ranges::count_if(frames_[written], is_required));
  }

  std::vector<const MemberList::Member*> next_members(const MemberList& list, int written) {
    spend(4 * list.members.size());
    const Items& read = frames_[written];
    const bool has_room = std::ssize(read) + missing_members(list, written) < list.max;
    std::vector<const MemberList::Member*> found;
    for (const MemberList::Member& member : list.members) {
      if (!member.repeats && std::ranges::binary_search(read, Item{member.wrote, 0, 0})) continue;
      const bool is_live = program_.nodes[program_.rules[member.rule].start].live;
      if (is_live && (member.required || has_room)) found.push_back(&member);
      if (member.required && list.ordered) break;
    }
    return found;
  }

  // A tail call hands on its frame and its count, so right recursion takes no room.
  void call(Closure& closure, const Rule& rule, const Item& resume) {
    spend(4 * kVisitSteps);
    const bool is_tail = resume.node == Program::kReturn;
    const Op first = program_.nodes[rule.start].op;
    const int count = is_tail && first != Op::Repeat && first != Op::Pick ? resume.count : 0;
    Items& callers = closure.callers[{rule.rank, rule.start, count}];
    if (!is_tail) return callers.push_back(resume);
    const Items& inherited = frames_[resume.frame];
    spend(kVisitSteps * inherited.size());
    callers.insert(callers.end(), inherited.begin(), inherited.end());
  }

  const Program& program_;
  ItemSets states_, frames_;
  State start_ = kDead;  // until it is known
  std::vector<Row> table_{Row{}};
  size_t steps_ = 0, budget_ = SIZE_MAX, kept_weight_ = 0;
  const std::atomic<bool>* cancelled_ = nullptr;
};

}  // namespace ix::gbnf
