// How each family of models writes a tool call.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/notation.h"

namespace ix {

// Two tags that come equally often in calls that are well formed.
struct TagPair {
  std::string_view open, close;  // `open` stops short of a name
};

// How parameters in XML are read. All but `tags` are StreamPatterns.
struct XmlSyntax {
  static constexpr size_t kValue = 0, kCall = 1;

  std::vector<TagPair> tags = {};          // those of a value, those of a call, and one more pair
  std::string_view start = "(?!)";         // captures a parameter's name, or nothing after the last one
  std::string_view end = "(?!)";           // a closing tag is part of the value unless the call goes on after it
  std::string_view unclosed_end = "(?!)";  // what ends the last value if the model forgets its closing tag
  std::string_view stray_end = "(?!)";     // a closing tag as the model would write it, with no tag after it
  std::string_view remains = "(?!)";       // after a call, this shows that it was closed too early
};

struct ToolSyntax {
  using Texts = std::vector<std::string_view>;

  std::string_view name;
  Texts evidence;              // a template that has all of these uses this syntax
  Texts markers;               // every tag that may be a control token, which has no piece
  Texts openers;               // texts that start the calls
  bool untagged = false;       // an opener that is not a marker counts only at the start of the answer
  bool ends_thinking = false;  // the model may go from thinking to an opener with no closing tag
  bool is_harmony = false;     // calls are messages of their own: see harmony/reader.h
  bool calls_in_text = false;  // its templates list tools and show results, but may leave calls to a message's text
  Notation notation = Notation::Json;

  // What is written: a beginning (the first is the usual one), calls, and the end. $N stands for a name, $A for
  // arguments or a value, $C for the count of earlier calls, and $I for the `id`, which may be left out.
  Texts beginnings = {""};
  std::string_view call;
  Texts other_calls = {};  // that the model may write instead
  std::string_view between = {}, end = {}, id = {};
  std::string_view parameter = {};  // empty if the arguments are one value, in `notation`

  // What is read, which is more, as StreamPatterns. `head` captures the name, unless a JSON object with the name
  // follows. `next` is a head that counts only right after a call.
  std::string_view head, next = "(?!)", tail = "(?!)";
  XmlSyntax xml = {};
  std::vector<TagPair> pairs = {};  // where the arguments are not XML

  static const ToolSyntax& used_by(std::string_view template_source);

  // Such a model knows a call by its name and count, and expects a result to quote them.
  [[nodiscard]] bool counts_calls() const { return call.find("$C") != std::string_view::npos; }

  struct Slots {
    std::string_view name = {}, arguments = {}, id = {}, count = {};

