// The grammar of calls to a request's tools.
#pragma once

#include <string>
#include <string_view>

#include "core/strings.h"
#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/schema.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/tools/definitions.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/syntax.h"

namespace ix {

class CallGrammar {
 public:
  CallGrammar(const ToolSyntax& syntax, const Tokenizer& tokenizer) : syntax_(syntax), tokenizer_(tokenizer) {}

  std::string write(const Json& tools, bool parallel) && {
    if (tools.empty()) fail("a tool call is required, but there are no tools; give at least one");
    std::string beginning, call;
    for (const std::string_view each : syntax_.beginnings) add_choice(beginning, R"("" )" + spell(each));
    for (const Json& tool : tools) add_choice(call, call_to(tool));
    std::string between = spell(syntax_.between);
    if (syntax_.between.starts_with('\n')) between = R"("\n"?)" + spell(syntax_.between.substr(1));  // models differ
    const std::string more = parallel ? fmt::format("({} call)*", between) : "";
    // A model that ends its line must not be forced into another call by that.
    return fmt::format("root ::= ({}) call {} {} \"\\n\"?\ncall ::= {}\n{}", beginning, more, spell(syntax_.end), call,
                       schemas_.rules());
  }

 private:
  static void add_choice(std::string& choices, const std::string& choice) {
    choices += (choices.empty() ? "" : " | ") + choice;
  }

  [[nodiscard]] std::string spell(std::string_view spelling, const ToolSyntax::Slots& slots = {}) const {
    return syntax_.spell(spelling, slots, [&](std::string_view text, bool is_marker) {
      const std::optional<Token> token = is_marker ? tokenizer_.find(text) : std::nullopt;
      return token && tokenizer_.piece(*token).empty() ? fmt::format(" <[{}]> ", *token)
                                                       : fmt::format(" {} ", gbnf_literal(text));
    });
  }

  std::string call_to(const Json& tool) {
    const Json function = tool_function(tool);
    const auto name = function["name"].get<std::string>();
    if (name.empty() || name_.at_start(name, true).captured != name)
      fail("'{:.60}' cannot be a tool's name; use letters, digits, '_' and '-'", name);
    const Json& given = json_member(tool["function"], "parameters");
    Json schema = given.empty() ? function["parameters"] : given;
    if (given.empty()) schema["additionalProperties"] = false;
    if (schema.is_object() && !schema.contains("type")) schema["type"] = "object";
    try {
      const std::string arguments = arguments_of(schema, json_member(tool["function"], "strict") == true);
      const std::string id = syntax_.id.empty() ? "" : '(' + spell(syntax_.id, {.id = "[a-zA-Z0-9]{9}"}) + ")?";
      std::string choices;
      const auto allow = [&](std::string_view spelling) {
        add_choice(choices, spell(spelling, {gbnf_literal(name), '(' + arguments + ')', id, "[0-9]{1,6}"}));
      };
      allow(syntax_.call);
      std::ranges::for_each(syntax_.other_calls, allow);
      return choices;
    } catch (const Error& error) {
      fail("the parameters of the tool '{}': {}", name, error.what());
    }
  }

  // Many tools have a `oneOf` whose options all match at once. Such a tool must not silently become uncallable.
  std::string arguments_of(const Json& schema, bool strict) {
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
    style.tags = {spell(parameter.substr(0, name)), spell(parameter.substr(name + 2, value - name - 2)),
                  std::string(terminator), spell(parameter.substr(value + 2 + terminator.size()))};
    return style;
  }

  const ToolSyntax& syntax_;
  const Tokenizer& tokenizer_;
  SchemaCompiler schemas_{false, style()};
  StreamPattern name_{"($N)"};
};

// GBNF for one call to `tools`, or if `parallel` one or more, from the opener on.
inline std::string tool_call_gbnf(const ToolSyntax& syntax, const Tokenizer& tokenizer, const Json& tools,
                                  bool parallel) {
  return CallGrammar(syntax, tokenizer).write(tools, parallel);
}

}  // namespace ix
