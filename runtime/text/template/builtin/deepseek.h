// DeepSeek's chat formats. Before V3.2 they list no tools, so the MessageAdapter describes them.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

inline std::string deepseek2() {
  return plain("{{ bos_token }}",
               "{% if m.role == 'assistant' %}Assistant: {{ m.content }}<｜end▁of▁sentence｜>"
               "{% else %}{{ 'User: ' if m.role == 'user' }}{{ m.content }}\n\n{% endif %}",
               "Assistant:");
}

// Needs `answer(m)`, and `opening` for the generation prompt. After tool results, the model goes on in the same turn.
inline constexpr std::string_view kDeepSeekV3Turns = R"(
{{- bos_token }}
{%- for m in messages %}
  {%- set after_result = not loop.first and loop.previtem.role == 'tool' %}
  {%- if m.role == 'user' %}
    {{- '<｜User｜>' + m.content }}
  {%- elif m.role == 'tool' %}
    {{- '\n' if after_result else '<｜tool▁outputs▁begin｜>' }}
    {{- '<｜tool▁output▁begin｜>' + m.content + '<｜tool▁output▁end｜>' }}
    {{- '<｜tool▁outputs▁end｜>' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif m.role == 'assistant' %}
    {{- '<｜Assistant｜>' if not after_result }}
    {{- answer(m) }}
    {%- for call in m.tool_calls %}
      {{- '<｜tool▁calls▁begin｜>' if loop.first else '\n' }}
      {{- '<｜tool▁call▁begin｜>function<｜tool▁sep｜>' + call.function.name }}
      {{- '\n```json\n' + call.function.arguments | tojson + '\n```<｜tool▁call▁end｜>' }}
      {{- '<｜tool▁calls▁end｜>' if loop.last }}
    {%- endfor %}
    {{- '<｜end▁of▁sentence｜>' }}
  {%- else %}
    {{- m.content }}
  {%- endif %}
{%- endfor %}
{{- '<｜Assistant｜>' + opening if add_generation_prompt and not (messages and messages[-1].role == 'tool') }})";

inline std::string deepseek3() {
  return joined("{% macro answer(m) %}{{ m.content }}{% endmacro %}{% set opening = '' %}", kDeepSeekV3Turns);
}

inline std::string deepseek_r1() {
  return joined(kThinkTags, R"({% set opening = '<think>\n</think>' if enable_thinking is false else '<think>\n' %})",
                kDeepSeekV3Turns);
}

inline std::string deepseek3_1() {
  return joined(kStart, kThinkTags, R"(
{{- bos_token + system }}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- '<｜User｜>' + m.content }}
  {%- elif m.role == 'tool' %}
    {{- '<｜tool▁output▁begin｜>' + m.content + '<｜tool▁output▁end｜>' }}
  {%- elif m.role == 'assistant' %}
    {{- '<｜Assistant｜></think>' if loop.first or loop.previtem.role != 'tool' }}
    {{- answer(m) }}
    {%- for call in m.tool_calls %}
      {{- '<｜tool▁calls▁begin｜>' if loop.first }}
      {{- '<｜tool▁call▁begin｜>' + call.function.name + '<｜tool▁sep｜>' + call.function.arguments | tojson }}
      {{- '<｜tool▁call▁end｜>' }}
      {{- '<｜tool▁calls▁end｜>' if loop.last }}
    {%- endfor %}
    {{- '<｜end▁of▁sentence｜>' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt and not (turns and turns[-1].role == 'tool') %}
  {{- '<｜Assistant｜>' + ('<think>' if enable_thinking else '</think>') }}
{%- endif %})");
}

// Needs `section`, the name of the tag around the calls.
inline constexpr std::string_view kDsmlCalls = R"(
{%- macro calls(m) %}
  {%- for call in m.tool_calls %}
    {{- '\n\n<｜DSML｜' + section + '\n' if loop.first }}
    {{- '<｜DSML｜invoke name="' + call.function.name + '">\n' }}
    {%- for key, value in call.function.arguments.items() %}
      {{- '<｜DSML｜parameter name="' + key + '" string="' }}
      {{- 'true">' + value if value is string else 'false">' + value | tojson }}
      {{- '</｜DSML｜parameter>\n' }}
    {%- else %}
      {{- '\n' if pads_empty_calls }}
    {%- endfor %}
    {{- '</｜DSML｜invoke>\n' }}
    {{- '</｜DSML｜' + section if loop.last }}
  {%- endfor %}
{%- endmacro %}
{%- macro example(slot) %}
  {{- '<｜DSML｜' + section + '\n<｜DSML｜invoke name="' + slot + '">\n' }}
  {{- '<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>\n...\n' }}
  {{- '</｜DSML｜invoke>\n<｜DSML｜invoke name="' + slot + '2">\n...\n</｜DSML｜invoke>\n</｜DSML｜' + section }}
{%- endmacro %}
{%- macro schemas() %}{% for tool in tools %}{{ tool.function | tojson + '\n' }}{% endfor %}{% endmacro %}
{%- set thinks = thinking if thinking is defined else enable_thinking %}
)";