    std::string_view operator[](char letter) const {
      return letter == 'N' ? name : letter == 'A' ? arguments : letter == 'I' ? id : count;
    }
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
        out += slots[spelling[1]];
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
  static const std::vector<TagPair> deepseek_pairs{{"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
                                                   {"<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"},
                                                   {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"}};
  constexpr std::string_view kGlmHead = R"(<tool_call>(?: (?=\{)|\n?($N)(?= (?:<arg_key>|</?tool_call>))))";
  static const XmlSyntax glm_xml{
      .tags = {{"<arg_value>", "</arg_value>"}, {"<tool_call>", "</tool_call>"}, {"<arg_key>", "</arg_key>"}},
      .start = R"( (?:<arg_key>([^<\n]{1,256})(?:</arg_key>)? <arg_value>|(?=</?tool_call>)))",
      .end = R"(</arg_value>(?= (?:<arg_key>|[^<\n]{1,256}+</arg_key>|</?tool_call>|\z)))",
      .unclosed_end = R"(\n?</tool_call> (?:<tool_call>|\z))",
      .remains = "</?arg_(?:key|value)>"};
  static const XmlSyntax qwen_xml{
      .tags = {{"<parameter", "</parameter>"}, {"<function=", "</function>"}, {"<tool_call>", "</tool_call>"}},
      .start = R"( (?:<parameter=([^>\n]{1,256})>\n?|</function>|(?=</?tool_call>)))",
      .end = R"(\n?</parameter>(?= (?:<parameter=|</function>|</tool_call>|<tool_call> <function=|\z)))",
      .unclosed_end =
          R"(\n</function> </tool_call>|\n?(?:</function> </tool_call>|</function>|</tool_call>) (?:<tool_call>|<function=|\z))",
      .stray_end = R"(\n</parameter>\n)",
      .remains = "<parameter=|</parameter>"};
  static const XmlSyntax minimax_xml{
      .tags = {{"<parameter", "</parameter>"},
               {"<invoke", "</invoke>"},
               {"<minimax:tool_call>", "</minimax:tool_call>"}},
      .start = R"re( (?:<parameter name="?([^">\n]{1,256})"?>|</invoke>|(?=</minimax:tool_call>|<invoke name=)))re",
      .end = R"(</parameter>(?= (?:<parameter name=|</invoke>|<invoke name=|</minimax:tool_call>|\z)))",
      .unclosed_end = R"(\n?(?:</invoke> (?:<invoke name=|</minimax:tool_call>|\z)|</minimax:tool_call> \z))",
      .stray_end = R"(</parameter>\n)",
      .remains = "<parameter name=|</parameter>"};
  static const ToolSyntax::Texts glm_markers{"<tool_call>", "</tool_call>", "<arg_key>",
                                             "</arg_key>",  "<arg_value>",  "</arg_value>"};
  static const std::vector<ToolSyntax> syntaxes{
      {.name = "qwen-xml",
       .evidence = {"<tool_call>", "<function=", "<parameter="},
       .markers = {"<tool_call>", "</tool_call>"},
       .openers = {"<tool_call>", "<function="},  // Qwen3-Coder often leaves out the first
       .beginnings = {"<tool_call>\n", ""},
       .call = "<function=$N>\n$A</function>\n</tool_call>",
       .between = "\n<tool_call>\n",
       .parameter = "<parameter=$N>\n$A\n</parameter>\n",
       .head = R"(<tool_call> (?=\{)|(?:<tool_call> )?<function=($N)>(?= (?:<parameter=|</function>|</tool_call>)))",
       .tail = " </tool_call>",
       .xml = qwen_xml},
      {.name = "glm-4.7",
       .evidence = {"</arg_key><arg_value>"},
       .markers = glm_markers,
       .openers = {"<tool_call>"},
       .call = "<tool_call>$N$A</tool_call>",
       .parameter = "<arg_key>$N</arg_key><arg_value>$A</arg_value>",
       .head = kGlmHead,
       .tail = " </tool_call>",
       .xml = glm_xml},
      {.name = "glm-4.5",
       .evidence = {"<arg_key>", "<arg_value>"},
       .markers = glm_markers,
       .openers = {"<tool_call>"},
       .call = "<tool_call>$N\n$A</tool_call>",
       .between = "\n",
       .parameter = "<arg_key>$N</arg_key>\n<arg_value>$A</arg_value>\n",
       .head = kGlmHead,
       .tail = " </tool_call>",
       .xml = glm_xml},
      {.name = "minimax-m2",
       .evidence = {"<minimax:tool_call>"},
       .markers = {"<minimax:tool_call>", "</minimax:tool_call>"},
       .openers = {"<minimax:tool_call>"},
       .beginnings = {"<minimax:tool_call>\n"},
       .call = "<invoke name=\"$N\">\n$A</invoke>\n",
       .end = "</minimax:tool_call>",
       .parameter = "<parameter name=\"$N\">$A</parameter>\n",
       .head = R"re(<minimax:tool_call> <invoke name="?($N)"?>)re",
       .next = R"re(<invoke name="?($N)"?>)re",
       .tail = " </minimax:tool_call>",
       .xml = minimax_xml},
      {.name = "kimi-k2",
       .evidence = {"<|tool_calls_section_begin|>"},
       .markers = {"<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>",
                   "<|tool_call_end|>", "<|tool_calls_section_end|>"},
       .openers = {"<|tool_calls_section_begin|>"},
       .ends_thinking = true,
       .beginnings = {"<|tool_calls_section_begin|>"},
       .call = "<|tool_call_begin|>functions.$N:$C<|tool_call_argument_begin|>$A<|tool_call_end|>",
       .end = "<|tool_calls_section_end|>",
       .head = R"((?:<\|tool_calls_section_begin\|> )?<\|tool_call_begin\|> (?:functions\.)?([^\s<>{}]{1,256}?))"
               R"((?::\d{1,9})? <\|tool_call_argument_begin\|>)",
       .tail = R"( <\|tool_call_end\|>(?: <\|tool_calls_section_end\|>)?)",
       .pairs = {{"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"},
                 {"<|tool_call_begin|>", "<|tool_call_end|>"},
                 {"<|tool_call_begin|>", "<|tool_call_argument_begin|>"}}},
      {.name = "harmony",
       .evidence = {"<|start|>", "<|channel|>", "<|message|>"},
       .markers = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"},
       .openers = {"<|start|>assistant to="},
       .is_harmony = true,
       .call = "<|start|>assistant to=functions.$N<|channel|>commentary json<|message|>$A",
       .other_calls = {"<|start|>assistant to=functions.$N<|channel|>commentary <|constrain|>json<|message|>$A",
                       "<|start|>assistant<|channel|>commentary to=functions.$N <|constrain|>json<|message|>$A",
                       "<|start|>assistant<|channel|>commentary to=functions.$N<|constrain|>json<|message|>$A",
                       "<|start|>assistant<|channel|>commentary to=functions.$N json<|message|>$A",
                       "<|start|>assistant<|channel|>analysis to=functions.$N <|constrain|>json<|message|>$A"},
       .between = "<|end|>",
       .head =
           R"(<\|start\|>assistant to=functions\.($N)<\|channel\|>commentary (?:<\|constrain\|>)?json<\|message\|>)",
       .tail = R"( <\|(?:end|call)\|>)"},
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
       .tail = R"((?=\[TOOL_CALLS\]))",
       .pairs = {{"[TOOL_CALLS]", "[ARGS]"}}},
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
       .tail = kDeepSeekTail,
       .pairs = deepseek_pairs},
      {.name = "deepseek-v3.1",
       .evidence = {"<｜tool▁sep｜>"},
       .markers = deepseek_markers,
       .openers = {"<｜tool▁calls▁begin｜>"},
       .beginnings = {"<｜tool▁calls▁begin｜>"},
       .call = "<｜tool▁call▁begin｜>$N<｜tool▁sep｜>$A<｜tool▁call▁end｜>",
       .end = "<｜tool▁calls▁end｜>",
       .head = kDeepSeekHead,
       .tail = kDeepSeekTail,
       .pairs = deepseek_pairs},
      {.name = "gemma-4",
       .evidence = {"<|tool_call>call:"},
       .markers = {"<|tool_call>", "<tool_call|>", kGemmaQuote},
       .openers = {"<|tool_call>"},
       .ends_thinking = true,
       .notation = Notation::Gemma,
       .call = "<|tool_call>call:$N$A<tool_call|>",
       .head = R"(<\|tool_call> call:($N)(?=\{))",
       .tail = R"( <tool_call\|>)",
       .pairs = {{"<|tool_call>", "<tool_call|>"}}},
      {.name = "lfm2",
       .evidence = {"List of tools: ", "<|im_start|>"},
       .markers = {"<|tool_call_start|>", "<|tool_call_end|>"},
       .openers = {"<|tool_call_start|>"},
       .calls_in_text = true,
       .notation = Notation::Python,
       .beginnings = {"<|tool_call_start|>["},
       .call = "$N$A",
       .between = ", ",
       .end = "]<|tool_call_end|>",
       .head = R"(<\|tool_call_start\|> \[? (?:([-\w.:]{1,256}+)(?=\()|(?=\{)))",
       .next = R"(, (?:([-\w.:]{1,256}+)(?=\()|(?=\{)))",
       .tail = R"( \]? <\|tool_call_end\|>)",
       .pairs = {{"<|tool_call_start|>", "<|tool_call_end|>"}}},
      {.name = "hermes",
       .evidence = {},
       .markers = {"<tool_call>", "</tool_call>"},
       .openers = {"<tool_call>"},
       .call = "<tool_call>\n{\"name\": \"$N\", \"arguments\": $A}\n</tool_call>",
       .between = "\n",
       .head = R"(<tool_call> (?=\{))",
       .tail = R"( \}? </tool_call>)",
       .pairs = {{"<tool_call>", "</tool_call>"}}},
  };
  return syntaxes;
}

inline const ToolSyntax& ToolSyntax::used_by(std::string_view template_source) {
  const auto is_there = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
  return *std::ranges::find_if(tool_syntaxes(),
                               [&](const ToolSyntax& each) { return std::ranges::all_of(each.evidence, is_there); });
}

}  // namespace ix
