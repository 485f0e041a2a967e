// Gathers any dialect's history into the messages that a chat template takes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/serve/fields.h"

namespace ix {

class Messages {
 public:
  void add(const Field& role_field, const Field& content) {
    const std::string& role = role_field.text();
    if (role == "system" || role == "developer") return add_system(content);
    if (role != "user" && role != "assistant") role_field.refuse("cannot be '{:.40}'", role);
    begin(role);
    add_content(content);
  }

  void add_system(const Field& content) {
    std::string text = text_of(content);
    // Claude Code's changes with every request, and would make the whole prompt new.
    constexpr std::string_view kBilling = "\nx-anthropic-billing-header:";
    if (const size_t at = ("\n" + text).find(kBilling); at != std::string::npos)
      text.erase(at, std::min(text.find('\n', at), text.size()) + 1 - at);
    if (text.empty()) return;
    if (!last_is("system")) list_.push_back({{"role", "system"}, {"content", ""}});
    append("content", text, "\n\n");
  }

  void begin(const std::string& role) {
    list_.push_back({{"role", role}, {"content", ""}});
    unseen_.reset();
  }

  // A message begins that may be joined to the one before.
  void pass_over_unseen() { unseen_.reset(); }

  // For dialects that send an assistant's turn as several items, or tool results among a user's text.
  void continue_as(const std::string& role) {
    if (!last_is(role)) begin(role);
  }

  // A string, an array of parts, or absent.
  void add_content(const Field& content) {
    content.is_list() ? content.each([&](const Field& part) { add_part(part); }) : add_part(content);
  }

  void add_part(const Field& part) {
    const std::optional<std::string> text = text_of_part(part);
    if (!text && last_is("user")) unseen_.emplace(part);
    append("content", text ? *text : note_for(part), "\n");
  }

  void add_thinking(const std::string& text) {
    if (!text.empty()) append("reasoning_content", text, "\n");
  }

  void add_call(const std::string& id, const std::string& name, const Field& arguments) {
    add_call(id, name, arguments.is_text() ? arguments.text() : arguments ? json_text(arguments.json()) : "{}");
  }

  void add_call(const std::string& id, const std::string& name, const std::string& arguments) {
    continue_as("assistant");
    list_.back()["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
    called_[id] = name.substr(0, 256);  // each of any number of results gets a copy
  }

  void add_result(const std::string& id, const Field& content) {
    list_.push_back({{"role", "tool"}, {"content", text_of(content)}, {"tool_call_id", id}, {"name", called_[id]}});
  }

  // What the model cannot see became a note, but the newest question would make no sense without it.
  Json finish(const Field& source) {
    if (unseen_) unseen_->refuse("is not text, and this model reads only text; send the message without it");
    if (list_.empty()) source.refuse("must hold at least one message");
    return std::move(list_);
  }

 private:
  [[nodiscard]] bool last_is(const std::string& role) const { return !list_.empty() && list_.back()["role"] == role; }

  void append(const char* key, const std::string& text, const char* separator) {
    Json& value = list_.back()[key];
    if (value.is_null()) value = "";
    auto& all = value.get_ref<std::string&>();
    all.append(all.empty() || text.empty() ? "" : separator).append(text);
  }

  static std::optional<std::string> text_of_part(const Field& part) {
    if (!part.is_object()) return part.text_or("");
    const std::string type = part["type"].text_or("text");
    if (type.ends_with("text")) return part["text"].text();
    if (type == "refusal") return part["refusal"].text_or("");
    if (type == "document" && part["source"]["type"].is("text")) return part["source"]["data"].text();
    return std::nullopt;
  }

  static std::string note_for(const Field& part) {
    const bool is_image = part["type"].text().find("image") != std::string::npos;
    return fmt::format("[{} that this model cannot see]", is_image ? "an image" : "an attachment");
  }

  static std::string text_of(const Field& content) {
    if (!content.is_list()) return content.text_or("");
    std::string all;
    content.each([&](const Field& part) {
      const std::optional<std::string> text = text_of_part(part);
      all.append(all.empty() ? "" : "\n").append(text ? *text : note_for(part));
    });
    return all;
  }

  Json list_ = Json::array();
  std::map<std::string, std::string> called_;  // the tool of each call's id
  std::optional<Field> unseen_;                // in the newest user message
};

}  // namespace ix
