// Detects a chat template's capabilities by rendering small conversations with it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/template/capabilities.h"
#include "runtime/text/tools/tool_call_parser.h"

namespace ix {

// Templates reject some messages and silently drop or move others, so each message of a probe holds a needle, a unique
// number to look for in the prompt. A conversation is written as a letter for each message:
//   s  system    u  user    a  assistant    e  assistant with empty content    t  tool result
//   1, 2  assistant with that many tool calls    c  assistant with content and a tool call
class CapabilityProbe {
 public:
  using Render = std::function<std::string(const Json& messages, const Json& tools)>;

  CapabilityProbe(Render render, const ToolCallSyntax& syntax, const ReasoningTags& tags)
      : render_(std::move(render)), syntax_(syntax), tags_(tags) {}

  TemplateCapabilities run() && {
    if (rendered("u").empty()) {
      tools_ = Json::array();
      if (rendered("u").empty()) return {};  // it is broken, and real messages will report why
      caps_.accepts_null_tools = false;
    }
    caps_.supports_system_role = shows("su") && shows("sua");
    caps_.supports_late_system = caps_.supports_system_role && shows("susuasasu");
    caps_.supports_repeated_roles = shows("uuaau");
    caps_.supports_empty_assistant = !rendered("ueu").empty();
    probe_tools();
    // Llama 3 takes the first message for the user's, whoever wrote it.
    caps_.supports_assistant_first = shows("au") && rendered("au") != rendered("uu");
    caps_.supports_no_user = !rendered(caps_.supports_system_role ? "s" : "a").empty();
    probe_names();
    caps_.reasoning_place = find_reasoning_place();
    return caps_;
  }

 private:
  // A message's needle is its index, and these stand for other things.
  static constexpr size_t kFirstNameNeedle = 50;
  static constexpr size_t kReasoningNeedle = 98;
  static constexpr size_t kToolNeedle = 99;

  // In "u1tau1t", the indices of the user message and the result around the second round of tool calls.
  static constexpr size_t kSecondUser = 4;
  static constexpr size_t kSecondResult = 6;

  // A template that needs repeated roles merged counts as showing no names: a merged message could keep only one.
  void probe_names() {
    Json messages = chat(caps_.supports_system_role ? "suau" : "uau");
    for (size_t index = 0; index < messages.size(); ++index) messages[index]["name"] = needle(kFirstNameNeedle + index);
    const std::string text = rendered_chat(messages);
    for (size_t index = 0; index + 1 < messages.size() && caps_.supports_repeated_roles; ++index)
      if (text.find(needle(kFirstNameNeedle + index)) != std::string::npos)
        caps_.roles_with_name.emplace(messages[index]["role"]);
  }

  // The reasoning before a tool call is what a template is most likely to keep.
  [[nodiscard]] ReasoningPlace find_reasoning_place() const {
    using enum ReasoningPlace;
    const std::string reasoning = needle(kReasoningNeedle);
    const auto with_reasoning = [&](std::string_view roles, ReasoningPlace place) {
      Json messages = chat(roles);
      messages[1]["reasoning_content"] = reasoning;
      move_reasoning(messages[1], place, tags_);
      return rendered_chat(messages);
    };
    std::string_view round = caps_.supports_orphan_results ? "uat" : "uau";
    if (caps_.supports_tool_calls) round = "u1t";
    for (const ReasoningPlace place : {ReasoningContent, Thinking, Reasoning})
      if (with_reasoning(round, place).find(reasoning) != std::string::npos) return place;
    // Any template prints content, so the last two need more evidence: that it writes the opening tag itself, or that
    // it strips the reasoning from earlier turns.
    if (with_reasoning(round, ContentPart).find(tags_.opening() + reasoning) != std::string::npos) return ContentPart;
    const std::string later = with_reasoning("uauau", ContentText);
    const bool drops_it_later = !later.empty() && later.find(reasoning) == std::string::npos;
    const std::string current = with_reasoning(round, ContentText);
    const size_t at = current.find(reasoning);
    // DeepSeek V3.1's template writes a closing tag of its own before the text.
    const bool shows_it = at != std::string::npos && current.find(tags_.close, current.find(needle(0))) > at;
    return drops_it_later && shows_it ? ContentText : ReasoningContent;
  }

  void probe_tools() {
    const Json parameters{{"type", "object"}, {"properties", {{"key", {{"type", "string"}}}}}};
    const Json function{{"name", "probe"}, {"description", needle(kToolNeedle)}, {"parameters", parameters}};
    Json no_tools = std::exchange(tools_, Json::array({{{"type", "function"}, {"function", function}}}));
    caps_.accepts_any_call_id = false;
    // Probes are built from `caps_`, so if arguments as an object fail, the second probe sends them as a string.
    caps_.takes_object_arguments = round_trips_calls(1);
    caps_.supports_tool_calls = caps_.takes_object_arguments || round_trips_calls(1);
    caps_.supports_tools = (caps_.supports_tool_calls || syntax_.calls_in_text) &&
                           rendered("u").find(needle(kToolNeedle)) != std::string::npos;
    if (!caps_.supports_tools) tools_ = std::move(no_tools);
    caps_.supports_orphan_results = (caps_.supports_tool_calls || syntax_.calls_in_text) && shows("uatau");
    if (!caps_.supports_tool_calls) return;
    // DeepSeek V3.2's template prompts for an answer only after as many results as there were calls.
    caps_.supports_orphan_results &= after_last_message("uat") == after_last_message("u1t");
    caps_.supports_parallel_tool_calls = round_trips_calls(2, "u1tau2tt");
    caps_.supports_content_with_tool_calls = syntax_.harmony != nullptr || round_trips_calls(1, "u1tauct");
    caps_.supports_user_after_result = !rendered("u1tu").empty();
    const std::string two_rounds = syntax_.counts_calls() ? rendered("u1tau1t") : "";
    caps_.restarts_call_count =
        two_rounds.find(counted_id("probe", 0), two_rounds.find(needle(kSecondUser))) != std::string::npos;
    caps_.accepts_any_call_id = true;  // for the next probe to try
    caps_.accepts_any_call_id = round_trips_calls(1);
  }

