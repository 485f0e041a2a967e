// Regex terms: regular expressions with intersection and complement, for a JSON Schema's strings and numbers.
//
// Terms are interned, so equal ones have one id. A term's Brzozowski derivative by a character is the term for what may
// follow that character, so the terms that derivatives reach are the states of a DFA.
#pragma once

#include <cassert>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "runtime/text/grammar/code_point_set.h"

namespace ix::gbnf {

// A keyword cannot be enforced; the message says why. Unlike other errors, this one matters only to strict schemas.
struct Unsupported : Error {
  using Error::Error;
};

// Bounds the time and memory that compiling schemas takes. Callers spend a rough estimate of each operation's cost.
class WorkBudget {
 public:
  // From then on, keywords that the validator can check are left to it, so that the rest of the schema still compiles.
  [[nodiscard]] bool is_half_spent() const { return steps_ > kMaxSteps / 2; }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail("the schema is too large or too involved; simplify it");
  }

 private:
  static constexpr size_t kMaxSteps = 40'000'000;  // of about ten nanoseconds
  size_t steps_ = 0;
};

using Term = int;
using TermList = std::vector<Term>;

class Terms {
 public:
  enum class Kind {
    Set,
    Sequence,
    Union,
    Intersection,
    Not,
    Repeat,
    Multiple,
    Start,  // this and the kinds after it are assertions
    End,
    Lookahead
  };

  struct Node {
    Kind kind;
    TermList parts;
    std::vector<int> numbers;  // see the accessors, and MultipleField
    CodePointSet set = {};
    TermList first_sets = {};  // the character sets that decide what the first character may be
    int longest = 0;           // the length of the longest match, or an upper bound
    int depth = 0;
    bool nullable = false;
    bool has_assertion = false;
    bool is_gbnf_expressible = true;

    [[nodiscard]] int min() const { return numbers[0]; }  // of a Repeat
    [[nodiscard]] int max() const { return numbers[1]; }
    [[nodiscard]] bool is_negated() const { return numbers[0] != 0; }  // of a Lookahead
  };

  // The constructor makes these first.
  static constexpr Term kNothing = 0;  // matches no text
  static constexpr Term kEmpty = 1;    // matches only ""
  static constexpr Term kAnyCharacter = 2;
  static constexpr Term kAnything = 3;
  static constexpr size_t kMaxStates = 5000;

  explicit Terms(WorkBudget& budget) : budget_(budget) {
    make(Kind::Union, {});
    make(Kind::Sequence, {});
    repeat(set(~CodePointSet()), 0, kUnbounded);
    assert(std::ssize(nodes_) == kAnything + 1);
  }

  const Node& operator[](Term term) const { return nodes_[term]; }

  Term set(const CodePointSet& set) {
    if (set.empty()) return kNothing;
    budget_.spend(set.ranges().size());
    const auto [entry, is_new] = sets_.try_emplace(set, nodes_.size());
    if (is_new) nodes_.push_back({Kind::Set, {}, {}, set, {entry->second}, 1});
    return entry->second;
  }

  Term range(int first, int last) { return set({first, last}); }

  Term literal(std::string_view text) {
    TermList parts;
    while (!text.empty()) {
      const int code = take_code_point(text);
      parts.push_back(range(code, code));
    }
    return sequence(parts);
  }

  Term sequence(const TermList& parts) {
    TermList flat = flatten(Kind::Sequence, parts);
    if (std::ranges::count(flat, kNothing) > 0) return kNothing;
    return flat.size() == 1 ? flat[0] : make(Kind::Sequence, std::move(flat));
  }

  Term union_of(const TermList& parts) { return combine(Kind::Union, parts, kNothing, kAnything); }
  Term intersect(const TermList& parts) { return combine(Kind::Intersection, parts, kAnything, kNothing); }

  Term complement(Term term) {
    if (term == kNothing || term == kAnything) return term == kNothing ? kAnything : kNothing;
    return nodes_[term].kind == Kind::Not ? nodes_[term].parts[0] : make(Kind::Not, {term});
  }

