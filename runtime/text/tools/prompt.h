// Renders tool definitions, tool calls and tool results as message text, for chat templates that cannot.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/text_run.h"
#include "runtime/text/tools/definitions.h"
#include "runtime/text/tools/tool_call_syntax.h"

namespace ix {

inline constexpr std::string_view kResultOpen = "<tool_response>";
inline constexpr std::string_view kResultClose = "</tool_response>";

// Removes the marks, and makes the tag after each a trusted run. `trusted_texts` count as tags, longest first.
inline std::vector<TextRun> apply_trust_marks(const std::vector<TextRun>& runs, const ToolCallSyntax& syntax,
                                              const std::vector<std::string>& trusted_texts) {
  ToolCallSyntax::Texts tags(trusted_texts.begin(), trusted_texts.end());
  tags.insert(tags.end(), syntax.markers.begin(), syntax.markers.end());
  tags.insert(tags.end(), {kResultOpen, kResultClose});
  std::vector<TextRun> out;
  const auto add = [&](std::string_view text, bool trusted) {
    if (!text.empty()) out.push_back({std::string(text), trusted});
  };
  for (const TextRun& run : runs) {
    std::string_view rest = run.text;
    for (size_t at = rest.find(kTrustMark); at != std::string_view::npos; at = rest.find(kTrustMark)) {
      add(rest.substr(0, at), run.trusted);
      rest.remove_prefix(at + 1);
      const auto tag = std::ranges::find_if(tags, [&](std::string_view each) { return rest.starts_with(each); });
      if (tag == tags.end()) continue;
      add(*tag, true);
      rest.remove_prefix(tag->size());
    }
    add(rest, run.trusted);
  }
  return out;
}

inline std::string in_gemma_notation(const Json& value) {
  if (value.is_string())
    return fmt::format("{0}{1}{2}{0}{1}", kTrustMark, kGemmaQuote, value.get_ref<const std::string&>());
  if (!value.is_structured()) return value.is_null() ? "None" : value.dump();
  std::vector<std::string> members;
  for (const auto& each : value.items())
    members.push_back(value.is_object() ? each.key() : in_gemma_notation(each.value()));
  if (value.is_object()) {
    order_keys(Notation::Gemma, members);
    for (std::string& member : members) member += ':' + in_gemma_notation(value[member]);
  }
  return fmt::format(fmt::runtime(value.is_object() ? "{{{}}}" : "[{}]"), fmt::join(members, ","));
}

inline std::string as_keyword_arguments(const Json& object) {
  std::vector<std::string> members;
  for (const auto& each : object.items()) {
    const Json& value = each.value();
    std::string text = spaced_json(value);
    if (value.is_null()) text = "None";
    if (value.is_boolean()) text = value == true ? "True" : "False";
    members.push_back(each.key() + '=' + text);
  }
  return fmt::format("({})", fmt::join(members, ", "));
}

// `calls` are in OpenAI's format. Arguments are an object, or a string that is written verbatim.
inline std::string format_tool_calls(const ToolCallSyntax& syntax, const Json& calls, size_t earlier_calls = 0) {
  const auto render = [&](std::string_view form, const ToolCallSyntax::Slots& slots = {}) {
    return syntax.render(form, slots, [](std::string_view text, bool is_marker) {
      return std::string(is_marker ? 1 : 0, kTrustMark).append(text);
    });
  };
  const auto unquoted = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : spaced_json(value);
  };
  std::string text;
  for (const Json& call : calls) {
    const Json& function = json_member(call, "function");
    const Json& given = json_member(function, "arguments");
    std::string arguments;
    if (given.is_object() && !syntax.parameter.empty()) {
      for (const auto& [key, value] : given.get_ref<const Json::object_t&>())
        arguments +=
            render(syntax.parameter,
                   {.name = key, .arguments = unquoted(value), .is_string = value.is_string() ? "true" : "false"});
    } else if (given.is_object() && syntax.notation != Notation::Json) {
      arguments = syntax.notation == Notation::Gemma ? in_gemma_notation(given) : as_keyword_arguments(given);
    } else {
      arguments = unquoted(given);
    }
    text += render(text.empty() ? syntax.section_starts[0] : syntax.between);
    text +=
        render(syntax.call, {unquoted(json_member(function, "name")), arguments, "", std::to_string(earlier_calls)});
    ++earlier_calls;
  }
  return text + render(syntax.end);
}

inline std::string format_tool_result(std::string_view content) {
  return fmt::format("{0}{1}\n{2}\n{0}{3}", kTrustMark, kResultOpen, content, kResultClose);
}

inline std::string describe_tools(const ToolCallSyntax& syntax, const Json& tools) {
  std::string text = "# Tools\n\nYou can call these tools:\n\n";
  for (const Json& tool : tools) text += spaced_json(tool_function(tool)) + '\n';
  const Json example{{"function", {{"name", "tool_name"}, {"arguments", {{"parameter_name", "value"}}}}}};
  return text + "\nTo call a tool, answer in exactly this form:\n\n" +
         format_tool_calls(syntax, Json::array({example})) +
         "\n\nIts result comes in the next message. If you need no tool, answer as usual.";
}

}  // namespace ix