  // Whether the tool calls parse back from the prompt. It checks a second round: some templates botch only that.
  [[nodiscard]] bool round_trips_calls(int count, std::string_view roles = "u1tau1t") const {
    const std::string text = rendered(roles);
    const size_t user = text.find(needle(kSecondUser));
    const size_t result = text.find(needle(kSecondResult));
    if (user > result || text.find(needle(roles.size() - 1)) == std::string::npos || result == std::string::npos)
      return false;
    const std::string_view turn = std::string_view(text).substr(user, result - user);
    if (turn.find("'key'") != std::string_view::npos) return false;  // a Python dict, which the parser would repair
    if (syntax_.harmony == &harmony::kGptOss) return harmony_calls_in(turn) == count;
    size_t start = turn.size();
    for (const std::string_view opener : syntax_.openers) start = std::min(start, turn.find(opener));
    int found = 0;
    ToolCallParser parser(syntax_, tools_for_parser());
    for (const auto& [kind, part] : parser.read_whole(turn.substr(start)))
      found += int(kind == OutputDelta::Kind::Arguments && Json::parse(part, nullptr, false) == arguments());
    return found == count;
  }

  // The recipient may stand before the channel or after it.
  static int harmony_calls_in(std::string_view turn) {
    constexpr std::string_view kBody = "<|message|>";
    int found = 0;
    const auto next_body = [&](size_t from) { return turn.find(kBody, turn.find("to=functions.probe", from)); };
    for (size_t at = next_body(0); at != std::string_view::npos; at = next_body(at)) {
      at += kBody.size();
      found += int(Json::parse(turn.substr(at, turn.find("<|", at) - at), nullptr, false) == arguments());
    }
    return found;
  }

  // Whether every message appears in the prompt, in order.
  [[nodiscard]] bool shows(std::string_view roles) const {
    const std::string text = rendered(roles);
    size_t at = 0;
    for (size_t index = 0; index < roles.size(); ++index) at = text.find(needle(index), at);
    return at != std::string::npos;
  }

  [[nodiscard]] std::string after_last_message(std::string_view roles) const {
    const std::string text = rendered(roles);
    return text.substr(std::min(text.find(needle(roles.size() - 1)), text.size()));
  }

  [[nodiscard]] std::string rendered(std::string_view roles) const { return rendered_chat(chat(roles)); }

  static const char* role_of(char letter) {
    if (letter == 's') return "system";
    if (letter == 'u') return "user";
    return letter == 't' ? "tool" : "assistant";
  }

  static size_t tool_calls_of(char letter) {
    if (letter == '2') return 2;
    return letter == '1' || letter == 'c' ? 1 : 0;
  }

  [[nodiscard]] Json chat(std::string_view roles) const {
    Json messages = Json::array();
    const auto id = [&](size_t result) {
      if (syntax_.counts_calls()) return counted_id("probe", std::ranges::count(roles.substr(0, result), 't'));
      return fmt::format("{}{:09}", caps_.accepts_any_call_id ? "call_" : "", result);
    };
    for (const char letter : roles) {
      const size_t index = messages.size();
      const bool has_content = letter != 'e' && letter != '1' && letter != '2';
      Json message{{"role", role_of(letter)}, {"content", has_content ? needle(index) : ""}};
      if (letter == 't') message.update({{"tool_call_id", id(index)}, {"name", "probe"}});
      for (size_t call = 1; call <= tool_calls_of(letter); ++call) {
        const Json function{{"name", "probe"},
                            {"arguments", caps_.takes_object_arguments ? arguments() : Json(arguments().dump())}};
        message["tool_calls"].push_back({{"id", id(index + call)}, {"type", "function"}, {"function", function}});
      }
      messages.push_back(std::move(message));
    }
    return messages;
  }

  // Empty on failure.
  [[nodiscard]] std::string rendered_chat(const Json& messages) const {
    try {
      return render_(messages, tools_);
    } catch (const Error&) {
      return "";
    }
  }

  static std::string needle(size_t index) { return fmt::format("41790652{:02}", index); }
  static Json arguments() { return {{"key", "value"}}; }
  static Json tools_for_parser() { return Json::array({{{"function", {{"name", "probe"}}}}}); }

  Render render_;
  const ToolCallSyntax& syntax_;
  ReasoningTags tags_;
  Json tools_ = nullptr;
  TemplateCapabilities caps_;
};

}  // namespace ix
