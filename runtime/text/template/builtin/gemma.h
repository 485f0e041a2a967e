// Gemma's chat formats.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

// Up to Gemma 3. It has no system role, so the MessageAdapter moves that message into the first turn.
inline std::string gemma() {
  return plain("{{ bos_token }}",
               "{% if m.role != 'system' %}<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
               "{{ m.content | trim }}<end_of_turn>\n{% endif %}",
               "<start_of_turn>model\n");
}

// Tool calls, their results and what follows them are all one model turn.
// Variant: is_small, for E2B and E4B, which get no empty reasoning block when reasoning is off.
inline std::string gemma4() {
  return joined(kStart, R"(
{%- macro notation(value) %}
  {%- if value is string %}{{ '<|"|>' + value + '<|"|>' }}
  {%- elif value is mapping %}
    {{- '{' }}
    {%- for key, each in value | dictsort %}{{ key }}:{{ notation(each) }}{{ ',' if not loop.last }}{% endfor %}
    {{- '}' }}
  {%- elif value is iterable %}[{% for each in value %}{{ notation(each) }}{{ ',' if not loop.last }}{% endfor %}]
  {%- else %}{{ value | tojson if value is boolean else value }}
  {%- endif %}
{%- endmacro %}
{%- macro type_of(schema) %}
  {{- 'type:' + notation(schema.type | upper if schema.type is string or not schema.type
                         else schema.type | map('upper') | list) }}
{%- endmacro %}
{%- macro properties(schema) %}
  {{- 'properties:{' }}
  {%- for name, each in schema.properties | default({}) | dictsort %}
    {{- name + ':{' }}
    {{- 'description:' + notation(each.description) + ',' if each.description }}
    {{- 'enum:' + notation(each.enum) + ',' if each.enum }}
    {{- 'items:{' + items(each['items']) + '},' if each['items'] is mapping and each['items'] }}
    {{- 'nullable:true,' if each.nullable }}
    {{- properties(each) + ',' if each.type == 'object' }}
    {{- 'required:' + notation(each.required) + ',' if each.required }}
    {{- type_of(each) + '}' }}
    {{- ',' if not loop.last }}
  {%- endfor %}
  {{- '}' }}
{%- endmacro %}
{%- macro items(schema) %}
  {%- for key, value in schema | dictsort %}
    {{- properties(schema) if key == 'properties' else type_of(schema) if key == 'type' else key + ':' + notation(value) }}
    {{- ',' if not loop.last }}
  {%- endfor %}
{%- endmacro %}
{{- bos_token }}
{%- if has_system or tools or enable_thinking %}
  {{- '<|turn>system\n' }}
  {{- '<|think|>\n' if enable_thinking }}
  {{- system | trim }}
  {%- for function in tools | map(attribute='function') %}
    {%- set schema = function.parameters %}
    {{- '<|tool>declaration:' + function.name + '{description:' + notation(function.description) + ',parameters:{' }}
    {{- properties(schema) + ',' if schema.properties }}
    {{- 'required:' + notation(schema.required) + ',' if schema.required }}
    {{- type_of(schema) + '}}<tool|>' }}
  {%- endfor %}
  {{- '<turn|>\n' }}
{%- endif %}
{%- set ns.in_turn = false %}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- raise_exception('a result follows no call') if not ns.in_turn }}
    {{- '<|tool_response>response:' ~ m.name ~ notation({'value': m.content}) ~ '<tool_response|>' }}
  {%- elif m.role == 'assistant' %}
    {{- '<|turn>model\n' if not ns.in_turn }}
    {%- if m.reasoning_content and loop.index0 > ns.question %}
      {{- '<|channel>thought\n' + m.reasoning_content + '\n<channel|>' }}
    {%- endif %}
    {{- m.content.split('<channel|>')[-1] | trim }}
    {%- for call in m.tool_calls %}
      {{- '<|tool_call>call:' + call.function.name + notation(call.function.arguments) + '<tool_call|>' }}
    {%- endfor %}
    {%- set ns.in_turn = m.tool_calls is defined %}
    {{- '<turn|>\n' if not ns.in_turn }}
  {%- else %}
    {{- '<turn|>\n' if ns.in_turn }}
    {%- set ns.in_turn = false %}
    {{- '<|turn>' + m.role + '\n' + m.content | trim + '<turn|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt and not ns.in_turn %}
  {{- '<|turn>model\n' }}
  {{- '<|channel>thought\n<channel|>' if not enable_thinking and not is_small }}
{%- endif %})");
}

}  // namespace ix::builtin
