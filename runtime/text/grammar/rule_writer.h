// Collects GBNF rules, and writes terms as such.
#pragma once

#include <fmt/ranges.h>

#include <unordered_map>

#include "runtime/text/grammar/terms.h"

namespace ix {

inline std::string gbnf_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') literal += '\\';
    literal += byte == '\n' ? "\\n" : uint8_t(byte) < 0x20 ? fmt::format("\\x{:02X}", int(byte)) : std::string(1, byte);
  }
  return literal + '"';
}

namespace gbnf {

inline constexpr const char* kNoText = R"([^\x00-\U0010FFFF])";

inline std::string one_of(const std::vector<std::string>& options) {
  return options.empty() ? kNoText : fmt::format("({})", fmt::join(options, " | "));
}

inline std::string repeated(std::string_view expression, int min, int max) {
  if (min > max) return kNoText;
  return fmt::format("({}){{{},{}}}", expression, min, max == kUnbounded ? "" : std::to_string(max));
}

enum class Spelling { Raw, JsonEscaped };

class RuleWriter {
 public:
  // In Python, `\/` is no escape but two characters.
  RuleWriter(Terms& terms, bool may_escape_slash) : terms_(terms), may_escape_slash_(may_escape_slash) {}

  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] bool is_getting_full() const { return text_.size() > kMaxBytes / 4; }

  std::string new_name() { return fmt::format("json-{}", ++names_); }

  void define(std::string_view name, std::string_view body) {
    text_ += fmt::format("{} ::= {}\n", name, body);
    if (text_.size() > kMaxBytes) fail("the schema needs more than {} MiB of grammar; simplify it", kMaxBytes >> 20);
  }

  // The name of a rule with this body.
  std::string rule(const std::string& body) {
    const auto [entry, is_new] = by_body_.try_emplace(body);
    if (is_new) define(entry->second = new_name(), body);
    return entry->second;
  }

  // An expression for the term's texts of at most `max_length` characters. Throws Unsupported.
  std::string write(Term term, Spelling spelling, int max_length = kUnbounded) {
    if (terms_[term].longest <= max_length) max_length = kUnbounded;
    const auto key = std::tuple(term, spelling, max_length);
    if (const auto known = written_.find(key); known != written_.end()) return known->second;
    const bool direct = terms_[term].plain && max_length == kUnbounded;
    return written_[key] = direct ? write_operators(terms_[term], spelling) : write_states(term, spelling, max_length);
  }

 private:
  static constexpr size_t kMaxBytes = 4 << 20;

  struct State {
    Term term;
    int depth;
    bool is_direct = false;                           // written with operators
    int distance = kUnbounded;                        // the fewest characters that finish the text
    std::vector<std::pair<Term, int>> branches = {};  // a set of characters, and the state that it leads to
    std::vector<int> sources = {};
  };

  std::string write_operators(const Terms::Node& node, Spelling spelling) {
    if (node.kind == Terms::Kind::Set) return spelling == Spelling::Raw ? raw(node.set) : escaped(node.set);
    if (node.kind == Terms::Kind::Sequence) return rule(write_sequence(node, spelling));
    std::vector<std::string> parts;
    for (const Term part : node.parts) {
      // The options of a choice are written in place, where the program finds the prefixes that they share.
      const bool in_place = node.kind == Terms::Kind::Either && terms_[part].kind == Terms::Kind::Sequence;
      parts.push_back(in_place ? write_sequence(terms_[part], spelling) : write(part, spelling));
    }
    if (node.kind == Terms::Kind::Repeat) return rule(repeated(parts[0], node.numbers[0], node.numbers[1]));
    return rule(one_of(parts));
  }

  std::string write_sequence(const Terms::Node& node, Spelling spelling) {
    std::string text = "\"\"";
    for (const Term part : node.parts) {
      const std::string written = write(part, spelling);
      const bool joins = text.ends_with('"') && written.starts_with('"');
      if (joins) text.pop_back();
      text += joins ? written.substr(1) : " " + written;
    }
    return text;
  }

  // A rule for each state of the term's automaton. The length is not part of the states: ticks count it, and bar
  // every step after which the text could not be finished in time.
  std::string write_states(Term term, Spelling spelling, int max_length) {
    std::vector<State> states = explore(term, max_length);
    measure_distances(states);
    const auto is_useful = [&](const State& state) {
      return state.distance < kUnbounded && state.depth + state.distance <= max_length;
    };
    if (!is_useful(states[0])) return kNoText;
    std::vector<std::string> names;
    names.reserve(states.size());
    for (const State& state : states) names.push_back(state.is_direct ? write(state.term, spelling) : new_name());
    for (size_t id = 0; id < states.size(); ++id) {
      if (states[id].is_direct || !is_useful(states[id])) continue;
      std::vector<std::string> options;
      if (states[id].distance == 0) options.emplace_back("\"\"");
      for (const auto& [set, next] : states[id].branches) {
        if (!is_useful(states[next])) continue;
        const std::string tick =
            max_length == kUnbounded ? "" : fmt::format("@{} ", max_length - states[next].distance);
        options.push_back(tick + write(set, spelling) + " " + names[next]);
      }
      define(names[id], one_of(options));
    }
    return names[0];
  }

