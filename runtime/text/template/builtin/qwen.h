// Qwen's chat formats: ChatML, with tool calls in JSON or in XML.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

inline constexpr std::string_view kQwenJsonSystem = R"(
{%- if has_system or tools %}
  {{- '<|im_start|>system\n' + system }}
  {%- if tools %}
    {{- '\n\n' if has_system }}
    {{- '# Tools\n\nYou may call one or more functions to assist with the user query.\n\n' }}
    {{- 'You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n' }}
    {{- tools | map('tojson') | join('\n') }}
    {{- '\n</tools>\n\nFor each function call, return a json object with function name and arguments within ' }}
    {{- '<tool_call></tool_call> XML tags:\n<tool_call>\n' }}
    {{- '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' }}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endif %}
)";

inline constexpr std::string_view kQwenXmlCall = R"(
{%- macro bare(value) %}{{ value | tojson if value is iterable and value is not string else value }}{% endmacro %}
{%- macro xml_call(function) %}
  {{- '<tool_call>\n<function=' + function.name + '>\n' }}
  {%- for key, value in function.arguments | items %}
    {{- '<parameter=' + key + '>\n' + bare(value) + '\n</parameter>\n' }}
  {%- endfor %}
  {{- '</function>\n</tool_call>' }}
{%- endmacro %}
{%- macro xml_rules(noun, second_value, nesting) %}
  {{- '\n</tools>\n\nIf you choose to call a ' + noun + ' ONLY reply in the following format with NO suffix:\n\n' }}
  {{- xml_call({'name': 'example_function_name',
                'arguments': {'example_parameter_1': 'value_1', 'example_parameter_2': second_value} }) }}
  {{- '\n\n<IMPORTANT>\nReminder:\n- Function calls MUST follow the specified format: ' + nesting }}
  {{- '\n- Required parameters MUST be specified\n- You may provide optional reasoning for your function call in ' }}
  {{- 'natural language BEFORE the function call, but NOT after\n- If there is no function call available, answer ' }}
  {{- 'the question like normal with your current knowledge and do not tell the user about function calls\n' }}
  {{- '</IMPORTANT>' }}
{%- endmacro %}
)";

inline std::string qwen2_5() {
  return joined(kStart, kHermesCalls, kResults, kQwenJsonSystem, R"(
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- result(loop, m.content, '<|im_start|>user', '<|im_end|>\n') }}
  {%- else %}
    {{- '<|im_start|>' + m.role + '\n' + m.content + calls(m) + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})");
}

// Variant: always_thinks, whose generation prompt opens the reasoning.
inline std::string qwen3() {
  return joined(kStart, kThinkTags, kHermesCalls, kResults, kQwenJsonSystem, R"(
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- result(loop, m.content, '<|im_start|>user', '<|im_end|>\n') }}
  {%- elif m.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' }}
    {{- '<think>\n' + thought(m) + '\n</think>\n\n' if loop.index0 > ns.question and (loop.last or thought(m)) }}
    {{- answer(m) + calls(m) + '<|im_end|>\n' }}
  {%- else %}
    {{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}
  {%- elif always_thinks %}{{ '<think>\n' }}
  {%- endif %}
{%- endif %})");
}

// Variants: preserve_thinking keeps the reasoning of earlier turns too, and has_efforts reads reasoning_effort.
inline std::string qwen3_5() {
  return joined(kStart, kThinkTags, kQwenXmlCall, kResults, R"(
{%- set effort %}
  {%- if not has_efforts or enable_thinking is false or reasoning_effort == 'medium' %}
  {%- elif reasoning_effort == 'low' %}
    {{- 'Reasoning effort is set to low. Keep your thinking brief and focused, moving directly to the conclusion ' }}
    {{- 'without unnecessary elaboration.' }}
  {%- else %}
    {{- 'Reasoning effort is set to xhigh. Please think carefully through the task, validate key assumptions, ' }}
    {{- 'consider plausible alternatives, and prioritize correctness, consistency, and clarity in the final answer.' }}
  {%- endif %}
{%- endset %}
{%- set tool_list %}
  {%- if tools %}
    {{- '# Tools\n\nYou have access to the following functions:\n\n<tools>\n' + tools | map('tojson') | join('\n') }}
    {{- xml_rules('function', 'This is the value for the second parameter\nthat can span\nmultiple lines',
                  'an inner <function=...></function> block must be nested within <tool_call></tool_call> XML tags') }}
  {%- endif %}
{%- endset %}
{%- set sections = [effort, tool_list, system | trim] | select | join('\n\n') %}
{{- '<|im_start|>system\n' + sections + '<|im_end|>\n' if sections }}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- result(loop, m.content | trim, '<|im_start|>user', '<|im_end|>\n') }}
  {%- elif m.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' }}
    {{- '<think>\n' + thought(m) + '\n</think>\n\n' if preserve_thinking or loop.index0 > ns.question }}
    {{- answer(m) | trim }}
    {{- '\n\n' if m.tool_calls and answer(m) | trim }}
    {%- for call in m.tool_calls %}{{ '\n' if not loop.first }}{{ xml_call(call.function) }}{% endfor %}
    {{- '<|im_end|>\n' }}
  {%- elif m.role == 'user' %}
    {{- '<|im_start|>user\n' + m.content | trim + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n<think>\n' }}
  {{- '\n</think>\n\n' if enable_thinking is false }}
{%- endif %})");
}

inline std::string qwen3_coder() {
  return joined(kStart, kQwenXmlCall, R"(
{%- macro element(tag, value) %}{{ '\n<' + tag + '>' + bare(value) + '</' + tag + '>' }}{% endmacro %}
{%- macro other_keys(schema, shown) %}
  {%- for key, value in schema | items if key not in shown %}{{ element(key, value) }}{% endfor %}
{%- endmacro %}
{%- if has_system or tools %}
  {{- '<|im_start|>system\n' }}
  {{- system if has_system else 'You are Qwen, a helpful AI assistant that can interact with a computer to solve tasks.' }}
  {%- if tools %}
    {{- '\n\n# Tools\n\nYou have access to the following tools:\n\n<tools>' }}
    {%- for function in tools | map(attribute='function') %}
      {{- '\n<function>' + element('name', function.name) + element('description', function.description | trim) }}
      {{- '\n<parameters>' }}
      {%- for name, schema in function.parameters.properties | items %}
        {{- '\n<parameter>' + element('name', name) }}
        {{- element('type', schema.type | string) if 'type' in schema }}
        {{- element('description', schema.description | trim) if 'description' in schema }}
        {{- other_keys(schema, ['name', 'type', 'description']) + '\n</parameter>' }}
      {%- endfor %}
      {{- other_keys(function.parameters, ['type', 'properties']) + '\n</parameters>\n</function>' }}
    {%- endfor %}
    {{- xml_rules('tool', 'value_2', 'the tool calling block MUST begin with an opening <tool_call> tag and end '
                                     'with a closing </tool_call> tag.') }}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- '<|im_start|>user\n' if loop.first or loop.previtem.role != 'tool' }}
    {{- '<tool_response>\n' + m.content + '\n</tool_response>\n' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif m.tool_calls %}
    {{- '<|im_start|>assistant' }}
    {{- '\n' + m.content | trim + '\n' if m.content | trim }}
    {%- for call in m.tool_calls %}{{ '\n' + xml_call(call.function) }}{% endfor %}
    {{- '<|im_end|>\n' }}
  {%- else %}
    {{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})");
}

}  // namespace ix::builtin
