// Collects the text of GBNF rules, and writes regex terms as GBNF.
#pragma once

#include <fmt/ranges.h>

#include <unordered_map>

#include "runtime/text/grammar/json_schema/regex_terms.h"

namespace ix {

inline std::string gbnf_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') literal += '\\';
    if (byte == '\n') {
      literal += "\\n";
    } else {
      literal += uint8_t(byte) < ' ' ? fmt::format("\\x{:02X}", int(byte)) : std::string(1, byte);
    }
  }
  return literal + '"';
}

namespace gbnf {

inline constexpr const char* kNoMatchRule = R"([^\x00-\U0010FFFF])";  // an empty class, which matches nothing

inline std::string one_of(const std::vector<std::string>& options) {
  return options.empty() ? kNoMatchRule : fmt::format("({})", fmt::join(options, " | "));
}

inline std::string repeated(std::string_view expression, int min, int max) {
  if (min > max) return kNoMatchRule;
  return fmt::format("({}){{{},{}}}", expression, min, max == kUnbounded ? "" : std::to_string(max));
}

enum class Escaping { Raw, JsonEscaped };

class RuleWriter {
 public:
  // In Python, `\/` is no escape but two characters.
  RuleWriter(Terms& terms, bool may_escape_slash) : terms_(terms), may_escape_slash_(may_escape_slash) {}

  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] bool is_getting_full() const { return text_.size() > kMaxBytes / 4; }

  std::string new_name() {
    ++names_;
    return fmt::format("json-{}", names_);
  }

  void define(std::string_view name, std::string_view body) {
    text_ += fmt::format("{} ::= {}\n", name, body);
    if (text_.size() > kMaxBytes) fail("the schema needs more than {} MiB of grammar; simplify it", kMaxBytes >> 20);
  }

  // The name of a rule with this body.
  std::string rule(const std::string& body) {
    const auto [entry, is_new] = by_body_.try_emplace(body);
    if (is_new) {
      entry->second = new_name();
      define(entry->second, body);
    }
    return entry->second;
  }

  // GBNF for the texts that `term` matches, up to `max_length` characters. Throws Unsupported.
  std::string write(Term term, Escaping escaping, int max_length = kUnbounded) {
    if (terms_[term].longest <= max_length) max_length = kUnbounded;
    const auto key = std::tuple(term, escaping, max_length);
    if (const auto known = written_.find(key); known != written_.end()) return known->second;
    const bool direct = terms_[term].is_gbnf_expressible && max_length == kUnbounded;
    std::string gbnf = direct ? write_expression(terms_[term], escaping) : write_dfa(term, escaping, max_length);
    written_[key] = gbnf;
    return gbnf;
  }

 private:
  static constexpr size_t kMaxBytes = 4 << 20;

  struct State {
    Term term;
    int depth;
    bool is_direct = false;                           // written with GBNF's operators, and not expanded further
    int distance = kUnbounded;                        // the fewest characters that finish the text
    std::vector<std::pair<Term, int>> branches = {};  // a set of characters, and the state that it leads to
    std::vector<int> sources = {};
  };

  std::string write_expression(const Terms::Node& node, Escaping escaping) {
    if (node.kind == Terms::Kind::Set) return escaping == Escaping::Raw ? raw(node.set) : escaped(node.set);
    if (node.kind == Terms::Kind::Sequence) return rule(write_sequence(node, escaping));
    std::vector<std::string> parts;
    for (const Term part : node.parts) {
      // Alternatives are written inline, so that ProgramBuilder can factor out their common prefixes.
      const bool in_place = node.kind == Terms::Kind::Union && terms_[part].kind == Terms::Kind::Sequence;
      parts.push_back(in_place ? write_sequence(terms_[part], escaping) : write(part, escaping));
    }
    if (node.kind == Terms::Kind::Repeat) return rule(repeated(parts[0], node.min(), node.max()));
    return rule(one_of(parts));
  }

