// The chat formats of families that have only one or two.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

inline std::string chatml() {
  return plain("", "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n", "<|im_start|>assistant\n");
}

inline std::string phi3() { return plain("", "<|{{ m.role }}|>\n{{ m.content }}<|end|>\n", "<|assistant|>\n"); }

inline std::string phi4() {
  return plain("", "<|im_start|>{{ m.role }}<|im_sep|>{{ m.content }}<|im_end|>", "<|im_start|>assistant<|im_sep|>");
}

inline std::string phi4_mini() { return plain("", "<|{{ m.role }}|>{{ m.content }}<|end|>", "<|assistant|>"); }

inline std::string llama3() {
  return plain("{{ bos_token }}",
               "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>",
               "<|start_header_id|>assistant<|end_header_id|>\n\n");
}

// A message holds one tool call, and the tools are listed in the first user message.
inline std::string llama3_1() {
  return joined(kStart, R"(
{%- macro header(role) %}{{ '<|start_header_id|>' + role + '<|end_header_id|>\n\n' }}{% endmacro %}
{{- bos_token + header('system') }}
{{- 'Environment: ipython\n' if tools }}
{{- 'Cutting Knowledge Date: December 2023\nToday Date: ' ~ (date_string or '26 Jul 2024') ~ '\n\n' }}
{{- system | trim + '<|eot_id|>' }}
{#- Tools come with the first question, so a chat that starts otherwise gets an empty one. #}
{%- set opening = [{'role': 'user', 'content': ''}] if tools and not (turns and turns[0].role == 'user') else [] %}
{%- for m in opening + turns %}
  {{- header('ipython' if m.role == 'tool' else m.role) }}
  {%- if tools and loop.first %}
    {{- 'Given the following functions, please respond with a JSON for a function call with its proper arguments ' }}
    {{- 'that best answers the given prompt.\n\nRespond in the format {"name": function name, ' }}
    {{- '"parameters": dictionary of argument name and its value}.Do not use variables.\n\n' }}
    {%- for tool in tools %}{{ tool | tojson(indent=4) + '\n\n' }}{% endfor %}
  {%- endif %}
  {%- if m.tool_calls %}
    {{- {'name': m.tool_calls[0].function.name, 'parameters': m.tool_calls[0].function.arguments} | tojson }}
  {%- else %}
    {{- m.content | tojson if m.role == 'tool' else m.content | trim }}
  {%- endif %}
  {{- '<|eot_id|>' }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }})");
}

inline std::string granite() {
  return plain("", "<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>\n",
               "<|start_of_role|>assistant<|end_of_role|>");
}

inline std::string granite4() {
  return joined(kStart, kHermesCalls, kResults, R"(
{{- '<|start_of_role|>system<|end_of_role|>' + system }}
{%- if tools %}
  {{- '\n\n' if has_system }}
  {{- 'You are a helpful assistant with access to the following tools. You may call one or more tools to assist ' }}
  {{- 'with the user query.\n\nYou are provided with function signatures within <tools></tools> XML tags:\n<tools>\n' }}
  {{- tools | map('tojson') | join('\n') }}
  {{- '\n</tools>\n\nFor each tool call, return a json object with function name and arguments within ' }}
  {{- '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}' }}
  {{- '\n</tool_call>. If a tool does not exist in the provided list of tools, notify the user that you do not ' }}
  {{- 'have the ability to fulfill the request.' }}
{%- elif not system %}
  {{- 'You are a helpful assistant. Please ensure responses are professional, accurate, and safe.' }}
{%- endif %}
{{- '<|end_of_text|>\n' }}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- result(loop, m.content, '<|start_of_role|>user<|end_of_role|>', '<|end_of_text|>\n') }}
  {%- else %}
    {{- '<|start_of_role|>' + m.role + '<|end_of_role|>' + m.content + calls(m) + '<|end_of_text|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|start_of_role|>assistant<|end_of_role|>' if add_generation_prompt }})");
}

inline std::string smollm3() {
  return joined(kStart, kThinkTags, R"(
{%- set thinks = '/no_think' not in system and ('/think' in system or enable_thinking is not false) %}
{%- set opening = '<|im_start|>assistant\n' + ('' if thinks else '<think>\n\n</think>\n') %}
{{- '<|im_start|>system\n## Metadata\n\nKnowledge Cutoff Date: June 2025\nReasoning Mode: ' }}
{{- ('/think' if thinks else '/no_think') + '\n\n## Custom Instructions\n\n' }}
{{- system.replace('/no_think', '').replace('/think', '').rstrip()
    or 'You are a helpful AI assistant named SmolLM, trained by Hugging Face.' }}
{{- '\n\n<|im_end|>\n' }}
{%- for m in turns if m.role != 'system' %}
  {{- opening + answer(m) if m.role == 'assistant' else '<|im_start|>user\n' + m.content }}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{{- opening if add_generation_prompt }})");
}