  Term repeat(Term term, int min, int max) {
    if (min > max) return kNothing;
    if (max == 0 || term == kEmpty) return kEmpty;
    if (term == kNothing) return min == 0 ? kEmpty : kNothing;
    if (max == 1) return min == 1 ? term : union_of({kEmpty, term});
    return make(Kind::Repeat, {term}, {nodes_[term].nullable ? 0 : min, max});
  }

  // The decimal numerals that are multiples of `divisor` / 10^`places`. Says nothing about their syntax.
  Term multiple(int divisor, int places) { return make(Kind::Multiple, {}, {divisor, 0, places, 0}); }

  // A placeholder for an anchor or lookahead, until PatternParser knows what follows it. It has no derivative.
  Term assertion(Kind kind, const TermList& parts = {}, bool negated = false) { return make(kind, parts, {negated}); }

  bool matches(Term term, std::string_view text) {
    while (!text.empty() && term != kAnything) term = derive(term, take_code_point(text));
    return nodes_[term].nullable;
  }

  // Whether it matches no text. Throws Unsupported.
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

  // The DFA's transitions: for each derivative, the first characters that lead to it.
  std::map<Term, CodePointSet> branches(Term term) {
    std::map<Term, CodePointSet> found;
    for (const CodePointSet& alike : partition(nodes_[term].first_sets)) {
      budget_.spend(4 + alike.ranges().size());
      if (const Term rest = derive(term, alike.ranges()[0].first); rest != kNothing) found[rest] = found[rest] | alike;
    }
    return found;
  }

 private:
  static constexpr int kMaxDepth = 200;

  // A Multiple's numbers: it is a state of long division, with kPlaces digits still to come after the point.
  enum MultipleField { kDivisor, kRemainder, kPlaces, kPastPoint };

  static void sort_unique(TermList& terms) {
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
  }

  TermList flatten(Kind kind, const TermList& parts) {
    TermList flat;
    for (const Term part : parts) {
      const Node& node = nodes_[part];
      if (node.kind == kind) {
        flat.insert(flat.end(), node.parts.begin(), node.parts.end());
      } else {
        flat.push_back(part);
      }
    }
    budget_.spend(1 + flat.size());
    return flat;
  }

  Term combine(Kind kind, const TermList& parts, Term neutral, Term absorbing) {
    TermList flat = flatten(kind, parts);
    std::erase(flat, neutral);
    sort_unique(flat);
    if (std::ranges::binary_search(flat, absorbing)) return absorbing;
    if (flat.empty()) return neutral;
    return flat.size() == 1 ? flat[0] : make(kind, std::move(flat));
  }

  Term make(Kind kind, TermList parts, std::vector<int> numbers = {}) {
    budget_.spend(8);
    auto key = std::tuple(kind, parts, numbers);
    if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
    Node node{kind, std::move(parts), std::move(numbers)};
    analyze(node);
    if (node.depth > kMaxDepth) fail<Unsupported>("it nests too deeply");
    budget_.spend(64 + node.first_sets.size());
    nodes_.push_back(std::move(node));
    const Term id = Term(nodes_.size()) - 1;
    ids_[std::move(key)] = id;
    return id;
  }

