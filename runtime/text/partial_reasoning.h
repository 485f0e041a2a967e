// Reasoning at the start of a final assistant message that the model is to continue.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/harmony/variant.h"
#include "runtime/text/reasoning_parser.h"
#include "runtime/text/template/message.h"

namespace ix {

// A chat template would close such reasoning, or put an empty reasoning block before it. So the prompt is rendered
// without the message, and this is appended as if the model had generated it.
struct PartialReasoning {
  std::string reasoning;                    // all that follows the opening tag
  std::optional<std::string> content = {};  // all that follows the closing tag, if there is one

  // Accepts the model's own tags, <think> tags, or the reasoning_content of a message that has no content.
  static std::optional<PartialReasoning> of(const Json& message, const ReasoningTags& own_tags) {
    const Json& body = json_member(message, "content");
    const Json& field = json_member(message, "reasoning_content");
    if (is_null_or_empty(body) && field.is_string() && !is_null_or_empty(field))
      return PartialReasoning{std::string(own_tags.before_close) + field.get<std::string>()};
    if (!body.is_string() || !is_null_or_empty(field)) return std::nullopt;
    std::string_view text = trim_left(body.get_ref<const std::string&>());
    for (const ReasoningTags& tags : {own_tags, ReasoningTags()}) {
      if (!text.starts_with(tags.opening())) continue;
      text.remove_prefix(tags.opening().size());
      const size_t end = text.find(tags.close);
      if (end == std::string_view::npos) return PartialReasoning{std::string(text)};
      return PartialReasoning{std::string(text.substr(0, end)), std::string(text.substr(end + tags.close.size()))};
    }
    return std::nullopt;
  }

  // `prompt` ends with the generation prompt. Only the tags are trusted, that is, tokenized as special tokens.
  void append_to(std::vector<TextRun>& prompt, const ReasoningTags& tags, const harmony::Variant* variant) const {
    const auto add = [&](std::string_view text, bool trusted) {
      if (!text.empty()) prompt.push_back({std::string(text), trusted});
    };
    if (variant != nullptr) {
      add(variant->reasoning_header, true);
      add(trim_left(reasoning), false);
      if (!content) return;
      add(variant->next_message().append(variant->content_header), true);
      add(trim_left(*content), false);
      return;
    }
    if (!tags.left_open(prompt)) add(std::string(tags.before_open) + tags.opening(), true);
    const bool has_line_break = prompt.back().text.ends_with('\n') && reasoning.starts_with('\n');
    add(std::string_view(reasoning).substr(has_line_break ? 1 : 0), false);
    if (!content) return;
    add(tags.close, true);
    add(*content, false);
  }

 private:
  static std::string_view trim_left(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
  }
};

}  // namespace ix
