// What a chat template can render. CapabilityProbe finds it out, and MessageAdapter makes up for what is missing.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "runtime/text/reasoning_parser.h"
#include "runtime/text/text_run.h"
#include "runtime/text/tools/definitions.h"

namespace ix {

// The id of a tool call in a syntax that counts calls, as Kimi's does.
inline std::string counted_id(std::string_view name, size_t earlier_calls) {
  return fmt::format("functions.{}:{}", name, earlier_calls);
}

// Where a template looks for the reasoning of an earlier assistant message.
enum class ReasoningPlace {
  ReasoningContent,  // message.reasoning_content, or nowhere
  Thinking,          // message.thinking
  Reasoning,         // message.reasoning
  ContentPart,       // {"type": "thinking", "thinking": "..."}, as in Mistral's
  ContentText,       // in the content between the tags, as the model wrote it
};

// Moves a message's reasoning from reasoning_content to `place`.
inline void move_reasoning(Json& message, ReasoningPlace place, const ReasoningTags& tags) {
  const Json reasoning = json_member(message, "reasoning_content");
  const Json content = json_member(message, "content");
  const bool has_reasoning = reasoning.is_string() && !reasoning.get_ref<const std::string&>().empty();
  if (place == ReasoningPlace::ReasoningContent || !has_reasoning) return;
  message.erase("reasoning_content");
  if (place == ReasoningPlace::Thinking) {
    message["thinking"] = reasoning;
  } else if (place == ReasoningPlace::Reasoning) {
    message["reasoning"] = reasoning;
  } else if (place == ReasoningPlace::ContentPart) {
    Json& parts = message["content"];
    if (content.is_string()) parts = Json::array({{{"type", "text"}, {"text", content}}});
    if (!parts.is_array()) parts = Json::array();
    parts.insert(parts.begin(), Json{{"type", "thinking"}, {"thinking", reasoning}});
  } else if (content.is_string()) {
    message["content"] = fmt::format("{0}{1}{2}{0}{3}{4}", kTrustMark, tags.opening(), reasoning.get<std::string>(),
                                     tags.close, content.get<std::string>());
  }
}

struct TemplateCapabilities {
  bool accepts_null_tools = true;        // else `tools` must be an empty list when there are none
  bool supports_system_role = true;      // a system message at the start
  bool supports_late_system = true;      // a system message anywhere else, shown in its place
  bool supports_repeated_roles = true;   // else user and assistant must alternate
  bool supports_assistant_first = true;  // an assistant message before any user's
  bool supports_no_user = true;          // a conversation with no user message
  bool supports_empty_assistant = true;
  std::set<std::string> roles_with_name = {};  // the roles whose messages it shows with their `name`
  ReasoningPlace reasoning_place = ReasoningPlace::ReasoningContent;

  bool supports_tools = false;         // it lists the tools' definitions
  bool supports_tool_calls = false;    // it renders results, and calls that parse back; most below depend on that
  bool takes_object_arguments = true;  // else it needs JSON in a string
  bool supports_parallel_tool_calls = true;
  bool supports_content_with_tool_calls = true;  // else it shows only the content of a message that has both
  bool accepts_any_call_id = true;               // else an id is nine letters and digits
  bool restarts_call_count = false;              // it counts calls itself, and from 0 in each message
  bool supports_orphan_results = false;          // a tool result that follows no call
  bool supports_user_after_result = true;        // with no assistant message in between
};

}  // namespace ix
