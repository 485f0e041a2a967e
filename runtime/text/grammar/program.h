// The compiled form of a grammar: an NFA over bytes for each rule, in which rules call one another. Together they are a
// pushdown automaton.
#pragma once

#include <array>
#include <bit>
#include <map>
#include <unordered_map>

#include "runtime/text/grammar/gbnf_parser.h"

namespace ix::gbnf {

using ByteSet = std::array<uint64_t, 4>;

inline bool has_bit(std::span<const uint64_t> bits, size_t at) { return bits[at / 64] >> (at % 64) & 1; }
inline void set_bit(std::span<uint64_t> bits, size_t at) { bits[at / 64] |= uint64_t{1} << (at % 64); }
inline void clear_bit(std::span<uint64_t> bits, size_t at) { bits[at / 64] &= ~(uint64_t{1} << (at % 64)); }

enum class Op : uint8_t {
  Return,
  End,       // the output may end
  Fail,      // matches nothing
  Byte,      // one byte of set `operand`
  Token,     // the token `operand`
  NotToken,  // any token but `operand`
  Fork,      // continues both at `next` and at node `operand`
  Call,      // rule `operand`
  Repeat,    // calls rule `operand` from `min` to `max` times; it is a rule of its own, to have its own count
  Count,     // adds one to the count, and fails if that would exceed `max`
  // A member list is a rule of its own, whose count identifies the set of members seen.
  NextMember,  // calls each member of list `operand` that may come next
  MemberDone,  // adds member `operand` to those seen
  ListEnd,     // returns if list `operand` is complete, and continues at its separator if a member may follow
};

struct Node {
  Op op;
  int next = 0;
  int operand = 0;
  int min = 0;
  int max = 0;
  bool live = false;  // some text leads from here to the rule's end, so decoding cannot get stuck here
};

struct Rule {
  std::string name;
  int line = 0;
  int start = -1;
  int rank = 0;  // lower than that of every rule that it may call before consuming any input
  bool nullable = false;
};

// GBNF's @unordered and @ordered, for an object's properties. A rule for each order would take exponential space.
struct MemberList {
  struct Member {
    int rule;
    int done_node;  // the MemberDone node after it
    bool required;
    bool repeats;
  };

  std::vector<Member> members;
  int separator = 0;  // the node that calls it
  int required = 0;
  int max = kUnbounded;
  bool ordered = false;  // no member comes before a required one that is listed before it
};

struct Program {
  // The nodes that every program starts with.
  static constexpr int kReturn = 0;
  static constexpr int kEnd = 1;
  static constexpr int kFail = 2;
  static constexpr int kStart = 3;

  std::vector<Node> nodes{{Op::Return}, {Op::End}, {Op::Fail}, {Op::Call, kEnd, 0}};
  std::vector<Rule> rules;
  std::vector<ByteSet> byte_sets;
  std::vector<MemberList> lists;
};

// Compiles back to front: each expression knows the node that follows it, so there is no backpatching, and a tail call
// is a call whose `next` is kReturn.
class ProgramBuilder {
 public:
  ProgramBuilder(Program& program, const Tokenizer& tokenizer) : program_(program), tokenizer_(tokenizer) {}

  void build(std::string_view source) {
    rule_named("root", 1);
    Parser parser(source, tokenizer_);
    while (const std::optional<Definition> definition = parser.next()) {
      current_ = rule_named(definition->name, definition->line);
      program_.rules[current_].line = definition->line;
      const int start = compile(definition->body, Program::kReturn);
      program_.rules[current_].start = start;
    }
    if (program_.rules[0].start < 0) fail("the grammar has no rule 'root'; add one");
    for (const Rule& rule : program_.rules)
      if (rule.start < 0) fail("line {} of the grammar: the rule '{:.80}' is not defined", rule.line, rule.name);
  }

 private:
  static constexpr size_t kMaxNodes = 2'000'000;
  static constexpr int kMaxFactoringDepth = 32;  // bounds the recursion; few choices still share a prefix that deep

  int add(const Node& node) {
    if (program_.nodes.size() >= kMaxNodes) fail("the grammar has more than {} states; shorten it", kMaxNodes);
    program_.nodes.push_back(node);
    return int(program_.nodes.size()) - 1;
  }

  int rule_named(const std::string& name, int line) {
    const auto [entry, is_new] = rule_ids_.try_emplace(name, program_.rules.size());
    if (is_new) program_.rules.push_back({name, line});
    return entry->second;
  }

