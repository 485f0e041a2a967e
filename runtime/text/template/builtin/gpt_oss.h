// Harmony, the chat format of gpt-oss. It takes messages as harmony/template_input.h leaves them.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

inline std::string gpt_oss() {
  return joined(kStart, R"jinja(
{%- macro typescript(schema) %}
  {%- if schema.type == 'array' %}
    {%- set item = typescript(schema['items']) if schema['items'] is mapping else 'any' %}
    {{- item if item | length <= 50 else 'any' }}[]
  {%- elif schema.type and schema.type is not string %}{{ schema.type | join(' | ') }}
  {%- elif schema.oneOf or schema.anyOf %}
    {%- for choice in schema.oneOf or schema.anyOf %}{{ typescript(choice) }}{{ ' | ' if not loop.last }}{% endfor %}
  {%- elif schema.type == 'string' and schema.enum %}"{{ schema.enum | join('" | "') }}"
  {%- elif schema.type == 'object' and schema.properties %}
    {{- '{\n' }}
    {%- for name, each in schema.properties | items %}
      {{- label(name, schema) + '\n' + ' ' * 16 + typescript(each) }}{{ ', ' if not loop.last }}
    {%- endfor %}
    {{- '}' }}
  {%- else %}{{ 'number' if schema.type == 'integer' else schema.type or 'any' }}
  {%- endif %}
  {{- ' | null' if schema.nullable }}
{%- endmacro %}
{%- macro label(name, schema) %}{{ name }}{{ '?' if name not in (schema.required or []) }}{{ ': ' }}{% endmacro %}
{%- macro declaration(function) %}
  {{- '// ' + function.description + '\ntype ' + function.name + ' = (' }}
  {%- for name, schema in function.parameters.properties | items %}
    {{- '_: {\n' if loop.first }}
    {{- '// ' ~ schema.description ~ '\n' if schema.description }}
    {{- label(name, function.parameters) + typescript(schema) }}
    {%- if schema.default is defined %}
      {{- ', // default: ' ~ (schema.default if schema.enum or schema.oneOf else schema.default | tojson) }}
    {%- endif %}
    {{- ',\n}' if loop.last else ',\n' }}
  {%- endfor %}
  {{- ') => any;\n\n' }}
{%- endmacro %}
{{- '<|start|>system<|message|>' }}
{{- model_identity or 'You are ChatGPT, a large language model trained by OpenAI.' }}
{{- '\nKnowledge cutoff: 2024-06\nCurrent date: ' + strftime_now('%Y-%m-%d') }}
{{- '\n\nReasoning: ' ~ (reasoning_effort or 'medium') }}
{{- '\n\n# Valid channels: analysis, commentary, final. Channel must be included for every message.' }}
{{- "\nCalls to these tools must go to the commentary channel: 'functions'." if tools }}
{{- '<|end|>' }}
{%- if system or tools %}
  {{- '<|start|>developer<|message|>' }}
  {{- '# Instructions\n\n' + system + '\n\n' if system }}
  {%- if tools %}
    {{- '# Tools\n\n## functions\n\nnamespace functions {\n\n' }}
    {%- for tool in tools %}{{ declaration(tool.function) }}{% endfor %}
    {{- '} // namespace functions' }}
  {%- endif %}
  {{- '<|end|>' }}
{%- endif %}
{%- set ns.last_answer = -1 %}
{%- for m in turns %}
  {%- if m.role == 'assistant' and not m.tool_calls %}{% set ns.last_answer = loop.index0 %}{% endif %}
{%- endfor %}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- '<|start|>user<|message|>' + m.content + '<|end|>' }}
  {%- elif m.role == 'tool' %}
    {{- '<|start|>functions.' + ns.called + ' to=assistant<|channel|>commentary<|message|>' }}
    {{- m.content | tojson + '<|end|>' }}
  {%- elif m.tool_calls %}
    {%- if (m.thinking or m.content) and loop.index0 > ns.last_answer %}
      {{- '<|start|>assistant<|channel|>analysis<|message|>' + (m.thinking or m.content) + '<|end|>' }}
    {%- endif %}
    {%- set function = m.tool_calls[0].function %}
    {%- set ns.called = function.name %}
    {{- '<|start|>assistant to=functions.' + function.name + '<|channel|>commentary json<|message|>' }}
    {{- function.arguments | tojson + '<|call|>' }}
  {%- elif m.role == 'assistant' %}
    {%- if m.thinking and loop.last and not add_generation_prompt %}
      {{- '<|start|>assistant<|channel|>analysis<|message|>' + m.thinking + '<|end|>' }}
    {%- endif %}
    {{- '<|start|>assistant<|channel|>final<|message|>' + m.content + '<|end|>' }}
  {%- endif %}
{%- endfor %}
{{- '<|start|>assistant' if add_generation_prompt }})jinja");
}

}  // namespace ix::builtin
