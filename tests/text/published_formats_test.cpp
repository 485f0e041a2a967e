// A turn as a publisher's template writes it is what its model generates, so it must parse back and pass the grammar.
#include "runtime/platform/files.h"
#include "runtime/text/output_constraint.h"
#include "runtime/text/template/chat_template.h"
#include "runtime/text/tools/tool_call_grammar.h"
#include "tests/support/llama_cpp_source.h"
#include "tests/support/marker_vocabulary.h"

namespace ix::tool_calls::published_formats_test {

const Json kQuestion{{"role", "user"}, {"content", "Q"}};
const Json kThinks{{"enable_thinking", true}};
const Json kAnswersAtOnce{{"enable_thinking", false}};
const std::string kBothCalls = "«edit»" + kEdit + "«now»{}";

ChatTemplate given(const std::string& source) { return {vocabulary(), tokenizer(), {source}}; }

ChatTemplate published(const std::string& name) {
  return given(read_file(llama_cpp_source() / "models" / "templates" / (name + ".jinja")));
}

std::string prompt(const ChatTemplate& chat, const Json& messages, const Json& variables = kThinks) {
  std::string text;
  for (const TextRun& run : chat.render({.messages = messages, .tools = kTools, .variables = variables}))
    text += run.text;
  return text;
}

// A question, two calls and their results.
Json round_of_calls(const std::string& reasoning, const std::string& content, const std::string& arguments = kEdit) {
  Json messages{kQuestion, {{"role", "assistant"}, {"reasoning_content", reasoning}, {"content", content}}};
  for (const auto& [name, text] : {std::pair{"edit", arguments}, {"now", "{}"}}) {
    messages[1]["tool_calls"].push_back({{"id", name}, {"function", {{"name", name}, {"arguments", text}}}});
    messages.push_back({{"role", "tool"}, {"tool_call_id", name}, {"name", name}, {"content", "R"}});
  }
  return messages;
}

OutputFormat format_of(const ChatTemplate& chat, const Json& variables = kThinks) {
  OutputFormat format =
      chat.output_format(chat.render({.messages = Json::array({kQuestion}), .tools = kTools, .variables = variables}));
  format.syntax = &chat.tool_syntax();
  return format;
}

// Shown as (reasoning)content«name»arguments.
std::string parsed(const OutputFormat& format, const std::string& output) {
  OutputParser parser(tokenizer(), format, kTools);
  std::string reasoning;
  std::string rest;
  const auto show = [&](const std::vector<OutputDelta>& deltas) {
    for (const auto& [kind, text] : deltas) {
      std::string& target = kind == OutputDelta::Kind::Reasoning ? reasoning : rest;
      target += kind == OutputDelta::Kind::ToolCall ? "«" + text + "»" : text;
    }
  };
  for (const Token token : tokenizer().encode(output, false, true)) show(parser.push(token));
  show(parser.flush(true));
  return fmt::format("({}){}", reasoning, rest);
}

// As for strict tools under `auto`.
OutputRules strict_rules(const OutputFormat& format) {
  const std::string gbnf = tool_call_gbnf(*format.syntax, tokenizer(), kTools, true);
  return {.allows_reasoning = true,
          .tool_call_grammar = std::make_shared<const Grammar>(gbnf, tokenizer()),
          .tool_names = {"edit", "now", "ping"}};
}

OutputRules required_rules(const OutputFormat& format) {
  OutputRules rules = strict_rules(format);
  rules.tool_call_required = true;
  return rules;
}

// Whether the model may write `output` and stop.
bool permits(const OutputFormat& format, const OutputRules& rules, const std::string& output) {
  static const TokenTrie trie(tokenizer());
  const auto constraint = OutputConstraint::make(tokenizer(), &trie, format, rules);
  for (const Token token : tokenizer().encode(output + "</s>", false, true)) {
    std::vector<float> logits(tokenizer().size());
    constraint->mask(logits);
    if (logits[token] != 0) return false;
    if (token != tokenizer().eos()) constraint->accept(token);
  }
  return true;
}

struct Family {
  const char* file;
  const char* syntax;
  const char* turn_end;
  bool shows_reasoning;
};

constexpr Family kFamilies[] = {{"muse-glimmer", "muse", "<|eot|>", true},
                                {"deepseek-ai-DeepSeek-V3.2", "deepseek-v3.2", "<｜end▁of▁sentence｜>", true},
                                {"deepseek-ai-DeepSeek-V4", "deepseek-v4", "<｜end▁of▁sentence｜>", true},
                                {"deepseek-ai-DeepSeek-V4-Flash-0731", "deepseek-v4", "<｜end▁of▁sentence｜>", true},
                                {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "qwen-xml", "<|im_end|>", true},
                                {"NVIDIA-Nemotron-Nano-v2", "nemotron-v2", "<SPECIAL_12>", false},
                                {"ibm-granite-granite-4.0", "hermes", "<|end_of_text|>", false},
                                {"ibm-granite-granite-4.1", "hermes", "<|end_of_text|>", false}};

TEST(PublishedFormat, ATurnWithCallsParsesBackAndPassesTheGrammar) {
  for (const Family& family : kFamilies) {
    SCOPED_TRACE(family.file);
    const ChatTemplate chat = published(family.file);
    ASSERT_EQ(chat.tool_syntax().name, family.syntax);
    const Json& variables = family.shows_reasoning ? kThinks : kAnswersAtOnce;
    std::string start = prompt(chat, Json::array({kQuestion}), variables);
    EXPECT_EQ(start.find("You can call these"), std::string::npos);
    if (start.ends_with("<think></think>")) start.erase(start.rfind("<think>"));  // earlier turns lack it
    const auto turn = [&](const std::string& content) {
      const std::string text = prompt(chat, round_of_calls("Hm.", content), variables);
      EXPECT_TRUE(text.starts_with(start)) << text;
      return text.substr(start.size(), text.find(family.turn_end, start.size()) - start.size());
    };
    const OutputFormat format = format_of(chat, variables);
    const std::string reasoning = family.shows_reasoning ? "(Hm.)" : "()";
    const std::string output = turn("So.");
    EXPECT_EQ(parsed(format, output), reasoning + "So." + kBothCalls);
    EXPECT_TRUE(permits(format, strict_rules(format), output)) << output;
    EXPECT_FALSE(permits(format, strict_rules(format), replaced(output, "force", "farce")));
    EXPECT_FALSE(permits(format, required_rules(format), output));
    EXPECT_TRUE(permits(format, required_rules(format), turn(""))) << turn("");
  }
}

TEST(PublishedFormat, AfterABrokenCallTheModelIsStillPromptedToAnswer) {
  for (const Family& family : kFamilies) {
    const ChatTemplate chat = published(family.file);
    const std::string usual = prompt(chat, round_of_calls("", ""));
    const std::string broken = prompt(chat, round_of_calls("", "", R"({"path": "cut)"));
    EXPECT_NE(broken.find("cut"), std::string::npos) << family.file;
    EXPECT_EQ(broken.find("You can call these"), std::string::npos) << family.file;
    EXPECT_TRUE(broken.ends_with(usual.substr(usual.rfind('<')))) << broken;
  }
}

TEST(PublishedFormat, ReasoningCanBeSwitchedOff) {
  for (const auto& [file, sign] : Cases{{"NVIDIA-Nemotron-Nano-v2", "User\nQ\n<SPECIAL_11>Assistant\n<think></think>"},
                                        {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "assistant\n<think></think>"},
                                        {"deepseek-ai-DeepSeek-V4", "<｜Assistant｜></think>"},
                                        {"muse-glimmer", "Reasoning strength: low."}}) {
    const ChatTemplate chat = published(file);
    EXPECT_TRUE(chat.supports_reasoning()) << file;
    EXPECT_NE(prompt(chat, Json::array({kQuestion}), kAnswersAtOnce).find(sign), std::string::npos) << file;
    EXPECT_EQ(prompt(chat, Json::array({kQuestion})).find(sign), std::string::npos) << file;
  }
}

const std::string kToSelf = " to=self<|message|>Hm.<|eom|><|start|>assistant";

std::string muse_call(const std::string& recipient, const std::string& name) {
  return fmt::format(" to={}<|message|><atem:function_calls>\n<atem:invoke name=\"{}\">\n</atem:invoke>\n{}", recipient,
                     name, "</atem:function_calls>");
}

TEST(Muse, SortsMessagesByTheirRecipients) {
  const OutputFormat format = format_of(published("muse-glimmer"));
  EXPECT_EQ(parsed(format, kToSelf + kToSelf + " to=user<|message|>Hi"), "(Hm.\n\nHm.)Hi");
  EXPECT_EQ(parsed(format, "<|message|>Hi"), "()Hi");
  EXPECT_EQ(parsed(format, muse_call("now.now", "now.now")), "()«now»{}");
  EXPECT_EQ(parsed(format, muse_call("a.a", "a.a")), "()«a.a»{}");
  EXPECT_EQ(parsed(format, muse_call("user", "now")).find("«"), std::string::npos);
  EXPECT_EQ(parsed(format, " to=now<|message|>?"), "()«now»{<|message|>?");
}

TEST(Muse, WritesOnlyToTheRecipientsThatARequestAllows) {
  OutputFormat format = format_of(published("muse-glimmer"));
  const std::string answer = " to=user<|message|>Hi";
  const OutputRules off{.reasoning_budget = 0, .tool_names = {"now", "user_list"}};
  EXPECT_TRUE(permits(format, off, answer));
  EXPECT_TRUE(permits(format, off, muse_call("user_list", "user_list")));
  EXPECT_FALSE(permits(format, off, muse_call("ping", "ping")));
  EXPECT_FALSE(permits(format, off, kToSelf + answer));
  EXPECT_TRUE(permits(format, {.reasoning_budget = 3}, kToSelf + answer));
  EXPECT_FALSE(permits(format, {.reasoning_budget = 2}, kToSelf + answer));
  format.syntax = nullptr;
  EXPECT_TRUE(permits(format, {.tool_calls_forbidden = true}, kToSelf + answer));
  EXPECT_FALSE(permits(format, {.tool_calls_forbidden = true}, muse_call("now", "now")));
}

TEST(Muse, ContinuesReasoningAndContent) {
  const ChatTemplate chat = published("muse-glimmer");
  for (const auto& [key, expected] : Cases{{"reasoning_content", "(b)"}, {"content", "()b"}}) {
    const Json messages{kQuestion, {{"role", "assistant"}, {key, "a"}}};
    const auto runs = chat.render({.messages = messages, .continue_final_message = true});
    EXPECT_EQ(parsed(chat.output_format(runs, true), "b"), expected);
  }
}

TEST(Dsml, TheStringAttributeDecidesWhatTheSchemaLeavesOpen) {
  const OutputFormat format = format_of(published("deepseek-ai-DeepSeek-V4"), kAnswersAtOnce);
  const auto call = [](const char* name, const char* is_string) {
    return fmt::format(
        "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"edit\">\n"
        "<｜DSML｜parameter name=\"{}\" string=\"{}\">7</｜DSML｜parameter>\n"
        "<｜DSML｜parameter name=\"path\" string=\"true\">a</｜DSML｜parameter>\n"
        "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
        name, is_string);
  };
  EXPECT_EQ(parsed(format, call("size", "true")), R"(()«edit»{"size": "7", "path": "a"})");
  EXPECT_EQ(parsed(format, call("size", "false")), R"(()«edit»{"size": 7, "path": "a"})");
  EXPECT_EQ(parsed(format, call("other", "true")), R"(()«edit»{"other": "7", "path": "a"})");
  EXPECT_EQ(parsed(format, call("line", "true")), R"(()«edit»{"line": 7, "path": "a"})");
  const OutputRules rules = strict_rules(format);
  EXPECT_TRUE(permits(format, rules, call("size", "true")));
  EXPECT_TRUE(permits(format, rules, call("size", "false")));
  EXPECT_FALSE(permits(format, rules, call("line", "true")));
  EXPECT_FALSE(permits(format, rules, call("note", "false")));
}

TEST(Dsml, AMessageCannotSpellItsToken) {
  const Token token = *tokenizer().find(kDsmlToken);
  for (const bool trusted : {false, true}) {
    const std::vector<TextRun> runs{{"<｜DSML｜invoke", trusted}};
    EXPECT_EQ(std::ranges::count(tokenizer().encode(runs, false), token), int{trusted});
  }
}

// llama.cpp's source has no templates of the next two. Their forms are those of the templates of Olmo-3-7B-Instruct and
// GLM-4-9B-0414.
TEST(Olmo3, HasACallOnEachLine) {
  const OutputFormat format = format_of(given("<functions></functions> <function_calls> {{ messages }}"));
  const std::string calls = "<function_calls>edit(path=\"a\", force=true, note=null)\nnow()</function_calls>";
  const std::string expected = R"(«edit»{"path": "a", "force": true, "note": null}«now»{})";
  EXPECT_EQ(parsed(format, "So." + calls), "()So." + expected);
  EXPECT_EQ(parsed(format, calls + "\nprint(1)"), "()" + expected + "print(1)");
  EXPECT_TRUE(permits(format, required_rules(format), calls));
}

TEST(Glm4, HasTheNameOfAToolOnTheLineOfTheRole) {
  const ChatTemplate chat = given(
      "{{ tools }}{% for m in messages %}{{ '<|observation|>' if m.role == 'observation' else '<|' + m.role + '|>' }}"
      "{{ m.get(\"metadata\", '') + '\n' + m.content }}{% endfor %}<|assistant|>");
  const std::string calls = "edit\n" + kEdit + "<|assistant|>now\n{}";
  const std::string output = "\nSo.<|assistant|>" + calls;
  EXPECT_TRUE(prompt(chat, round_of_calls("", "So."))
                  .ends_with("Q<|assistant|>" + output + "<|observation|>\nR<|observation|>\nR<|assistant|>"));
  const OutputFormat format = format_of(chat);
  EXPECT_EQ(parsed(format, output), "()So." + kBothCalls);
  EXPECT_EQ(parsed(format, calls), "()" + kBothCalls);
  EXPECT_EQ(parsed(format, "\nJSON\n{}"), "()JSON\n{}");
  EXPECT_TRUE(permits(format, required_rules(format), calls));
  EXPECT_TRUE(permits(format, strict_rules(format), output));
}

}  // namespace ix::tool_calls::published_formats_test
