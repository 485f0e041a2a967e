// Converts the parameters of an XML tool call (Qwen3-Coder, GLM, DSML and others) to JSON arguments as they stream in.
#pragma once

#include <array>
#include <cassert>
#include <cstring>
#include <set>
#include <string>
#include <string_view>

#include "runtime/text/tools/delta_writer.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/tag_balance.h"
#include "runtime/text/tools/xml_value.h"

namespace ix {

// A value is raw text. It may quote tags, even whole calls, and the model may forget the tag that ends it.
class XmlArguments {
 public:
  enum class Status { NeedsText, Reading, Done, Malformed };

  XmlArguments(const ToolCallSyntax& syntax, DeltaWriter& out, TagBalance& balance)
      : syntax_(syntax), out_(out), balance_(balance) {}

  // `parameters` is the tool's schema, and outlives the call.
  void begin(const Json& parameters) {
    parameters_ = &parameters;
    declared_ = declared_properties(parameters);
    seen_.clear();
    in_value_ = false;
    is_ambiguous_ = balance_.starts_within_another();
  }

  [[nodiscard]] bool in_value() const { return in_value_; }

  // Consumes what it can decide on from the start of `rest`, which must not be empty.
  Status step(std::string_view& rest, bool final) {
    if (!in_value_) return read_start(rest, final);
    const Match tag = any_tag_.search(rest, final);
    add(take(rest, tag.begin));
    return tag.kind == Match::Kind::Full ? read_tag(rest, tag.text, final) : Status::NeedsText;
  }

  void close() {
    out_.add_arguments(seen_.empty() ? "{}" : "}");
    if (is_ambiguous_) out_.invalidate();
  }

 private:
  using Match = StreamPattern::Match;

  struct Value {
    XmlValue json = {};
    std::string text = {};
    bool follows_unclosed = false;      // the value before it had no closing tag
    std::array<int, 3> open_tags = {};  // for each pair, how many the text has opened and not closed
    int mentions = 0;  // opening value tags in mid-line, which are likely prose and need no closing tag
  };

  static std::string_view take(std::string_view& rest, size_t size) {
    const std::string_view text = rest.substr(0, size);
    rest.remove_prefix(size);
    return text;
  }

  // A line break before a tag may belong to the syntax, so it is held back with it.
  static std::string pattern_of_tags(const XmlSyntax& xml) {
    std::string pattern = R"(\n?(?:(?!))";
    for (const auto& [open, close] : xml.tags) pattern += fmt::format("|{}|{}", open, close);
    return pattern + ')';
  }

  Status read_start(std::string_view& rest, bool final) {
    const Match start = start_.at_start(rest, final);
    const bool ends_in_whitespace = final && without_trailing_blanks(rest).empty();
    if (start.kind == Match::Kind::Partial || ends_in_whitespace) return Status::NeedsText;
    const std::string name(start.captured);
    if (start.kind == Match::Kind::None || seen_.contains(name)) return Status::Malformed;
    balance_.add_outside_values(take(rest, start.text.size()));
    if (name.empty()) {
      close();
      return Status::Done;
    }
    out_.add_arguments(fmt::format("{}\"{}\": ", seen_.empty() ? "{" : ", ", json_escaped(name)));
    value_ = {.json = XmlValue(*parameters_, name), .follows_unclosed = !seen_.empty() && was_unclosed_};
    if (start.text.ends_with(R"(string="true">)")) value_.json.declare_string(true);
    if (start.text.ends_with(R"(string="false">)")) value_.json.declare_string(false);
    seen_.insert(name);
    in_value_ = true;
    return Status::Reading;
  }

