// The request of Anthropic's /v1/messages and /v1/messages/count_tokens.
#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/protocol/anthropic_tools.h"
#include "runtime/protocol/common_fields.h"
#include "runtime/protocol/messages.h"

namespace ix {

class AnthropicRequest {
 public:
  explicit AnthropicRequest(ApiTask& task) : task_(task), messages_(task) {}

  void read(const Field& body) {
    // In this API a model thinks only when asked to, and clients take the first block for the text.
    task_.reasoning = task_.reasoning.value_or(false);
    read_continuation(body, task_);
    body["tools"].each([&](const Field& tool) { add_anthropic_tool(tool, task_); });

    const Field list = body["messages"];
    list.each([&](const Field& message) { user_messages_left_ += message["role"].is("user") ? 1 : 0; });
    messages_.add_system(body["system"]);
    list.each([&](const Field& message) { read_message(message); });
    task_.messages = messages_.finish(list, task_.may_continue);
    keep_current_tools();

    const Field choice = body["tool_choice"];
    if (choice["disable_parallel_tool_use"].flag()) task_.parallel_calls = false;
    if (choice["type"].is("tool")) {
      task_.force_call(choice["name"].text());
    } else {
      task_.set_tool_choice(choice["type"]);
    }
  }

 private:
  static constexpr std::string_view kCallTypes = "tool_use server_tool_use mcp_tool_use";
  static constexpr std::string_view kResultTypes = "tool_result mcp_tool_result";
  static constexpr std::string_view kHostedResultTypes =
      "web_search_tool_result web_fetch_tool_result code_execution_tool_result bash_code_execution_tool_result "
      "text_editor_code_execution_tool_result tool_search_tool_result advisor_tool_result";

  void read_message(const Field& message) {
    const Field role = message["role"];
    refuse_members(message, "tool_calls function_call", "send each call as a tool_use block");
    const Field content = text_member(message, "content");
    if (role.is("user")) --user_messages_left_;
    task_.set_effort(message["output_config"]["effort"]);
    if (message["clear_at"].is("next_user_message") && user_messages_left_ > 0) return;
    const bool is_known = is_among(role.text(), "user assistant system");
    if (!content.is_list() || !is_known) return messages_.add(role, content, message["name"]);
    if (!role.is("system")) messages_.set_speaker(role.text(), message["name"].text_or(""));
    content.each([&](const Field& block) { read_block(role.text(), block); });
  }

  // The types that are not named here are those of content_parts.h.
  void read_block(const std::string& role, const Field& block) {
    const std::string& type = block["type"].text();
    if (is_among(type, kCallTypes)) {
      messages_.add_tool_call(block["id"].text_or(""), block["name"].text(), block["input"]);
    } else if (is_among(type, kResultTypes)) {
      const bool is_error = block["is_error"].flag() || block["status"].is("failed");
      messages_.add_tool_result(block["tool_use_id"].text_or(""), text_member(block, "content"), is_error);
    } else if (is_among(type, kHostedResultTypes)) {
      messages_.add_tool_result_text(block["tool_use_id"].text_or(""), record_text(block["content"]));
    } else if (type == "tool_addition" || type == "tool_removal") {
      change_tools(block);
    } else if (role == "system") {
      messages_.add_system(block);
    } else {
      block["tool_changes"].each([&](const Field& change) { change_tools(change); });  // those that a summary covers
      messages_.continue_as(role);
      messages_.add_content(block);
    }
  }

  // A template lists tools once, so it gets those that are offered at the end of the conversation.
  void change_tools(const Field& block) {
    const Field tool = block["tool"];
    if (tool["server_name"]) return;  // of an MCP server, which is hosted
    if (tool["definition"]) add_anthropic_tool(tool["definition"], task_);
    const std::string name = (tool["definition"]["name"] | tool["name"]).text_or("");
    if (block["type"].is("tool_removal")) {
      removed_.insert(name);
    } else {
      removed_.erase(name);
    }
  }

  void keep_current_tools() {
    Json current = Json::array();
    std::map<std::string, size_t> index_of;
    for (Json& tool : task_.tools) {
      const std::string name = tool["function"]["name"];
      if (removed_.contains(name)) continue;
      const size_t index = index_of.emplace(name, current.size()).first->second;
      current[index] = std::move(tool);  // a later definition replaces an earlier one
    }
    task_.tools = std::move(current);
  }

  ApiTask& task_;
  Messages messages_;
  int user_messages_left_ = 0;  // after the message that is being read
  std::set<std::string> removed_;
};

}  // namespace ix
