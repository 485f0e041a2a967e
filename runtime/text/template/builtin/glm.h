// The chat formats of GLM 4.5 and 4.7, which differ mostly in line breaks.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

// Needs `gap`, which follows a tag, `argument(key, value)`, `no_thought` for a turn without reasoning, `off_switch`,
// which ends a user message when reasoning is off, and `opening` for the generation prompt.
inline constexpr std::string_view kGlmTurns = R"(
{{- '[gMASK]<sop>' }}
{%- if tools %}
  {{- '<|system|>\n# Tools\n\nYou may call one or more functions to assist with the user query.\n\n' }}
  {{- 'You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n' }}
  {{- tools | map('tojson') | join('\n') }}
  {{- '\n</tools>\n\nFor each function call, output the function name and arguments within the following XML ' }}
  {{- 'format:\n<tool_call>{function-name}' + gap }}
  {{- argument('{arg-key-1}', '{arg-value-1}') + argument('{arg-key-2}', '{arg-value-2}') }}
  {{- '...' + gap + '</tool_call>' }}
{%- endif %}
{{- '<|system|>' + gap + system if has_system }}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- '<|observation|>' if loop.first or loop.previtem.role != 'tool' }}
    {{- gap + '<tool_response>' + gap + m.content + gap + '</tool_response>' }}
  {%- elif m.role == 'assistant' %}
    {{- '<|assistant|>' + gap }}
    {%- set is_kept = clear_thinking is false or loop.index0 > ns.question %}
    {{- '<think>' + thought(m) + '</think>' if thought(m) and is_kept else no_thought }}
    {{- gap + answer(m) | trim if answer(m) | trim }}
    {%- for call in m.tool_calls %}
      {{- gap + '<tool_call>' + call.function.name + gap }}
      {%- for key, value in call.function.arguments | items %}
        {{- argument(key, value if value is string else value | tojson) }}
      {%- endfor %}
      {{- '</tool_call>' }}
    {%- endfor %}
  {%- else %}
    {{- '<|' + m.role + '|>' + gap + m.content }}
    {{- off_switch if m.role == 'user' and enable_thinking is false and not m.content.endswith(off_switch) }}
  {%- endif %}
{%- endfor %}
{{- '<|assistant|>' + (gap + no_thought if enable_thinking is false else opening) if add_generation_prompt }})";

inline std::string glm4_5() {
  return joined(kStart, kThinkTags, R"(
{%- set gap, no_thought, off_switch, opening = '\n', '<think></think>', '/nothink', '' %}
{%- macro argument(key, value) %}{{ '<arg_key>' + key + '</arg_key>\n<arg_value>' + value + '</arg_value>\n' }}
{%- endmacro %})",
                kGlmTurns);
}

inline std::string glm4_7() {
  return joined(kStart, kThinkTags, R"(
{%- set gap, no_thought, off_switch, opening = '', '</think>', '', '<think>' %}
{%- macro argument(key, value) %}{{ '<arg_key>' + key + '</arg_key><arg_value>' + value + '</arg_value>' }}
{%- endmacro %})",
                kGlmTurns);
}

}  // namespace ix::builtin
