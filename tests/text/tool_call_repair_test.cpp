// A mistake in a tool call's markup gives the call that the model meant, or invalid JSON, and never other values.
#include <numeric>
#include <random>

#include "runtime/text/output_parser.h"
#include "runtime/text/tools/prompt.h"
#include "tests/support/marker_vocabulary.h"

namespace ix::tool_calls::tool_call_repair_test {

// No parameter is required, so that the schema never helps to tell a damaged call.
const ToolSchemas kSchemas = schemas_of(Json::parse(R"([
  {"function": {"name": "save", "parameters": {"properties": {
    "path": {"type": "string"}, "text": {"type": "string"}, "lines": {"type": "integer"}}}}},
  {"function": {"name": "find", "parameters": {"properties": {
    "path": {"type": "string"}, "words": {"type": "array"}}}}},
  {"function": {"name": "now"}}])"));

struct Parsed {
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;  // names and arguments

  bool operator==(const Parsed&) const = default;
};

std::string joined(const Texts& pieces) { return std::accumulate(pieces.begin(), pieces.end(), std::string()); }

// Harmony's tags are tokens, and have a parser of their own before the tool call parser.
Texts from_harmony(const ToolCallSyntax& syntax, const std::string& text) {
  harmony::Parser parser(*syntax.harmony, harmony::Start::InHeader, &syntax);
  std::string answer;
  for (size_t at = 0; at < text.size();) {
    const std::string tag = text.substr(at, text.find('>', at) + 1 - at);
    const bool is_tag = syntax.harmony->is_tag(tag);
    const std::string piece = is_tag ? tag : text.substr(at, utf8_length(text[at]));
    answer += (is_tag ? parser.push_tag(piece) : parser.push(piece)).content;
    at += piece.size();
  }
  return {answer};
}

// No client sees arguments that parse before the last of them has come.
Parsed read_pieces(const ToolCallSyntax& syntax, const Texts& pieces) {
  ToolCallParser parser(syntax, kSchemas);
  Parsed parsed;
  const auto add = [&](const std::vector<OutputDelta>& parts) {
    for (const auto& [kind, text] : parts) {
      if (kind == OutputDelta::Kind::Content) parsed.text += text;
      if (kind == OutputDelta::Kind::ToolCall) parsed.calls.emplace_back(text, "");
      if (kind != OutputDelta::Kind::Arguments) continue;
      std::string& arguments = parsed.calls.back().second;
      EXPECT_FALSE(arguments.ends_with('}') && Json::accept(arguments)) << joined(pieces);
      arguments += text;
    }
  };
  for (const std::string& piece : pieces) add(parser.push(piece));
  add(parser.flush(true));
  return parsed;
}

Parsed read_cut_anywhere(const ToolCallSyntax& syntax, const std::string& written, std::mt19937& random) {
  const std::string text = syntax.harmony != nullptr ? from_harmony(syntax, written)[0] : written;
  Texts pieces{""};
  for (const std::string& character : characters(text)) {
    if (random() % 6 == 0) pieces.emplace_back();
    pieces.back() += character;
  }
  Parsed whole = read_pieces(syntax, {text});
  EXPECT_TRUE(read_pieces(syntax, pieces) == whole) << text;
  return whole;
}

// Written calls, cut into tags and what stands between them. A tag keeps the line break that follows it.
struct Pieces {
  Texts texts;
  std::vector<size_t> tags;  // indices of `texts`
};

Pieces cut_at_tags(const ToolCallSyntax& syntax, std::string_view text) {
  std::string pattern = R"((?:</?(?:atem:|｜DSML｜)?(?:function|tool_calls|parameter|invoke)[^>]*>|```(?:json)?)";
  for (const std::string_view marker : syntax.markers) pattern += fmt::format(R"(|\Q{}\E)", marker);
  StreamPattern tag(pattern + R"()\n?)");
  Pieces pieces;
  while (!text.empty()) {
    const StreamPattern::Match match = tag.search(text, true);
    if (match.begin > 0) pieces.texts.emplace_back(text.substr(0, match.begin));
    if (!match.text.empty()) {
      pieces.tags.push_back(pieces.texts.size());
      pieces.texts.emplace_back(match.text);
    }
    text.remove_prefix(match.begin + match.text.size());
  }
  return pieces;
}

class MistakesInCalls : public ::testing::TestWithParam<std::string_view> {
 protected:
  const ToolCallSyntax& syntax_ = syntax(GetParam());
  std::mt19937 random_{1};

