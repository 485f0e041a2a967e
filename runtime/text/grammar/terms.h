// Regular languages with intersection and complement, for the strings and numbers that a schema describes.
//
// Equal terms have one number. A term's derivative by a character is what may follow that character, so the terms
// that derivatives reach are the states of a deterministic automaton.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "runtime/text/grammar/code_set.h"

namespace ix::gbnf {

// A keyword cannot be enforced; the message says why. Unlike other errors, this one matters only to strict schemas.
struct Unsupported : Error {
  using Error::Error;
};

// Bounds the time and memory that compiling schemas takes.
class Effort {
 public:
  // What a validator can check instead is given up from here on, so that the rest of the schema still compiles.
  [[nodiscard]] bool is_half_spent() const { return steps_ > kMaxSteps / 2; }

  void spend(size_t steps) {
    if ((steps_ += steps) > kMaxSteps) fail("the schema is too large or too involved; simplify it");
  }

 private:
  static constexpr size_t kMaxSteps = 40'000'000;  // of about ten nanoseconds
  size_t steps_ = 0;
};

using Term = int;
using TermList = std::vector<Term>;

class Terms {
 public:
  enum class Kind { Set, Sequence, Either, Both, Not, Repeat, Multiple, /* assertions: */ Start, End, Ahead };

  struct Node {
    Kind kind;
    TermList parts;
    std::vector<int> numbers;  // a repeat's bounds; a multiple's divisor, remainder, places, and whether past the point
    CodeSet set = {};
    TermList first_sets = {};  // those that may decide about the first character
    int longest = 0, depth = 0;
    bool nullable = false, asserts = false;
    bool plain = true;  // GBNF has operators for all of it
  };

  static constexpr Term kNothing = 0, kEmpty = 1, kAnyCharacter = 2, kAnything = 3;
  static constexpr size_t kMaxStates = 5000;

  explicit Terms(Effort& effort) : effort_(effort) {
    make(Kind::Either, {});
    make(Kind::Sequence, {});
    repeat(set(~CodeSet()), 0, kUnbounded);
  }

  const Node& operator[](Term term) const { return nodes_[term]; }

  Term set(const CodeSet& set) {
    if (set.empty()) return kNothing;
    effort_.spend(set.ranges().size());
    const auto [entry, is_new] = sets_.try_emplace(set, nodes_.size());
    if (is_new) nodes_.push_back({Kind::Set, {}, {}, set, {entry->second}, 1});
    return entry->second;
  }

  Term range(int first, int last) { return set({first, last}); }

  Term literal(std::string_view text) {
    TermList parts;
    while (!text.empty()) {
      const int code = take_code(text);
      parts.push_back(range(code, code));
    }
    return sequence(parts);
  }

  Term sequence(const TermList& parts) {
    TermList flat = flatten(Kind::Sequence, parts);
    if (std::ranges::count(flat, kNothing) > 0) return kNothing;
    return flat.size() == 1 ? flat[0] : make(Kind::Sequence, std::move(flat));
  }

  Term either(const TermList& parts) { return combine(Kind::Either, parts, kNothing, kAnything); }
  Term both(const TermList& parts) { return combine(Kind::Both, parts, kAnything, kNothing); }

  Term other_than(Term term) {
    if (term == kNothing || term == kAnything) return term == kNothing ? kAnything : kNothing;
    return nodes_[term].kind == Kind::Not ? nodes_[term].parts[0] : make(Kind::Not, {term});
  }

  Term repeat(Term term, int min, int max) {
    if (min > max) return kNothing;
    if (max == 0 || term == kEmpty) return kEmpty;
    if (term == kNothing) return min == 0 ? kEmpty : kNothing;
    if (max == 1) return min == 1 ? term : either({kEmpty, term});
    return make(Kind::Repeat, {term}, {nodes_[term].nullable ? 0 : min, max});
  }

  // The decimal numerals that are multiples of `divisor` / 10^`places`. Says nothing about their syntax.
  Term multiple(int divisor, int places) { return make(Kind::Multiple, {}, {divisor, 0, places, 0}); }

  // Stands in a pattern until what follows it is known. Has no derivative.
  Term assertion(Kind kind, const TermList& parts = {}, bool negated = false) { return make(kind, parts, {negated}); }

  bool matches(Term term, std::string_view text) {
    while (!text.empty() && term != kAnything) term = derive(term, take_code(text));
    return nodes_[term].nullable;
  }

  // Whether it has no text. Throws Unsupported.
  bool is_empty(Term term) {
    std::set<Term> seen{term};
    for (TermList open{term}; !open.empty();) {
      const Term state = open.back();
      open.pop_back();
      if (nodes_[state].nullable) return false;
      if (seen.size() > kMaxStates) fail<Unsupported>("it needs more than {} states", kMaxStates);
      for (const auto& [rest, set] : branches(state))
        if (seen.insert(rest).second) open.push_back(rest);
    }
    return true;
  }

  // The characters that may come first, by what may follow them.
  std::map<Term, CodeSet> branches(Term term) {
    std::map<Term, CodeSet> found;
    for (const CodeSet& alike : partition(nodes_[term].first_sets)) {
      effort_.spend(4 + alike.ranges().size());
      if (const Term rest = derive(term, alike.ranges()[0].first); rest != kNothing) found[rest] = found[rest] | alike;
    }
    return found;
  }

 private:
  static constexpr int kMaxDepth = 200;

  static void sort_unique(TermList& terms) {
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
  }

  TermList flatten(Kind kind, const TermList& parts) {
    TermList flat;
    for (const Term part : parts) {
      const Node& node = nodes_[part];
      if (node.kind == kind) flat.insert(flat.end(), node.parts.begin(), node.parts.end());
      if (node.kind != kind) flat.push_back(part);
    }
    effort_.spend(1 + flat.size());
    return flat;
  }

