// The grammars of tool calls.
#include "runtime/text/tools/tool_call_grammar.h"

#include <gtest/gtest.h>

#include "runtime/text/grammar/grammar.h"
#include "runtime/text/tools/prompt.h"
#include "tests/support/marker_vocabulary.h"

namespace ix::tool_calls::tool_call_grammar_test {

bool allows(const ToolCallSyntax& syntax, const std::string& text, bool parallel = true, const Json& tools = kTools) {
  static const TokenTrie trie(tokenizer());
  const std::string gbnf = tool_call_gbnf(syntax, tokenizer(), tools, parallel);
  GrammarConstraint constraint(std::make_shared<const Grammar>(gbnf, tokenizer()), trie);
  for (const Token token : tokenizer().encode(text, false, true)) {
    std::vector<float> logits(tokenizer().size());
    constraint.mask(logits);
    if (logits[token] != 0) return false;
    constraint.accept(token);
  }
  return constraint.can_end();
}

TEST(ToolCallGrammar, AllowsOnlyCallsThatFitTheTools) {
  const ToolCallSyntax &json = syntax("hermes"), &tagged = syntax("qwen-xml");
  const std::string now = hermes(R"({"name": "now", "arguments": {}})");
  EXPECT_TRUE(allows(json, now, false));
  EXPECT_TRUE(allows(json, now + "\n" + now));
  EXPECT_TRUE(allows(json, now + now));
  EXPECT_FALSE(allows(json, now + "\n" + now, false));
  for (const char* wrong : {R"({"name": "then", "arguments": {}})", R"({"name": "now", "arguments": {"a": 1}})",
                            R"({"name": "edit", "arguments": {}})", R"({"name": "edit", "arguments": {"path": 1}})"})
    EXPECT_FALSE(allows(json, hermes(wrong))) << wrong;

  const auto with_path = [](const std::string& name, const std::string& value) {
    return xml("path", "a\n</parameter>\n<parameter=" + name + ">\n" + value);
  };
  EXPECT_FALSE(allows(tagged, xml("line", "1")));
  for (const auto& [name, value] : Cases{{"line", "1"}, {"note", "x"}, {"force", "false"}, {"mode", "add"}})
    EXPECT_TRUE(allows(tagged, with_path(name, value))) << name;
  for (const auto& [name, value] : Cases{{"line", "x"}, {"force", "1"}, {"mode", "\"add\""}, {"other", "1"}})
    EXPECT_FALSE(allows(tagged, with_path(name, value))) << name;
  EXPECT_TRUE(allows(syntax("llama3"), R"(<|python_tag|>{"name": "ping", "parameters": {}})"));
  EXPECT_TRUE(allows(syntax("llama3"), R"({"type": "function", "name": "ping", "parameters": {}})"));
  EXPECT_TRUE(allows(tagged,
                     "<tool_call>\n<function=edit>\n<parameter=path>\na\n</parameter>\n<parameter=note>\nb</"
                     "parameter>\n</function>\n</tool_call>"));
  EXPECT_TRUE(allows(syntax("mistral-args"), "[TOOL_CALLS]now[ARGS]{}"));
}

TEST(ToolCallGrammar, AllowsOnlyValidCallsInEachSyntax) {
  for (const ToolCallSyntax& each : tool_call_syntaxes()) {
    const auto written = [&](const std::string& arguments) {
      const Json edit{{"function", {{"name", "edit"}, {"arguments", Json::parse(arguments)}}}};
      std::string text =
          format_tool_calls(each, {edit, {{"function", {{"name", "now"}, {"arguments", Json::object()}}}}});
      std::erase(text, kTrustMark);
      return text;
    };
    EXPECT_TRUE(allows(each, written(kEdit))) << each.name;
    EXPECT_FALSE(allows(each, written(kEdit), false)) << each.name;
    EXPECT_FALSE(allows(each, written(R"({"path": "a", "line": "b"})"))) << each.name;
  }
  EXPECT_TRUE(allows(syntax("lfm2"), R"x(<|tool_call_start|>[edit(path="a/")]<|tool_call_end|>)x"));
  EXPECT_FALSE(allows(syntax("lfm2"), R"x(<|tool_call_start|>[edit(path="a\/")]<|tool_call_end|>)x"));
  // The templates of Qwen and Mistral spell theirs otherwise.
  EXPECT_TRUE(allows(syntax("qwen-xml"), xml("path", "a\n</parameter>\n<parameter=force>\nTrue")));
  EXPECT_TRUE(allows(syntax("mistral-args"), "[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}"));
  EXPECT_TRUE(allows(syntax("mistral-array"), R"([TOOL_CALLS][{"name": "now", "arguments": {}, "id": "a1b2c3d4e"}])"));
}

TEST(ToolCallGrammar, TakesArgumentsInAnyOrderButEachOnce) {
  const Json tools = Json::parse(R"([{"function": {"name": "read", "parameters": {"required": ["path"], "properties":
      {"path": {"type": "string"}, "start": {"type": "integer"}, "lines": {"type": "integer"}}}}}])");
  const TokenTrie trie(tokenizer());
  for (const ToolCallSyntax& each : tool_call_syntaxes()) {
    const auto grammar = std::make_shared<const Grammar>(tool_call_gbnf(each, tokenizer(), tools, false), tokenizer());
    // Writers sort keys, and JSON objects have each once, so the names go in afterwards.
    const auto takes = [&](const std::vector<std::string>& names) {
      Json arguments;
      for (size_t i = 0; i < names.size(); ++i)
        arguments[fmt::format("key{}", i)] = names[i] == "path" ? Json("a") : Json(1);
      std::string text =
          format_tool_calls(each, Json::array({{{"function", {{"name", "read"}, {"arguments", arguments}}}}}));
      std::erase(text, kTrustMark);
      for (size_t i = 0; i < names.size(); ++i) text.replace(text.find(fmt::format("key{}", i)), 4, names[i]);
      GrammarConstraint constraint(grammar, trie);
      for (const Token token : tokenizer().encode(text, false, true)) constraint.accept(token);
      return constraint.can_end();
    };
    std::vector<std::string> names{"lines", "path", "start"};
    do {
      EXPECT_TRUE(takes(names)) << each.name << names[0] << names[1];
    } while (std::ranges::next_permutation(names).found);
    EXPECT_FALSE(takes({"lines", "start"})) << each.name;
    EXPECT_FALSE(takes({"path", "lines", "lines"})) << each.name;
    EXPECT_FALSE(takes({"path", "start", "path"})) << each.name;
  }
}

TEST(ToolCallGrammar, AToolThatNoArgumentsSatisfyIsStillCallableOrElseRefused) {
  Json tools = Json::parse(R"([{"function": {"name": "x", "parameters": {
      "required": ["a", "b"], "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}}}, {"function": {"name": "y"}}])");
  EXPECT_TRUE(allows(syntax("hermes"), hermes(R"({"name": "x", "arguments": {"a": 1, "b": 2}})"), false, tools));
  tools[0]["function"]["strict"] = true;
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), tools, false), Error);
}

TEST(ToolCallGrammar, LeavesToTheValidatorWhatItCannotEnforce) {
  const Json tools = Json::parse(R"([{"function": {"name": "x", "strict": true, "parameters": {
                                        "properties": {"a": {"contains": {"const": 1}}}}}}])");
  EXPECT_TRUE(allows(syntax("hermes"), hermes(R"({"name": "x", "arguments": {"a": [1]}})"), false, tools));
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), Json::array(), false), Error);
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), {{{"function", {{"name", "a\"b"}}}}}, false), Error);
}

}  // namespace ix::tool_calls::tool_call_grammar_test
