// Thinking at the start of an answer that the model is to go on with.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/harmony/reader.h"
#include "runtime/text/message_fitter.h"
#include "runtime/text/thinking.h"

namespace ix {

// A template would close such thinking, or put an empty thought before it. So the prompt is rendered without this
// message, and goes on as if the model had written it.
struct BegunThought {
  std::string thinking;                    // all that follows the opening tag
  std::optional<std::string> answer = {};  // all that follows the closing tag, if there is one

  // The thinking is in the model's own tags or in <think>, or it is the reasoning_content of a message with no text.
  static std::optional<BegunThought> of(const Json& message, const ThinkingTags& own_tags) {
    const Json& content = json_member(message, "content");
    const Json& reasoning = json_member(message, "reasoning_content");
    if (is_nothing(content) && reasoning.is_string() && !is_nothing(reasoning))
      return BegunThought{std::string(own_tags.before_close) + reasoning.get<std::string>()};
    if (!content.is_string() || !is_nothing(reasoning)) return std::nullopt;
    std::string_view text = content.get_ref<const std::string&>();
    text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
    for (const ThinkingTags& tags : {own_tags, ThinkingTags()}) {
      if (!text.starts_with(tags.opening())) continue;
      text.remove_prefix(tags.opening().size());
      const size_t end = text.find(tags.close);
      if (end == std::string_view::npos) return BegunThought{std::string(text)};
      return BegunThought{std::string(text.substr(0, end)), std::string(text.substr(end + tags.close.size()))};
    }
    return std::nullopt;
  }

  // `prompt` ends where the model's answer begins.
  void append_to(std::vector<TextSpan>& prompt, const ThinkingTags& tags, bool is_harmony) const {
    const auto add = [&](std::string_view text, bool trusted) {
      if (!text.empty()) prompt.push_back({std::string(text), trusted});
    };
    if (is_harmony) {
      add(harmony::kThinkingHeader, true);
      add(without_leading_blanks(thinking), false);
      if (answer) add(fmt::format("{}{}{}", harmony::kEnd, harmony::kAssistant, harmony::kTextHeader), true);
      if (answer) add(without_leading_blanks(*answer), false);
      return;
    }
    if (!tags.left_open(prompt)) add(std::string(tags.before_open) + tags.opening(), true);
    const bool has_line_break = prompt.back().text.ends_with('\n') && thinking.starts_with('\n');
    add(std::string_view(thinking).substr(has_line_break ? 1 : 0), false);
    if (answer) add(tags.close, true);
    if (answer) add(*answer, false);
  }

 private:
  static std::string_view without_leading_blanks(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
  }
};

}  // namespace ix
