// The request of OpenAI's /v1/responses. Nothing is stored, so history comes whole.
#pragma once

#include <set>
#include <string>

#include "runtime/protocol/messages.h"
#include "runtime/protocol/responses_tools.h"

namespace ix {

struct ResponsesItemType {
  enum Kind {
    Message,
    AgentMessage,
    Reasoning,
    Call,
    CustomCall,
    BuiltInCall,
    HostedCall,
    Output,
    ShellOutput,
    Computer,
    Tools,
    Update,
    Time,
    Ignored,
    Refused
  };

  Kind kind;
  std::string_view types;
  const char* why_refused = "";
};

inline constexpr ResponsesItemType kResponsesItemTypes[] = {
    {ResponsesItemType::Message, "message"},
    {ResponsesItemType::AgentMessage, "agent_message"},
    {ResponsesItemType::Reasoning, "reasoning"},
    {ResponsesItemType::Call, "function_call"},
    {ResponsesItemType::CustomCall, "custom_tool_call"},
    {ResponsesItemType::BuiltInCall, "shell_call local_shell_call apply_patch_call tool_search_call clock_call"},
    {ResponsesItemType::HostedCall,
     "web_search_call file_search_call code_interpreter_call image_generation_call mcp_call"},
    {ResponsesItemType::Output,
     "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output clock_call_output"},
    {ResponsesItemType::ShellOutput, "shell_call_output"},
    {ResponsesItemType::Tools, "additional_tools tool_search_output"},
    {ResponsesItemType::Update, "configuration_update"},
    {ResponsesItemType::Time, "current_time_reminder"},
    // They belong to a hosted tool, which is left out, and to persistent reasoning, which is refused.
    {ResponsesItemType::Ignored, "mcp_list_tools reasoning_deadline"},
    {ResponsesItemType::Refused, "item_reference", "nothing is stored here; send the item itself"},
    {ResponsesItemType::Refused, "compaction compaction_trigger",
     "only OpenAI can write or read a compaction; send the history, or a summary as a message"},
    {ResponsesItemType::Refused,
     "mcp_approval_request mcp_approval_response program program_output multi_agent_call multi_agent_call_output",
     "it belongs to a tool that only OpenAI can run; leave it out"},
    {ResponsesItemType::Computer, "computer_call computer_call_output",
     "it belongs to a tool that needs a model that sees; leave it out"},
    {ResponsesItemType::Refused,
     "video_metadata_call video_metadata_call_output video_read_call video_read_call_output",
     "it belongs to a tool that needs a model that sees video; leave it out"},
};

class ResponsesRequest {
 public:
  explicit ResponsesRequest(ApiTask& task) : task_(task), messages_(task) {}

  ResponsesTools read(const Field& body) {
    task_.may_continue = false;
    body["tools"].each([&](const Field& tool) { tools_.add(tool, task_); });
    messages_.add_system(body["instructions"]);
    const Field input = body["input"];
    if (input.json().is_string()) {
      messages_.begin("user");
      messages_.add_content(input);
    } else {
      input.each([&](const Field& item) { read_item(item); });
    }
    task_.messages = messages_.finish(input, task_.may_continue);
    read_tool_choice(body["tool_choice"]);

    const Field truncation = body["truncation"];
    if (!is_among(truncation.text_or("disabled"), "auto disabled")) truncation.refuse("must be auto or disabled");
    task_.truncates = truncation.is("auto");
    // All else that can be included is about hosted tools, images or encrypted reasoning, which no reply has.
    body["include"].each([&](const Field& extra) {
      if (extra.text() == "message.output_text.logprobs") task_.top_logprobs = 0;
    });
    if (!body["top_logprobs"].is(0)) body["top_logprobs"].read(task_.top_logprobs, 0, kMaxTopLogprobs);
    return std::move(tools_);
  }

 private:
  using Type = ResponsesItemType;

  void read_item(const Field& item) {
    const bool is_reference = item["id"] && !item["role"];
    const Type& type = row_for_type(item, kResponsesItemTypes, is_reference ? "item_reference" : "message");
    // The output of a local shell has its call's call_id as its id.
    const std::string id = (item["call_id"] | item["id"]).text_or("");
    switch (type.kind) {
      case Type::Message:
        return read_message(item);
      case Type::AgentMessage:
        return read_agent_message(item);
      case Type::Reasoning:
        return read_reasoning(item);
      case Type::Call:
        return messages_.add_tool_call(id, ResponsesTools::flat_name(item), item["arguments"]);
      case Type::CustomCall:
        return messages_.add_tool_call(id, ResponsesTools::flat_name(item), custom_arguments(item["input"]));
      case Type::BuiltInCall:
        return read_built_in_call(id, item);
      case Type::HostedCall:
        return read_hosted_call(id, item);
      case Type::Output:
        return read_output(id, item);
      case Type::ShellOutput:
        return read_shell_output(id, item["output"]);
      case Type::Tools:
        return read_more_tools(id, item);
      case Type::Update:
        return read_update(item);
      case Type::Time:
        return messages_.add_system_text("The time is " + item["current_time"].text());
      case Type::Ignored:
        return;
      case Type::Computer:
        if (task_.sees_images())
          return item["type"].is("computer_call") ? read_built_in_call(id, item) : read_output(id, item);
        [[fallthrough]];
      case Type::Refused:
        item.refuse("has the type {}, and {}", item["type"].text_or("item_reference"), type.why_refused);
    }
  }

