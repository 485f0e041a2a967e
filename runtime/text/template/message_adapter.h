// Rewrites a conversation into one that a chat template accepts and shows in full. It makes up for each capability that
// the template lacks, as the polyfills of llama.cpp's minja do: for example, it writes tool calls as text.
#pragma once

#include <cassert>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/text/template/capabilities.h"
#include "runtime/text/template/message.h"
#include "runtime/text/tools/prompt.h"

namespace ix {

// No message is rewritten for the sake of a later turn, so the prefix cache keeps hitting as the conversation grows.
class MessageAdapter {
 public:
  MessageAdapter(const TemplateCapabilities& capabilities, const ToolCallSyntax& syntax, const ReasoningTags& tags)
      : caps_(capabilities), syntax_(syntax), tags_(tags) {}

  struct Adapted {
    Json messages;
    Json tools;
  };

  Adapted adapt(Json messages, const Json& tools) && {
    auto& list = messages.get_ref<Json::array_t&>();
    for (Json& message : list) inline_labels(message);
    if (!tools.empty() && !caps_.supports_tools) {
      if (list.empty() || !has_role(list[0], "system")) list.insert(list.begin(), message_of("system", ""));
      append_content(list[0]["content"], describe_tools(syntax_, tools), "\n\n");
    }
    // Each round takes one message, and the tool results that follow it.
    for (auto at = list.begin(); at != list.end();) {
      const auto head = at;
      const bool is_orphan = has_role(*head, "tool");
      at = std::find_if(at + 1, list.end(), [](const Json& each) { return !has_role(each, "tool"); });
      if (!json_member(*head, "tool_calls").empty()) {
        add_tool_calls(std::move(*head), {head + 1, at});
        continue;
      }
      head->erase("tool_calls");  // templates ask only whether the key is there
      if (!is_orphan) add(std::move(*head));
      add_tool_results({is_orphan ? head : head + 1, at}, caps_.supports_orphan_results && has_user_);
    }
    add_fillers();
    for (Json& message : out_) move_reasoning(message, caps_.reasoning_place, tags_);
    return {std::move(out_), adapt_tools(tools)};
  }

 private:
  static constexpr const char* kFiller = "...";  // the content of a turn that the template requires and nobody wrote

  static Json message_of(const char* role, Json content) { return {{"role", role}, {"content", std::move(content)}}; }

  // Few templates show a message's `name`, and none shows `is_error`, so these go before the content. A tool result's
  // `name` is that of its tool, and is left alone.
  void inline_labels(Json& message) const {
    const Json& name = json_member(message, "name");
    const Json& role = json_member(message, "role");
    std::string label;
    if (role == "tool") {
      if (json_member(message, "is_error") == true) label = "[error]";
    } else if (name.is_string() && !is_null_or_empty(name) &&
               !caps_.roles_with_name.contains(message.value("role", ""))) {
      label = name.get<std::string>() + ':';
      message.erase("name");
    }
    if (label.empty()) return;
    Json content = label;
    append_content(content, std::move(message["content"]), " ");
    message["content"] = std::move(content);
  }

  [[nodiscard]] Json adapt_tools(const Json& tools) const {
    Json adapted = caps_.accepts_null_tools ? Json() : Json::array();
    if (caps_.supports_tools)
      for (const Json& tool : tools) adapted.push_back({{"type", "function"}, {"function", tool_function(tool)}});
    return adapted;
  }

  // Appends a message, merging it into the last one or putting a filler before it if the template requires.
  void add(Json message) {
    const bool is_system = has_role(message, "system");
    if (is_system && !(out_.empty() ? caps_.supports_system_role : caps_.supports_late_system)) {
      if (follows("system")) return merge_into_last(std::move(message));
      message["role"] = "user";
    }
    const bool is_user = has_role(message, "user");
    const bool is_assistant = has_role(message, "assistant");
    const bool after_calls = follows("tool") || (!out_.empty() && out_.back().contains("tool_calls"));
    const bool repeats = is_user ? follows("user") : is_assistant && follows("assistant") && !after_calls;
    // A leading system message that became a user's is always merged with the first real one.
    const bool merges = repeats && (!caps_.supports_repeated_roles || only_system_);
    only_system_ &= is_system;
    if (merges) return merge_into_last(std::move(message));

    if (is_assistant && !has_user_ && !caps_.supports_assistant_first) add(message_of("user", kFiller));
    if (is_user && after_calls && !caps_.supports_user_after_result) out_.push_back(message_of("assistant", kFiller));
    has_user_ |= is_user;
    out_.push_back(std::move(message));
  }

  [[nodiscard]] bool follows(const char* role) const { return !out_.empty() && has_role(out_.back(), role); }

  void merge_into_last(Json message) {
    assert(!out_.empty());
    for (const char* key : {"content", "reasoning_content"})
      if (message.contains(key)) append_content(out_.back()[key], std::move(message[key]), "\n\n");
    if (message.contains("tool_calls")) out_.back()["tool_calls"] = std::move(message["tool_calls"]);
  }