  int inner_rule(int start) {
    program_.rules.push_back({program_.rules[current_].name.substr(0, 80), program_.rules[current_].line, start});
    return int(program_.rules.size()) - 1;
  }

  int fork(int one, int other) { return one == Program::kFail ? other : add({Op::Fork, one, other}); }

  int byte_node(const ByteSet& set, int next) {
    const auto [entry, is_new] = set_ids_.try_emplace(set, program_.byte_sets.size());
    if (is_new) program_.byte_sets.push_back(set);
    return add({Op::Byte, next, entry->second});
  }

  int compile_bytes(std::string_view text, int next) {
    for (size_t i = text.size(); i-- > 0;) {
      ByteSet set{};
      set_bit(set, uint8_t(text[i]));
      next = byte_node(set, next);
    }
    return next;
  }

  int compile(const Expression& expression, int next) {
    using Kind = Expression::Kind;
    switch (expression.kind) {
      case Kind::Literal:
        return compile_bytes(expression.text, next);
      case Kind::Class:
        return compile_class(expression.set, next);
      case Kind::Token:
        if (std::ranges::binary_search(tokenizer_.end_tokens(), expression.max)) return Program::kEnd;
        return add({Op::Token, next, expression.max});
      case Kind::NotToken:
        return add({Op::NotToken, next, expression.max});
      case Kind::Reference:
        return add({Op::Call, next, rule_named(expression.text, expression.line)});
      case Kind::Count:
        return add({.op = Op::Count, .next = next, .max = expression.max});
      case Kind::Sequence:
        for (size_t i = expression.parts.size(); i-- > 0;) next = compile(expression.parts[i], next);
        return next;
      case Kind::Choice: {
        std::vector<Suffix> options;
        options.reserve(expression.parts.size());
        for (const Expression& sequence : expression.parts) options.push_back({sequence.parts});
        return compile_choice(std::move(options), next, 0);
      }
      case Kind::Unordered:
      case Kind::Ordered:
        return compile_list(expression, next);
      default:
        return compile_repeat(expression.parts[0], expression.min, expression.max, next);
    }
  }

  // The rest of one alternative of a choice.
  struct Suffix {
    std::span<const Expression> parts;
    size_t offset = 0;  // in the first part, if that is a literal

    // The first byte or called rule. A tail call does not count, since factoring it out would make it an ordinary call.
    [[nodiscard]] std::optional<std::pair<Expression::Kind, std::string_view>> head() const {
      if (parts.empty() || parts[0].text.empty()) return {};
      const std::string_view text = parts[0].text;
      if (parts[0].kind == Expression::Kind::Literal) return {{parts[0].kind, text.substr(offset, 1)}};
      if (parts.size() == 1) return {};
      return {{parts[0].kind, text}};
    }

    void drop_head() {
      ++offset;
      if (parts[0].kind == Expression::Kind::Literal && offset < parts[0].text.size()) return;
      parts = parts.subspan(1);
      offset = 0;
    }
  };

  // Left-factors the alternatives, so that a state among 10,000 words has an item for each next letter, and not for
  // each word.
  int compile_choice(std::vector<Suffix> options, int next, int depth) {
    std::vector<Suffix> prefix;  // the head of each is one step of it
    const auto starts_alike = [&](const Suffix& option) { return option.head() == options[0].head(); };
    while (options.size() > 1 && options[0].head() && std::ranges::all_of(options, starts_alike)) {
      prefix.push_back(options[0]);
      for (Suffix& option : options) option.drop_head();
    }
    int start = Program::kFail;
    std::map<std::pair<Expression::Kind, std::string_view>, std::vector<Suffix>> groups;
    for (const Suffix& option : options) {
      if (options.size() > 1 && depth < kMaxFactoringDepth && option.head()) {
        groups[*option.head()].push_back(option);
      } else {
        start = fork(start, compile_suffix(option, next));
      }
    }
    for (auto& [head, group] : groups) start = fork(start, compile_choice(std::move(group), next, depth + 1));
    for (size_t i = prefix.size(); i-- > 0;) {
      const auto [kind, text] = *prefix[i].head();
      start = kind == Expression::Kind::Literal ? compile_bytes(text, start) : compile(prefix[i].parts[0], start);
    }
    return start;
  }

  int compile_suffix(const Suffix& suffix, int next) {
    for (size_t i = suffix.parts.size(); i-- > 0;) {
      const Expression& part = suffix.parts[i];
      const bool is_begun = i == 0 && suffix.offset > 0;
      next = is_begun ? compile_bytes(std::string_view(part.text).substr(suffix.offset), next) : compile(part, next);
    }
    return next;
  }

