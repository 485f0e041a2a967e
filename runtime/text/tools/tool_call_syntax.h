// The table of tool call syntaxes, one for each family of models. The parser, the grammar and the prompt all read it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/text/harmony/variant.h"
#include "runtime/text/notation.h"

namespace ix {

// Two tags that occur equally often in well-formed tool calls.
struct TagPair {
  std::string_view open;  // only the part before a name, as in "<function="
  std::string_view close;
};

// How XML parameters are parsed. All but `tags` are StreamPatterns; "(?!)" never matches.
struct XmlSyntax {
  static constexpr size_t kValue = 0;  // indices into `tags`
  static constexpr size_t kCall = 1;

  std::vector<TagPair> tags = {};          // those of a value, those of a call, and one more pair
  std::string_view start = "(?!)";         // captures a parameter's name, or nothing after the last parameter
  std::string_view end = "(?!)";           // a value's closing tag, where the call's markup goes on after it
  std::string_view unclosed_end = "(?!)";  // what ends the last value if the model forgets its closing tag
  std::string_view stray_end = "(?!)";     // a closing tag that looks genuine, but has no markup after it
  std::string_view leftover = "(?!)";      // after a call, shows that the call was closed too early
};

struct ToolCallSyntax {
  using Texts = std::vector<std::string_view>;

  std::string_view name;
  Texts template_hints;                       // a chat template that contains all of these uses this syntax
  Texts markers;                              // every tag that may be a control token
  Texts openers;                              // the triggers of the lazy grammar
  bool untagged = false;                      // a trigger that is not a marker counts only at the start of the content
  bool ends_reasoning = false;                // the model may go from reasoning to a trigger with no closing tag
  const harmony::Variant* harmony = nullptr;  // if set, calls are messages of their own
  bool calls_in_text = false;      // its templates render tools and results, but may expect calls in the content
  bool calls_in_metadata = false;  // its templates take calls and results in GLM-4's form: see template/glm4_messages.h
  Notation notation = Notation::Json;

  // The forms that grammars and prompts write: a section start (the first is the usual one), calls with `between`
  // between them, and `end`. $N stands for a name, $A for arguments or a value, $C for the count of earlier calls, $I
  // for the optional `id`, and $S for whether a value is a string.
  Texts section_starts = {""};
  std::string_view call;
  Texts other_calls = {};  // forms that the model may write instead
  std::string_view between = {};
  std::string_view end = {};
  std::string_view id = {};
  std::string_view parameter = {};  // the form of an XML parameter; empty if the arguments are one value in `notation`

  // The StreamPatterns that the parser reads, which are more lenient than the forms.
  std::string_view head;           // starts a call, and captures the name unless a JSON object with the name follows
  std::string_view next = "(?!)";  // a head that counts only right after a call
  std::string_view tail = "(?!)";  // the closing tag
  bool tail_ends_calls = false;    // `next` does not count after it, because it could be ordinary text
  XmlSyntax xml = {};
  std::vector<TagPair> pairs = {};  // for TagBalance, if the arguments are not XML

  static const ToolCallSyntax& used_by(std::string_view template_source);

  // Such a model identifies a call by its name and count, and expects the result to quote them.
  [[nodiscard]] bool counts_calls() const { return call.find("$C") != std::string_view::npos; }

  struct Slots {
    std::string_view name = {};
    std::string_view arguments = {};
    std::string_view id = {};
    std::string_view count = {};
    std::string_view is_string = {};

    std::string_view operator[](char letter) const {
      if (letter == 'N') return name;
      if (letter == 'A') return arguments;
      if (letter == 'S') return is_string;
      return letter == 'I' ? id : count;
    }
  };