  static Json call(const char* name, const char* arguments) {
    return {{"function", {{"name", name}, {"arguments", Json::parse(arguments)}}}};
  }

  static std::vector<Json> answers() {
    const Json apples = call("save", R"({"path": "a.txt", "text": "apples"})");
    const Json beans = call("save", R"({"lines": 2, "path": "b.txt", "text": "é \"beans\"\n  {peas}\n"})");
    const Json find = call("find", R"({"path": "", "words": ["x", "y"]})");
    return {Json::array({apples}), Json::array({apples, beans}), Json::array({find, call("now", "{}"), apples})};
  }

  [[nodiscard]] std::string written(const Json& calls) const {
    std::string text = format_tool_calls(syntax_, calls);
    std::erase(text, kTrustMark);
    return syntax_.harmony != nullptr ? text.substr(harmony::kAssistant.size()) : text;
  }

  // Moving one of Gemma's quotation marks can make other calls, exactly as the model would write them.
  bool is_well_formed(const std::string& text) {
    if (syntax_.notation != Notation::Gemma) return false;
    Json calls = Json::array();
    for (const auto& [name, arguments] : read_pieces(syntax_, {text}).calls) {
      if (!Json::accept(arguments) || arguments.find('<') != std::string::npos) return false;
      calls.push_back(call(name.c_str(), arguments.c_str()));
    }
    return written(calls) == text;
  }

  // Returns whether the text parsed to exactly the calls. What is lost must show, as content or as invalid arguments.
  bool expect_no_other_values(const Json& calls, const std::string& text) {
    const Parsed parsed = read_cut_anywhere(syntax_, text, random_);
    auto next = calls.begin();
    size_t valid = 0;
    for (const auto& [name, arguments] : parsed.calls) {
      EXPECT_NE(arguments, "") << "clients take nothing for {}: " << text;
      if (!Json::accept(arguments)) continue;
      const Json got{{"function", {{"name", name}, {"arguments", Json::parse(arguments)}}}};
      EXPECT_FALSE(has_repeated_key(arguments)) << text;
      next = std::find(next, calls.end(), got);
      if (next == calls.end()) {
        ADD_FAILURE() << got << " from\n" << text;
        return false;
      }
      ++next;
      ++valid;
    }
    EXPECT_TRUE(valid == calls.size() || valid < parsed.calls.size() || !parsed.text.empty()) << text;
    return valid == calls.size();
  }
};

TEST_P(MistakesInCalls, ADroppedTagGivesNoOtherValues) {
  for (const Json& calls : answers()) {
    const Pieces pieces = cut_at_tags(syntax_, written(calls));
    EXPECT_TRUE(expect_no_other_values(calls, joined(pieces.texts)));
    for (const size_t tag : pieces.tags) {
      Texts damaged = pieces.texts;
      damaged[tag] = "";
      expect_no_other_values(calls, joined(damaged));
      damaged[tag] = pieces.texts[tag].ends_with('\n') ? "\n" : "";
      expect_no_other_values(calls, joined(damaged));
    }
  }
}

TEST_P(MistakesInCalls, AForgottenClosingTagCostsNothing) {
  const Json calls = Json::array({answers()[0][0], call("save", R"({"path": "b.txt", "text": "beans"})")});
  const Pieces pieces = cut_at_tags(syntax_, written(calls));
  for (const size_t tag : pieces.tags) {
    const std::string& text = pieces.texts[tag];
    const bool closes = text.starts_with("</") || text == "<tool_call|>" || text.find("end") != std::string::npos;
    Texts damaged = pieces.texts;
    damaged[tag] = "";
    if (closes) {
      EXPECT_TRUE(expect_no_other_values(calls, joined(damaged))) << joined(damaged);
    }
  }
}

