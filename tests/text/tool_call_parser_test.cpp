// The tool call parser and the reasoning parser, on each syntax.
#include <ctime>
#include <numeric>
#include <random>

#include "core/strings.h"
#include "runtime/text/reasoning_parser.h"
#include "runtime/text/tools/prompt.h"
#include "tests/support/tool_calls.h"

namespace ix::tool_calls::tool_call_parser_test {

// A null expectation means that all of the text stays content.
void expect_parsed(std::string_view name, Cases cases) {
  for (const auto& [text, expected] : cases) EXPECT_EQ(parse(syntax(name), text), expected ? expected : text);
}

TEST(ToolCallParser, ReadsHermes) {
  const std::string now = hermes(R"({"name": "now", "arguments": {}})");
  expect_parsed("hermes",
                {{" A \n\n" + now + "\n" + now + "\nB\n" + now + "\n", " A«now:{}»«now:{}»B«now:{}»"},
                 {hermes(R"({"arguments": {"a": [1, {}]}, "id": 1, "name": "x"})"), R"(«x:{"a": [1, {}]}»)"},
                 {hermes(R"({"name": "x", "arguments": "{\"a\": \"\u00e9\"}"})"), R"(«x:{"a": "é"}»)"},
                 {hermes(R"({"name": "x", "arguments": {"a": "</tool_call>}"}})"), R"(«x:{"a": "</tool_call>}"}»)"},
                 {hermes(R"({"name": "x"})") + hermes(R"({"name": "y", "arguments": null})"), "«x:{}»«y:{}»"},
                 {hermes(R"({"name": "x", "arguments": {"a": 1})"), R"(«x:{"a": 1}»)"},
                 {R"(<tool_call>{"name": "x", "arguments": {}})", "«x:{}»"},
                 {"<tool_call> " + now, "<tool_call>«now:{}»"},
                 {"Write <tool_call> and then\n", nullptr},
                 {"a < b <tool_", nullptr},
                 {hermes(R"({"name": <function-name>})"), nullptr},
                 {hermes(R"({"arguments": {"a": 1}})"), nullptr},
                 {R"(So <tool_call>{"name": "ed)", nullptr}});
}

TEST(ToolCallParser, RepairsArgumentsOnlyIfUnambiguous) {
  const auto call = [](const std::string& arguments) {
    return hermes(R"({"name": "x", "arguments": )" + arguments + "}");
  };
  expect_parsed("hermes", {{call("{\"a\": \"1\n\x01\\d\\u12g\\u00e9\",}"), R"(«x:{"a": "1\n\u0001\\d\\u12g\u00e9"}»)"},
                           {call(R"({'a': [True, None, 'it\'s "b"',]})"), R"(«x:{"a": [true, null, "it's \"b\""]}»)"},
                           {call(R"({"a": "say "hi""})") + "B", R"(«x:{"a": "say "hi""}»B)"},
                           {call(R"({"a": 01})"), R"(«x:{"a": 01}»)"},
                           {R"(<tool_call>{"name": "x", "arguments": {"a": "rm /tm)", R"(«x:{"a": "rm /tm…)"},
                           {R"(<tool_call>{"name": "x", "argum)", "«x:{…"}});
}

TEST(ToolCallParser, TypesXmlValuesByTheSchema) {
  expect_parsed("qwen-xml",
                {{xml("path", "    if x:\n\n"), R"(«edit:{"path": "    if x:\n\n"}»)"},
                 {xml("path", "12"), R"(«edit:{"path": "12"}»)"},
                 {xml("path", ""), R"(«edit:{"path": ""}»)"},
                 {xml("path", "a\n</parameter> b"), R"(«edit:{"path": "a\n</parameter> b"}»)"},
                 {xml("line", "12"), R"(«edit:{"line": 12}»)"},
                 {xml("line", "many"), R"(«edit:{"line": "many"}»)"},
                 {xml("note", "None"), R"(«edit:{"note": null}»)"},
                 {xml("note", "None of it"), R"(«edit:{"note": "None of it"}»)"},
                 {xml("note", "true"), R"(«edit:{"note": "true"}»)"},
                 {xml("force", "False"), R"(«edit:{"force": false}»)"},
                 {xml("size", "1.5"), R"(«edit:{"size": "1.5"}»)"},
                 {xml("tags", "['a']"), R"(«edit:{"tags": ["a"]}»)"},
                 {xml("other", "[1]"), R"(«edit:{"other": [1]}»)"},
                 {"A\n<function=now>\n</function>\n</tool_call>", "A«now:{}»"},
                 {"<function=edit><parameter=path>a\n</function>\n</tool_call>", R"(«edit:{"path": "a"}»)"},
                 {"<tool_call>\n<function=edit>\n<parameter=path>\nab", R"(«edit:{"path": "ab…)"},
                 {"<function=edit><parameter=line>1</parameter><parameter=pa", R"(«edit:{"line": 1<parameter=pa…)"},
                 {hermes(R"({"name": "now"})"), "«now:{}»"},
                 {"<tool_call>\n<function=edit> is the form", nullptr}});
}

TEST(ToolCallParser, TypesXmlValuesByPatternsAndConditions) {
  const Json schema = Json::parse(R"({"patternProperties": {"^s_": {"type": "string"}, "^n_": {"type": "integer"}},
                                      "if": {}, "then": {"properties": {"zip": {"type": "string"}}}})");
  const auto json_of = [&](const char* name) {
    XmlValue value(schema, name);
    const std::string start = value.push("12");
    return start + value.finish();
  };
  EXPECT_EQ(json_of("s_a") + json_of("n_a") + json_of("zip"), R"("12"12"12")");
}

TEST(ToolCallParser, ReadsLlamaMistralAndDeepSeek) {
  const std::string now = R"({"name": "now", "parameters": {}})";
  expect_parsed("llama3", {{"\n" + now + "; " + now, "«now:{}»«now:{}»"},
                           {R"(A<|python_tag|>{"type": "function", "name": "ping"})", "A«ping:{}»"},
                           {"Like " + now, nullptr},
                           {R"( {"name": "Ada", "parameters": {}})", nullptr},
                           {R"({"age": 3, "name": "now"})", nullptr}});
  expect_parsed("mistral-array", {{R"(A[TOOL_CALLS] [{"name": "x"}, {"name": "y", "id": "i"}] B)", "A«x:{}»«y:{}»B"},
                                  {"[TOOL_CALLS] [1]", nullptr}});
  expect_parsed("mistral-args", {{R"([TOOL_CALLS]x[ARGS][TOOL_CALLS]y[CALL_ID]i[ARGS]{"a":1})", R"(«x:{}»«y:{"a":1}»)"},
                                 {"[TOOL_CALLS] is a tag", nullptr}});
  expect_parsed(
      "deepseek-v3.1",
      {{"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>{}<｜tool▁call▁end｜>B", "«function:{}»B"},
       {"<｜tool▁call▁begin｜>x<｜tool▁sep｜><｜tool▁call▁end｜><｜tool▁calls▁end｜>", "«x:{}»"},
       {"<｜tool▁calls▁begin｜>é", nullptr}});
}

TEST(ToolCallParser, ReadsGlmAndMiniMax) {
  const std::string edit = "<tool_call>edit<arg_key>path</arg_key><arg_value>";
  for (const char* name : {"glm-4.5", "glm-4.7"})
    expect_parsed(name, {{"A\n<tool_call>now\n</tool_call>\n<tool_call>ping</tool_call>B", "A«now:{}»«ping:{}»B"},
                         {edit + "\n a\n</arg_value>\n<arg_key>line</arg_key>\n<arg_value>3</arg_value></tool_call>",
                          R"(«edit:{"path": "\n a\n", "line": 3}»)"},
                         {edit + "a</arg_value>b</arg_value></tool_call>", R"(«edit:{"path": "a</arg_value>b"}»)"},
                         {edit + "rm /tm", R"(«edit:{"path": "rm /tm…)"},
                         {hermes(R"({"name": "now"})"), "«now:{}»"},
                         {"Write <tool_call> and </tool_call>", nullptr}});
  expect_parsed("minimax-m2", {{"A\n<minimax:tool_call>\n<invoke name=\"now\">\n</invoke>\n<invoke name=edit>\n"
                                "<parameter name=\"tags\">[\"a\"]</parameter>\n</invoke>\n</minimax:tool_call>B",
                                R"(A«now:{}»«edit:{"tags": ["a"]}»B)"},
                               {R"(<minimax:tool_call><invoke name="edit"><parameter name="line">1</parameter>)",
                                R"(«edit:{"line": 1…)"},
                               {R"(Like <invoke name="now"></invoke>)", nullptr}});
}

TEST(ToolCallParser, TakesKimisNamesFromItsIds) {
  const auto call = [](const std::string& id) {
    return "<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>{}<|tool_call_end|>";
  };
  expect_parsed("kimi-k2", {{"A<|tool_calls_section_begin|>" + call("functions.now:0") + "\n" +
                                 call(" functions.a.b:c:12 ") + "<|tool_calls_section_end|>",
                             "A«now:{}»«a.b:c:{}»"},
                            {call("now:1") + call("functions.ping"), "«now:{}»«ping:{}»"},
                            {"<|tool_calls_section_begin|><|tool_calls_section_end|>", nullptr}});
}

TEST(ToolCallParser, ReadsGemmasAndPythonsNotations) {
  const auto gemma = [](const std::string& call) {
    return "<|tool_call>call:" + replaced(call, "`", kGemmaQuote) + "<tool_call|>";
  };
  expect_parsed("gemma-4", {{"A" + gemma("now{}") + gemma("edit{line:3,path:` \"a\\\n<|<b},`}"),
                             R"(A«now:{}»«edit:{"line": 3, "path": " \"a\\\n<|<b},"}»)"},
                            {gemma("x{a-é:[``,{`b`:null}],c:\"d\"}"), R"(«x:{"a-é": ["", {"b": null}], "c": "d"}»)"},
                            {"<|tool_call>call:x{a:<|\"|>rm /tm", R"(«x:{"a": "rm /tm…)"},
                            {"<|tool_call> is a tag", nullptr}});
  const auto python = [](const std::string& calls) { return "<|tool_call_start|>[" + calls + "]<|tool_call_end|>"; };
  expect_parsed("lfm2", {{python("now(), edit(path='a) b', force=True, tags=[\"b\"],)") + "B",
                          R"(«now:{}»«edit:{"path": "a) b", "force": true, "tags": ["b"]}»B)"},
                         {python("x(a={'b': None}, c=-1.5)"), R"(«x:{"a": {"b": null}, "c": -1.5}»)"},
                         {python(R"({"name": "x", "arguments": {"a": 1}})"), R"(«x:{"a": 1}»)"},
                         {"<|tool_call_start|>[x(a=\"rm /tm", R"(«x:{"a": "rm /tm…)"},
                         {"f(a=1)", nullptr}});
}

TEST(ReasoningParser, DropsTheNameOfGemmasChannel) {
  const std::string text = "<|channel>thought\nthought twice\n<channel|>Yes";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    ReasoningParser reasoning_parser(ReasoningTags::used_by(text), false);
    const ParsedText first = reasoning_parser.push(text.substr(0, cut));
    const ParsedText second = reasoning_parser.push(text.substr(cut));
    EXPECT_EQ(first.reasoning + second.reasoning + "|" + first.content + second.content, "thought twice|Yes");
  }
}

TEST(ReasoningParser, TakesLinearTimeOverWhitespace) {
  const std::string blanks(100000, '\n');
  ReasoningParser reasoning_parser({}, false);
  ParsedText whole;
  const std::clock_t began = std::clock();
  for (const char byte : fmt::format("{0}<think>{0}a{0}<b{0}</think>{0}c", blanks)) {
    const ParsedText part = reasoning_parser.push(std::string(1, byte));
    whole.reasoning += part.reasoning;
    whole.content += part.content;
  }
  EXPECT_LT(std::clock() - began, 10 * CLOCKS_PER_SEC);
  EXPECT_TRUE(whole.reasoning == "a" + blanks + "<b");
  EXPECT_EQ(whole.content, "c");
}

TEST(ToolCallParser, StreamsArgumentsAndNeverSeesReasoning) {
  using enum OutputDelta::Kind;
  using Parts = std::vector<OutputDelta>;
  ToolCallParser json(syntax("hermes"), kTools), tagged(syntax("qwen-xml"), kTools);
  ReasoningParser reasoning_parser({}, true);
  EXPECT_EQ(json.push(reasoning_parser.push(hermes(R"({"name": "now"})") + "</think>A").content),
            (Parts{{Content, "A"}}));
  EXPECT_EQ(json.push(R"(<tool_call>{"name": "edit", "arguments": {"path": "a)"),
            (Parts{{ToolCall, "edit"}, {Arguments, R"({"path": "a)"}}));
  EXPECT_TRUE(json.in_call());
  EXPECT_EQ(tagged.push("<tool_call>\n<function=edit>\n<parameter=note>\nA long one\n"),
            (Parts{{ToolCall, "edit"}, {Arguments, R"({"note": "A long one)"}}));
}

TEST(ToolCallParser, GivesTheSameForDamagedCallsHoweverTheyAreCut) {
  std::mt19937 random(1);
  const Json call{{"function", {{"name", "edit"}, {"arguments", Json::parse(kEdit)}}}};
  for (const ToolCallSyntax& each : tool_call_syntaxes()) {
    std::string written = format_tool_calls(each, {call, call});
    std::erase(written, kTrustMark);
    EXPECT_EQ(parse_pieces(each, {written}), fmt::format("«edit:{0}»«edit:{0}»", edit_in(each))) << each.name;
    for (int round = 0; round < 100; ++round) {
      Texts pieces = characters(written);
      for (int fault = 0; fault < 4; ++fault) pieces[random() % pieces.size()] = pieces[random() % pieces.size()];
      if (round % 2 == 0) pieces.resize(random() % pieces.size());
      const std::string text = std::accumulate(pieces.begin(), pieces.end(), std::string());
      const std::string whole = parse_pieces(each, {text});
      EXPECT_EQ(parse_pieces(each, pieces), whole) << text;
      EXPECT_TRUE(whole == text || whole.find("«") != std::string::npos) << text;
    }
  }
}

TEST(ToolCallParser, TakesLinearTime) {
  for (const auto& [start, piece] : Cases{{"<tool_call>", "\n\n\n\n\n\n\n\n"},
                                          {"", R"(<tool_call>{"a": ")"},
                                          {R"(<tool_call>{"arguments": )", "[[[[[[[["},
                                          {"<function=edit><parameter=tags>", "\n</parameter>"}}) {
    Texts pieces(20000, piece);
    pieces[0] = start;
    const std::clock_t began = std::clock();
    EXPECT_GT(parse_pieces(syntax("qwen-xml"), pieces).size(), 150000U);
    EXPECT_LT(std::clock() - began, 3 * CLOCKS_PER_SEC) << piece;
  }
}

}  // namespace ix::tool_calls::tool_call_parser_test
