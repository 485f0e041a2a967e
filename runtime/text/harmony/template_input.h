// Adapts messages and tools to the quirks of the chat templates of gpt-oss and Muse.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/harmony/variant.h"
#include "runtime/text/template/message.h"
#include "runtime/text/text_run.h"

namespace ix::harmony {

// gpt-oss's template rejects a message that quotes a header. A kTrustMark breaks the match, and is dropped after
// rendering.
inline void hide_quoted_headers(Json& value) {
  if (!value.is_string()) return;
  auto& text = value.get_ref<std::string&>();
  std::string hidden;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with("analysis<|message|>") || rest.starts_with("final<|message|>")) hidden += kTrustMark;
    hidden += text[at];
  }
  text = std::move(hidden);
}

// gpt-oss's template wants reasoning under "thinking", and rejects a message that has tool calls, reasoning and
// content. An earlier message must not have that key at all: Unsloth's template would then render its content as
// reasoning.
inline void adapt_assistant_message(Json& message, bool is_continued) {
  Json reasoning = json_member(message, "reasoning_content");
  const bool has_calls = message.contains("tool_calls");
  if (!is_null_or_empty(reasoning) && has_calls)
    append_content(reasoning, std::exchange(message["content"], ""), "\n\n");
  if (!is_null_or_empty(reasoning) && (has_calls || is_continued)) message["thinking"] = std::move(reasoning);
  for (const char* key : {"content", "thinking"})
    if (message.contains(key)) hide_quoted_headers(message[key]);
}

// gpt-oss's template assumes that the default of an `enum` or `oneOf` is a string.
inline void adapt_parameter(Json& schema) {
  const bool has_choices = schema.contains("enum") || schema.contains("oneOf");
  if (has_choices && schema.contains("default") && !schema["default"].is_string())
    schema["default"] = spaced_json(schema["default"]);
}

inline void adapt_for_gpt_oss(Json& variables) {
  const bool continues_last_message = variables["add_generation_prompt"] == false;
  Json& messages = variables["messages"];
  for (Json& message : messages)
    if (has_role(message, "assistant"))
      adapt_assistant_message(message, continues_last_message && &message == &messages.back());
  for (Json& tool : variables["tools"])
    for (Json& schema : tool["function"]["parameters"]["properties"]) adapt_parameter(schema);
}

// Muse's template drops the content of a message that has tool calls, and rejects arguments that are not an object. So
// the content and each call become messages of their own, as the model wrote them.
inline void split_muse_message(Json message, Json& out) {
  Json calls = std::move(message["tool_calls"]);
  message.erase("tool_calls");
  if (!is_null_or_empty(json_member(message, "content"))) {
    message["end_turn"] = false;
    out.push_back(std::exchange(message, {{"role", "assistant"}}));
  }
  for (const Json& call : calls) {
    const Json& function = json_member(call, "function");
    const Json& arguments = json_member(function, "arguments");
    if (arguments.is_object()) {
      message["tool_calls"] = Json::array({call});
    } else {
      message["recipient"] = json_member(function, "name");
      message["content"] = arguments.is_string() ? arguments : Json(spaced_json(arguments));
      message["end_turn"] = &call == &calls.back();
    }
    out.push_back(std::exchange(message, {{"role", "assistant"}}));
  }
}

inline void adapt_for_muse(Json& variables) {
  Json split = Json::array();
  for (Json& message : variables["messages"]) {
    if (message.contains("tool_calls")) {
      split_muse_message(std::move(message), split);
    } else {
      split.push_back(std::move(message));
    }
  }
  variables["messages"] = std::move(split);
}

// `variables` are all the template's variables, after the adaptations that every template gets.
inline void adapt_template_input(const Variant& variant, Json& variables) {
  if (&variant == &kGptOss) adapt_for_gpt_oss(variables);
  if (&variant == &kMuse) adapt_for_muse(variables);
  // The templates cannot turn reasoning off, so the lowest effort stands in for that.
  if (json_member(variables, "enable_thinking") == false && !variables.contains(variant.effort_variable))
    variables[variant.effort_variable] = "low";
}

}  // namespace ix::harmony