  // Fills the slots of a form. The form's literal text goes through `write(text, is_marker)`.
  template <class Write>
  [[nodiscard]] std::string render(std::string_view form, const Slots& slots, const Write& write) const {
    std::string out;
    while (!form.empty()) {
      size_t size = std::min(form.find('$'), form.size());
      for (const std::string_view marker : markers) size = std::min(size, form.find(marker));
      if (size > 0) {
        out += write(form.substr(0, size), false);
      } else if (form[0] == '$') {
        out += slots[form[1]];
        size = 2;
      } else {
        size = std::ranges::find_if(markers, [&](auto marker) { return form.starts_with(marker); })->size();
        out += write(form.substr(0, size), true);
      }
      form.remove_prefix(size);
    }
    return out;
  }
};

// DeepSeek's XML. V3.2 and V4 differ only in the name of the tag around the calls. `usual_start` is that tag as
// a template writes it, after a blank line and before a line break.
inline ToolCallSyntax dsml_syntax(std::string_view name, std::string_view usual_start, std::string_view close) {
  const std::string_view start = usual_start.substr(usual_start.find('<'));
  const std::string_view open = without_trailing_blanks(start);
  const std::string_view tag_name = open.substr(open.find(kDsmlToken) + kDsmlToken.size());
  const XmlSyntax xml{
      .tags = {{"<｜DSML｜parameter", "</｜DSML｜parameter>"}, {"<｜DSML｜invoke", "</｜DSML｜invoke>"}, {open, close}},
      .start = R"re( (?:<｜DSML｜parameter name="([^">\n]{1,256})"(?: string="(?:true|false)")?>)re"
               R"(|</｜DSML｜invoke>|(?=</｜DSML｜\w{1,8}_calls>|<｜DSML｜invoke name=)))",
      .end =
          R"(</｜DSML｜parameter>(?= (?:<｜DSML｜(?:parameter|invoke) name=|</｜DSML｜(?:invoke|\w{1,8}_calls)>|\z)))",
      .unclosed_end = R"(\n?(?:</｜DSML｜invoke> (?:<｜DSML｜invoke name=|</｜DSML｜\w{1,8}_calls>|\z))"
                      R"(|</｜DSML｜\w{1,8}_calls> \z))",
      .stray_end = R"(</｜DSML｜parameter>\n)",
      .leftover = "<｜DSML｜parameter name=|</｜DSML｜parameter>"};
  return {.name = name,
          .template_hints = {kDsmlToken, tag_name},  // templates put the tags together from parts
          .markers = {kDsmlToken},
          .openers = {"<｜DSML｜", kDsmlToken},  // only the second is a token that `tool_choice: none` can ban
          .section_starts = {start, usual_start, ""},
          .call = "<｜DSML｜invoke name=\"$N\">\n$A</｜DSML｜invoke>\n",
          .other_calls = {"<｜DSML｜invoke name=\"$N\">\n$A\n</｜DSML｜invoke>\n"},  // V4's call with no arguments
          .end = close,
          .parameter = "<｜DSML｜parameter name=\"$N\" string=\"$S\">$A</｜DSML｜parameter>\n",
          .head = R"re((?:<｜DSML｜\w{1,8}_calls> )?<｜DSML｜invoke name="($N)">)re",
          .tail = R"( </｜DSML｜\w{1,8}_calls>)",
          .xml = xml};
}

// The order matters: a template uses the first syntax whose hints it contains. The last has none, and is the default.
inline const std::vector<ToolCallSyntax>& tool_call_syntaxes() {
  constexpr std::string_view kMistralHead =
      R"(\[TOOL_CALLS\] (?:\[? (?=\{)|($N) (?:\[CALL_ID\] $N )?(?:\[ARGS\]|(?=\{))))";
  constexpr std::string_view kDeepSeekHead =
      "(?:<｜tool▁calls▁begin｜> )?<｜tool▁call▁begin｜> (?|function<｜tool▁sep｜>($N) "
      "```(?:json)?|($N)<｜tool▁sep｜>)";
  constexpr std::string_view kDeepSeekTail = " (?:``` )?<｜tool▁call▁end｜>(?: <｜tool▁calls▁end｜>)?";
  static const ToolCallSyntax::Texts deepseek_markers{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>",
                                                      "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"};
  static const std::vector<TagPair> deepseek_pairs{{"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
                                                   {"<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"},
                                                   {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"}};
  constexpr std::string_view kGlmHead = R"(<tool_call>(?: (?=\{)|\n?($N)(?= (?:<arg_key>|</?tool_call>))))";
  static const XmlSyntax glm_xml{
      .tags = {{"<arg_value>", "</arg_value>"}, {"<tool_call>", "</tool_call>"}, {"<arg_key>", "</arg_key>"}},
      .start = R"( (?:<arg_key>([^<\n]{1,256})(?:</arg_key>)? <arg_value>|(?=</?tool_call>)))",
      .end = R"(</arg_value>(?= (?:<arg_key>|[^<\n]{1,256}+</arg_key>|</?tool_call>|\z)))",
      .unclosed_end = R"(\n?</tool_call> (?:<tool_call>|\z))",
      .leftover = "</?arg_(?:key|value)>"};
  static const XmlSyntax qwen_xml{
      .tags = {{"<parameter", "</parameter>"}, {"<function=", "</function>"}, {"<tool_call>", "</tool_call>"}},
      .start = R"( (?:<parameter=([^>\n]{1,256})>\n?|</function>|(?=</?tool_call>)))",
      .end = R"(\n?</parameter>(?= (?:<parameter=|</function>|</tool_call>|<tool_call> <function=|\z)))",
      .unclosed_end =
          R"(\n</function> </tool_call>|\n?(?:</function> </tool_call>|</function>|</tool_call>) (?:<tool_call>|<function=|\z))",
      .stray_end = R"(\n</parameter>\n)",
      .leftover = "<parameter=|</parameter>"};
  static const XmlSyntax minimax_xml{
      .tags = {{"<parameter", "</parameter>"},
               {"<invoke", "</invoke>"},
               {"<minimax:tool_call>", "</minimax:tool_call>"}},
      .start = R"re( (?:<parameter name="?([^">\n]{1,256})"?>|</invoke>|(?=</minimax:tool_call>|<invoke name=)))re",
      .end = R"(</parameter>(?= (?:<parameter name=|</invoke>|<invoke name=|</minimax:tool_call>|\z)))",
      .unclosed_end = R"(\n?(?:</invoke> (?:<invoke name=|</minimax:tool_call>|\z)|</minimax:tool_call> \z))",
      .stray_end = R"(</parameter>\n)",
      .leftover = "<parameter name=|</parameter>"};
  static const XmlSyntax muse_xml{
      .tags = {{"<atem:parameter", "</atem:parameter>"},
               {"<atem:invoke", "</atem:invoke>"},
               {"<atem:function_calls>", "</atem:function_calls>"}},
      .start = R"re( (?:<atem:parameter name="([^">\n]{1,256})">|</atem:invoke>)re"
               R"(|(?=</atem:function_calls>|<atem:invoke name=|<\|eom\|>)))",
      .end =
          R"(</atem:parameter>(?= (?:<atem:(?:parameter|invoke) name=|</atem:(?:invoke|function_calls)>|<\|eom\|>|\z)))",
      .unclosed_end =
          R"(\n?(?:</atem:invoke> </atem:function_calls>|</atem:(?:invoke|function_calls)>) (?:<\|eom\|>|\z))",
      .stray_end = R"(</atem:parameter>\n)",
      .leftover = "<atem:parameter name=|</atem:parameter>"};
  static const ToolCallSyntax::Texts glm_markers{"<tool_call>", "</tool_call>", "<arg_key>",
                                                 "</arg_key>",  "<arg_value>",  "</arg_value>"};
  static const std::vector<ToolCallSyntax> syntaxes{
      {.name = "qwen-xml",
       .template_hints = {"<tool_call>", "<function=", "<parameter="},
       .markers = {"<tool_call>", "</tool_call>"},
       .openers = {"<tool_call>", "<function="},  // Qwen3-Coder often leaves out the first
       .section_starts = {"<tool_call>\n", ""},
       .call = "<function=$N>\n$A</function>\n</tool_call>",
       .between = "\n<tool_call>\n",
       .parameter = "<parameter=$N>\n$A\n</parameter>\n",
       .head = R"(<tool_call> (?=\{)|(?:<tool_call> )?<function=($N)>(?= (?:<parameter=|</function>|</tool_call>)))",
       .tail = " </tool_call>",
       .xml = qwen_xml},
      {.name = "glm-4.7",
       .template_hints = {"</arg_key><arg_value>"},
       .markers = glm_markers,
       .openers = {"<tool_call>"},
       .call = "<tool_call>$N$A</tool_call>",
       .parameter = "<arg_key>$N</arg_key><arg_value>$A</arg_value>",
       .head = kGlmHead,
       .tail = " </tool_call>",
       .xml = glm_xml},
      {.name = "glm-4.5",
       .template_hints = {"<arg_key>", "<arg_value>"},
       .markers = glm_markers,
       .openers = {"<tool_call>"},
       .call = "<tool_call>$N\n$A</tool_call>",
       .between = "\n",
       .parameter = "<arg_key>$N</arg_key>\n<arg_value>$A</arg_value>\n",
       .head = kGlmHead,
       .tail = " </tool_call>",
       .xml = glm_xml},
      // A call is an assistant's turn with the tool's name on the line of the role, where other turns have nothing.
      {.name = "glm-4",
       .template_hints = {"<|observation|>", R"("metadata")"},
       .markers = {"<|assistant|>"},
       .openers = {"<|assistant|>"},
       .untagged = true,
       .calls_in_metadata = true,
       .section_starts = {"", "<|assistant|>"},
       .call = "$N\n$A",
       .between = "<|assistant|>",
       .head = R"(<\|assistant\|>($N)\x20?\n (?=\{))",
       .next = R"(([-\w.:/]{1,256}+)\x20?\n (?=\{))"},
      {.name = "minimax-m2",
       .template_hints = {"<minimax:tool_call>"},
       .markers = {"<minimax:tool_call>", "</minimax:tool_call>"},
       .openers = {"<minimax:tool_call>"},
       .section_starts = {"<minimax:tool_call>\n"},
       .call = "<invoke name=\"$N\">\n$A</invoke>\n",
       .end = "</minimax:tool_call>",
       .parameter = "<parameter name=\"$N\">$A</parameter>\n",
       .head = R"re(<minimax:tool_call> <invoke name="?($N)"?>)re",
       .next = R"re(<invoke name="?($N)"?>)re",
       .tail = " </minimax:tool_call>",
       .xml = minimax_xml},
      {.name = "kimi-k2",
       .template_hints = {"<|tool_calls_section_begin|>"},
       .markers = {"<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>",
                   "<|tool_call_end|>", "<|tool_calls_section_end|>"},
       .openers = {"<|tool_calls_section_begin|>"},
       .ends_reasoning = true,
       .section_starts = {"<|tool_calls_section_begin|>"},
       .call = "<|tool_call_begin|>functions.$N:$C<|tool_call_argument_begin|>$A<|tool_call_end|>",
       .end = "<|tool_calls_section_end|>",
       .head = R"((?:<\|tool_calls_section_begin\|> )?<\|tool_call_begin\|> (?:functions\.)?([^\s<>{}]{1,256}?))"
               R"((?::\d{1,9})? <\|tool_call_argument_begin\|>)",
       .tail = R"( <\|tool_call_end\|>(?: <\|tool_calls_section_end\|>)?)",
       .pairs = {{"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"},
                 {"<|tool_call_begin|>", "<|tool_call_end|>"},
                 {"<|tool_call_begin|>", "<|tool_call_argument_begin|>"}}},
      {.name = "harmony",
       .template_hints = {"<|start|>", "<|channel|>", "<|message|>"},
       .markers = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"},
       .openers = {"<|start|>assistant to="},
       .harmony = &harmony::kGptOss,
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
      {.name = "muse",
       .template_hints = {"<atem:function_calls>", "<|eom|>"},
       .markers = {"<|start|>", "<|message|>", "<|eom|>"},
       .openers = {"<|start|>assistant to="},
       .harmony = &harmony::kMuse,
       .call = "<|start|>assistant to=$N<|message|>"
               "<atem:function_calls>\n<atem:invoke name=\"$N\">\n$A</atem:invoke>\n</atem:function_calls>",
       .between = "<|eom|>",
       .parameter = "<atem:parameter name=\"$N\">$A</atem:parameter>\n",
       // If the body names no tool, the recipient does. <|message|> is then left over, and makes the call malformed.
       .head = R"re(<\|start\|>assistant to=(?|$N<\|message\|> (?:<atem:function_calls> )?<atem:invoke name="($N)">)re"
               R"(|($N)(?=<\|message\|>)))",
       .next = R"re((?:<atem:function_calls> )?<atem:invoke name="($N)">)re",
       .tail = R"( (?:</atem:function_calls>(?: <\|eom\|>)?|<\|eom\|>))",
       .xml = muse_xml},
      {.name = "llama3",
       .template_hints = {"<|start_header_id|>", R"("parameters": dictionary)"},
       .markers = {"<|python_tag|>"},
       .openers = {"<|python_tag|>", R"({"name":)", R"({"type": "function",)"},
       .untagged = true,
       .section_starts = {"", "<|python_tag|>"},
       .call = R"({$I"name": "$N", "parameters": $A})",
       .between = "; ",
       .id = R"("type": "function", )",
       .head = R"(<\|python_tag\|> (?=\{))",
       .next = R"re([;,]? (?=\{ "(?:name|type|parameters|arguments)"))re"},
      {.name = "mistral-args",
       .template_hints = {"[TOOL_CALLS]", "[ARGS]"},
       .markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
       .openers = {"[TOOL_CALLS]"},
       .call = "[TOOL_CALLS]$N$I[ARGS]$A",
       .id = "[CALL_ID]$I",
       .head = kMistralHead,
       .tail = R"((?=\[TOOL_CALLS\]))",
       .pairs = {{"[TOOL_CALLS]", "[ARGS]"}}},
      {.name = "mistral-array",
       .template_hints = {"[TOOL_CALLS]"},
       .markers = {"[TOOL_CALLS]"},
       .openers = {"[TOOL_CALLS]"},
       .section_starts = {"[TOOL_CALLS][", "[TOOL_CALLS] ["},
       .call = R"({"name": "$N", "arguments": $A$I})",
       .between = ", ",
       .end = "]",
       .id = R"(, "id": "$I")",
       .head = kMistralHead,
       .next = R"(, (?=\{))",
       .tail = R"( \}? \])"},
      dsml_syntax("deepseek-v3.2", "\n\n<｜DSML｜function_calls>\n", "</｜DSML｜function_calls>"),
      dsml_syntax("deepseek-v4", "\n\n<｜DSML｜tool_calls>\n", "</｜DSML｜tool_calls>"),
      {.name = "deepseek-v3",
       .template_hints = {"<｜tool▁sep｜>", "```json"},
       .markers = deepseek_markers,
       .openers = {"<｜tool▁calls▁begin｜>"},
       .section_starts = {"<｜tool▁calls▁begin｜>"},
       .call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$N\n```json\n$A\n```<｜tool▁call▁end｜>",
       .between = "\n",
       .end = "<｜tool▁calls▁end｜>",
       .head = kDeepSeekHead,
       .tail = kDeepSeekTail,
       .pairs = deepseek_pairs},
      {.name = "deepseek-v3.1",
       .template_hints = {"<｜tool▁sep｜>"},
       .markers = deepseek_markers,
       .openers = {"<｜tool▁calls▁begin｜>"},
       .section_starts = {"<｜tool▁calls▁begin｜>"},
       .call = "<｜tool▁call▁begin｜>$N<｜tool▁sep｜>$A<｜tool▁call▁end｜>",
       .end = "<｜tool▁calls▁end｜>",
       .head = kDeepSeekHead,
       .tail = kDeepSeekTail,
       .pairs = deepseek_pairs},
      {.name = "gemma-4",
       .template_hints = {"<|tool_call>call:"},
       .markers = {"<|tool_call>", "<tool_call|>", kGemmaQuote},
       .openers = {"<|tool_call>"},
       .ends_reasoning = true,
       .notation = Notation::Gemma,
       .call = "<|tool_call>call:$N$A<tool_call|>",
       .head = R"(<\|tool_call> call:($N)(?=\{))",
       .tail = R"( <tool_call\|>)",
       .pairs = {{"<|tool_call>", "<tool_call|>"}}},
      {.name = "lfm2",
       .template_hints = {"List of tools: ", "<|im_start|>"},
       .markers = {"<|tool_call_start|>", "<|tool_call_end|>"},
       .openers = {"<|tool_call_start|>"},
       .calls_in_text = true,
       .notation = Notation::Python,
       .section_starts = {"<|tool_call_start|>["},
       .call = "$N$A",
       .between = ", ",
       .end = "]<|tool_call_end|>",
       .head = R"(<\|tool_call_start\|> \[? (?:([-\w.:]{1,256}+)(?=\()|(?=\{)))",
       .next = R"(, (?:([-\w.:]{1,256}+)(?=\()|(?=\{)))",
       .tail = R"( \]? <\|tool_call_end\|>)",
       .pairs = {{"<|tool_call_start|>", "<|tool_call_end|>"}}},
      {.name = "olmo3",
       .template_hints = {"<function_calls>", "<functions>"},
       .markers = {"<function_calls>", "</function_calls>"},
       .openers = {"<function_calls>"},
       .notation = Notation::Python,
       .section_starts = {"<function_calls>"},
       .call = "$N$A",
       .between = "\n",
       .end = "</function_calls>",
       .head = R"(<function_calls> ([-\w.:]{1,256}+)(?=\())",
       .next = R"(,? ([-\w.:]{1,256}+)(?=\())",
       .tail = " </function_calls>",
       .tail_ends_calls = true,
       .pairs = {{"<function_calls>", "</function_calls>"}}},
      {.name = "nemotron-v2",
       .template_hints = {"<TOOLCALL>"},
       .markers = {"<TOOLCALL>", "</TOOLCALL>"},
       .openers = {"<TOOLCALL>"},
       .section_starts = {"<TOOLCALL>["},
       .call = R"({"name": "$N", "arguments": $A})",
       .between = ", ",
       .end = "]</TOOLCALL>",
       .head = R"(<TOOLCALL> \[? (?=\{))",
       .next = R"(, (?=\{))",
       .tail = R"( \}? (?:\]? </TOOLCALL>|\]))",
       .pairs = {{"<TOOLCALL>", "</TOOLCALL>"}}},
      {.name = "hermes",
       .template_hints = {},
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

inline const ToolCallSyntax& ToolCallSyntax::used_by(std::string_view template_source) {
  const auto is_there = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
  return *std::ranges::find_if(tool_call_syntaxes(), [&](const ToolCallSyntax& each) {
    return std::ranges::all_of(each.template_hints, is_there);
  });
}

}  // namespace ix