TEST_P(MistakesInCalls, AMovedTagGivesNoOtherValues) {
  // The variable allows a longer search by hand.
  const char* asked = std::getenv("IX_SLIP_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 40;
  for (const Json& calls : answers()) {
    const Pieces pieces = cut_at_tags(syntax_, written(calls));
    for (int round = 0; round < rounds && !pieces.tags.empty(); ++round) {
      const size_t tag = pieces.tags[random_() % pieces.tags.size()];
      Texts damaged = pieces.texts;
      damaged[tag] = "";
      damaged.insert(damaged.begin() + std::ptrdiff_t(random_() % (damaged.size() + 1)), pieces.texts[tag]);
      if (!is_well_formed(joined(damaged))) expect_no_other_values(calls, joined(damaged));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EverySyntax, MistakesInCalls, ::testing::ValuesIn([] {
                           std::vector<std::string_view> names;
                           for (const ToolCallSyntax& each : tool_call_syntaxes()) names.push_back(each.name);
                           return names;
                         }()));

// A broken call is shown as «name:!».
std::string shown(std::string_view name, const std::string& text) {
  std::mt19937 random(1);
  const Parsed parsed = read_cut_anywhere(syntax(name), text, random);
  std::string all;
  for (const auto& [tool, arguments] : parsed.calls)
    all += fmt::format("«{}:{}»", tool, Json::accept(arguments) ? arguments : "!");
  return all + parsed.text;
}

std::string qwen(const std::string& parameters) {
  return "<tool_call>\n<function=save>\n" + parameters + "</function>\n</tool_call>";
}

TEST(XmlMistakes, AreRepairedIfUnambiguous) {
  const std::string apples = R"(«save:{"path": "a.txt", "text": "apples"}»)";
  EXPECT_EQ(shown("qwen-xml", qwen("<parameter=path>\na.txt\n<parameter=text>\napples\n</parameter>\n")), apples);
  EXPECT_EQ(shown("qwen-xml", qwen("<parameter=path>\na.txt\n<parameter=text>\napples\n")), apples);
  const std::string start = "<tool_call>\n<function=save>\n<parameter=path>\na.txt\n</parameter>\n<parameter=text>\n";
  const std::string beans = qwen("<parameter=path>\nb.txt\n</parameter>\n<parameter=text>\nbeans\n</parameter>\n");
  for (const char* end : {"\n</tool_call>\n", "</tool_call>", "\n</function>\n", "\n</parameter>\n"})
    EXPECT_EQ(shown("qwen-xml", start + "apples" + end + beans),
              apples + R"(«save:{"path": "b.txt", "text": "beans"}»)");
}

TEST(XmlMistakes, AValueMayQuoteTags) {
  const Texts quotes{"See\n" + qwen("<parameter=path>\nb\n</parameter>\n<parameter=x>\n1\n</parameter>\n") + "\nabove",
                     "<a>\n  <parameter name=\"x\">1</parameter>\n  <parameter name=\"y\">2</parameter>\n</a>",
                     "<parameters>\n<parameter>\n1\n</parameter>\n</parameters>",
                     "text.split('</tool_call>')",
                     "grep '<parameter=x>' '<tool_call>' '<arg_value>'",
                     "<tool_call>f<arg_key>path</arg_key><arg_value>1</arg_value></tool_call>!"};
  for (const char* name : {"qwen-xml", "glm-4.5", "glm-4.7", "minimax-m2", "deepseek-v4"}) {
    for (const std::string& quote : quotes) {
      const Json arguments{{"text", quote}, {"path", "a"}};
      const Json call{{"function", {{"name", "save"}, {"arguments", arguments}}}};
      std::string text = format_tool_calls(syntax(name), Json::array({call, call}));
      std::erase(text, kTrustMark);
      EXPECT_EQ(shown(name, text), fmt::format("«save:{0}»«save:{0}»", spaced_json(arguments))) << name;
    }
  }
}

TEST(JsonMistakes, MissingRequiredArgumentsEndInTheMalformedMark) {
  const Json tools = Json::parse(R"([{"function": {"name": "save", "parameters":
    {"properties": {"path": {"type": "string"}}, "required": ["path"]}}}])");
  const std::vector<OutputDelta> deltas =
      ToolCallParser(syntax("mistral-args"), tools).read_whole("[TOOL_CALLS]save[ARGS]");
  ASSERT_EQ(deltas.size(), 2U);
  EXPECT_EQ(deltas[1].text, "{ <malformed tool call>");
}

