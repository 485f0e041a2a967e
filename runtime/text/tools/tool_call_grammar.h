// Builds the GBNF grammar that constrains tool calls to a request's tools, in the model's own syntax.
#pragma once

#include <string>
#include <string_view>

#include "core/strings.h"
#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/tools/definitions.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/tool_call_syntax.h"

namespace ix {

class ToolCallGrammar {
 public:
  ToolCallGrammar(const ToolCallSyntax& syntax, const Tokenizer& tokenizer) : syntax_(syntax), tokenizer_(tokenizer) {}

  std::string write(const Json& tools, bool parallel) && {
    if (tools.empty()) fail("a tool call is required, but there are no tools; give at least one");
    std::string beginning;
    std::string call;
    for (const std::string_view each : syntax_.section_starts) add_alternative(beginning, R"("" )" + render(each));
    for (const Json& tool : tools) add_alternative(call, call_rule(tool));
    std::string between = render(syntax_.between);
    if (syntax_.between.starts_with('\n')) between = R"("\n"?)" + render(syntax_.between.substr(1));  // models differ
    const std::string more = parallel ? fmt::format("({} call)*", between) : "";
    // The final newline is allowed so that a model that ends its line is not forced into another call.
    return fmt::format("root ::= ({}) call {} {} \"\\n\"?\ncall ::= {}\n{}", beginning, more, render(syntax_.end), call,
                       schemas_.rules());
  }

 private:
  static void add_alternative(std::string& choices, const std::string& choice) {
    choices += (choices.empty() ? "" : " | ") + choice;
  }

  // GBNF for one of the syntax's forms. A marker that is a control token has no bytes, so it becomes a token terminal.
  [[nodiscard]] std::string render(std::string_view form, const ToolCallSyntax::Slots& slots = {}) const {
    return syntax_.render(form, slots, [&](std::string_view text, bool is_marker) {
      const std::optional<Token> token = is_marker ? tokenizer_.find(text) : std::nullopt;
      return token && tokenizer_.piece(*token).empty() ? fmt::format(" <[{}]> ", *token)
                                                       : fmt::format(" {} ", gbnf_literal(text));
    });
  }

  std::string call_rule(const Json& tool) {
    const Json function = tool_function(tool);
    const auto name = function["name"].get<std::string>();
    if (name.empty() || name_.at_start(name, true).captured != name)
      fail("'{:.60}' cannot be a tool's name; use letters, digits, '_' and '-'", name);
    const Json& given = json_member(tool["function"], "parameters");
    Json schema = given.empty() ? function["parameters"] : given;
    if (given.empty()) schema["additionalProperties"] = false;
    if (schema.is_object() && !schema.contains("type")) schema["type"] = "object";
    try {
      const std::string arguments = arguments_rule(schema, json_member(tool["function"], "strict") == true);
      const std::string id = syntax_.id.empty() ? "" : '(' + render(syntax_.id, {.id = "[a-zA-Z0-9]{9}"}) + ")?";
      std::string choices;
      const auto allow = [&](std::string_view form) {
        add_alternative(choices, render(form, {gbnf_literal(name), '(' + arguments + ')', id, "[0-9]{1,6}"}));
      };
      allow(syntax_.call);
      std::ranges::for_each(syntax_.other_calls, allow);
      return choices;
    } catch (const Error& error) {
      fail("the parameters of the tool '{}': {}", name, error.what());
    }
  }

  // Many tools have a `oneOf` whose alternatives all match at once, so that no arguments are valid. Unless the tool is
  // strict, it is then compiled without case splitting, and stays callable.
  std::string arguments_rule(const Json& schema, bool strict) {
    std::string rule = schemas_.add(schema);
    if (!schemas_.has_split()) return rule;
    try {
      gbnf::compile_program(schema_to_gbnf(schema, false), tokenizer_);
      return rule;
    } catch (const Error&) {
      if (strict) throw;
      return schemas_.add(schema, false);
    }
  }

  [[nodiscard]] gbnf::Style style() const {
    gbnf::Style style{.notation = syntax_.notation, .any_order = true};
    const std::string_view parameter = syntax_.parameter;
    if (parameter.empty()) return style;
    const size_t name = parameter.find("$N");
    const size_t value = parameter.find("$A");
    const std::string_view terminator = without_trailing_blanks(parameter.substr(value + 2));
    const size_t type = std::min(parameter.find("$S"), value);
    const std::string_view typed_part = parameter.substr(type, value - type);
    style.tags = {.before_name = render(parameter.substr(0, name)),
                  .before_value = render(parameter.substr(name + 2, type - name - 2)),
                  .terminator = std::string(terminator),
                  .after_terminator = render(parameter.substr(value + 2 + terminator.size())),
                  .before_string = render(typed_part, {.is_string = R"("true")"}),
                  .before_json = render(typed_part, {.is_string = R"("false")"})};
    return style;
  }

  const ToolCallSyntax& syntax_;
  const Tokenizer& tokenizer_;
  SchemaCompiler schemas_{false, style()};
  StreamPattern name_{"($N)"};
};

// GBNF for one tool call, or if `parallel` for one or more, starting at the trigger.
inline std::string tool_call_gbnf(const ToolCallSyntax& syntax, const Tokenizer& tokenizer, const Json& tools,
                                  bool parallel) {
  return ToolCallGrammar(syntax, tokenizer).write(tools, parallel);
}

}  // namespace ix