  Term combine(Kind kind, const TermList& parts, Term neutral, Term absorbing) {
    TermList flat = flatten(kind, parts);
    std::erase(flat, neutral);
    sort_unique(flat);
    if (std::ranges::binary_search(flat, absorbing)) return absorbing;
    return flat.empty() ? neutral : flat.size() == 1 ? flat[0] : make(kind, std::move(flat));
  }

  Term make(Kind kind, TermList parts, std::vector<int> numbers = {}) {
    effort_.spend(8);
    auto key = std::tuple(kind, parts, numbers);
    if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
    Node node{kind, std::move(parts), std::move(numbers)};
    describe(node);
    if (node.depth > kMaxDepth) fail<Unsupported>("it nests too deeply");
    effort_.spend(64 + node.first_sets.size());
    nodes_.push_back(std::move(node));
    return ids_[std::move(key)] = Term(nodes_.size()) - 1;
  }

  void describe(Node& node) {
    const Kind kind = node.kind;
    bool all_nullable = true, any_nullable = false;
    int64_t total = 0, most = 0, least = kUnbounded;
    node.asserts = kind >= Kind::Start;
    node.plain = kind == Kind::Sequence || kind == Kind::Either || kind == Kind::Repeat;
    for (const Term id : node.parts) {
      const Node& part = nodes_[id];
      if (kind != Kind::Sequence || all_nullable) {
        effort_.spend(part.first_sets.size());
        node.first_sets.insert(node.first_sets.end(), part.first_sets.begin(), part.first_sets.end());
      }
      all_nullable &= part.nullable;
      any_nullable |= part.nullable;
      total += part.longest;
      most = std::max<int64_t>(most, part.longest);
      least = std::min<int64_t>(least, part.longest);
      node.depth = std::max(node.depth, part.depth + 1);
      node.asserts |= part.asserts;
      node.plain &= part.plain;
    }
    const auto settle = [&](bool nullable, int64_t longest) {
      node.nullable = nullable;
      node.longest = int(std::min<int64_t>(longest, kUnbounded));
    };
    if (kind == Kind::Sequence) settle(all_nullable, total);
    if (kind == Kind::Either) settle(any_nullable, most);
    if (kind == Kind::Both) settle(all_nullable, least);
    if (kind == Kind::Not) settle(!any_nullable, kUnbounded);
    if (kind == Kind::Repeat) settle(node.numbers[0] == 0, total * node.numbers[1]);
    if (kind == Kind::Multiple) {
      int64_t remainder = node.numbers[1];
      for (int place = 0; place < node.numbers[2]; ++place) remainder = remainder * 10 % node.numbers[0];
      settle(remainder == 0, kUnbounded);
      for (const char c : std::string_view(".0123456789")) node.first_sets.push_back(range(c, c));
    }
    sort_unique(node.first_sets);
  }

  // Splits all the characters into groups that none of the sets tells apart.
  const std::vector<CodeSet>& partition(const TermList& sets) {
    const auto [entry, is_new] = partitions_.try_emplace(sets, 1, ~CodeSet());
    for (size_t i = 0; is_new && i < sets.size(); ++i) {
      const CodeSet &inside = nodes_[sets[i]].set, outside = ~inside;
      for (const CodeSet& group : std::exchange(entry->second, {})) {
        effort_.spend(32 + 4 * (group.ranges().size() + inside.ranges().size()));
        for (const CodeSet& half : {group & inside, group & outside})
          if (!half.empty()) entry->second.push_back(half);
      }
    }
    return entry->second;
  }

  Term derive(Term term, int code) {
    effort_.spend(1);
    const Node& node = nodes_[term];
    if (node.kind == Kind::Set) return node.set.contains(code) ? kEmpty : kNothing;
    if (const auto known = derivatives_.find({term, code}); known != derivatives_.end()) return known->second;
    effort_.spend(16);
    return derivatives_[{term, code}] = derive_anew(node, code);
  }

  Term derive_anew(const Node& node, int code) {
    if (node.kind == Kind::Multiple) return derive_multiple(node.numbers, code);
    TermList options;
    for (auto part = node.parts.begin(); part != node.parts.end(); ++part) {
      options.push_back(derive(*part, code));
      if (node.kind != Kind::Sequence) continue;
      if (options.back() != kNothing) {
        TermList rest(part, node.parts.end());
        rest[0] = options.back();
        options.back() = sequence(rest);
      }
      if (!nodes_[*part].nullable) break;
    }
    if (node.kind == Kind::Both) return both(options);
    if (node.kind == Kind::Not) return other_than(options[0]);
    if (node.kind != Kind::Repeat) return either(options);
    const int min = node.numbers[0], max = node.numbers[1];
    return sequence({options[0], repeat(node.parts[0], std::max(min - 1, 0), max - int(max != kUnbounded))});
  }

  Term derive_multiple(std::vector<int> numbers, int code) {
    int &remainder = numbers[1], &places = numbers[2], &past_point = numbers[3];
    if (code == '.') past_point = 1;
    if (code >= '0' && code <= '9') {
      if (past_point && places == 0) return code == '0' ? make(Kind::Multiple, {}, numbers) : kNothing;
      remainder = int((int64_t{remainder} * 10 + code - '0') % numbers[0]);
      places -= past_point;
    }
    return make(Kind::Multiple, {}, numbers);
  }

  Effort& effort_;
  std::deque<Node> nodes_;
  std::map<CodeSet, Term> sets_;
  std::map<std::tuple<Kind, TermList, std::vector<int>>, Term> ids_;
  std::map<std::pair<Term, int>, Term> derivatives_;
  std::map<TermList, std::vector<CodeSet>> partitions_;
};

}  // namespace ix::gbnf
