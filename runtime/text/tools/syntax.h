// How each family of models writes a tool call.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace ix {

struct ToolSyntax {
  using Texts = std::vector<std::string_view>;

  std::string_view name;
  Texts evidence;         // a template that has all of these uses this syntax
  Texts markers;          // every tag that may be a control token, which has no piece
  Texts openers;          // texts that start the calls
  bool untagged = false;  // an opener that is not a marker counts only at the start of the answer

  // What is written: a beginning (the first is the usual one), calls, and the end. $N stands for a name, $A for
  // arguments or a value, and $I for the `id`, which may be left out.
  Texts beginnings = {""};
  std::string_view call, between = {}, end = {}, id = {};
  std::string_view parameter = {};  // empty if the arguments are JSON

  // What is read, which is more, as StreamPatterns. `head` captures the name, unless a JSON object with the name
  // follows. `next` is a head that counts only right after a call.
  std::string_view head, next = "(?!)", tail = "(?!)";

  static const ToolSyntax& used_by(std::string_view template_source);

  struct Slots {
    std::string_view name = {}, arguments = {}, id = {};
  };

  // Fills a spelling's slots. Its own text goes through `write(text, is_marker)`.
  template <class Write>
  [[nodiscard]] std::string spell(std::string_view spelling, const Slots& slots, const Write& write) const {
    std::string out;
    while (!spelling.empty()) {
      size_t size = std::min(spelling.find('$'), spelling.size());
      for (const std::string_view marker : markers) size = std::min(size, spelling.find(marker));
      if (size > 0) {
        out += write(spelling.substr(0, size), false);
      } else if (spelling[0] == '$') {
        out += spelling[1] == 'N' ? slots.name : spelling[1] == 'A' ? slots.arguments : slots.id;
        size = 2;
      } else {
        size = std::ranges::find_if(markers, [&](auto marker) { return spelling.starts_with(marker); })->size();
        out += write(spelling.substr(0, size), true);
      }
      spelling.remove_prefix(size);
    }
    return out;
  }
};

// The first whose evidence a template has is the one for it.
inline const std::vector<ToolSyntax>& tool_syntaxes() {
  constexpr std::string_view kMistralHead =
      R"(\[TOOL_CALLS\] (?:\[? (?=\{)|($N) (?:\[CALL_ID\] $N )?(?:\[ARGS\]|(?=\{))))";
  constexpr std::string_view kDeepSeekHead =
      "(?:<｜tool▁calls▁begin｜> )?<｜tool▁call▁begin｜> (?|function<｜tool▁sep｜>($N) "
      "```(?:json)?|($N)<｜tool▁sep｜>)";
  constexpr std::string_view kDeepSeekTail = " (?:``` )?<｜tool▁call▁end｜>(?: <｜tool▁calls▁end｜>)?";
  static const ToolSyntax::Texts deepseek_markers{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>",
                                                  "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"};
  static const std::vector<ToolSyntax> syntaxes{
      {.name = "qwen-xml",
       .evidence = {"<tool_call>", "<function=", "<parameter="},
       .markers = {"<tool_call>", "</tool_call>"},
       .openers = {"<tool_call>", "<function="},  // Qwen3-Coder often leaves out the first
       .beginnings = {"<tool_call>\n", ""},
       .call = "<function=$N>\n$A</function>\n</tool_call>",
       .between = "\n<tool_call>\n",
       .parameter = "<parameter=$N>\n$A\n</parameter>\n",
       .head = R"(<tool_call> (?=\{)|(?:<tool_call> )?<function=($N)>(?= (?:<parameter=|</function>)))",
       .tail = " </tool_call>"},
      {.name = "llama3",
       .evidence = {"<|start_header_id|>", R"("parameters": dictionary)"},
       .markers = {"<|python_tag|>"},
       .openers = {"<|python_tag|>", R"({"name":)", R"({"type": "function",)"},
       .untagged = true,
       .beginnings = {"", "<|python_tag|>"},
       .call = R"({$I"name": "$N", "parameters": $A})",
       .between = "; ",
       .id = R"("type": "function", )",
       .head = R"(<\|python_tag\|> (?=\{))",
       .next = R"re([;,]? (?=\{ "(?:name|type|parameters|arguments)"))re"},
      {.name = "mistral-args",
       .evidence = {"[TOOL_CALLS]", "[ARGS]"},
       .markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
       .openers = {"[TOOL_CALLS]"},
       .call = "[TOOL_CALLS]$N$I[ARGS]$A",
       .id = "[CALL_ID]$I",
       .head = kMistralHead,
       .tail = R"((?=\[TOOL_CALLS\]))"},
      {.name = "mistral-array",
       .evidence = {"[TOOL_CALLS]"},
       .markers = {"[TOOL_CALLS]"},
       .openers = {"[TOOL_CALLS]"},
       .beginnings = {"[TOOL_CALLS][", "[TOOL_CALLS] ["},
       .call = R"({"name": "$N", "arguments": $A$I})",
       .between = ", ",
       .end = "]",
       .id = R"(, "id": "$I")",
       .head = kMistralHead,
       .next = R"(, (?=\{))",
       .tail = R"( \}? \])"},
      {.name = "deepseek-v3",
       .evidence = {"<｜tool▁sep｜>", "```json"},
       .markers = deepseek_markers,
       .openers = {"<｜tool▁calls▁begin｜>"},
       .beginnings = {"<｜tool▁calls▁begin｜>"},
       .call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$N\n```json\n$A\n```<｜tool▁call▁end｜>",
       .between = "\n",
       .end = "<｜tool▁calls▁end｜>",
       .head = kDeepSeekHead,
       .tail = kDeepSeekTail},
      {.name = "deepseek-v3.1",
       .evidence = {"<｜tool▁sep｜>"},
       .markers = deepseek_markers,
       .openers = {"<｜tool▁calls▁begin｜>"},
       .beginnings = {"<｜tool▁calls▁begin｜>"},
       .call = "<｜tool▁call▁begin｜>$N<｜tool▁sep｜>$A<｜tool▁call▁end｜>",
       .end = "<｜tool▁calls▁end｜>",
       .head = kDeepSeekHead,
       .tail = kDeepSeekTail},
      {.name = "hermes",
       .evidence = {},
       .markers = {"<tool_call>", "</tool_call>"},
       .openers = {"<tool_call>"},
       .call = "<tool_call>\n{\"name\": \"$N\", \"arguments\": $A}\n</tool_call>",
       .between = "\n",
       .head = R"(<tool_call> (?=\{))",
       .tail = R"( \}? </tool_call>)"},
  };
  return syntaxes;
}

inline const ToolSyntax& ToolSyntax::used_by(std::string_view template_source) {
  const auto is_there = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
  return *std::ranges::find_if(tool_syntaxes(),
                               [&](const ToolSyntax& each) { return std::ranges::all_of(each.evidence, is_there); });
}

}  // namespace ix
