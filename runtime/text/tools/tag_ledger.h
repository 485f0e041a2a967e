// Checks the guesses that reading calls takes against the tags of the whole answer.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "runtime/text/tools/syntax.h"

namespace ix {

// Tags in values are not escaped, so a tag in the wrong place looks like one that was forgotten here and quoted there.
// The difference shows in the count of the tags outside all values: a forgotten one is missing from the answer, and a
// quoted one is missing from nowhere.
class TagLedger {
 public:
  explicit TagLedger(const ToolSyntax& syntax) : tags_(syntax.parameter.empty() ? &syntax.pairs : &syntax.xml.tags) {}

  void add_outside_values(std::string_view text) {
    if (!tags_->empty()) frame_ += text;
  }

  // `head` has just been added.
  void begin_call(std::string_view head) { call_start_ = frame_.size() - std::min(frame_.size(), head.size()); }

  // Whether the newest call directly follows a value or a name that belongs to no call: then its own name is out of
  // place.
  [[nodiscard]] bool starts_within_another() const {
    const std::string_view before = without_trailing_blanks(std::string_view(frame_).substr(0, call_start_));
    if (before.size() <= call_end_ || !before.ends_with('>')) return false;
    const std::string_view last_tag = before.substr(std::min(before.rfind('<'), before.size()));
    return last_tag == (*tags_)[XmlSyntax::kValue].close || last_tag.starts_with((*tags_)[XmlSyntax::kCall].open);
  }

  void note_forgotten_value_end() { forgotten_.insert(XmlSyntax::kValue); }

  // A value has swallowed what may be the tags of another, so the counts say nothing.
  void note_ambiguous_value() { is_unreliable_ = true; }

  // A value whose tags pair up needs no guess.
  void note_value(std::string_view value) {
    for (size_t pair = 0; pair < tags_->size(); ++pair)
      if (unclosed(value, pair) != 0) quoted_.insert(pair);
  }

  void end_xml_call() {
    call_end_ = frame_.size();
    if (frame_.find((*tags_)[XmlSyntax::kCall].close, call_start_) == std::string::npos)
      forgotten_.insert(XmlSyntax::kCall);
  }

  [[nodiscard]] bool has_guesses() const { return !forgotten_.empty() || !quoted_.empty(); }

  [[nodiscard]] bool bears_out_guesses() const {
    return !is_unreliable_ &&
           std::ranges::all_of(forgotten_, [&](size_t pair) { return unclosed(frame_, pair) > 0; }) &&
           std::ranges::all_of(quoted_, [&](size_t pair) { return unclosed(frame_, pair) == 0; });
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
  std::string frame_;  // the answer less its values
  size_t call_start_ = 0;
  size_t call_end_ = 0;  // of the last call that was whole
  bool is_unreliable_ = false;
  std::set<size_t> forgotten_;  // pairs whose closing tag was taken to be left out
  std::set<size_t> quoted_;     // pairs of which a value was taken to quote one half
};

}  // namespace ix
