// The grammar of calls to a request's tools.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "core/strings.h"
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
      if (json_member(tool["function"], "strict") == true) SchemaCompiler(true).add(schema, schema);
      const std::string arguments = syntax_.parameter.empty() ? schemas_.add(schema, schema) : parameters(schema);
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

  // XML parameters, in the schema's order. Of anyOf and oneOf at its top, only the properties are kept.
  std::string parameters(const Json& schema) {
    std::set<std::string> seen;
    std::set<Json> required;
    const std::vector<const Json*> branches = schema_branches(schema, schema);
    const bool has_choices = std::ranges::any_of(
        branches, [](const Json* branch) { return branch->contains("anyOf") || branch->contains("oneOf"); });
    for (const Json* branch : branches)
      if (!has_choices || branch == &schema)
        for (const Json& name : json_member(*branch, "required")) required.insert(name);

    std::string list = R"("")";
    bool has_properties = false;
    for (const Json* branch : branches) {
      has_properties |= branch->contains("properties");
      for (const auto& each : json_member(*branch, "properties").items()) {
        if (each.value() == false || !seen.insert(each.key()).second) continue;
        const bool is_required = required.erase(Json(each.key())) > 0;
        list +=
            fmt::format(" ({}){}", parameter(gbnf_literal(each.key()), each.value(), schema), is_required ? "" : "?");
      }
    }
    const Json& additional = json_member(schema, "additionalProperties");
    const Json others = additional.is_object() ? additional : Json::object();
    for (const Json& name : required)
      if (name.is_string()) list += ' ' + parameter(gbnf_literal(name.get<std::string>()), others, schema);
    if (additional.is_null() ? !has_properties : additional != false)
      list += fmt::format(" ({})*", parameter("[-a-zA-Z0-9_.]{1,64}", others, schema));
    return list;
  }

  std::string parameter(const std::string& name, const Json& schema, const Json& document) {
    const size_t slot = syntax_.parameter.find("$A");
    const std::string_view after = syntax_.parameter.substr(slot + 2), terminator = without_trailing_blanks(after);
    std::set<std::string> types = schema_types(schema, document);
    std::string values, others;
    if (types.empty() || types == std::set<std::string>{"null"} || types.erase("string") > 0)
      values = schemas_.add_bare_string(schema, document, terminator);
    if (!types.empty()) {
      others = schemas_.add({{"allOf", Json::array({schema, {{"type", types}}})}}, document);
      // Qwen's templates print these as Python does, so its models may too.
      const bool is_open = std::ranges::none_of(schema_branches(schema, document), [](const Json* branch) {
        return branch->contains("enum") || branch->contains("const");
      });
      if (types.contains("boolean") && is_open) others += R"( | "True" | "False")";
      if (types.contains("null") && is_open) others += R"( | "None")";
      add_choice(values, fmt::format("({}) {}", others, gbnf_literal(terminator)));
    }
    return fmt::format("{} ({}) {}", spell(syntax_.parameter.substr(0, slot), {name}), values,
                       spell(after.substr(terminator.size())));
  }

  const ToolSyntax& syntax_;
  const Tokenizer& tokenizer_;
  SchemaCompiler schemas_{false, syntax_.notation};
  StreamPattern name_{"($N)"};
};

// GBNF for one call to `tools`, or if `parallel` one or more, from the opener on.
inline std::string tool_call_gbnf(const ToolSyntax& syntax, const Tokenizer& tokenizer, const Json& tools,
                                  bool parallel) {
  return CallGrammar(syntax, tokenizer).write(tools, parallel);
}

}  // namespace ix