TEST(JsonMistakes, NoKeyIsRepeatedOrLost) {
  EXPECT_EQ(shown("qwen-xml", qwen("<parameter=path>\na\n</parameter>\n<parameter=path>\nb\n</parameter>\n")),
            "«save:!»");
  EXPECT_EQ(shown("gemma-4", "<|tool_call>call:save{lines:1,lines:2}<tool_call|>"), "«save:!»");
  EXPECT_EQ(shown("lfm2", "<|tool_call_start|>[save(lines=1, lines=2)]<|tool_call_end|>"), "«save:!»");
  EXPECT_EQ(shown("lfm2", "<|tool_call_start|>[save(lines=1), path='a')]<|tool_call_end|>"), "«save:!»");
  EXPECT_EQ(shown("mistral-args", R"([TOOL_CALLS]save[ARGS]{"lines": 1}, "path": "a"})"), "«save:!»");
  for (const char* members :
       {R"("arguments": {"path": "a", "path": "b"})", R"("path": "a")", R"("args": {"path": "a"})",
        R"("arguments": {"path": "a"}, "text": "b")", R"("arguments": <path>)"})
    EXPECT_EQ(shown("hermes", hermes(fmt::format(R"({{"name": "save", {}}})", members))), "«save:!»") << members;
}

// Reasoning is shown as (this), and a stop string that was found as [this].
std::string answer(const std::string& text, bool by_eos, const Texts& stops = {}) {
  const OutputFormat format{.tags = ReasoningTags(), .syntax = &syntax("qwen-xml")};
  OutputParser parser(tokenizer(), format, kTools, true, stops);
  std::string reasoning, rest;
  const auto add = [&](const std::vector<OutputDelta>& deltas) {
    for (const auto& [kind, part] : deltas) {
      std::string& target = kind == OutputDelta::Kind::Reasoning ? reasoning : rest;
      target += kind == OutputDelta::Kind::ToolCall ? "«" + part + "»" : part;
    }
  };
  for (const Token token : tokenizer().encode(text, false, true))
    if (!parser.has_ended()) add(parser.push(token));
  add(parser.flush(by_eos));
  return fmt::format("({}){}[{}]", reasoning, rest, parser.stop_string().value_or(""));
}

TEST(OutputParser, TakesACallThatEndsUnclosedReasoning) {
  const std::string call = xml("path", "a");
  const std::string read = R"(«edit»{"path": "a"})";
  EXPECT_EQ(answer("<think>Hm.\n\n" + call + "\n", true), "(Hm.)" + read + "[]");
  EXPECT_EQ(answer("<think>Hm.\n" + call + "\n" + call, true), "(Hm.)" + read + read + "[]");
  EXPECT_EQ(answer("<think>" + xml("path", "b") + "\nNo.\n" + call, true),
            "(" + xml("path", "b") + "\nNo.)" + read + "[]");
  EXPECT_EQ(answer("<think>Hm. " + call + "\n</think>\nNo.", true), "(Hm. " + call + ")No.[]");
  EXPECT_EQ(answer("<think>Hm. " + call + " is one way", true), "(Hm. " + call + " is one way)[]");
  EXPECT_EQ(answer("<think>Hm. " + call, false), "(Hm. " + call + ")[]");
  EXPECT_EQ(answer("<think>Hm. <tool_call>", true), "(Hm. <tool_call>)[]");
}

TEST(OutputParser, FindsStopStringsInSpecialTokens) {
  for (const char* stop : {"<s>", "<s", "<s>user", "\n<s>", "b\n<s>u"}) {
    const std::string text = "ab\n<s>user: c";
    EXPECT_EQ(answer(text, true, {stop}), fmt::format("(){}[{}]", text.substr(0, text.find(stop)), stop));
  }
  EXPECT_EQ(answer("a<s>b", true, {"s", ">", "<s>c"}), "()ab[]");
  EXPECT_EQ(answer("<think>a<s>b", true, {"<s>"}), "(a)[<s>]");
  EXPECT_EQ(answer("a" + xml("path", "a"), true, {"<tool_call>"}), "()a[<tool_call>]");
  EXPECT_EQ(answer(xml("path", "a") + "b", true, {"</tool_call>"}), R"(()«edit»{"path": "a"}[</tool_call>])");
}

}  // namespace ix::tool_calls::tool_call_repair_test