  std::vector<State> explore(Term term, int max_length) {
    std::vector<State> states{{term, 0}};
    std::unordered_map<Term, int> ids{{term, 0}};
    for (int id = 0; id < std::ssize(states); ++id) {
      if (states.size() > Terms::kMaxStates) fail<Unsupported>("it needs more than {} states", Terms::kMaxStates);
      states[id].is_direct = terms_[states[id].term].plain && max_length == kUnbounded;
      if (states[id].is_direct || states[id].depth == max_length) continue;
      for (const auto& [rest, set] : terms_.branches(states[id].term)) {
        const auto [entry, is_new] = ids.try_emplace(rest, states.size());
        if (is_new) states.push_back({rest, states[id].depth + 1});
        states[id].branches.emplace_back(terms_.set(set), entry->second);
        states[entry->second].sources.push_back(id);
      }
    }
    return states;
  }

  void measure_distances(std::vector<State>& states) const {
    std::vector<int> queue;
    const auto reach = [&](int id, int distance) {
      if (states[id].distance < kUnbounded) return;
      states[id].distance = distance;
      queue.push_back(id);
    };
    for (int id = 0; id < std::ssize(states); ++id)
      if (states[id].is_direct || terms_[states[id].term].nullable) reach(id, 0);
    for (size_t done = 0; done < queue.size();) {
      const State& state = states[queue[done++]];
      for (const int source : state.sources) reach(source, state.distance + 1);
    }
  }

  std::string raw(const CodeSet& set) {
    const auto spell = [](int code) {
      if (code < 0x80 && std::isalnum(code)) return std::string(1, char(code));
      return code < 0x100 ? fmt::format("\\x{:02X}", code) : fmt::format("\\U{:08X}", code);
    };
    const int lowest = set.ranges()[0].first;
    if (lowest == set.ranges().back().second) return gbnf_literal(to_utf8(lowest));
    std::string text = "[";
    for (const auto& [first, last] : set.ranges()) text += spell(first) + (first == last ? "" : "-" + spell(last));
    return set.ranges().back().second < 0x80 ? text + "]" : rule(text + "]");
  }

  // Characters that need no escape may have one only in a set that takes all of their kind.
  std::string escaped(const CodeSet& set) {
    const CodeSet special({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}), ordinary = set & ~special,
                                                                  beyond_ascii(0x80, kLastCode);
    const bool all_ascii = set.covers(0, 0x7F), all_beyond = (set & beyond_ascii) == beyond_ascii;
    if (ordinary == set && !all_beyond) return raw(set);
    constexpr std::string_view kShort = "\"\\\b\f\n\r\t", kNames = "\"\\bfnrt",
                               kHex = "0123456789abcdef0123456789ABCDEF";
    CodeRanges names;
    for (size_t i = 0; i < kShort.size(); ++i)
      if (set.contains(kShort[i])) names.emplace_back(kNames[i], kNames[i]);
    if (all_ascii && may_escape_slash_) names.emplace_back('/', '/');
    std::vector<std::string> escapes;
    if (!names.empty()) escapes.push_back(raw(CodeSet(names)));
    for (int high = 0; high < 2; ++high) {
      CodeRanges digits;
      for (int i = 0; i < std::ssize(kHex); ++i)
        if (set.contains(16 * high + i % 16)) digits.emplace_back(kHex[i], kHex[i]);
      if (!digits.empty()) escapes.push_back(fmt::format("\"u00{}\" {}", high, raw(CodeSet(digits))));
    }
    if (all_ascii) escapes.emplace_back(R"("u00" [2-7] [0-9a-fA-F])");
    if (all_beyond)
      escapes.push_back(rule(
          fmt::format(R"("u" ("00" [89a-fA-F] {0} | ("0" [1-9a-fA-F] | [1-9a-cefA-CEF] {0} | [dD] [0-7]) {0} {0} | )"
                      R"([dD] [89abAB] {0} {0} "\\u" [dD] [c-fC-F] {0} {0}))",
                      "[0-9a-fA-F]")));
    return rule((ordinary.empty() ? "" : raw(ordinary) + " | ") + R"("\\" )" + one_of(escapes));
  }

  Terms& terms_;
  bool may_escape_slash_;
  std::string text_;
  int names_ = 0;
  std::unordered_map<std::string, std::string> by_body_;
  std::map<std::tuple<Term, Spelling, int>, std::string> written_;
};

}  // namespace gbnf
}  // namespace ix