  // Decides whether `tag`, at the start of `rest`, ends the value or is quoted in it. It may start with a line break.
  Status read_tag(std::string_view& rest, std::string_view tag, bool final) {
    assert(in_value_ && rest.starts_with(tag));
    const Match end = end_.at_start(rest, final);
    const Match unclosed_end = unclosed_end_.at_start(rest, final);
    const Match stray_end = stray_end_.at_start(rest, final);
    const Match start = start_.at_start(rest, final);
    for (const Match* match : {&end, &unclosed_end, &stray_end, &start})
      if (match->kind == Match::Kind::Partial) return Status::NeedsText;

    const bool in_quoted_value = value_.open_tags[XmlSyntax::kValue] > 0;
    const bool in_any_quote = value_.open_tags != Value().open_tags;
    if (end.kind == Match::Kind::Full && !in_quoted_value) {
      balance_.add_outside_values(take(rest, end.text.size()));
      end_value(false);
    } else if (!in_any_quote && (unclosed_end.kind == Match::Kind::Full || may_come_next(start.captured))) {
      // The closing tag was forgotten. But after a space or a quote, as in a grep pattern, the tag may be quoted.
      const bool starts_line = tag.starts_with('\n') || at_line_start();
      is_ambiguous_ |= !starts_line && !value_.text.empty() && std::strchr(" '\"`", value_.text.back()) != nullptr;
      if (tag.starts_with('\n')) skip_line_break(rest);
      end_value(true);
    } else if (!start.captured.empty()) {
      // The value quotes a parameter's opening tag.
      const bool needs_end = start.text.starts_with('\n') || at_line_start() || may_come_next(start.captured);
      int& count = needs_end ? value_.open_tags[XmlSyntax::kValue] : value_.mentions;
      ++count;
      add(take(rest, start.text.size()));
    } else {
      // Either the next value's opening tag was forgotten, or this one quotes half of a pair.
      is_ambiguous_ |= stray_end.kind == Match::Kind::Full && !in_quoted_value && value_.mentions == 0;
      if (tag.starts_with('\n')) tag = tag.substr(0, 1);
      count_quoted(tag);
      add(take(rest, tag.size()));
    }
    return Status::Reading;
  }

  [[nodiscard]] bool may_come_next(std::string_view name) const {
    const std::string key(name);
    return !key.empty() && !seen_.contains(key) && (declared_.empty() || declared_.contains(key));
  }

  // Drops the line break before a forgotten closing tag. In Qwen's syntax it always belongs to the tag, and in
  // GLM-4.7's never. The others put one after the tag. If that was forgotten too, this one may end a multi-line value.
  void skip_line_break(std::string_view& rest) {
    take(rest, 1);
    if (syntax_.parameter.find("$A\n") != std::string_view::npos) return;
    is_ambiguous_ |= !syntax_.parameter.ends_with('\n') || value_.text.find('\n') != std::string::npos;
  }

  [[nodiscard]] bool at_line_start() const {
    const size_t last = value_.text.find_last_not_of(" \t");
    return last != std::string::npos && value_.text[last] == '\n';
  }

  void count_quoted(std::string_view tag) {
    for (size_t pair = 0; pair < syntax_.xml.tags.size(); ++pair) {
      const auto& [open, close] = syntax_.xml.tags[pair];
      int& quoted = value_.open_tags[pair];
      int& opened = pair == XmlSyntax::kValue ? value_.mentions : quoted;
      if (tag == open) ++opened;
      if (tag != close) continue;
      if (quoted > 0) {
        --quoted;
      } else if (pair == XmlSyntax::kValue && value_.mentions > 0) {
        --value_.mentions;
      }
    }
  }

  void add(std::string_view text) {
    value_.text += text;
    out_.add_arguments(value_.json.push(text));
  }

  void end_value(bool is_unclosed) {
    out_.add_arguments(value_.json.finish());
    balance_.note_value(value_.text);
    if (is_unclosed) balance_.note_forgotten_value_end();
    // A last line break may belong to the value or to the forgotten tag, and an empty value may be a misplaced tag.
    is_ambiguous_ |= is_unclosed && value_.text.ends_with('\n');
    is_ambiguous_ |= value_.text.empty() && (is_unclosed || value_.follows_unclosed);
    // The message may have ended inside the value.
    is_ambiguous_ |= syntax_.harmony != nullptr && value_.text.find(syntax_.harmony->end) != std::string::npos;
    // The first closing tag inside the value may have been meant to end it.
    const auto& [open, close] = syntax_.xml.tags[XmlSyntax::kValue];
    if (const size_t first_close = value_.text.find(close); first_close != std::string::npos) {
      const size_t first_open = value_.text.find(open);
      is_ambiguous_ |= is_unclosed || (first_open != std::string::npos && first_close < first_open);
    }
    if (is_ambiguous_) balance_.note_ambiguous_value();
    was_unclosed_ = is_unclosed;
    in_value_ = false;
  }

  const ToolCallSyntax& syntax_;
  DeltaWriter& out_;
  TagBalance& balance_;
  StreamPattern any_tag_{pattern_of_tags(syntax_.xml)};
  StreamPattern start_{syntax_.xml.start};
  StreamPattern end_{syntax_.xml.end};
  StreamPattern unclosed_end_{syntax_.xml.unclosed_end};
  StreamPattern stray_end_{syntax_.xml.stray_end};

  const Json* parameters_ = nullptr;
  std::set<std::string> declared_;
  std::set<std::string> seen_;
  Value value_;
  bool in_value_ = false;
  bool was_unclosed_ = false;
  bool is_ambiguous_ = false;
};

}  // namespace ix
