// Parses the regex of a JSON Schema `pattern` into a regex term.
//
// Validators disagree on whether \d, \w and \s go beyond ASCII, and on how `.` and `$` treat line ends. The term
// matches what they all accept: each of these gets its narrow meaning, and under a negation its `wide` one.
#pragma once

#include <cctype>

#include "runtime/text/grammar/json_schema/regex_terms.h"
#include "runtime/text/grammar/scanner.h"

namespace ix::gbnf {

// The characters whose general category starts with `prefix`.
inline CodePointSet unicode_category(std::string_view prefix) {
  static const std::vector<std::pair<int, std::string_view>> runs = [] {
    std::vector<std::pair<int, std::string_view>> starts;
    for (int code = 0; code <= kMaxCodePoint; ++code)
      if (const char* name = utf8proc_category_string(code); starts.empty() || starts.back().second.data() != name)
        starts.emplace_back(code, name);
    starts.emplace_back(kMaxCodePoint + 1, "");
    return starts;
  }();
  CodePointRanges ranges;
  for (size_t i = 0; i + 1 < runs.size(); ++i)
    if (runs[i].second.starts_with(prefix)) ranges.emplace_back(runs[i].first, runs[i + 1].first - 1);
  return CodePointSet(std::move(ranges));
}

class PatternParser : Scanner {
 public:
  PatternParser(Terms& terms, std::string_view pattern) : Scanner{pattern}, terms_(terms) {}

  // The texts in which the pattern matches somewhere; if `wide`, for at least one validator. Throws Unsupported.
  Term parse(bool wide = false) {
    if (rest.size() > kMaxBytes) fail<Unsupported>("it is longer than {} bytes", kMaxBytes);
    const Term pattern = choice({.at_start = true, .wide = wide});
    if (!rest.empty()) fail<Unsupported>("a ( is missing");
    const Term first = resolve(pattern, Terms::kAnything, true);
    const Term later = resolve(pattern, Terms::kAnything, false);
    if (first == later) return terms_.sequence({Terms::kAnything, first});
    return terms_.union_of({first, terms_.sequence({Terms::kAnyCharacter, Terms::kAnything, later})});
  }

 private:
  using Kind = Terms::Kind;

  static constexpr size_t kMaxBytes = 64 << 10;
  static constexpr int kMaxNesting = 32;

  struct Context {
    bool at_start;  // nothing has been consumed, so ^ may stand here
    bool wide = false;
    int depth = 0;
  };

  // Concatenates `term` and `after`, and turns anchors and lookaheads into conditions on what follows them.
  Term resolve(Term term, Term after, bool at_start) {
    const Terms::Node& node = terms_[term];
    if (!node.has_assertion) return terms_.sequence({term, after});
    if (node.kind == Kind::Start) return at_start ? after : Terms::kNothing;
    if (node.kind == Kind::End) return terms_[after].nullable ? Terms::kEmpty : Terms::kNothing;
    if (node.kind == Kind::Lookahead) {
      const Term ahead = resolve(node.parts[0], Terms::kAnything, at_start);
      return terms_.intersect({node.is_negated() ? terms_.complement(ahead) : ahead, after});
    }
    if (node.kind == Kind::Sequence) {
      for (size_t i = node.parts.size(); i-- > 0;) after = resolve(node.parts[i], after, at_start);
      return after;
    }
    if (node.kind != Kind::Union) fail<Unsupported>("it repeats an anchor or a lookahead");
    TermList options;
    for (const Term part : node.parts) options.push_back(resolve(part, after, at_start));
    return terms_.union_of(options);
  }

  Term choice(const Context& start) {
    if (start.depth > kMaxNesting) fail<Unsupported>("it nests more than {} levels deep", kMaxNesting);
    TermList options;
    do {
      TermList parts;
      for (Context context = start; !rest.empty() && rest[0] != '|' && rest[0] != ')';) {
        parts.push_back(quantified(atom(context)));
        context.at_start &= terms_[parts.back()].longest == 0;
      }
      options.push_back(terms_.sequence(parts));
    } while (take("|"));
    return terms_.union_of(options);
  }

  Term quantified(Term term) {
    const std::optional<std::pair<int, int>> bounds = take_quantifier();
    if (!bounds) return term;
    take("?");  // laziness does not change what matches
    return terms_.repeat(term, bounds->first, bounds->second);
  }

  std::optional<std::pair<int, int>> take_quantifier() {
    if (take("*")) return {{0, kUnbounded}};
    if (take("+")) return {{1, kUnbounded}};
    if (take("?")) return {{0, 1}};
    if (rest.starts_with("{,")) fail<Unsupported>("{{,n}} is read in different ways; write {{0,n}}");
    Scanner ahead{rest};
    const std::optional<int> min = ahead.take("{") ? ahead.take_count() : std::nullopt;
    if (!min) return {};
    const int max = ahead.take(",") ? ahead.take_count().value_or(kUnbounded) : *min;
    if (!ahead.take("}")) return {};
    if (*min > max) fail<Unsupported>("a quantifier's minimum is above its maximum");
    rest = ahead.rest;
    return {{*min, max}};
  }