  int compile_list(const Expression& expression, int next) {
    const int id = int(program_.lists.size());
    program_.lists.emplace_back();  // members may hold lists too
    const int more = add({Op::ListEnd, Program::kReturn, id});
    const int pick = add({Op::NextMember, Program::kReturn, id});
    MemberList list{.members = {}, .max = expression.max, .ordered = expression.kind == Expression::Kind::Ordered};
    list.separator = add({Op::Call, pick, inner_rule(compile(expression.parts[0], Program::kReturn))});
    for (const Expression& member : std::span(expression.parts).subspan(1)) {
      // A member is optional if all of it is marked with ? or *.
      const Expression* only =
          member.parts.size() == 1 && member.parts[0].parts.size() == 1 ? member.parts[0].parts.data() : nullptr;
      const bool has_mark = only && only->kind == Expression::Kind::Repeat && only->min == 0;
      const bool repeats = has_mark && only->max == kUnbounded;
      const bool optional = repeats || (has_mark && only->max == 1);
      const int rule = inner_rule(compile(optional ? only->parts[0] : member, Program::kReturn));
      list.members.push_back({rule, add({Op::MemberDone, more, int(list.members.size())}), !optional, repeats});
      list.required += int(!optional);
    }
    const bool fits = list.max >= std::max(list.required, 1);
    program_.lists[id] = std::move(list);
    return fits ? add({Op::Call, next, inner_rule(pick)}) : Program::kFail;
  }

  int compile_repeat(const Expression& body, int min, int max, int next) {
    if (min == 0 && max == 1) return fork(compile(body, next), next);
    if (min <= 1 && max == kUnbounded) {
      const int loop = add({Op::Fork, next});
      const int start = compile(body, loop);
      program_.nodes[loop].operand = start;
      return min == 0 ? loop : start;
    }
    const int once = inner_rule(compile(body, Program::kReturn));
    return add({Op::Call, next, inner_rule(add({Op::Repeat, Program::kReturn, once, min, max}))});
  }

  using Branches = std::map<int, ByteSet>;  // by the node that they lead to

  // Compiles a set of code points to the byte sequences of their UTF-8.
  int compile_class(const CodePointSet& set, int next) {
    struct Form {  // the code points of one length, and the marker bits of their lead byte
      int first, last, lead;
    };
    constexpr Form kForms[] = {
        {0, 0x7F, 0}, {0x80, 0x7FF, 0xC0}, {0x800, 0xFFFF, 0xE0}, {0x10000, kMaxCodePoint, 0xF0}};
    std::vector<int> tails{next};
    Branches leads;
    for (int more = 0; more < std::ssize(kForms); ++more) {
      const auto [first, last, lead] = kForms[more];
      if (set.touches(first, last))
        add_branches(leads, set & CodePointSet(first, last), 0, (last >> 6 * more) + 1, lead, more, tails);
    }
    return join(leads);
  }

  // Byte `marker + i` selects the i-th block of code points after `base`, and `more` continuation bytes follow it.
  // `tails[n]` is the node that consumes any n continuation bytes.
  void add_branches(Branches& branches, const CodePointSet& set, int base, int blocks, int marker, int more,
                    std::vector<int>& tails) {
    const int size = 1 << 6 * more;
    constexpr ByteSet kContinuationBytes{0, 0, ~uint64_t{0}, 0};  // 0x80 to 0xBF
    for (int i = 0, first = base; i < blocks; ++i, first += size) {
      if (set.covers(first, first + size - 1)) {
        while (std::ssize(tails) <= more) tails.push_back(byte_node(kContinuationBytes, tails.back()));
        set_bit(branches[tails[more]], marker + i);
      } else if (set.touches(first, first + size - 1)) {
        Branches inner;
        add_branches(inner, set, first, 64, 0x80, more - 1, tails);
        set_bit(branches[join(inner)], marker + i);
      }
    }
  }

  int join(const Branches& branches) {
    int start = Program::kFail;
    for (const auto& [next, bytes] : branches) start = fork(start, byte_node(bytes, next));
    return start;
  }

  Program& program_;
  const Tokenizer& tokenizer_;
  std::unordered_map<std::string, int> rule_ids_;
  std::map<ByteSet, int> set_ids_;
  int current_ = 0;
};

}  // namespace ix::gbnf
