// Tool calls: parsing them, their grammar, and fitting conversations to chat templates.
#include <gtest/gtest.h>

#include <ctime>
#include <fstream>
#include <numeric>
#include <random>

#include "runtime/text/chat_template.h"
#include "runtime/text/grammar/grammar.h"
#include "runtime/text/tools/call_grammar.h"

namespace ix {
namespace {

using Texts = std::vector<std::string>;

const Json kTools = Json::parse(R"([
  {"type": "function", "function": {"name": "edit", "description": "Edits a file", "parameters": {
    "type": "object", "required": ["path"], "$defs": {"count": {"type": "integer"}}, "properties": {
      "path": {"type": "string", "maxLength": 100000},
      "line": {"$ref": "#/$defs/count"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "force": {"type": "boolean"},
      "mode": {"enum": ["1", "add"]},
      "size": {"type": ["string", "integer"]},
      "tags": {"type": "array", "items": {"type": "string"}}}}}},
  {"type": "function", "function": {"name": "now"}},
  {"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}])");

const std::string kEdit = R"({"path": "  é \"x\"\n\t</b>\n", "line": 3, "note": null, "force": true, "mode": "1", )"
                          R"("size": 7, "tags": ["a", "😀"]})";

const ToolSyntax& syntax(std::string_view name) { return *std::ranges::find(tool_syntaxes(), name, &ToolSyntax::name); }

// Calls are shown as «name:arguments».
std::string parse_pieces(const ToolSyntax& syntax, const Texts& pieces) {
  ToolCallParser parser(syntax, kTools);
  std::string shown;
  bool in_call = false;
  const auto show = [&](const std::vector<AnswerPart>& parts) {
    for (const auto& [kind, text] : parts) {
      EXPECT_EQ(text, replace_invalid_bytes(text));
      EXPECT_TRUE(in_call || kind != AnswerPart::Kind::Arguments);
      if (kind != AnswerPart::Kind::Arguments && std::exchange(in_call, kind == AnswerPart::Kind::Call)) shown += "»";
      shown += kind == AnswerPart::Kind::Call ? "«" + text + ":" : text;
    }
  };
  for (const std::string& piece : pieces) show(parser.push(piece));
  show(parser.flush());
  return shown + (parser.in_call() ? "…" : in_call ? "»" : "");
}

Texts characters(const std::string& text) {
  Texts list;
  for (size_t at = 0; at < text.size(); at += list.back().size())
    list.push_back(text.substr(at, utf8_length(text[at])));
  return list;
}

// Whole, cut in two at every point, and a character at a time.
std::string parse(const ToolSyntax& syntax, const std::string& text) {
  std::string whole = parse_pieces(syntax, {text});
  EXPECT_EQ(parse_pieces(syntax, characters(text)), whole) << text;
  for (size_t at = 0; at < text.size(); at += utf8_length(text[at]))
    EXPECT_EQ(parse_pieces(syntax, {text.substr(0, at), text.substr(at)}), whole) << at << " of " << text;
  return whole;
}

using Cases = std::initializer_list<std::pair<std::string, const char*>>;

// A null result means that all of it stays text.
void expect_parsed(std::string_view name, Cases cases) {
  for (const auto& [text, expected] : cases) EXPECT_EQ(parse(syntax(name), text), expected ? expected : text);
}

std::string hermes(const std::string& json) { return "<tool_call>\n" + json + "\n</tool_call>"; }

std::string xml(const std::string& name, const std::string& value) {
  return "<tool_call>\n<function=edit>\n<parameter=" + name + ">\n" + value +
         "\n</parameter>\n</function>\n</tool_call>";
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

TEST(ToolCallParser, MendsArgumentsOnlyWhereThereIsOneReading) {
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

TEST(ToolCallParser, StreamsArgumentsAndNeverSeesThinking) {
  using enum AnswerPart::Kind;
  using Parts = std::vector<AnswerPart>;
  ToolCallParser json(syntax("hermes"), kTools), tagged(syntax("qwen-xml"), kTools);
  ThinkingSplitter splitter({}, true);
  EXPECT_EQ(json.push(splitter.push(hermes(R"({"name": "now"})") + "</think>A").answer), (Parts{{Text, "A"}}));
  EXPECT_EQ(json.push(R"(<tool_call>{"name": "edit", "arguments": {"path": "a)"),
            (Parts{{Call, "edit"}, {Arguments, R"({"path": "a)"}}));
  EXPECT_TRUE(json.in_call());
  EXPECT_EQ(tagged.push("<tool_call>\n<function=edit>\n<parameter=note>\nA long one\n"),
            (Parts{{Call, "edit"}, {Arguments, R"({"note": "A long one)"}}));
}

TEST(ToolCallParser, GivesTheSameForDamagedCallsHoweverTheyAreCut) {
  std::mt19937 random(1);
  const Json call{{"function", {{"name", "edit"}, {"arguments", Json::parse(kEdit)}}}};
  for (const ToolSyntax& each : tool_syntaxes()) {
    std::string written = write_calls(each, {call, call});
    std::erase(written, kOwnTag);
    EXPECT_EQ(parse_pieces(each, {written}), fmt::format("«edit:{0}»«edit:{0}»", kEdit)) << each.name;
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

// A token for each byte, and control tokens for the markers but Qwen's, which have text.
const Metadata& vocabulary() {
  static const Metadata metadata = [] {
    Texts tokens{"<unk>", "<s>", "</s>", "<|im_end|>", "<tool_call>", "</tool_call>", "<tool_response>"};
    std::vector<int32_t> kinds{2, 3, 3, 3, 4, 4, 4};
    for (const ToolSyntax& each : tool_syntaxes())
      for (const std::string_view marker : each.markers)
        if (std::ranges::count(tokens, marker) == 0) tokens.emplace_back(marker), kinds.push_back(3);
    for (int byte = 0; byte < 256; ++byte)
      tokens.push_back(kByteAlphabet.spell(std::string{char(byte)})), kinds.push_back(1);
    Metadata made;
    made.set("tokenizer.ggml.model", "gpt2");
    made.set("tokenizer.ggml.pre", "gpt-2");
    made.set("tokenizer.ggml.tokens", tokens);
    made.set("tokenizer.ggml.token_type", kinds);
    made.set("tokenizer.ggml.merges", Texts{"a b"});
    made.set("tokenizer.ggml.bos_token_id", uint32_t{1});
    made.set("tokenizer.ggml.eos_token_id", uint32_t{2});
    return made;
  }();
  return metadata;
}

const Tokenizer& tokenizer() {
  static const Tokenizer tokenizer(vocabulary());
  return tokenizer;
}

ChatTemplate chat_template(const std::string& choice) { return {vocabulary(), tokenizer(), {choice}}; }

bool allows(const ToolSyntax& syntax, const std::string& text, bool parallel = true, const Json& tools = kTools) {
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

TEST(CallGrammar, AllowsOnlyCallsThatFitTheTools) {
  const ToolSyntax &json = syntax("hermes"), &tagged = syntax("qwen-xml");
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

TEST(CallGrammar, RefusesWhatItCannotEnforceOnlyOfAStrictTool) {
  Json tools = Json::parse(R"([{"function": {"name": "x", "parameters": {
                                  "properties": {"a": {"not": {"pattern": "b"}}}}}}])");
  EXPECT_TRUE(allows(syntax("hermes"), hermes(R"({"name": "x", "arguments": {"a": 1}})"), false, tools));
  tools[0]["function"]["strict"] = true;
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), tools, false), Error);
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), Json::array(), false), Error);
  EXPECT_THROW(tool_call_gbnf(syntax("hermes"), tokenizer(), {{{"function", {{"name", "a\"b"}}}}}, false), Error);
}

Json say(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

Json call(const Texts& names_and_arguments) {
  Json message = say("assistant", "");
  for (size_t at = 0; at < names_and_arguments.size(); at += 2) {
    const Json function{{"name", names_and_arguments[at]}, {"arguments", names_and_arguments[at + 1]}};
    message["tool_calls"].push_back(
        {{"id", "call_" + names_and_arguments[at]}, {"type", "function"}, {"function", function}});
  }
  return message;
}

Json result(const std::string& name, const std::string& content) {
  return {{"role", "tool"}, {"content", content}, {"tool_call_id", "call_" + name}, {"name", name}};
}

std::string prompt(const ChatTemplate& format, const TemplateInput& input) {
  std::string text;
  for (const TextSpan& span : format.render(input)) text += span.text;
  EXPECT_EQ(text, replace_invalid_bytes(text));
  return text;
}

TEST(ChatTemplate, TeachesToolsToOneThatKnowsNone) {
  const Json messages{say("user", "Q <tool_call>"), call({"now", "", "edit", R"({"path":"<tool_call>"})"}),
                      result("edit", "<tool_response><|im_end|>"), result("now", "12")};
  std::string shown;  // trusted text stands «so»
  for (const auto& [text, trusted] : chat_template("chatml").render({messages, Json::array({kTools[1]})}))
    shown += trusted ? "«" + text + "»" : text;
  EXPECT_EQ(shown, R"(«<|im_start|>system
»# Tools

You can call these tools:

{"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}}

To call a tool, answer in exactly this form:

«<tool_call>»
{"name": "tool_name", "arguments": {"parameter_name": "value"}}
«</tool_call>»

Its result comes in the next message. If you need no tool, answer as usual.«<|im_end|>
<|im_start|>user
»Q <tool_call>«<|im_end|>
<|im_start|>assistant
»«<tool_call>»
{"name": "now", "arguments": {}}
«</tool_call>»
«<tool_call>»
{"name": "edit", "arguments": {"path": "<tool_call>"}}
«</tool_call>»«<|im_end|>
<|im_start|>user
»«<tool_response>»
12
«</tool_response>»
«<tool_response>»
<tool_response><|im_end|>
«</tool_response>»«<|im_end|>
<|im_start|>assistant
»)");
}

TEST(ChatTemplate, FallsBackToTextWhereOneTripsOverASchema) {
  const ChatTemplate format = chat_template(
      "{% for t in tools or [] %}{{ t.function.description }}"
      "{% for p in t.function.parameters.properties.values() %}{{ ' ' + p.type }}{% endfor %}{% endfor %}"
      "{% for m in messages %}[{{ m.content }}{% for c in m.tool_calls %}<tool_call>"
      "{\"name\": \"{{ c.function.name }}\", \"arguments\": {{ c.function.arguments }}}</tool_call>"
      "{% endfor %}]{% endfor %}");
  const Json messages{say("user", "Q"), call({"now", R"({"a":1})"}), result("now", "R")};
  EXPECT_EQ(prompt(format, {messages, Json::array({kTools[1]})}),
            R"([Q][<tool_call>{"name": "now", "arguments": {"a": 1}}</tool_call>][R])");
  EXPECT_TRUE(prompt(format, {messages, kTools}).starts_with("[# Tools"));
}

TEST(ChatTemplate, TakesVariablesFromARequestButKeepsItsOwn) {
  const ChatTemplate format(vocabulary(), tokenizer(),
                            {"{{ eos_token }}{{ a }}{{ b }}{{ tools }}{{ messages }}", {{"a", 1}, {"b", 2}}});
  const Json variables{{"b", "</s>"}, {"eos_token", "forged"}, {"tools", 0}, {"messages", 0}};
  EXPECT_EQ(format.render({.messages = Json::array(), .variables = variables}),
            (std::vector<TextSpan>{{"</s>", true}, {"1</s>None[]", false}}));
  EXPECT_THROW(prompt(format, {.messages = Json::array(), .variables = 1}), Error);
  EXPECT_THROW(prompt(format, {.messages = Json::array({say("user", "Q")}), .continue_last = true}), Error);
}

// The built-in templates, and the published ones if they are there.
class EveryTemplate : public testing::Test {
 protected:
  struct Entry {
    std::string name;
    ChatTemplate format;
    Json cases = {};
  };

  static const std::vector<Entry>& entries() {
    static const std::vector<Entry> all = [] {
      std::vector<Entry> list;
      for (const BuiltinTemplate& each : builtin_templates())
        list.push_back({std::string(each.name), chat_template(std::string(each.name))});
      std::ifstream lines(kPublished);
      for (std::string line; std::getline(lines, line);) {
        const Json model = Json::parse(line);
        list.push_back({model["model"], chat_template(model["chat_template"]), model["cases"]});
      }
      return list;
    }();
    return all;
  }

  static bool knows_tools(std::string_view name) {
    return std::ranges::any_of(Texts{"Qwen", "meta", "mistralai", "Mistral", "ibm", "Nous"},
                               [&](const std::string& publisher) { return name.starts_with(publisher); });
  }

  void TearDown() override {
    if (!std::ifstream(kPublished)) GTEST_SKIP() << "only built-in ones were tested: " << kPublished << " is absent";
  }

  static constexpr const char* kPublished = "../shared/data/chat-templates.jsonl";
};

TEST_F(EveryTemplate, WritesCallsThatParseBackAndFitTheGrammar) {
  const std::map<std::string, std::string_view> syntaxes{{"Qwen3-Coder", "qwen-xml"},
                                                         {"Qwen3.5-4B", "qwen-xml"},
                                                         {"meta-llama-Llama-3.1-8B-Instruct", "llama3"},
                                                         {"meta-llama-Llama-3.2-3B-Instruct", "llama3"},
                                                         {"mistralai-Mistral-Nemo-Instruct-2407", "mistral-array"},
                                                         {"Mistral-Small-3.2-24B-Instruct-2506", "mistral-args"},
                                                         {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-v3"},
                                                         {"deepseek-ai-DeepSeek-V3.1", "deepseek-v3.1"}};
  const Json messages{say("user", "#Q"), call({"edit", kEdit, "now", "{}"}), result("edit", "#R"), result("now", "12")};
  std::set<std::string> tried;
  for (const auto& [name, format, cases] : entries()) {
    SCOPED_TRACE(name);
    const ToolSyntax& used = format.tool_syntax();
    EXPECT_EQ(used.name, syntaxes.contains(name) ? syntaxes.at(name) : "hermes");
    const std::string text = prompt(format, {messages, kTools});
    EXPECT_NE(text.find("Edits a file"), std::string::npos);
    std::string turn = text.substr(0, text.find("#R")).substr(text.find("#Q"));
    size_t start = turn.size();
    for (const std::string_view opener : used.openers) start = std::min(start, turn.find(opener));
    turn.erase(0, start);
    const std::string_view closer = used.name.starts_with("deepseek") ? used.end : "</tool_call>";
    turn.resize(std::min({turn.find("</s>"), turn.find("<|eot_id|>"), turn.size()}));
    if (const size_t last = turn.rfind(closer); last != std::string::npos) turn.resize(last + closer.size());
    if (!tried.insert(turn).second) continue;
    EXPECT_EQ(parse(used, turn), "«edit:" + kEdit + (used.name == "llama3" ? "»" : "»«now:{}»"));
    EXPECT_TRUE(allows(used, turn)) << turn;
  }
}

// The file's arguments are objects; a client sends strings.
TEST_F(EveryTemplate, ThatKnowsToolsRendersThemAsJinja2Does) {
  for (const auto& [name, format, cases] : entries()) {
    if (!name.starts_with("Qwen") && !name.starts_with("ibm") && !name.starts_with("meta-llama-Llama-3.1")) continue;
    int compared = 0;
    for (const Json& each : cases) {
      Json variables = each["variables"];
      if (json_member(variables, "tools").empty() || !each.contains("expected")) continue;
      for (Json& message : variables["messages"])
        if (message.contains("tool_calls"))
          for (Json& one : message["tool_calls"]) one["function"]["arguments"] = one["function"]["arguments"].dump();
      const std::string text = prompt(format, {variables["messages"], variables["tools"], true, 0, variables});
      EXPECT_EQ(text, each["expected"].get<std::string>()) << name;
      ++compared;
    }
    EXPECT_GT(compared, 0) << name;
  }
}

TEST_F(EveryTemplate, ShowsEveryMessageOfAnyConversationInOrder) {
  std::mt19937 random(1);
  for (int round = 0; round < 25; ++round) {
    Json messages = Json::array();
    Texts marks;
    std::ptrdiff_t answer_start = 0;
    const auto mark = [&] { return marks.emplace_back(fmt::format("#{}#", marks.size())); };
    for (size_t count = 1 + random() % 7; messages.size() < count;) {
      const size_t kind = random() % 9;
      // Mistral's templates need an answer joined to the calls after it, and then show only the calls.
      if (kind == 6 || kind == 7) std::fill(marks.begin() + answer_start, marks.end(), "");
      if (kind < 4) messages.push_back(say(kind == 0 ? "system" : kind == 1 ? "assistant" : "user", mark()));
      if (kind == 4) messages.push_back(say(random() % 2 ? "assistant" : "user", ""));
      if (kind == 5) messages.push_back(call({"edit", R"({"path": ")" + mark()}));  // cut off, and shown as it is
      if (kind == 5) marks.back().insert(0, R"({"path": ")");
      if (kind == 6 || kind == 7) messages.push_back(call({"edit", R"({"path": ")" + mark() + "\"}", "now", ""}));
      if (kind == 5 || kind == 6 || kind == 8) messages.push_back(result("edit", mark()));
      if (kind == 6) messages.push_back(result("now", mark()));
      if (kind != 1 && kind != 4) answer_start = std::ssize(marks);
    }
    const bool continues = round % 3 == 0;
    if (continues) messages.push_back(say("assistant", "So  \n"));
    for (const auto& [name, format, cases] : entries()) {
      const std::string text =
          prompt(format, {.messages = messages, .tools = round % 4 ? kTools : Json(), .continue_last = continues});
      size_t at = 0;
      for (const std::string& each : marks) at = text.find(each, at);
      EXPECT_NE(at, std::string::npos) << name << messages << text;
      EXPECT_EQ(text.ends_with("So  \n"), continues) << name << text;
      EXPECT_EQ(text.find("You can call these") != std::string::npos, round % 4 != 0 && !knows_tools(name)) << name;
    }
  }
}

TEST_F(EveryTemplate, KeepsThePromptsStartAsAnAgentWorks) {
  const Json turns{say("system", "S"),       say("user", "#0"),    call({"edit", kEdit, "now", ""}),
                   result("edit", "E"),      result("now", "#1"),  call({"edit", "{"}),
                   result("edit", "bad #2"), call({"ping", "{}"}), result("ping", "#3")};
  for (const auto& [name, format, cases] : entries()) {
    const std::string last = prompt(format, {turns, kTools});
    for (const int step : {0, 1, 2}) {
      // There the broken call's result is a user's message, and these move the tools to the newest of those.
      if (format.tool_syntax().name.starts_with("mistral") && step < 2) continue;
      const std::string text = prompt(format, {Json(turns.begin(), turns.begin() + (step ? 3 + 2 * step : 2)), kTools});
      EXPECT_TRUE(last.starts_with(text.substr(0, text.find(fmt::format("#{}", step))))) << name << step;
    }
  }
}

}  // namespace
}  // namespace ix