  // Fills in the fields of `node` that follow from its parts.
  void analyze(Node& node) {
    const Kind kind = node.kind;
    bool all_nullable = true;
    bool any_nullable = false;
    int64_t total = 0;
    int64_t most = 0;
    int64_t least = kUnbounded;
    node.has_assertion = kind >= Kind::Start;
    node.is_gbnf_expressible = kind == Kind::Sequence || kind == Kind::Union || kind == Kind::Repeat;
    for (const Term id : node.parts) {
      const Node& part = nodes_[id];
      if (kind != Kind::Sequence || all_nullable) {
        budget_.spend(part.first_sets.size());
        node.first_sets.insert(node.first_sets.end(), part.first_sets.begin(), part.first_sets.end());
      }
      all_nullable &= part.nullable;
      any_nullable |= part.nullable;
      total += part.longest;
      most = std::max<int64_t>(most, part.longest);
      least = std::min<int64_t>(least, part.longest);
      node.depth = std::max(node.depth, part.depth + 1);
      node.has_assertion |= part.has_assertion;
      node.is_gbnf_expressible &= part.is_gbnf_expressible;
    }
    const auto set_facts = [&](bool nullable, int64_t longest) {
      node.nullable = nullable;
      node.longest = int(std::min<int64_t>(longest, kUnbounded));
    };
    if (kind == Kind::Sequence) set_facts(all_nullable, total);
    if (kind == Kind::Union) set_facts(any_nullable, most);
    if (kind == Kind::Intersection) set_facts(all_nullable, least);
    if (kind == Kind::Not) set_facts(!any_nullable, kUnbounded);
    if (kind == Kind::Repeat) set_facts(node.min() == 0, total * node.max());
    if (kind == Kind::Multiple) {
      int64_t remainder = node.numbers[kRemainder];
      for (int place = 0; place < node.numbers[kPlaces]; ++place) remainder = remainder * 10 % node.numbers[kDivisor];
      set_facts(remainder == 0, kUnbounded);
      for (const char c : std::string_view(".0123456789")) node.first_sets.push_back(range(c, c));
    }
    sort_unique(node.first_sets);
  }

  // Partitions all characters into equivalence classes, which none of the sets tells apart.
  const std::vector<CodePointSet>& partition(const TermList& sets) {
    const auto [entry, is_new] = partitions_.try_emplace(sets, 1, ~CodePointSet());
    for (size_t i = 0; is_new && i < sets.size(); ++i) {
      const CodePointSet& inside = nodes_[sets[i]].set;
      const CodePointSet outside = ~inside;
      for (const CodePointSet& group : std::exchange(entry->second, {})) {
        budget_.spend(32 + 4 * (group.ranges().size() + inside.ranges().size()));
        for (const CodePointSet& half : {group & inside, group & outside})
          if (!half.empty()) entry->second.push_back(half);
      }
    }
    return entry->second;
  }

  Term derive(Term term, int code) {
    budget_.spend(1);
    const Node& node = nodes_[term];
    if (node.kind == Kind::Set) return node.set.contains(code) ? kEmpty : kNothing;
    if (const auto known = derivatives_.find({term, code}); known != derivatives_.end()) return known->second;
    budget_.spend(16);
    const Term derivative = compute_derivative(node, code);
    derivatives_[{term, code}] = derivative;
    return derivative;
  }

  Term compute_derivative(const Node& node, int code) {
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
    if (node.kind == Kind::Intersection) return intersect(options);
    if (node.kind == Kind::Not) return complement(options[0]);
    if (node.kind != Kind::Repeat) return union_of(options);
    const int max = node.max() == kUnbounded ? kUnbounded : node.max() - 1;
    return sequence({options[0], repeat(node.parts[0], std::max(node.min() - 1, 0), max)});
  }

  Term derive_multiple(std::vector<int> numbers, int code) {
    if (code == '.') numbers[kPastPoint] = 1;
    if (code >= '0' && code <= '9') {
      if (numbers[kPastPoint] && numbers[kPlaces] == 0)
        return code == '0' ? make(Kind::Multiple, {}, numbers) : kNothing;
      numbers[kRemainder] = int((int64_t{numbers[kRemainder]} * 10 + code - '0') % numbers[kDivisor]);
      numbers[kPlaces] -= numbers[kPastPoint];
    }
    return make(Kind::Multiple, {}, numbers);
  }

  WorkBudget& budget_;
  std::deque<Node> nodes_;
  std::map<CodePointSet, Term> sets_;
  std::map<std::tuple<Kind, TermList, std::vector<int>>, Term> ids_;
  std::map<std::pair<Term, int>, Term> derivatives_;
  std::map<TermList, std::vector<CodePointSet>> partitions_;
};

}  // namespace ix::gbnf