  Term atom(const Context& context) {
    if (take_quantifier()) fail<Unsupported>("a quantifier has nothing to repeat");
    if (take("(")) return group(context);
    if (take("[")) return terms_.set(character_class(context.wide));
    if (take("^")) {
      if (!context.at_start) fail<Unsupported>("it has a ^ that is not at its start");
      return terms_.assertion(Kind::Start);
    }
    if (take("$"))
      return terms_.sequence({terms_.repeat(terms_.literal("\n"), 0, int(context.wide)), terms_.assertion(Kind::End)});
    if (!take(".")) return terms_.set(characters(context.wide));
    return terms_.set(context.wide ? ~CodePointSet('\n', '\n')
                                   : ~CodePointSet({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
  }

  Term group(Context context) {
    const bool negated = take("?!");
    const bool looks_ahead = negated || take("?=");
    if (!looks_ahead && !take("?:") && take("?")) {
      take("P");
      const auto is_name = [](char c) { return std::isalnum(uint8_t(c)) || c == '_'; };
      if (!take("<") || take_while(is_name).empty() || !take(">")) fail<Unsupported>("it has a lookbehind or flags");
    }
    context.wide ^= negated;
    ++context.depth;
    const Term inner = choice(context);
    if (!take(")")) fail<Unsupported>("a ) is missing");
    return looks_ahead ? terms_.assertion(Kind::Lookahead, {inner}, negated) : inner;
  }

  CodePointSet character_class(bool wide) {
    const bool negated = take("^");
    if (rest.starts_with(']')) fail<Unsupported>("an empty class is read in different ways");
    const auto is_single = [](const CodePointSet& set) {
      return !set.empty() && set.ranges()[0].first == set.ranges().back().second;
    };
    CodePointSet all;
    while (!take("]")) {
      const CodePointSet first = characters(wide != negated);
      all = all | first;
      if (!is_single(first) || rest.starts_with("-]") || !take("-")) continue;
      const CodePointSet last = characters(wide != negated);
      if (!is_single(last) || last < first) fail<Unsupported>("a range is not valid");
      all = all | CodePointSet(first.ranges()[0].first, last.ranges()[0].first);
    }
    return negated ? ~all : all;
  }

  // One character, or a class escape such as \d.
  CodePointSet characters(bool wide) {
    const bool escaped = take("\\");
    if (rest.empty()) fail<Unsupported>("it ends too early");
    int code = take_code_point(rest);
    if (escaped && code < 0x80 && std::isalnum(code)) {
      const char name = char(std::tolower(code));
      if (std::string_view("dwsp").find(name) != std::string_view::npos)
        return name == code ? named_class(name, wide) : ~named_class(name, !wide);
      code = escaped_code(char(code));
    }
    return {code, code};
  }

  int escaped_code(char name) {
    constexpr std::string_view kControls = "tnvfr";  // in the order of their codes
    if (const size_t at = kControls.find(name); at != std::string_view::npos) return '\t' + int(at);
    std::optional<int> code;
    if (name == 'x' || name == 'u') code = take_hex(name == 'x' ? 2 : 4);
    if (!code) fail<Unsupported>("it uses \\{}", name);
    if (*code >= kFirstSurrogate && *code <= kLastSurrogate) fail<Unsupported>("it names a surrogate");
    return *code;
  }

  CodePointSet named_class(char name, bool wide) {
    if (name == 'd') return wide ? unicode_category("Nd") : CodePointSet('0', '9');
    if (name == 'w' && wide)
      return unicode_category("L") | unicode_category("N") | unicode_category("Mn") | unicode_category("Pc");
    if (name == 'w') return CodePointSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
    if (name == 's') {
      const CodePointSet agreed({{'\t', '\r'},
                                 {' ', ' '},
                                 {0xA0, 0xA0},
                                 {0x1680, 0x1680},
                                 {0x2000, 0x200A},
                                 {0x2028, 0x2029},
                                 {0x202F, 0x202F},
                                 {0x205F, 0x205F},
                                 {0x3000, 0x3000}});
      return wide ? agreed | CodePointSet({{0x1C, 0x1F}, {0x85, 0x85}, {0x180E, 0x180E}, {0xFEFF, 0xFEFF}}) : agreed;
    }
    const std::string_view category = take("{") ? take_while([](char c) { return c != '}'; }) : "";
    CodePointSet set = unicode_category(category);
    if (category.empty() || !take("}") || set.empty())
      fail<Unsupported>("\\p takes only general categories, as in \\p{{Lu}}");
    return set;
  }

  Terms& terms_;
};

}  // namespace ix::gbnf