inline std::string deepseek3_2() {
  return joined("{% set section = 'function_calls>' %}", kStart, kDsmlCalls, R"jinja(
{{- bos_token + system }}
{%- if tools %}
  {{- '\n\n' if system }}
  {{- "## Tools\n\nYou have access to a set of tools you can use to answer the user's question.\n" }}
  {{- 'You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your ' }}
  {{- 'reply to the user:\n' + example('$FUNCTION_NAME') }}
  {{- '\n\nString and scalar parameters should be specified as is without any escaping or quotes, while lists and ' }}
  {{- 'objects should use JSON format. The "string" attribute should be set to "true" for string type parameters ' }}
  {{- 'and "false" for other types (numbers, booleans, arrays, objects).\n\nIf the thinking_mode is enabled, then ' }}
  {{- 'after function results you should strongly consider outputting a thinking block. Here is an example:\n\n' }}
  {{- '<｜DSML｜function_calls>\n...\n</｜DSML｜function_calls>\n\n<function_results>\n...\n</function_results>\n\n' }}
  {{- '<think>...thinking about results</think>\n\nHere are the functions available in JSONSchema format:\n' }}
  {{- '<functions>\n' + schemas() + '</functions>\n' }}
{%- endif %}
{%- for m in turns %}
  {%- set after_result = not loop.first and loop.previtem.role == 'tool' %}
  {%- if m.role == 'user' %}
    {{- '<｜User｜>' + m.content }}
  {%- elif m.role == 'tool' %}
    {{- '\n\n<function_results>' if not after_result }}
    {{- '\n<result>' + m.content + '</result>' }}
    {{- '\n</function_results>' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif m.role == 'assistant' %}
    {{- '\n\n' if after_result else '<｜Assistant｜>' }}
    {{- '<think>' + (m.reasoning_content or '') if thinks and loop.index0 > ns.question }}
    {{- '</think>' + m.content + calls(m) + '<｜end▁of▁sentence｜>' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '\n\n' if turns and turns[-1].role == 'tool' else '<｜Assistant｜>' }}
  {{- '<think>' if thinks else '</think>' }}
{%- endif %})jinja");
}

// Results are part of a user's turn. With tools, all earlier reasoning stays in the prompt.
inline std::string deepseek4() {
  return joined("{% set section = 'tool_calls>' %}", with("pads_empty_calls"), kStart, kDsmlCalls, R"jinja(
{{- bos_token }}
{%- if thinks and reasoning_effort == 'max' %}
  {{- 'Reasoning Effort: Absolute maximum with no shortcuts permitted.\nYou MUST be very thorough in your thinking ' }}
  {{- 'and comprehensively decompose the problem to resolve the root cause, rigorously stress-testing your logic ' }}
  {{- 'against all potential paths, edge cases, and adversarial scenarios.\nExplicitly write out your entire ' }}
  {{- 'deliberation process, documenting every intermediate step, considered alternative, and rejected hypothesis ' }}
  {{- 'to ensure absolutely no assumption is left unchecked.\n\n' }}
{%- endif %}
{{- system }}
{%- if tools %}
  {{- '\n\n' if system }}
  {{- "## Tools\n\nYou have access to a set of tools to help answer the user's question. You can invoke tools by " }}
  {{- 'writing a "<｜DSML｜tool_calls>" block like the following:\n\n' + example('$TOOL_NAME') }}
  {{- '\n\nString parameters should be specified as is and set `string="true"`. For all other types (numbers, ' }}
  {{- 'booleans, arrays, objects), pass the value in JSON format and set `string="false"`.\n\nIf thinking_mode is ' }}
  {{- 'enabled (triggered by <think>), you MUST output your complete reasoning inside <think>...</think> BEFORE ' }}
  {{- 'any tool calls or final response.\n\nOtherwise, output directly after </think> with tool calls or final ' }}
  {{- 'response.\n\n### Available Tool Schemas\n\n' + schemas() }}
  {{- '\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n' }}
{%- endif %}
{%- set keeps_reasoning = tools or turns | selectattr('role', 'equalto', 'tool') | list %}
{%- for m in turns %}
  {%- if m.role == 'assistant' %}
    {{- '<｜Assistant｜>' }}
    {{- '<think>' + (m.reasoning_content or '') if thinks and (keeps_reasoning or loop.index0 > ns.question) }}
    {{- '</think>' + m.content + calls(m) + '<｜end▁of▁sentence｜>' }}
  {%- elif m.role != 'system' %}
    {{- '<｜User｜>' if loop.first or loop.previtem.role == 'assistant' else '\n\n' }}
    {{- '<tool_result>' + m.content + '</tool_result>' if m.role == 'tool' else m.content }}
  {%- endif %}
{%- endfor %}
{{- '<｜Assistant｜>' + ('<think>' if thinks else '</think>') if add_generation_prompt }})jinja");
}

}  // namespace ix::builtin