  void add_fillers() {
    if (!has_user_ && !caps_.supports_no_user && !out_.empty())
      out_.insert(out_.begin() + (has_role(out_[0], "system") ? 1 : 0), message_of("user", kFiller));
    if (caps_.supports_empty_assistant) return;
    for (Json& message : out_)
      if (has_role(message, "assistant") && !message.contains("tool_calls") && is_null_or_empty(message["content"]))
        message["content"] = kFiller;
  }

  // `native` tool calls are left for the template to render, and others are written into the content. A template with
  // no parallel tool calls gets one assistant message for each call.
  void add_tool_calls(Json message, std::span<Json> results) {
    Json calls = std::move(message["tool_calls"]);
    message.erase("tool_calls");
    std::vector<std::vector<Json>> results_of = match_results(calls, results);
    bool native = caps_.supports_tool_calls &&
                  (caps_.supports_content_with_tool_calls || is_null_or_empty(json_member(message, "content")));
    // Arguments that are not an object need the text form, but a Harmony call is a message of its own and has none.
    for (Json& call : calls) native &= parse_arguments(call["function"]["arguments"]) || syntax_.harmony != nullptr;
    if (caps_.restarts_call_count) earlier_calls_ = 0;
    if (!native) append_content(message["content"], format_tool_calls(syntax_, calls, earlier_calls_), "\n");
    std::vector<Json> pending;
    for (size_t index = 0; index < calls.size(); ++index) {
      if (syntax_.counts_calls()) give_counted_id(calls[index], results_of[index]);
      std::ranges::move(results_of[index], std::back_inserter(pending));
      if (native) message["tool_calls"].push_back(adapt_call(std::move(calls[index])));
      if (index + 1 < calls.size() && (!native || caps_.supports_parallel_tool_calls)) continue;
      add(std::exchange(message, message_of("assistant", "")));
      add_tool_results(pending, native || caps_.supports_orphan_results);
      pending.clear();
    }
  }

  // Kimi's id is also how a call names its tool. Shown a client's ids, the model would imitate them and name no tool.
  void give_counted_id(Json& call, std::span<Json> results) {
    const std::string id = counted_id(call["function"].value("name", ""), earlier_calls_++);
    for (Json& result : results)
      if (json_member(result, "tool_call_id") == json_member(call, "id")) result["tool_call_id"] = id;
    call["id"] = id;
  }

  [[nodiscard]] Json adapt_call(Json call) const {
    if (!caps_.takes_object_arguments) call["function"]["arguments"] = spaced_json(call["function"]["arguments"]);
    adapt_call_id(call["id"]);
    return call;
  }

  // Most templates show no ids, so only their order ties results to calls. Those that match none go last.
  static std::vector<std::vector<Json>> match_results(const Json& calls, std::span<Json> results) {
    assert(!calls.empty());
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

  // Parses arguments that are a JSON object in a string. Anything else is left as it is, and gives false.
  static bool parse_arguments(Json& arguments) {
    if (is_null_or_empty(arguments)) arguments = Json::object();
    try {
      if (Json parsed = arguments.is_string() ? parse_json(arguments.get<std::string>()) : Json(); parsed.is_object())
        arguments = std::move(parsed);
    } catch (const Error&) {
      return false;
    }
    return arguments.is_object();
  }

  void add_tool_results(std::span<Json> results, bool native) {
    Json text;
    for (Json& result : results) {
      if (native) {
        adapt_call_id(result["tool_call_id"]);
        add(std::move(result));
      } else {
        const Json& content = result["content"];
        append_content(text, format_tool_result(content.is_string() ? content.get<std::string>() : content.dump()),
                       "\n");
      }
    }
    if (!text.is_null()) add(message_of("user", std::move(text)));
  }

  // Mistral's templates require an id of nine letters and digits, so any other is hashed into one.
  void adapt_call_id(Json& id) const {
    constexpr size_t kLength = 9;
    constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    std::string text = id.is_string() ? id.get<std::string>() : "";
    if (!caps_.accepts_any_call_id &&
        (text.size() != kLength || text.find_first_not_of(kDigits) != std::string::npos)) {
      uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which unlike std::hash is the same in every build
      for (const char byte : text) hash = (hash ^ uint8_t(byte)) * 0x100000001B3;
      text.clear();
      for (; text.size() < kLength; hash /= kDigits.size()) text += kDigits[hash % kDigits.size()];
    }
    id = std::move(text);
  }

  const TemplateCapabilities& caps_;
  const ToolCallSyntax& syntax_;
  ReasoningTags tags_;
  Json::array_t out_;
  size_t earlier_calls_ = 0;
  bool has_user_ = false;
  bool only_system_ = true;  // every message so far was a system message
};

}  // namespace ix
