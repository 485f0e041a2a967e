// What a chat template can do, found by rendering small conversations with it.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/thinking.h"
#include "runtime/text/tools/parser.h"
#include "runtime/text/tools/prompt.h"

namespace ix {

// For a syntax that counts calls.
inline std::string counted_id(std::string_view name, size_t earlier_calls) {
  return fmt::format("functions.{}:{}", name, earlier_calls);
}

// Where a template looks for the thinking of an earlier answer.
enum class ThinkingPlace {
  ReasoningContent,  // or nowhere
  Thinking,
  Reasoning,
  ContentPart,  // {"type": "thinking", "thinking": "..."}, as in Mistral's
  ContentText,  // between the tags, as the model wrote it
};

// `message` has its thinking in reasoning_content.
inline void move_thinking(Json& message, ThinkingPlace place, const ThinkingTags& tags) {
  const Json thinking = json_member(message, "reasoning_content");
  const Json content = json_member(message, "content");
  const bool has_thinking = thinking.is_string() && !thinking.get_ref<const std::string&>().empty();
  if (place == ThinkingPlace::ReasoningContent || !has_thinking) return;
  message.erase("reasoning_content");
  if (place == ThinkingPlace::Thinking) {
    message["thinking"] = thinking;
  } else if (place == ThinkingPlace::Reasoning) {
    message["reasoning"] = thinking;
  } else if (place == ThinkingPlace::ContentPart) {
    Json& parts = message["content"];
    if (content.is_string()) parts = Json::array({{{"type", "text"}, {"text", content}}});
    if (!parts.is_array()) parts = Json::array();
    parts.insert(parts.begin(), Json{{"type", "thinking"}, {"thinking", thinking}});
  } else if (content.is_string()) {
    message["content"] = fmt::format("{0}{1}{2}{0}{3}{4}", kOwnTag, tags.opening(), thinking.get<std::string>(),
                                     tags.close, content.get<std::string>());
  }
}

struct TemplateAbilities {
  bool null_tools = true;       // else it needs an empty list
  bool system = true;           // a system message at the start
  bool late_system = true;      // one anywhere else, shown in its place
  bool repeated_roles = true;   // two messages in a row from one side
  bool assistant_first = true;  // an answer before any question
  bool no_user = true;
  bool empty_answer = true;
  std::set<std::string> named_roles = {};  // whose messages it shows with their `name`
  ThinkingPlace thinking = ThinkingPlace::ReasoningContent;

  bool calls = false;  // it writes calls so that they can be parsed, and their results; most below depend on that
  bool tool_list = false;
  bool object_arguments = true;  // else it needs JSON in a string
  bool several_calls = true;
  bool calls_after_text = true;   // else it shows only the text of a message that has both
  bool any_id = true;             // else nine letters and digits
  bool restarts_count = false;    // it counts calls itself, and from 0 in each message
  bool stray_results = false;     // a result that follows no call
  bool user_after_result = true;  // with no answer in between
};

// Templates refuse some messages and silently drop or move others, so a probe looks for each message in the output.
class TemplateProbe {
 public:
  using Render = std::function<std::string(const Json& messages, const Json& tools)>;

  TemplateProbe(Render render, const ToolSyntax& syntax, const ThinkingTags& tags)
      : render_(std::move(render)), syntax_(syntax), tags_(tags) {}

  TemplateAbilities run() && {
    if (rendered("u").empty()) {
      tools_ = Json::array();
      if (rendered("u").empty()) return {};  // the fault shows again with the real messages
      can_.null_tools = false;
    }
    can_.system = shows("su") && shows("sua");
    can_.late_system = can_.system && shows("susuasasu");
    can_.repeated_roles = shows("uuaau");
    can_.empty_answer = !rendered("ueu").empty();
    probe_tools();
    // Llama 3 takes the first message for the user's, whoever wrote it.
    can_.assistant_first = shows("au") && rendered("au") != rendered("uu");
    can_.no_user = !rendered(can_.system ? "s" : "a").empty();
    probe_names();
    can_.thinking = place_of_thinking();
    return can_;
  }

 private:
  // Messages that are joined can keep only one name.
  void probe_names() {
    Json messages = chat(can_.system ? "suau" : "uau");
    for (size_t index = 0; index < messages.size(); ++index) messages[index]["name"] = mark(50 + index);
    const std::string text = rendered_chat(messages);
    for (size_t index = 0; index + 1 < messages.size() && can_.repeated_roles; ++index)
      if (text.find(mark(50 + index)) != std::string::npos) can_.named_roles.emplace(messages[index]["role"]);
  }

  // The thinking before a call is what a template is most likely to keep.
  [[nodiscard]] ThinkingPlace place_of_thinking() const {
    using enum ThinkingPlace;
    const std::string thought = mark(98);
    const auto with_thinking = [&](std::string_view roles, ThinkingPlace place) {
      Json messages = chat(roles);
      messages[1]["reasoning_content"] = thought;
      move_thinking(messages[1], place, tags_);
      return rendered_chat(messages);
    };
    const std::string_view round = can_.calls ? "u1t" : can_.stray_results ? "uat" : "uau";
    // Any template can be made to print a text, or a list of parts as JSON. That is not taking it for thinking.
    for (const ThinkingPlace place : {ReasoningContent, Thinking, Reasoning})
      if (with_thinking(round, place).find(thought) != std::string::npos) return place;
    if (with_thinking(round, ContentPart).find(tags_.opening() + thought) != std::string::npos) return ContentPart;
    const std::string later = with_thinking("uauau", ContentText);
    const bool drops_it_later = !later.empty() && later.find(thought) == std::string::npos;
    const std::string current = with_thinking(round, ContentText);
    const size_t at = current.find(thought);
    // DeepSeek V3.1's template writes a closing tag of its own before the text.
    const bool shows_it = at != std::string::npos && current.find(tags_.close, current.find(mark(0))) > at;
    return drops_it_later && shows_it ? ContentText : ReasoningContent;
  }

