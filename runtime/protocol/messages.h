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
  // The task gets the images.
  explicit Messages(Task& task) : task_(task) {}

  // `name` is the speaker's, where several share a role.
  void add(const Field& role_field, const Field& content, const Field& name) {
    const std::string role = ascii_lowercase(role_field.text());
    if (role == "system" || role == "developer") return add_system(content, name.text_or(""));
    if (role != "user" && role != "assistant") role_field.refuse("cannot be '{:.40}'", role);
    begin(role, name.text_or(""));
    add_content(content);
  }

  void add_system(const Field& content, const std::string& name = {}) {
    ContentText parsed(task_);
    parsed.add(content);
    if (parsed.refusal) throw RequestError(*parsed.refusal);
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
    // An image that cannot be shown, in an earlier turn, is no reason to refuse the request.
    if (last_is("assistant")) refusal_.reset();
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
    ContentText parsed(task_);
    parsed.is_assistant = last_is("assistant");
    parsed.add(content);
    add_content_text(std::move(parsed));
  }

  // For what a message holds outside its content, and the model cannot see.
  void add_non_text(const Field& field, const char* what) {
    ContentText parsed(task_);
    parsed.add_placeholder(field, what);
    add_content_text(std::move(parsed));
  }

  // Ollama's `images`, which belong to the text that was added last, by `role`.
  void add_images(const Field& images, const std::string& role) {
    if (images.is_empty()) return;
    continue_as(role == "developer" ? "system" : role);
    if (!kSeesImages || !task_.sees_images()) return add_non_text(images, "an image");
    ContentText parsed(task_);
    std::vector<std::string> marks;
    images.each([&](const Field& image) { marks.push_back(parsed.take_image(image)); });
    const size_t first = std::exchange(listed_images_, listed_images_ + marks.size());
    Json& content = list_.back()["content"];
    content = with_ollama_images(content.get_ref<const std::string&>(), std::move(marks), first);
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

  // What the model cannot be shown of a tool result becomes a placeholder, and it goes on without that. `name` serves
  // if no tool call has the id.
  void add_tool_result(const std::string& id, const Field& content, bool is_error = false,
                       const std::string& name = {}) {
    ContentText parsed(task_);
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

  // Refuses a placeholder in the question that is to be answered, which would make no sense without what it stands for.
  // With `may_continue`, a last message from the assistant is a prefill, not an answer.
  Json finish(const Field& source, bool may_continue) {
    if (list_.empty()) source.refuse("must hold at least one message");
    const bool is_answered = last_is("assistant") && (!may_continue || list_.back().contains("tool_calls"));
    if (refusal_ && !is_answered) throw RequestError(*refusal_);
    return std::move(list_);
  }

 private:
  [[nodiscard]] bool last_is(const std::string& role) const { return !list_.empty() && list_.back()["role"] == role; }

  void add_content_text(ContentText parsed) {
    if (parsed.refusal && !refusal_ && last_is("user")) refusal_ = std::move(parsed.refusal);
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

  Task& task_;
  Json list_ = Json::array();
  std::string last_name_;
  std::map<std::string, std::string> tool_of_call_;  // by the call's id
  std::optional<RequestError> refusal_;              // of a part of a user message since the last answer
  size_t listed_images_ = 0;                         // in Ollama's lists, which [img-N] counts
};

}  // namespace ix