// The MessageAdapter writes tool calls into the content. Variant: has_wrappers, tags around the tools and each result.
inline std::string lfm2() {
  return joined(kStart, kThinkTags, R"(
{%- macro wrapped(kind, text) %}
  {{- '<|tool_' + kind + '_start|>' + text + '<|tool_' + kind + '_end|>' if has_wrappers else text }}
{%- endmacro %}
{{- bos_token }}
{%- if system or tools %}
  {{- '<|im_start|>system\n' + system }}
  {{- '\n' if system and tools }}
  {{- 'List of tools: ' + wrapped('list', tools | tojson) if tools }}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for m in turns %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.role == 'assistant' %}
    {{- '<think>' + thought(m) + '</think>' if thought(m) and loop.index0 > ns.question }}
    {{- answer(m) }}
  {%- else %}
    {{- wrapped('response', m.content) if m.role == 'tool' else m.content }}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})");
}

// Needs `text(m, is_current)`. The MessageAdapter gives calls the ids that the model expects.
inline constexpr std::string_view kKimiTurns = R"(
{{- '<|im_system|>tool_declare<|im_middle|>' + tools | tojson + '<|im_end|>' if tools }}
{{- '<|im_system|>system<|im_middle|>' + system + '<|im_end|>' if has_system }}
{%- for m in turns %}
  {%- if m.role == 'tool' %}
    {{- '<|im_system|>' + (m.name or 'tool') + '<|im_middle|>## Return of ' + m.tool_call_id + '\n' }}
  {%- else %}
    {{- '<|im_' + m.role + '|>' + m.role + '<|im_middle|>' }}
  {%- endif %}
  {{- text(m, loop.index0 > ns.question) if m.role == 'assistant' else m.content }}
  {%- for call in m.tool_calls %}
    {{- '<|tool_calls_section_begin|>' if loop.first }}
    {{- '<|tool_call_begin|>' + call.id + '<|tool_call_argument_begin|>' + call.function.arguments | tojson }}
    {{- '<|tool_call_end|>' }}
    {{- '<|tool_calls_section_end|>' if loop.last }}
  {%- endfor %}
  {{- '<|im_end|>' }}
{%- endfor %}
{{- '<|im_assistant|>assistant<|im_middle|>' if add_generation_prompt }})";

inline std::string kimi_k2() {
  return joined(kStart, "{% macro text(m, is_current) %}{{ m.content }}{% endmacro %}", kKimiTurns);
}

inline std::string kimi_k2_thinking() {
  return joined(
      kStart, kThinkTags,
      "{% macro text(m, is_current) %}<think>{{ thought(m) if is_current }}</think>{{ answer(m) }}{% endmacro %}",
      kKimiTurns);
}

inline std::string minimax_m2() {
  return joined(kStart, kThinkTags, R"(
{{- ']~!b[]~b]system\n' + (system or 'You are a helpful assistant.') }}
{%- if tools %}
  {{- '\n\n# Tools\nYou may call one or more tools to assist with the user query.\n' }}
  {{- 'Here are the tools available in JSONSchema format:\n\n<tools>\n' }}
  {%- for tool in tools %}{{ '<tool>' + tool.function | tojson + '</tool>\n' }}{% endfor %}
  {{- '</tools>\n\nWhen making tool calls, use XML format to invoke tools and pass parameters:\n\n' }}
  {{- '<minimax:tool_call>\n<invoke name="tool-name-1">\n<parameter name="param-key-1">param-value-1</parameter>\n' }}
  {{- '<parameter name="param-key-2">param-value-2</parameter>\n...\n</invoke>\n</minimax:tool_call>' }}
{%- endif %}
{{- '[e~[\n' }}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- ']~b]user\n' + m.content + '[e~[\n' }}
  {%- elif m.role == 'tool' %}
    {{- ']~b]tool' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<response>' + m.content + '</response>' }}
    {{- '[e~[\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif m.role == 'assistant' %}
    {{- ']~b]ai\n' }}
    {{- '<think>\n' + thought(m) + '\n</think>\n\n' if thought(m) and loop.index0 > ns.question }}
    {{- answer(m) }}
    {%- for call in m.tool_calls %}
      {{- '\n<minimax:tool_call>\n' if loop.first }}
      {{- '<invoke name="' + call.function.name + '">\n' }}
      {%- for key, value in call.function.arguments | items %}
        {{- '<parameter name="' + key + '">' + (value if value is string else value | tojson) + '</parameter>\n' }}
      {%- endfor %}
      {{- '</invoke>\n' }}
      {{- '</minimax:tool_call>' if loop.last }}
    {%- endfor %}
    {{- '[e~[\n' }}
  {%- endif %}
{%- endfor %}
{{- ']~b]ai\n<think>\n' if add_generation_prompt }})");
}

}  // namespace ix::builtin
