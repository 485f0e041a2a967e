// Checks the tool call parser's assumptions about unpaired tags against the tag counts of the whole output.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "core/strings.h"
#include "runtime/text/tools/tool_call_syntax.h"

namespace ix {

// Tags in values are not escaped, so one misplaced tag looks like a tag that was forgotten here and another that was
// quoted there. Counting the tags outside all values tells them apart: a forgotten tag leaves its pair unbalanced, and
// a quoted one does not.
class TagBalance {
 public:
  explicit TagBalance(const ToolCallSyntax& syntax)
      : tags_(syntax.parameter.empty() ? &syntax.pairs : &syntax.xml.tags) {}

  void add_outside_values(std::string_view text) {
    if (!tags_->empty()) markup_ += text;
  }

  // `head` has just been added.
  void begin_call(std::string_view head) { call_start_ = markup_.size() - std::min(markup_.size(), head.size()); }

  // Whether the newest call directly follows a value or a name that belongs to no call, so that its head is misplaced.
  [[nodiscard]] bool starts_within_another() const {
    const std::string_view before = without_trailing_blanks(std::string_view(markup_).substr(0, call_start_));
    if (before.size() <= call_end_ || !before.ends_with('>')) return false;
    const std::string_view last_tag = before.substr(std::min(before.rfind('<'), before.size()));
    return last_tag == (*tags_)[XmlSyntax::kValue].close || last_tag.starts_with((*tags_)[XmlSyntax::kCall].open);
  }

  void note_forgotten_value_end() { forgotten_.insert(XmlSyntax::kValue); }

  // A value may have swallowed another's tags, so the counts prove nothing.
  void note_ambiguous_value() { is_unreliable_ = true; }

  // An unpaired tag in a value is assumed to be quoted.
  void note_value(std::string_view value) {
    for (size_t pair = 0; pair < tags_->size(); ++pair)
      if (unclosed(value, pair) != 0) quoted_.insert(pair);
  }

  void end_xml_call() {
    call_end_ = markup_.size();
    if (markup_.find((*tags_)[XmlSyntax::kCall].close, call_start_) == std::string::npos)
      forgotten_.insert(XmlSyntax::kCall);
  }

  [[nodiscard]] bool has_assumptions() const { return !forgotten_.empty() || !quoted_.empty(); }

  [[nodiscard]] bool confirms_assumptions() const {
    return !is_unreliable_ &&
           std::ranges::all_of(forgotten_, [&](size_t pair) { return unclosed(markup_, pair) > 0; }) &&
           std::ranges::all_of(quoted_, [&](size_t pair) { return unclosed(markup_, pair) == 0; });
  }

 private:
  static int count(std::string_view text, std::string_view tag) {
    int found = 0;
    for (size_t at = text.find(tag); at != std::string_view::npos; at = text.find(tag, at + 1)) ++found;
    return found;
  }

  [[nodiscard]] int unclosed(std::string_view text, size_t pair) const {
    return count(text, (*tags_)[pair].open) - count(text, (*tags_)[pair].close);
  }

  const std::vector<TagPair>* tags_;
  std::string markup_;  // the output without its values
  size_t call_start_ = 0;
  size_t call_end_ = 0;  // of the last complete call
  bool is_unreliable_ = false;
  std::set<size_t> forgotten_;  // pairs whose closing tag is assumed to be forgotten
  std::set<size_t> quoted_;     // pairs of which a value is assumed to quote one half
};

}  // namespace ix
