// Reads the parameters of an XML call into JSON.
#pragma once

#include <array>
#include <cstring>
#include <set>
#include <string>
#include <string_view>

#include "runtime/text/tools/part_writer.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/tag_ledger.h"
#include "runtime/text/tools/xml_value.h"

namespace ix {

// A value is raw text. It may quote tags, even whole calls, and the model may forget the tag that ends it.
class XmlArguments {
 public:
  enum class Status { NeedsText, Reading, Done, Broken };

  XmlArguments(const ToolSyntax& syntax, PartWriter& out, TagLedger& ledger)
      : syntax_(syntax), out_(out), ledger_(ledger) {}

  // `parameters` is the tool's schema, and outlives the call.
  void begin(const Json& parameters) {
    parameters_ = &parameters;
    declared_ = declared_properties(parameters);
    seen_.clear();
    in_value_ = false;
    is_ambiguous_ = ledger_.starts_within_another();
  }

  [[nodiscard]] bool in_value() const { return in_value_; }

  // Takes what it can decide from the start of `rest`, which is not empty.
  Status step(std::string_view& rest, bool final) {
    if (!in_value_) return read_start(rest, final);
    const Match tag = any_tag_.search(rest, final);
    add(take(rest, tag.begin));
    return tag.kind == Match::Kind::Whole ? read_tag(rest, tag.text, final) : Status::NeedsText;
  }

  void close() {
    out_.add_arguments(seen_.empty() ? "{}" : "}");
    if (is_ambiguous_) out_.spoil();
  }

 private:
  using Match = StreamPattern::Match;

  struct Value {
    XmlValue json = {};
    std::string text = {};
    bool follows_unclosed = false;      // the value before it had no closing tag
    std::array<int, 3> open_tags = {};  // for each pair, how many the text has opened and not closed
    int mentions = 0;                   // opening tags of values that start no line, and may well stay unclosed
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
    const bool ends_in_blanks = final && without_trailing_blanks(rest).empty();
    if (start.kind == Match::Kind::Undecided || ends_in_blanks) return Status::NeedsText;
    const std::string name(start.captured);
    if (start.kind == Match::Kind::None || seen_.contains(name)) return Status::Broken;
    ledger_.add_outside_values(take(rest, start.text.size()));
    if (name.empty()) {
      close();
      return Status::Done;
    }
    out_.add_arguments(fmt::format("{}\"{}\": ", seen_.empty() ? "{" : ", ", json_escaped(name)));
    value_ = {.json = XmlValue(*parameters_, name), .follows_unclosed = !seen_.empty() && was_unclosed_};
    seen_.insert(name);
    in_value_ = true;
    return Status::Reading;
  }

  // `rest` starts with `tag`, which may start with a line break.
  Status read_tag(std::string_view& rest, std::string_view tag, bool final) {
    const Match end = end_.at_start(rest, final);
    const Match unclosed_end = unclosed_end_.at_start(rest, final);
    const Match stray_end = stray_end_.at_start(rest, final);
    const Match start = start_.at_start(rest, final);
    for (const Match* match : {&end, &unclosed_end, &stray_end, &start})
      if (match->kind == Match::Kind::Undecided) return Status::NeedsText;

    const bool in_quoted_value = value_.open_tags[XmlSyntax::kValue] > 0;
    const bool in_any_quote = value_.open_tags != Value().open_tags;
    if (end.kind == Match::Kind::Whole && !in_quoted_value) {
      ledger_.add_outside_values(take(rest, end.text.size()));
      end_value(false);
    } else if (!in_any_quote && (unclosed_end.kind == Match::Kind::Whole || may_come_next(start.captured))) {
      // After a space or a quotation mark, as in a pattern for grep, the tag may be part of the value.
      const bool starts_line = tag.starts_with('\n') || at_line_start();
      is_ambiguous_ |= !starts_line && !value_.text.empty() && std::strchr(" '\"`", value_.text.back()) != nullptr;
      if (tag.starts_with('\n')) pass_line_break(rest);
      end_value(true);
    } else if (!start.captured.empty()) {
      const bool needs_end = start.text.starts_with('\n') || at_line_start() || may_come_next(start.captured);
      ++(needs_end ? value_.open_tags[XmlSyntax::kValue] : value_.mentions);
      add(take(rest, start.text.size()));
    } else {
      // Either the next value's opening tag was forgotten, or this one quotes half of a pair.
      is_ambiguous_ |= stray_end.kind == Match::Kind::Whole && !in_quoted_value && value_.mentions == 0;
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

  // Before a forgotten closing tag. Qwen's has a line break of its own in front, and GLM-4.7's has none at all. The
  // others have one behind, which may have been forgotten too: then this one would be the end of a file's last line.
  void pass_line_break(std::string_view& rest) {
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
      if (tag == open) ++(pair == XmlSyntax::kValue ? value_.mentions : quoted);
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
    ledger_.note_value(value_.text);
    if (is_unclosed) ledger_.note_forgotten_value_end();
    // A last line break may be the value's or the forgotten tag's, and an empty value may be a tag out of place.
    is_ambiguous_ |= is_unclosed && value_.text.ends_with('\n');
    is_ambiguous_ |= value_.text.empty() && (is_unclosed || value_.follows_unclosed);
    // The first closing tag in the value may have been its own.
    const auto& [open, close] = syntax_.xml.tags[XmlSyntax::kValue];
    if (const size_t first_close = value_.text.find(close); first_close != std::string::npos) {
      const size_t first_open = value_.text.find(open);
      is_ambiguous_ |= is_unclosed || (first_open != std::string::npos && first_close < first_open);
    }
    if (is_ambiguous_) ledger_.note_ambiguous_value();
    was_unclosed_ = is_unclosed;
    in_value_ = false;
  }

  const ToolSyntax& syntax_;
  PartWriter& out_;
  TagLedger& ledger_;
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
