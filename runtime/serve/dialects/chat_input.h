// The request of OpenAI's /v1/chat/completions: its messages and its tools.
#pragma once

#include <set>
#include <string>

#include "runtime/serve/dialects/tool_input.h"
#include "runtime/serve/messages.h"

namespace ix {

// Of a tool, a call, or a choice of one: the member that its type names, which has its name.
inline Field chat_tool_details(const Field& tool) {
  constexpr struct {
    std::string_view types;
  } kTypes[] = {{"function"}, {"custom"}};
  return tool[std::string(row_for_type(tool, kTypes, "function").types)];
}

inline void read_chat_answer(const Field& message, Messages& messages) {
  // Some clients send the same thinking under two names, or as a part of the content too.
  for (const char* name : {"reasoning_content", "reasoning", "reasoning_text", "thinking"})
    if (message[name].is_text() && !messages.has_thinking()) messages.add_thinking(message[name].text());
  if (message["reasoning_details"].is_list() && !messages.has_thinking())
    message["reasoning_details"].each(
        [&](const Field& detail) { messages.add_thinking((detail["text"] | detail["summary"]).text_or("")); });
  messages.add_content(message["refusal"]);
  message["tool_calls"].each([&](const Field& call) {
    const std::string id = call["id"].text_or("");
    const Field details = chat_tool_details(call);
    if (call["type"].is("custom")) {
      messages.add_call(id, details["name"].text(), custom_arguments(details["input"]));
    } else {
      messages.add_call(id, details["name"].text(), details["arguments"]);
    }
  });
  // The older form of a call has no id, and its result names the function.
  if (const Field call = message["function_call"]; !call.is_empty())
    messages.add_call(call["name"].text(), call["name"].text(), call["arguments"]);
}

inline void read_chat_messages(const Field& list, Task& task) {
  Messages messages;
  list.each([&](const Field& message) {
    const Field role = message["role"];
    if (!role.is("assistant") && !message["tool_calls"].is_empty())
      message["tool_calls"].refuse("can only be in a message from the assistant");
    if (role.is("tool") || role.is("function")) {
      const std::string name = message["name"].text_or("");
      const std::string id = message["tool_call_id"].text_or(role.is("function") ? name : "");
      return messages.add_result(id, text_member(message, "content"), message["is_error"].flag(), name);
    }
    const bool has_calls = !message["tool_calls"].is_empty();
    messages.add(role, has_calls ? message["content"] : text_member(message, "content"), message["name"]);
    if (!message["images"].is_empty()) messages.add_unseen(message["images"], "an image");  // as Ollama takes them
    if (!message["audio"].is_empty()) messages.add_unseen(message["audio"], "an attachment");
    if (role.is("assistant")) read_chat_answer(message, messages);
  });
  task.messages = messages.finish(list, task.may_continue);
}

// Returns the names of the custom ones.
inline std::set<std::string> read_chat_tools(const Field& tools, Task& task) {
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

inline void read_chat_tool_choice(const Field& choice, Task& task) {
  if (!choice.is_object()) return task.set_calls(choice);
  const Field allowed = choice["allowed_tools"];
  if (!allowed) return task.force_call(chat_tool_details(choice)["name"].text());
  task.set_calls(allowed["mode"]);
  std::set<std::string> names;
  allowed["tools"].each([&](const Field& tool) { names.insert(chat_tool_details(tool)["name"].text()); });
  task.allow_only(std::move(names), allowed["tools"]);
}

}  // namespace ix
