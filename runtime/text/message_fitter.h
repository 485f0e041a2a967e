// Rewrites a conversation into one that a chat template accepts and shows in full.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/text/template_abilities.h"
#include "runtime/text/tools/prompt.h"

namespace ix {

inline bool has_role(const Json& message, const char* role) { return json_member(message, "role") == role; }

inline bool is_nothing(const Json& text) {
  return text.is_null() || (text.is_string() && text.get_ref<const std::string&>().empty());
}

// Content is a string, or an array of parts.
inline void append_content(Json& content, Json more, std::string_view separator) {
  if (is_nothing(content)) {
    content = std::move(more);
  } else if (is_nothing(more)) {
    return;
  } else if (content.is_string() && more.is_string()) {
    content.get_ref<std::string&>().append(separator).append(more.get_ref<const std::string&>());
  } else {
    for (Json* each : {&content, &more})
      if (!each->is_array()) *each = Json::array({{{"type", "text"}, {"text", *each}}});
    content.insert(content.end(), more.begin(), more.end());
  }
}

// No message is rewritten for the sake of a later turn, so a prompt's start stays the same as the conversation grows.
class MessageFitter {
 public:
  MessageFitter(const TemplateAbilities& can, const ToolSyntax& syntax, const ThinkingTags& tags)
      : can_(can), syntax_(syntax), tags_(tags) {}

  struct Fitted {
    Json messages, tools;
  };

  Fitted fit(Json messages, const Json& tools) && {
    auto& list = messages.get_ref<Json::array_t&>();
    for (Json& message : list) spell_out_labels(message);
    if (!tools.empty() && !can_.tool_list) {
      if (list.empty() || !has_role(list[0], "system")) list.insert(list.begin(), message_of("system", ""));
      append_content(list[0]["content"], describe_tools(syntax_, tools), "\n\n");
    }
    for (auto at = list.begin(); at != list.end();) {
      const auto head = at;
      const bool is_stray = has_role(*head, "tool");
      at = std::find_if(at + 1, list.end(), [](const Json& each) { return !has_role(each, "tool"); });
      if (!json_member(*head, "tool_calls").empty()) {
        add_calls(std::move(*head), {head + 1, at});
        continue;
      }
      head->erase("tool_calls");  // templates ask only whether the key is there
      if (!is_stray) add(std::move(*head));
      add_results({is_stray ? head : head + 1, at}, can_.stray_results && has_user_);
    }
    fill_gaps();
    for (Json& message : out_) move_thinking(message, can_.thinking, tags_);
    return {std::move(out_), fit_tools(tools)};
  }

 private:
  static constexpr const char* kFiller = "...";  // for a turn that the template demands and nobody took

  static Json message_of(const char* role, Json content) { return {{"role", role}, {"content", std::move(content)}}; }

  // Few templates show who speaks, and none that a tool failed. A result's `name` is its tool's, and is left alone.
  void spell_out_labels(Json& message) const {
    const Json& name = json_member(message, "name");
    const Json& role = json_member(message, "role");
    std::string label;
    if (role == "tool") {
      if (json_member(message, "is_error") == true) label = "[error]";
    } else if (name.is_string() && !is_nothing(name) && !can_.named_roles.contains(message.value("role", ""))) {
      label = name.get<std::string>() + ':';
      message.erase("name");
    }
    if (label.empty()) return;
    Json content = label;
    append_content(content, std::move(message["content"]), " ");
    message["content"] = std::move(content);
  }

  [[nodiscard]] Json fit_tools(const Json& tools) const {
    Json fitted = can_.null_tools ? Json() : Json::array();
    if (can_.tool_list)
      for (const Json& tool : tools) fitted.push_back({{"type", "function"}, {"function", tool_function(tool)}});
    return fitted;
  }

  void add(Json message) {
    const bool is_system = has_role(message, "system");
    if (is_system && !(out_.empty() ? can_.system : can_.late_system)) {
      if (follows("system")) return join(std::move(message));
      message["role"] = "user";
    }
    const bool is_user = has_role(message, "user"), is_assistant = has_role(message, "assistant");
    const bool after_calls = follows("tool") || (!out_.empty() && out_.back().contains("tool_calls"));
    const bool repeats = is_user ? follows("user") : is_assistant && follows("assistant") && !after_calls;
    const bool joins = repeats && (!can_.repeated_roles || only_system_);  // a first system message opens the question
    only_system_ &= is_system;
    if (joins) return join(std::move(message));

    if (is_assistant && !has_user_ && !can_.assistant_first) add(message_of("user", kFiller));
    if (is_user && after_calls && !can_.user_after_result) out_.push_back(message_of("assistant", kFiller));
    has_user_ |= is_user;
    out_.push_back(std::move(message));
  }

  [[nodiscard]] bool follows(const char* role) const { return !out_.empty() && has_role(out_.back(), role); }

