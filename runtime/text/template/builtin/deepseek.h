// DeepSeek's chat formats. Its templates list no tools, so the MessageAdapter describes them.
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

}  // namespace ix::builtin
