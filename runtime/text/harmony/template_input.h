// What gpt-oss's template wants otherwise than the rest.
#pragma once

#include <string>
#include <string_view>

#include "runtime/text/harmony/reader.h"
#include "runtime/text/message_fitter.h"

namespace ix::harmony {

// The template refuses an answer that quotes a header. kOwnTag hides it, and is dropped where no tag follows.
inline void hide_quoted_headers(Json& value) {
  if (!value.is_string()) return;
  auto& text = value.get_ref<std::string&>();
  std::string hidden;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with("analysis<|message|>") || rest.starts_with("final<|message|>")) hidden += kOwnTag;
    hidden += text[at];
  }
  text = std::move(hidden);
}

// Thinking has another key, and a message with calls has room for only one text. An earlier answer must not have that
// key at all: Unsloth's template would then show the answer itself as thinking.
inline void fit_answer(Json& message, bool is_continued) {
  Json thinking = json_member(message, "reasoning_content");
  const bool has_calls = message.contains("tool_calls");
  if (!is_nothing(thinking) && has_calls) append_content(thinking, std::exchange(message["content"], ""), "\n\n");
  if (!is_nothing(thinking) && (has_calls || is_continued)) message["thinking"] = std::move(thinking);
  for (const char* key : {"content", "thinking"})
    if (message.contains(key)) hide_quoted_headers(message[key]);
}

// The template takes the default of a list of choices for a string.
inline void fit_parameter(Json& schema) {
  const bool has_choices = schema.contains("enum") || schema.contains("oneOf");
  if (has_choices && schema.contains("default") && !schema["default"].is_string())
    schema["default"] = spaced_json(schema["default"]);
}

// `variables` are all that the template gets, after the MessageFitter.
inline void fit_template_input(Json& variables) {
  const bool ends_in_answer = variables["add_generation_prompt"] == false;
  Json& messages = variables["messages"];
  for (Json& message : messages)
    if (has_role(message, "assistant")) fit_answer(message, ends_in_answer && &message == &messages.back());
  for (Json& tool : variables["tools"])
    for (Json& schema : tool["function"]["parameters"]["properties"]) fit_parameter(schema);
  // It has no switch for thinking, so the model is told what comes nearest.
  if (json_member(variables, "enable_thinking") == false && !variables.contains("reasoning_effort"))
    variables["reasoning_effort"] = "low";
}

}  // namespace ix::harmony