  void probe_tools() {
    const Json parameters{{"type", "object"}, {"properties", {{"key", {{"type", "string"}}}}}};
    const Json function{{"name", "probe"}, {"description", mark(99)}, {"parameters", parameters}};
    Json no_tools = std::exchange(tools_, Json::array({{{"type", "function"}, {"function", function}}}));
    can_.any_id = false;
    can_.object_arguments = writes_calls(1);
    can_.calls = can_.object_arguments || writes_calls(1);
    can_.tool_list = (can_.calls || syntax_.calls_in_text) && rendered("u").find(mark(99)) != std::string::npos;
    if (!can_.tool_list) tools_ = std::move(no_tools);
    can_.stray_results = (can_.calls || syntax_.calls_in_text) && shows("uatau");
    if (!can_.calls) return;
    can_.several_calls = writes_calls(2, "u1tau2tt");
    can_.calls_after_text = syntax_.is_harmony || writes_calls(1, "u1tauct");
    can_.user_after_result = !rendered("u1tu").empty();
    const std::string two_rounds = syntax_.counts_calls() ? rendered("u1tau1t") : "";
    can_.restarts_count = two_rounds.find(counted_id("probe", 0), two_rounds.find(mark(4))) != std::string::npos;
    can_.any_id = true;  // for the next probe to try
    can_.any_id = writes_calls(1);
  }

  // Some templates get only the first round of calls right, so this reads back the second.
  [[nodiscard]] bool writes_calls(int count, std::string_view roles = "u1tau1t") const {
    const std::string text = rendered(roles);
    const size_t question = text.find(mark(4)), result = text.find(mark(6));
    if (question > result || text.find(mark(roles.size() - 1)) == std::string::npos || result == std::string::npos)
      return false;
    const std::string_view turn = std::string_view(text).substr(question, result - question);
    if (turn.find("'key'") != std::string_view::npos) return false;  // a Python dict, which the parser would mend
    if (syntax_.is_harmony) return harmony_calls_in(turn) == count;
    size_t start = turn.size();
    for (const std::string_view opener : syntax_.openers) start = std::min(start, turn.find(opener));
    int found = 0;
    ToolCallParser parser(syntax_, tools_for_parser());
    for (const auto& [kind, part] : parser.read_whole(turn.substr(start)))
      found += int(kind == AnswerPart::Kind::Arguments && Json::parse(part, nullptr, false) == arguments());
    return found == count;
  }

  // The recipient may stand before the channel or after it.
  static int harmony_calls_in(std::string_view turn) {
    constexpr std::string_view kBody = "<|message|>";
    int found = 0;
    for (size_t at = 0; (at = turn.find(kBody, turn.find("to=functions.probe", at))) != std::string_view::npos;) {
      at += kBody.size();
      found += int(Json::parse(turn.substr(at, turn.find("<|", at) - at), nullptr, false) == arguments());
    }
    return found;
  }

  [[nodiscard]] bool shows(std::string_view roles) const {
    const std::string text = rendered(roles);
    size_t at = 0;
    for (size_t index = 0; index < roles.size(); ++index) at = text.find(mark(index), at);
    return at != std::string::npos;
  }

  [[nodiscard]] std::string rendered(std::string_view roles) const { return rendered_chat(chat(roles)); }

  // A letter for each message: system, user, assistant, empty answer, tool, a number of calls, or c for text and
  // a call.
  [[nodiscard]] Json chat(std::string_view roles) const {
    Json messages = Json::array();
    const auto id = [&](size_t result) {
      if (syntax_.counts_calls()) return counted_id("probe", std::ranges::count(roles.substr(0, result), 't'));
      return fmt::format("{}{:09}", can_.any_id ? "call_" : "", result);
    };
    for (const char letter : roles) {
      const size_t index = messages.size(), calls = letter == '1' || letter == 'c' ? 1 : letter == '2' ? 2 : 0;
      const char* role = letter == 's' ? "system" : letter == 'u' ? "user" : letter == 't' ? "tool" : "assistant";
      Json message{{"role", role}, {"content", letter == 'e' || letter == '1' || letter == '2' ? "" : mark(index)}};
      if (letter == 't') message.update({{"tool_call_id", id(index)}, {"name", "probe"}});
      for (size_t call = 1; call <= calls; ++call) {
        const Json function{{"name", "probe"},
                            {"arguments", can_.object_arguments ? arguments() : Json(arguments().dump())}};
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

  static std::string mark(size_t index) { return fmt::format("41790652{:02}", index); }
  static Json arguments() { return {{"key", "value"}}; }
  static Json tools_for_parser() { return Json::array({{{"function", {{"name", "probe"}}}}}); }

  Render render_;
  const ToolSyntax& syntax_;
  ThinkingTags tags_;
  Json tools_ = nullptr;
  TemplateAbilities can_;
};

}  // namespace ix