  void join(Json message) {
    for (const char* key : {"content", "reasoning_content"})
      if (message.contains(key)) append_content(out_.back()[key], std::move(message[key]), "\n\n");
    if (message.contains("tool_calls")) out_.back()["tool_calls"] = std::move(message["tool_calls"]);
  }

  void fill_gaps() {
    if (!has_user_ && !can_.no_user && !out_.empty())
      out_.insert(out_.begin() + (has_role(out_[0], "system") ? 1 : 0), message_of("user", kFiller));
    if (can_.empty_answer) return;
    for (Json& message : out_)
      if (has_role(message, "assistant") && !message.contains("tool_calls") && is_nothing(message["content"]))
        message["content"] = kFiller;
  }

  void add_calls(Json message, std::span<Json> results) {
    Json calls = std::move(message["tool_calls"]);
    message.erase("tool_calls");
    std::vector<std::vector<Json>> results_of = match_results(calls, results);
    bool native = can_.calls && (can_.calls_after_text || is_nothing(json_member(message, "content")));
    // A Harmony call is a message, and cannot stand in the text of another.
    for (Json& call : calls) native &= parse_arguments(call["function"]["arguments"]) || syntax_.is_harmony;
    if (can_.restarts_count) earlier_calls_ = 0;
    if (!native) append_content(message["content"], write_calls(syntax_, calls, earlier_calls_), "\n");
    std::vector<Json> pending;
    for (size_t index = 0; index < calls.size(); ++index) {
      if (syntax_.counts_calls()) give_counted_id(calls[index], results_of[index]);
      std::ranges::move(results_of[index], std::back_inserter(pending));
      if (native) message["tool_calls"].push_back(fit_call(std::move(calls[index])));
      if (index + 1 < calls.size() && (!native || can_.several_calls)) continue;
      add(std::exchange(message, message_of("assistant", "")));
      add_results(pending, native || can_.stray_results);
      pending.clear();
    }
  }

  // Shown a client's ids, the model would write their like in place of a tool's name.
  void give_counted_id(Json& call, std::span<Json> results) {
    const std::string id = counted_id(call["function"].value("name", ""), earlier_calls_++);
    for (Json& result : results)
      if (json_member(result, "tool_call_id") == json_member(call, "id")) result["tool_call_id"] = id;
    call["id"] = id;
  }

  [[nodiscard]] Json fit_call(Json call) const {
    if (!can_.object_arguments) call["function"]["arguments"] = spaced_json(call["function"]["arguments"]);
    fit_id(call["id"]);
    return call;
  }

  // Most templates show no ids, so only their order ties results to calls. Those that match none go last.
  static std::vector<std::vector<Json>> match_results(const Json& calls, std::span<Json> results) {
    std::multimap<Json, size_t> unanswered;
    for (size_t index = 0; index < calls.size(); ++index) unanswered.emplace(json_member(calls[index], "id"), index);
    std::vector<std::vector<Json>> results_of(calls.size());
    for (Json& result : results) {
      const Json& id = json_member(result, "tool_call_id");
      const auto call = unanswered.lower_bound(id);
      const bool matches = call != unanswered.end() && call->first == id;
      results_of[matches ? call->second : calls.size() - 1].push_back(std::move(result));
      if (matches) unanswered.erase(call);
    }
    return results_of;
  }

  // Leaves as it is what is not a JSON object.
  static bool parse_arguments(Json& arguments) {
    if (is_nothing(arguments)) arguments = Json::object();
    try {
      if (Json parsed = arguments.is_string() ? parse_json(arguments.get<std::string>()) : Json(); parsed.is_object())
        arguments = std::move(parsed);
    } catch (const Error&) {
      return false;
    }
    return arguments.is_object();
  }

  void add_results(std::span<Json> results, bool native) {
    Json text;
    for (Json& result : results) {
      if (native) {
        fit_id(result["tool_call_id"]);
        add(std::move(result));
      } else {
        const Json& content = result["content"];
        append_content(text, write_result(content.is_string() ? content.get<std::string>() : content.dump()), "\n");
      }
    }
    if (!text.is_null()) add(message_of("user", std::move(text)));
  }

  void fit_id(Json& id) const {
    constexpr size_t kLength = 9;
    constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    std::string text = id.is_string() ? id.get<std::string>() : "";
    if (!can_.any_id && (text.size() != kLength || text.find_first_not_of(kDigits) != std::string::npos)) {
      uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which unlike std::hash is the same in every build
      for (const char byte : text) hash = (hash ^ uint8_t(byte)) * 0x100000001B3;
      for (text.clear(); text.size() < kLength; hash /= kDigits.size()) text += kDigits[hash % kDigits.size()];
    }
    id = std::move(text);
  }

  const TemplateAbilities& can_;
  const ToolSyntax& syntax_;
  ThinkingTags tags_;
  Json::array_t out_;
  size_t earlier_calls_ = 0;
  bool has_user_ = false, only_system_ = true;
};

}  // namespace ix
