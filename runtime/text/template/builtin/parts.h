// Jinja that several built-in templates share. The tool-call syntax and the reasoning tags are detected from a
// template's source, so each takes only the parts that its family has. The templates' sentences are those the models
// were trained on.
#pragma once

#include <string>
#include <string_view>

namespace ix::builtin {

// Defines `system`, the other messages as `turns`, and `ns.question`, the index among those of the last user message.
inline constexpr std::string_view kStart = R"(
{%- set has_system = messages and messages[0].role == 'system' %}
{%- set system = messages[0].content if has_system else '' %}
{%- set turns = messages[1:] if has_system else messages %}
{%- set ns = namespace(question=-1) %}
{%- for m in turns %}
  {%- if m.role == 'user' %}{% set ns.question = loop.index0 %}{% endif %}
{%- endfor %}
)";

// A client sends earlier reasoning in reasoning_content, or leaves it in the content.
inline constexpr std::string_view kThinkTags = R"(
{%- macro thought(m) %}
  {%- set inline = m.content.split('</think>')[0].split('<think>')[-1] if '</think>' in m.content else '' %}
  {{- (m.reasoning_content or inline) | trim }}
{%- endmacro %}
{%- macro answer(m) %}{{ m.content.split('</think>')[-1].lstrip('\n') }}{% endmacro %}
)";

inline constexpr std::string_view kHermesCalls = R"(
{%- macro calls(m) %}
  {%- for call in m.tool_calls %}
    {{- '\n' if m.content or not loop.first }}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
    {{- '}\n</tool_call>' }}
  {%- endfor %}
{%- endmacro %}
)";

// Consecutive tool results share one turn, between `opening` and `closing`.
inline constexpr std::string_view kResults = R"(
{%- macro result(turn, text, opening, closing) %}
  {{- opening if turn.first or turn.previtem.role != 'tool' }}
  {{- '\n<tool_response>\n' + text + '\n</tool_response>' }}
  {{- closing if turn.last or turn.nextitem.role != 'tool' }}
{%- endmacro %}
)";

template <class... Parts>
std::string joined(const Parts&... parts) {
  std::string source;
  (source.append(parts), ...);
  return source;
}

// Turns on a variant of the template that follows.
inline std::string with(std::string_view flag) { return joined("{% set ", flag, " = true %}"); }

// A template that renders every message alike, and knows no tools.
inline std::string plain(std::string_view start, std::string_view each_message, std::string_view generation_prompt) {
  return joined(start, "{% for m in messages %}", each_message, "{% endfor %}{% if add_generation_prompt %}",
                generation_prompt, "{% endif %}");
}

}  // namespace ix::builtin