  void read_message(const Field& item) {
    refuse_members(item, "tool_calls function_call", "send each call as a function_call item");
    const Field content = text_member(item, "content");
    if (!item["role"].is("assistant") || item["name"]) return messages_.add(item["role"], content, item["name"]);
    messages_.continue_as("assistant");
    messages_.add_content(content);
  }

  void read_agent_message(const Field& item) {
    messages_.begin("user");
    messages_.add_text(fmt::format("Message from the agent {} to {}:", item["author"].text_or("(unnamed)"),
                                   item["recipient"].text_or("you")));
    messages_.add_content(item["content"]);
  }

  void read_reasoning(const Field& item) {
    messages_.continue_as("assistant");
    const Field parts = item["content"].is_empty() ? item["summary"] : item["content"];
    parts.each([&](const Field& part) { messages_.add_reasoning(part["text"].text_or("")); });
  }

  static std::string tool_of(const Field& call) {
    const std::string& type = call["type"].text();
    return type.substr(0, type.rfind("_call"));
  }

  // As the model wrote it, without what ResponsesTools filled in.
  void read_built_in_call(const std::string& id, const Field& item) {
    const Field given = item["action"] | item["actions"] | item["operation"] | item["arguments"];
    if (!given.is_object()) return messages_.add_tool_call(id, tool_of(item), given);
    Json arguments = readable_part(given.json());
    if (item["type"].is("local_shell_call")) {
      arguments.erase("type");
      if (given["env"].is_empty()) arguments.erase("env");
    }
    messages_.add_tool_call(id, tool_of(item), json_text(arguments));
  }

  // One item holds both the call and its result.
  void read_hosted_call(const std::string& id, const Field& item) {
    if (item["type"].is("mcp_call")) {
      messages_.add_tool_call(id, item["name"].text(), item["arguments"]);
    } else {
      Json arguments = Json::object();
      for (const char* key : {"action", "queries", "code", "revised_prompt"})
        if (item[key]) arguments[key] = readable_part(item[key].json());
      messages_.add_tool_call(id, tool_of(item), json_text(arguments));
    }
    const Field result = item["results"] | item["outputs"] | item["output"] | item["error"] | item["status"];
    std::string text = item["result"] ? "[an image that this model cannot see]" : record_text(result);
    messages_.add_tool_result_text(id, std::move(text), item["error"] || item["status"].is("failed"));
  }

  // A patch may have nothing but a status to show.
  void read_output(const std::string& id, const Field& item) {
    const Field output = text_member(item, "output") | item["status"];
    messages_.add_tool_result(id, output, item["status"].is("failed"),
                              item["name"] ? ResponsesTools::flat_name(item) : "");
  }

  void read_shell_output(const std::string& id, const Field& outputs) {
    std::string text;
    outputs.each([&](const Field& output) {
      append_line(text, output["stdout"].text_or(""));
      if (!output["stderr"].is_empty()) append_line(text, "Standard error: " + output["stderr"].text());
      const Field outcome = output["outcome"];
      if (outcome["type"].is("timeout")) append_line(text, "The command timed out.");
      if (outcome["exit_code"]) append_line(text, "Exit code: " + json_text(outcome["exit_code"].json()));
    });
    messages_.add_tool_result_text(id, std::move(text));
  }

  // A template lists tools once, so these join the request's own.
  void read_more_tools(const std::string& id, const Field& item) {
    std::string text;
    item["tools"].each([&](const Field& tool) {
      tools_.add(tool, task_);
      append_line(text, "Available tool: " + (tool["name"] | tool["type"]).text());
    });
    if (item["type"].is("tool_search_output"))
      messages_.add_tool_result_text(id, text.empty() ? "No tool was found." : text);
  }

  void read_update(const Field& item) {
    for (const Field& unsupported : {item["tools"], item["reasoning"]["experimental"]})
      if (!unsupported.is_empty()) unsupported.refuse("is not supported; leave it out");
    task_.set_effort(item["reasoning"]["effort"]);
    const Field format = item["text"]["format"];
    if (format) task_.set_grammar("");
    task_.set_format(format, format);
  }

  void read_tool_choice(const Field& choice) {
    if (!choice.is_object()) return task_.set_tool_choice(choice);
    std::set<std::string> names;
    if (choice["type"].is("allowed_tools")) {
      task_.set_tool_choice(choice["mode"]);
      std::set<std::string> namespaces;  // a large one, named many times, would take quadratic time
      choice["tools"].each([&](const Field& entry) {
        if (entry["type"].is("namespace") && !namespaces.insert(entry["name"].text()).second) return;
        names.merge(tools_.chosen_by(entry));
      });
      return task_.allow_only(std::move(names), choice["tools"]);
    }
    names = tools_.chosen_by(choice);
    if (names.empty()) choice["type"].refuse("is {}, which only OpenAI can run", choice["type"].text());
    task_.tool_choice = Task::ToolChoice::Required;
    task_.parallel_calls = false;
    task_.allow_only(std::move(names), choice);
  }

  ApiTask& task_;
  Messages messages_;
  ResponsesTools tools_;
};

}  // namespace ix
