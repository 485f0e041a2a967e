// The request of OpenAI's /v1/responses: its items and its kinds of tools. Nothing is stored, so history comes whole.
#pragma once

#include <map>

#include "runtime/serve/messages.h"
#include "runtime/serve/task.h"

namespace ix {

// A model knows only functions with plain names. A custom tool becomes one whose single argument is its input.
class ResponsesTools {
 public:
  struct Tool {
    std::string space, name;
    bool custom = false;
  };

  static std::string plain_name(const std::string& space, const std::string& name) {
    return space.empty() || space.ends_with('_') ? space + name : space + "__" + name;
  }

  // Of a call, or of a tool that tool_choice names.
  static std::string plain_name(const Field& named) {
    return plain_name(named["namespace"].text_or(""), named["name"].text());
  }

  // Other types are hosted tools, which only OpenAI can run.
  void add(const Field& tool, const std::string& space, Task& task) {
    const std::string& type = tool["type"].text();
    if (type == "namespace" && space.empty())
      tool["tools"].each([&](const Field& inner) { add(inner, tool["name"].name(), task); });
    if (type != "function" && type != "custom") return;
    const std::string name = plain_name(space, tool["name"].name());
    std::string description = tool["description"].text_or("");
    Json parameters = tool["parameters"] ? tool["parameters"].object() : Json();
    if (type == "custom") {
      parameters = {{"type", "object"}, {"properties", {{"input", {{"type", "string"}}}}}, {"required", {"input"}}};
      if (const Field grammar = tool["format"]["definition"])
        description += fmt::format("\nThe input follows this grammar:\n{}", grammar.text());
    }
    task.add_tool(name, description, parameters, tool["strict"].flag());
    tools_[name] = {space, tool["name"].text(), type == "custom"};
  }

  [[nodiscard]] Tool find(const std::string& name) const {
    return tools_.contains(name) ? tools_.at(name) : Tool{"", name};
  }

 private:
  std::map<std::string, Tool> tools_;
};

inline void read_item(const Field& item, Messages& messages) {
  const std::string type = item["type"].text_or("message"), id = item["call_id"].text_or("");
  if (type == "item_reference")
    item.refuse("refers to a stored item, and nothing is stored here; send the item itself");
  if (type == "function_call") return messages.add_call(id, ResponsesTools::plain_name(item), item["arguments"]);
  if (type == "custom_tool_call")
    return messages.add_call(id, ResponsesTools::plain_name(item), json_text({{"input", item["input"].text()}}));
  if (type == "function_call_output" || type == "custom_tool_call_output")
    return messages.add_result(id, item["output"]);
  if (type == "reasoning") {
    messages.continue_as("assistant");
    const Field content = item["content"];
    (content && !content.json().empty() ? content : item["summary"]).each([&](const Field& part) {
      messages.add_thinking(part["text"].text_or(""));
    });
  }
  if (type != "message") return;
  if (!item["role"].is("assistant")) return messages.add(item["role"], item["content"]);
  messages.continue_as("assistant");
  messages.add_content(item["content"]);
}

inline ResponsesTools read_responses_request(const Field& body, Task& task) {
  if (body["prompt"]) body["prompt"].refuse("is not supported; give instructions and input");
  Messages messages;
  messages.add_system(body["instructions"]);
  const Field input = body["input"];
  if (input.json().is_string()) {
    messages.begin("user");
    messages.add_part(input);
  } else {
    input.each([&](const Field& item) { read_item(item, messages); });
  }
  task.messages = messages.finish(input);
  task.may_continue = false;

  ResponsesTools tools;
  body["tools"].each([&](const Field& tool) { tools.add(tool, "", task); });
  task.parallel_calls = body["parallel_tool_calls"].flag(true);
  if (const Field choice = body["tool_choice"]; !choice.is_object()) {
    task.set_calls(choice);
  } else if (choice["type"].is("allowed_tools")) {
    task.set_calls(choice["mode"]);
    choice["tools"].each([&](const Field& tool) {
      if (tool["name"]) task.allowed_tools.insert(ResponsesTools::plain_name(tool));
    });
  } else {
    task.force_call(ResponsesTools::plain_name(choice));
  }

  task.set_effort(body["reasoning"]["effort"]);
  task.set_format(body["text"]["format"], body["text"]["format"]);
  body["include"].each([&](const Field& extra) {
    if (extra.is("message.output_text.logprobs")) task.alternatives = 0;
  });
  if (!body["top_logprobs"].is(0)) body["top_logprobs"].read(task.alternatives, 0, kMostAlternatives);
  return tools;
}

}  // namespace ix
