// Gathers any dialect's history into the messages that a chat template takes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "runtime/protocol/content_parts.h"

namespace ix {

class Messages {
 public:
  // `name` is the speaker's, where several share a role.
  void add(const Field& role_field, const Field& content, const Field& name) {
    const std::string role = ascii_lowercase(role_field.text());
    if (role == "system" || role == "developer") return add_system(content, name.text_or(""));
    if (role != "user" && role != "assistant") role_field.refuse("cannot be '{:.40}'", role);
    begin(role, name.text_or(""));
    add_content(content);
  }

  void add_system(const Field& content, const std::string& name = {}) {
    ContentText parsed;
    parsed.add(content);
    if (parsed.non_text) refuse_non_text(*parsed.non_text);
    add_system_text(std::move(parsed.text), name);
  }

  void add_system_text(std::string text, const std::string& name = {}) {
    // Claude Code's billing line changes with every request, and would defeat the prefix cache.
    constexpr std::string_view kBilling = "\nx-anthropic-billing-header:";
    if (text.starts_with(kBilling.substr(1))) {
      text.erase(0, std::min(text.find('\n'), text.size()) + 1);
    } else if (const size_t at = text.find(kBilling); at != std::string::npos) {
      text.erase(at + 1, std::min(text.find('\n', at + 1), text.size()) - at);
    }
    if (text.empty()) return;
    if (!last_is("system") || last_name_ != name) begin("system", name);
    append("content", std::move(text), "\n\n");
  }

  void begin(const std::string& role, const std::string& name = {}) {
    // An image in an earlier turn is no reason to refuse the request.
    if (last_is("assistant")) non_text_.reset();
    list_.push_back({{"role", role}, {"content", ""}});
    if (!name.empty()) list_.back()["name"] = name;
    last_name_ = name;
  }

  // For dialects that send an assistant's turn as several items, or tool results among a user's text.
  void continue_as(const std::string& role) {
    if (!last_is(role)) begin(role);
  }

  // Keeps continue_as from joining the words of two speakers.
  void set_speaker(const std::string& role, const std::string& name) {
    if (name != (last_is(role) ? last_name_ : "")) begin(role, name);
  }

  // A string, a part, an array of them, or absent.
  void add_content(const Field& content) {
    ContentText parsed;
    parsed.is_assistant = last_is("assistant");
    parsed.add(content);
    add_content_text(std::move(parsed));
  }

  // For what a message holds outside its content, and the model cannot see.
  void add_non_text(const Field& field, const char* what) {
    ContentText parsed;
    parsed.add_placeholder(field, what);
    add_content_text(std::move(parsed));
  }

  void add_text(std::string text) { append("content", std::move(text), "\n"); }

  void add_reasoning(std::string text) {
    if (!text.empty()) append("reasoning_content", std::move(text), "\n");
  }

  [[nodiscard]] bool has_reasoning() const { return list_.back().contains("reasoning_content"); }

  void add_tool_call(const std::string& id, const std::string& name, const Field& arguments) {
    if (!arguments) return add_tool_call(id, name, std::string("{}"));
    add_tool_call(id, name, arguments.is_text() ? arguments.text() : json_text(arguments.json()));
  }

  void add_tool_call(const std::string& id, const std::string& name, const std::string& arguments) {
    continue_as("assistant");
    list_.back()["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
    tool_of_call_[id] = name.substr(0, 256);  // each of any number of results gets a copy
  }

  // An image in a tool result becomes a placeholder, and the model goes on without it. `name` serves if no tool call
  // has the id.
  void add_tool_result(const std::string& id, const Field& content, bool is_error = false,
                       const std::string& name = {}) {
    ContentText parsed;
    parsed.add(content);
    add_tool_result_text(id, std::move(parsed.text), is_error, name);
  }

  void add_tool_result_text(const std::string& id, std::string text, bool is_error = false,
                            const std::string& name = {}) {
    begin("tool");
    add_text(std::move(text));
    const auto call = tool_of_call_.find(id);
    list_.back()["tool_call_id"] = id;
    list_.back()["name"] = call == tool_of_call_.end() || (id.empty() && !name.empty()) ? name : call->second;
    if (is_error) list_.back()["is_error"] = true;
  }

  // Refuses an image or attachment in the question that is to be answered, which would make no sense without it.
  // With `may_continue`, a last message from the assistant is a prefill, not an answer.
  Json finish(const Field& source, bool may_continue) {
    if (list_.empty()) source.refuse("must hold at least one message");
    const bool is_answered = last_is("assistant") && (!may_continue || list_.back().contains("tool_calls"));
    if (non_text_ && !is_answered) refuse_non_text(*non_text_);
    return std::move(list_);
  }

 private:
  [[noreturn]] static void refuse_non_text(const Field& part) {
    part.refuse("is not text, and this model reads only text; send the message without it");
  }

  [[nodiscard]] bool last_is(const std::string& role) const { return !list_.empty() && list_.back()["role"] == role; }

  void add_content_text(ContentText parsed) {
    if (parsed.non_text && !non_text_ && last_is("user")) non_text_ = std::move(parsed.non_text);
    add_text(std::move(parsed.text));
    add_reasoning(std::move(parsed.reasoning));
  }

  void append(const char* key, std::string text, const char* separator) {
    Json& value = list_.back()[key];
    if (value.is_null() || value.get_ref<std::string&>().empty()) {
      value = std::move(text);
    } else {
      append_line(value.get_ref<std::string&>(), text, separator);
    }
  }

  Json list_ = Json::array();
  std::string last_name_;
  std::map<std::string, std::string> tool_of_call_;  // by the call's id
  std::optional<Field> non_text_;                    // in a user message since the last answer
};

}  // namespace ix
