// Mistral's chat formats, by the version of its tokenizer.
#pragma once

#include "runtime/text/template/builtin/parts.h"

namespace ix::builtin {

inline constexpr std::string_view kMistralId = R"(
{%- macro checked(id) %}{{ id if id | length == 9 else raise_exception('an id has nine letters or digits') }}{% endmacro %}
)";

// It has no system role, so the MessageAdapter moves that message into the first turn.
// Variant: is_tekken, which has no space after a tag.
inline std::string mistral_v3() {
  return joined(kStart, kMistralId, R"(
{%- set space = '' if is_tekken else ' ' %}
{{- bos_token }}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- '[AVAILABLE_TOOLS]' + space + tools | tojson + '[/AVAILABLE_TOOLS]' if tools and loop.index0 == ns.question }}
    {{- '[INST]' + space + m.content + '[/INST]' }}
  {%- elif m.role == 'tool' %}
    {{- '[TOOL_RESULTS]' + space + '{"content": ' + m.content + ', "call_id": "' + checked(m.tool_call_id) }}
    {{- '"}[/TOOL_RESULTS]' }}
  {%- elif m.tool_calls %}
    {{- '[TOOL_CALLS]' + space + '[' }}
    {%- for call in m.tool_calls %}
      {{- dict(call.function, id=checked(call.id)) | tojson }}{{ ', ' if not loop.last }}
    {%- endfor %}
    {{- ']' + eos_token }}
  {%- elif m.role == 'assistant' %}
    {{- space + m.content + eos_token }}
  {%- endif %}
{%- endfor %}
{{- raise_exception('tools come with a question') if tools and ns.question < 0 }})");
}

// Variant: is_tekken.
inline std::string mistral_v7() {
  return R"(
{%- set space = '' if is_tekken else ' ' %}
{{- bos_token }}
{%- for m in messages %}
  {%- if m.role == 'user' %}{{ '[INST]' + space + m.content + '[/INST]' }}
  {%- elif m.role == 'assistant' %}{{ space + m.content + eos_token }}
  {%- else %}{{ '[SYSTEM_PROMPT]' + space + m.content + '[/SYSTEM_PROMPT]' }}
  {%- endif %}
{%- endfor %})";
}

inline std::string mistral_v11() {
  return joined(kStart, kMistralId, R"(
{{- bos_token }}
{{- '[SYSTEM_PROMPT]' + system + '[/SYSTEM_PROMPT]' if has_system }}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- '[AVAILABLE_TOOLS]' + tools | tojson + '[/AVAILABLE_TOOLS]' if tools and loop.index0 == ns.question }}
    {{- '[INST]' + m.content + '[/INST]' }}
  {%- elif m.role == 'tool' %}
    {{- '[TOOL_RESULTS]' + checked(m.tool_call_id) + '[TOOL_CONTENT]' + m.content + '[/TOOL_RESULTS]' }}
  {%- elif m.role == 'assistant' %}
    {%- for call in m.tool_calls %}
      {{- '[TOOL_CALLS]' + call.function.name + '[CALL_ID]' + checked(call.id) }}
      {{- '[ARGS]' + call.function.arguments | tojson }}
    {%- else %}{{ m.content }}
    {%- endfor %}
    {{- eos_token }}
  {%- else %}
    {{- '[SYSTEM_PROMPT]' + m.content + '[/SYSTEM_PROMPT]' }}
  {%- endif %}
{%- endfor %}
{{- raise_exception('tools come with a question') if tools and ns.question < 0 }})");
}

inline std::string mistral_v13() {
  return joined(kStart, R"(
{{- bos_token }}
{{- '[SYSTEM_PROMPT]' + system + '[/SYSTEM_PROMPT]' if has_system }}
{{- '[AVAILABLE_TOOLS]' + tools | tojson + '[/AVAILABLE_TOOLS]' if tools }}
{%- for m in turns %}
  {%- if m.role == 'user' %}
    {{- '[INST]' + m.content + '[/INST]' }}
  {%- elif m.role == 'tool' %}
    {{- '[TOOL_RESULTS]' + m.content + '[/TOOL_RESULTS]' }}
  {%- elif m.role == 'assistant' %}
    {{- '[THINK]' + m.reasoning_content + '[/THINK]' if m.reasoning_content }}
    {{- m.content }}
    {%- for call in m.tool_calls %}
      {{- '[TOOL_CALLS]' + call.function.name + '[ARGS]' + call.function.arguments | tojson }}
    {%- endfor %}
    {{- eos_token }}
  {%- endif %}
{%- endfor %})");
}

}  // namespace ix::builtin