  std::string write_sequence(const Terms::Node& node, Escaping escaping) {
    std::string text = "\"\"";
    for (const Term part : node.parts) {
      const std::string written = write(part, escaping);
      const bool joins = text.ends_with('"') && written.starts_with('"');
      if (joins) text.pop_back();
      text += joins ? written.substr(1) : " " + written;
    }
    return text;
  }

  // Writes a rule for each state of the term's DFA. The length is not part of the states: GBNF's @n counts it, and
  // bans every step after which the text could not finish within `max_length`.
  std::string write_dfa(Term term, Escaping escaping, int max_length) {
    std::vector<State> states = explore(term, max_length);
    measure_distances(states);
    const auto is_useful = [&](const State& state) {
      return state.distance < kUnbounded && state.depth + state.distance <= max_length;
    };
    if (!is_useful(states[0])) return kNoMatchRule;
    std::vector<std::string> names;
    names.reserve(states.size());
    for (const State& state : states) names.push_back(state.is_direct ? write(state.term, escaping) : new_name());
    for (size_t id = 0; id < states.size(); ++id) {
      if (states[id].is_direct || !is_useful(states[id])) continue;
      std::vector<std::string> options;
      if (states[id].distance == 0) options.emplace_back("\"\"");
      for (const auto& [set, next] : states[id].branches) {
        if (!is_useful(states[next])) continue;
        const std::string counter =
            max_length == kUnbounded ? "" : fmt::format("@{} ", max_length - states[next].distance);
        options.push_back(counter + write(set, escaping) + " " + names[next]);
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
      states[id].is_direct = terms_[states[id].term].is_gbnf_expressible && max_length == kUnbounded;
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
    for (size_t done = 0; done < queue.size(); ++done) {  // a breadth-first search, in which `queue` grows
      const State& state = states[queue[done]];
      for (const int source : state.sources) reach(source, state.distance + 1);
    }
  }

  std::string raw(const CodePointSet& set) {
    const auto escape = [](int code) {
      if (code < 0x80 && std::isalnum(code)) return std::string(1, char(code));
      return code < 0x100 ? fmt::format("\\x{:02X}", code) : fmt::format("\\U{:08X}", code);
    };
    const int lowest = set.ranges()[0].first;
    if (lowest == set.ranges().back().second) return gbnf_literal(to_utf8(lowest));
    std::string text = "[";
    for (const auto& [first, last] : set.ranges()) text += escape(first) + (first == last ? "" : "-" + escape(last));
    return set.ranges().back().second < 0x80 ? text + "]" : rule(text + "]");
  }

  // The set's characters inside a JSON string. One that needs no escape may have one only if the set covers all of
  // ASCII, or all beyond it.
  std::string escaped(const CodePointSet& set) {
    const CodePointSet special({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
    const CodePointSet ordinary = set & ~special;
    const CodePointSet beyond_ascii(0x80, kMaxCodePoint);
    const bool all_ascii = set.covers(0, 0x7F);
    const bool all_beyond = (set & beyond_ascii) == beyond_ascii;
    if (ordinary == set && !all_beyond) return raw(set);
    constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
    constexpr std::string_view kNames = "\"\\bfnrt";
    constexpr std::string_view kHex = "0123456789abcdef0123456789ABCDEF";
    CodePointRanges names;
    for (size_t i = 0; i < kShort.size(); ++i)
      if (set.contains(kShort[i])) names.emplace_back(kNames[i], kNames[i]);
    if (all_ascii && may_escape_slash_) names.emplace_back('/', '/');
    std::vector<std::string> escapes;
    if (!names.empty()) escapes.push_back(raw(CodePointSet(names)));
    for (int high = 0; high < 2; ++high) {
      CodePointRanges digits;
      for (int i = 0; i < std::ssize(kHex); ++i)
        if (set.contains(16 * high + i % 16)) digits.emplace_back(kHex[i], kHex[i]);
      if (!digits.empty()) escapes.push_back(fmt::format("\"u00{}\" {}", high, raw(CodePointSet(digits))));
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
  std::map<std::tuple<Term, Escaping, int>, std::string> written_;
};

}  // namespace gbnf
}  // namespace ix
