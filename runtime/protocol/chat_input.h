// The request of OpenAI's /v1/chat/completions: its messages and its tools.
#pragma once

#include <set>
#include <string>

#include "runtime/protocol/messages.h"
#include "runtime/protocol/tool_input.h"

namespace ix {

// A tool, a tool call and a tool_choice all keep their details in the member that their `type` names.
inline Field chat_tool_details(const Field& tool) {
  const std::string type = tool["type"].is("") ? "function" : tool["type"].text_or("function");
  if (type != "function" && type != "custom") refuse_unknown_type(tool["type"]);
  return tool[type];
}

inline void read_assistant_message(const Field& message, Messages& messages) {
  // Some clients send the same reasoning under two names, or as a part of the content too.
  for (const char* name : {"reasoning_content", "reasoning", "reasoning_text", "thinking"})
    if (message[name].is_text() && !messages.has_reasoning()) messages.add_reasoning(message[name].text());
  if (message["reasoning_details"].is_list() && !messages.has_reasoning())
    message["reasoning_details"].each(
        [&](const Field& detail) { messages.add_reasoning((detail["text"] | detail["summary"]).text_or("")); });
  messages.add_content(message["refusal"]);
  message["tool_calls"].each([&](const Field& call) {
    const std::string id = call["id"].text_or("");
    const Field details = chat_tool_details(call);
    if (call["type"].is("custom")) {
      messages.add_tool_call(id, details["name"].text(), custom_arguments(details["input"]));
    } else {
      messages.add_tool_call(id, details["name"].text(), details["arguments"]);
    }
  });
  // The older form of a call has no id, and its result names the function.
  if (const Field call = message["function_call"]; !call.is_empty())
    messages.add_tool_call(call["name"].text(), call["name"].text(), call["arguments"]);
}

inline void read_chat_messages(const Field& list, ApiTask& task) {
  Messages messages(task);
  list.each([&](const Field& message) {
    const Field role = message["role"];
    if (!role.is("assistant") && !message["tool_calls"].is_empty())
      message["tool_calls"].refuse("can only be in a message from the assistant");
    if (role.is("tool") || role.is("function")) {
      const std::string name = (message["name"] | message["tool_name"]).text_or("");
      const std::string id = message["tool_call_id"].text_or(role.is("function") ? name : "");
      messages.add_tool_result(id, text_member(message, "content"), message["is_error"].flag(), name);
      return messages.add_images(message["images"], "tool");
    }
    const bool has_calls = !message["tool_calls"].is_empty();
    messages.add(role, has_calls ? message["content"] : text_member(message, "content"), message["name"]);
    messages.add_images(message["images"], ascii_lowercase(role.text()));
    if (!message["audio"].is_empty()) messages.add_non_text(message["audio"], "an attachment");
    if (ascii_lowercase(role.text()) == "assistant") read_assistant_message(message, messages);
  });
  task.messages = messages.finish(list, task.may_continue);
}

// Returns the names of the custom tools, whose calls have another form.
inline std::set<std::string> read_chat_tools(const Field& tools, ApiTask& task) {
  std::set<std::string> custom;
  tools.each([&](const Field& tool) {
    const Field details = chat_tool_details(tool);
    const std::string& name = details["name"].name();
    if (tool["type"].is("custom")) {
      add_custom_tool(name, details, task);
      custom.insert(name);
    } else {
      add_function(name, details, details["parameters"], task);
    }
  });
  return custom;
}

inline void read_chat_tool_choice(const Field& choice, ApiTask& task) {
  if (!choice.is_object()) return task.set_tool_choice(choice);
  const Field allowed = choice["allowed_tools"];
  if (!allowed) return task.force_call(chat_tool_details(choice)["name"].text());
  task.set_tool_choice(allowed["mode"]);
  std::set<std::string> names;
  allowed["tools"].each([&](const Field& tool) { names.insert(chat_tool_details(tool)["name"].text()); });
  task.allow_only(std::move(names), allowed["tools"]);
}

}  // namespace ix
