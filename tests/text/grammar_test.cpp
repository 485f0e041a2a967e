// Constrained decoding: GBNF, token masks, the JSON Schema compiler, and the grammars of tool calls.
#include "runtime/text/grammar/grammar.h"

#include <gtest/gtest.h>

#include <random>

#include "runtime/model/model_file.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"
#include "runtime/text/output_constraint.h"
#include "runtime/text/schema_validator.h"
#include "runtime/text/tools/prompt.h"
#include "runtime/text/tools/tool_call_grammar.h"
#include "tests/support/llama_cpp_source.h"
#include "tests/support/marker_vocabulary.h"

namespace ix::grammar_test {

using Texts = std::vector<std::string>;

// The 256 bytes, tokens of every slice and broken ones, and then <think>, </think>, <s> and the end token.
Metadata make_vocabulary() {
  Texts texts;
  for (int byte = 0; byte < 256; ++byte) texts.push_back(kByteAlphabet.encode(std::string(1, char(byte))));
  for (const char* word : {"ab",
                           "abc",
                           "abcdef",
                           "Ab",
                           " a",
                           " The",
                           "a_1",
                           "a.b",
                           "12",
                           "a,",
                           "é",
                           "éé",
                           " é",
                           "é!",
                           "日本",
                           "😀",
                           "\xE6\x97",
                           "\xA5\xE6",
                           "a\xC3",
                           "\xED\xA0",
                           "\":",
                           "\",",
                           "a\"",
                           "\"}",
                           "{\"",
                           "\\n",
                           "\\u00",
                           "\n  ",
                           "aaaaaaaaaaaaaaaa",
                           "aaaaaaaaaaaaaaaaa",
                           "ab"})
    texts.push_back(kByteAlphabet.encode(word));
  std::vector<int32_t> kinds(texts.size(), int32_t(TokenType::Normal));
  texts.insert(texts.end(), {"<think>", "</think>", "<s>", "<|im_end|>"});
  kinds.resize(kinds.size() + 2, int32_t(TokenType::UserDefined));
  kinds.resize(kinds.size() + 2, int32_t(TokenType::Control));
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.tokens", texts);
  metadata.set("tokenizer.ggml.token_type", kinds);
  metadata.set("tokenizer.ggml.merges", Texts{});
  metadata.set("tokenizer.ggml.eos_token_id", uint32_t(texts.size() - 1));
  return metadata;
}

struct Model {
  Tokenizer tokenizer;
  TokenTrie trie{tokenizer};

  [[nodiscard]] std::shared_ptr<const Grammar> compile(std::string_view gbnf) const {
    return std::make_shared<const Grammar>(gbnf, tokenizer);
  }

  std::set<Token> allowed(GrammarConstraint& constraint) const {
    std::vector<float> logits(tokenizer.size() + 70, 1.5F);  // with padding
    constraint.mask(logits);
    std::set<Token> tokens;
    for (Token token = 0; token < std::ssize(logits); ++token)
      if (logits[token] == 1.5F) tokens.insert(tokens.end(), token);
    EXPECT_EQ(tokens.size() + std::ranges::count(logits, -INFINITY), logits.size());
    return tokens;
  }
};

const Model& tiny() {
  static const Model model{Tokenizer(make_vocabulary())};
  return model;
}

bool accepts(const std::shared_ptr<const Grammar>& grammar, std::string_view text) {
  return GrammarConstraint(grammar, tiny().trie, text).can_end();
}

void expect_language(const std::string& gbnf, const Texts& good, const Texts& bad) {
  const auto grammar = tiny().compile(gbnf);
  for (const std::string& text : good) EXPECT_TRUE(accepts(grammar, text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(accepts(grammar, text)) << text;
}

std::string strict(const std::string& schema) { return schema_to_gbnf(parse_json(schema), true); }

void expect_values(const std::string& schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema);
  expect_language(strict(schema), good, bad);
}

void expect_strings(Json schema, Texts good, Texts bad) {
  schema["type"] = "string";
  for (Texts* texts : {&good, &bad})
    for (std::string& text : *texts) text = Json(text).dump();
  expect_values(schema.dump(), good, bad);
}

template <class Work>
void expect_error(const Work& work, std::string_view cause) {
  try {
    work();
    ADD_FAILURE() << "no error about " << cause;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(cause), std::string_view::npos) << error.what();
  }
}

std::string times(size_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

TEST(Gbnf, ReadsTheWholeDialect) {
  expect_language(
      "# list\r\nroot ::=\n  item ( # more\n \",\" item\n)* |\n \"none\"\r\nitem ::= [a-c-]+ | "
      "\"\\x41\\u00e9\\U0001F600\\n\"",
      {"a", "a-,cb", "none", "Aé😀\n,a"}, {"", "a,", "d"});
  expect_language(R"(root ::= "ab"{2} [^a-z\]]{ 1 , 2 } .? "x"{2,})", {"abab1xx", "abab日1\nxxx"},
                  {"ab1xx", "abab]xx", "abab1234xx", "abab1x"});
  expect_language(R"(root ::= ("a"? | "b"*){3,4} ("")* "c")", {"c", "aaaac", "abbbabc"}, {"aaaaac"});
  expect_language("root ::= .*", {"", "\xF4\x8F\xBF\xBF"}, {"\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"});
  expect_language(R"(root ::= "" | @3 "a" root | @2 "b" root)", {"aaa", "bba"}, {"aaaa", "aab"});
}

TEST(Gbnf, ErrorsNameLineAndCause) {
  for (const auto& [gbnf, cause] : std::vector<std::pair<std::string, std::string>>{
           {"a ::= \"a\"", "no rule 'root'"},
           {"\nroot ::= b", "line 2 of the grammar: the rule 'b' is not defined"},
           {"root ::= a\na ::= \"x\"? b\nb ::= a \"y\" | \"z\"",
            "line 2 of the grammar: the rule 'a' is left-recursive"},
           {"root ::= \"a\n\n", "line 1 of the grammar: the closing \" is missing"},
           {"root = \"a\"", "expected '::='"},
           {"root ::= (\"a\"", "expected ')'"},
           {"root ::= *", "unexpected '*'"},
           {"root ::= \"\\q\"", "unknown escape"},
           {"root ::= [\\U00110000]", "code point"},
           {"root ::= \"\xFF\"", "UTF-8"},
           {"root ::= \"a\"{3,2}", "minimum"},
           {"root ::= <nope>", "not one token"},
           {"root ::= <[99999999999]>", "has only"},
           {"root ::= \"a\" root", "no text fits"},
           {R"(root ::= @unordered(",", "a", "b" root))", "no text fits"},
           {R"(root ::= @unordered(",", "a" | ""))", "may be empty"},
           {R"(root ::= @unordered(",", "a", root?))", "left-recursive"},
           {"root ::= " + times(10000, "("), "levels deep"},
           {"root ::= \"a\"" + times(10000, "*"), "too many"}})
    expect_error([&gbnf = gbnf] { return tiny().compile(gbnf); }, cause);
}

// Random grammars without recursion are regular expressions too.
TEST(Gbnf, AgreesWithPcre) {
  std::mt19937 random(1);
  const auto generate = [&](const auto& self, int depth) -> std::pair<std::string, std::string> {
    if (depth == 0)
      return std::array<std::pair<std::string, std::string>, 4>{
          {{"\"a\"", "a"}, {"\"b\"", "b"}, {"[ab]", "[ab]"}, {"\"\"", ""}}}[random() % 4];
    const auto [one, one_regex] = self(self, depth - 1);
    const auto [two, two_regex] = self(self, depth - 1);
    const std::string joint = random() % 2 ? "|" : "",
                      mark = std::array{"", "", "?", "*", "+", "{2}", "{0,2}", "{2,}"}[random() % 8];
    return {"(" + one + joint + two + ")" + mark, "(?:" + one_regex + joint + two_regex + ")" + mark};
  };
  for (int round = 0; round < 60; ++round) {
    const auto [gbnf, pattern] = generate(generate, 2 + round % 2);
    const Regex regex("^" + pattern + "!");
    const auto grammar = tiny().compile("root ::= " + gbnf);
    const Json schema{{"type", {"string", "null"}}, {"pattern", "^" + pattern + "$"}, {"maxLength", 4}};
    const auto from_schema = tiny().compile(schema_to_gbnf(schema, true));
    for (int sample = 0; sample < 12; ++sample) {
      std::string text(random() % 6, 'a');
      for (char& letter : text) letter = char('a' + random() % 2);
      const bool matches = !Regex::Matcher().find(regex, text + "!", 0).empty();
      ASSERT_EQ(accepts(grammar, text), matches) << gbnf << " on " << text;
      ASSERT_EQ(accepts(from_schema, '"' + text + '"'), matches && text.size() <= 4) << pattern << " on " << text;
    }
  }
}

// Along a random answer, the mask equals what trying each token's bytes gives, and is never empty.
void expect_exact_masks(const Model& model, const std::string& gbnf, int steps, std::mt19937& random) {
  const auto grammar = model.compile(gbnf);
  const gbnf::Program program = gbnf::compile_program(gbnf, model.tokenizer);
  GrammarConstraint constraint(grammar, model.trie);
  std::string text;
  for (int step = 0; step < steps; ++step) {
    std::set<Token> expected;
    gbnf::Automaton naive(program);
    const auto after = [&](gbnf::State state, std::string_view bytes) {
      for (const char byte : bytes) state = naive.advance(state, uint8_t(byte));
      return state;
    };
    const gbnf::State reached = after(naive.start(), text);
    for (Token token = 0; token < model.tokenizer.size(); ++token) {
      const std::string_view piece = model.tokenizer.piece(token);
      if (!piece.empty() && after(reached, piece) != gbnf::kDead) expected.insert(token);
    }
    const std::vector<Token> choices(expected.begin(), expected.end());
    if (constraint.can_end()) expected.insert(model.trie.end_tokens().begin(), model.trie.end_tokens().end());
    ASSERT_EQ(model.allowed(constraint), expected) << gbnf << " after " << text;
    ASSERT_FALSE(expected.empty()) << gbnf << " after " << text;
    if (choices.empty()) return;
    const Token token = choices[random() % choices.size()];
    constraint.accept(token);
    text += model.tokenizer.piece(token);
  }
}

TEST(GrammarMask, EqualsTryingEachToken) {
  std::mt19937 random(2);
  for (const std::string& gbnf :
       Texts{"root ::= .{15,17}", "root ::= [a-z]{0,5} [^a]", "root ::= [à-ÿ日-本😀]+", "root ::= [^é]{2} \"é\"",
             "root ::= \"a\" endless | \"b\"\nendless ::= \"a\" endless", strict(R"({"maxLength": 3})"),
             strict(R"({"pattern": "ab", "maxLength": 5})"), strict(R"({"type": "object"})"),
             R"(root ::= @unordered{3}(",", "ab", "abc"?, "a_1"?, "é"*))"})
    expect_exact_masks(tiny(), gbnf, 6, random);
}

TEST(GrammarMask, EqualsTryingEachTokenOfARealVocabulary) {
  const std::string path = llama_cpp_source() / "models" / "ggml-vocab-llama-spm.gguf";
  std::mt19937 random(3);
  expect_exact_masks({Tokenizer(ModelFile(path).metadata())}, "root ::= [a-z]{2} [^a-z]?", 2, random);
}

TEST(GrammarMask, RaggedClassesStayWithinTheLimits) {
  std::mt19937 random(5);
  expect_exact_masks(tiny(), strict(R"x({"pattern": "\\W$|\\S+(?=.*b)", "maxLength": 4})x"), 2, random);
}

TEST(GrammarMask, TokenTerminalsMatchWholeTokens) {
  const Tokenizer& tokenizer = tiny().tokenizer;
  const Token open = *tokenizer.find("<think>"), close = open + 1, control = open + 2, end = open + 3;
  GrammarConstraint constraint(
      tiny().compile(fmt::format("root ::= <think> !</think>* </think> (<[{}]> | \"x\") <|im_end|>", control)),
      tiny().trie);
  EXPECT_FALSE(tiny().compile("root ::= <think>")->can_start_with("<think>"));
  EXPECT_EQ(tiny().allowed(constraint), std::set{open});
  for (const Token token : {open, Token{'a'}, control}) constraint.accept(token);
  EXPECT_EQ(std::ssize(tiny().allowed(constraint)), tokenizer.size() - 1);
  constraint.accept(close);
  EXPECT_EQ(tiny().allowed(constraint), (std::set<Token>{'x', control}));
  constraint.accept(control);
  EXPECT_EQ(tiny().allowed(constraint), std::set{end});
  constraint.accept('x');
  EXPECT_TRUE(tiny().allowed(constraint).empty());

  GrammarConstraint negated(tiny().compile("root ::= !<think>"), tiny().trie);
  EXPECT_FALSE(tiny().allowed(negated).contains(open));
}

void accept_bytes(GrammarConstraint& constraint, std::string_view text) {
  for (const char byte : text) constraint.accept(uint8_t(byte));
}

TEST(GrammarMask, LongOutputsSurviveCompactionOfTheSharedDfa) {
  const auto grammar =
      tiny().compile(R"x(root ::= "(" root ")" | @unordered("", [a-z]{1,9000} "!", "1"?, "2"?, "3"?))x");
  GrammarConstraint constraint(grammar, tiny().trie, times(3000, "(") + "2");
  GrammarConstraint sibling(grammar, tiny().trie, "(3a!");
  EXPECT_EQ(tiny().allowed(sibling), (std::set<Token>{')', '1', '2', *tiny().tokenizer.find("12")}));
  const Token six = *tiny().tokenizer.find("abcdef");
  accept_bytes(constraint, times(8994, "a"));
  EXPECT_TRUE(tiny().allowed(constraint).contains(six));
  constraint.accept(six);
  EXPECT_EQ(tiny().allowed(constraint), std::set<Token>{'!'});
  constraint.accept('!');
  EXPECT_EQ(tiny().allowed(constraint), (std::set<Token>{')', '1', '3'}));
  accept_bytes(constraint, times(3000, ")"));
  EXPECT_TRUE(constraint.can_end());
  sibling.accept('1');
  EXPECT_EQ(tiny().allowed(sibling), (std::set<Token>{')', '2'}));
}

TEST(GrammarMask, AmbiguityIsSharedOrNamedAsALimitAtOnce) {
  expect_language(R"(root ::= ("[") root "a" | "[" root "b" | "")", {times(100, "[") + times(50, "ab")}, {"[[a"});
  const OutputRules rules{.content_grammar = tiny().compile(R"(root ::= "a" ("b" | @999999999)*)")};
  expect_error([&] { return OutputConstraint::make(tiny().tokenizer, &tiny().trie, {}, rules); }, "parses at once");
}

Texts random_words(size_t count) {
  std::mt19937 random(6);
  Texts words(count, std::string(7, ' '));
  for (std::string& word : words)
    for (char& letter : word) letter = char('a' + random() % 26);
  return words;
}

TEST(GrammarMask, LongListsOfWordsStayWithinTheLimits) {
  const Tokenizer tokenizer(ModelFile(llama_cpp_source() / "models" / "ggml-vocab-llama-spm.gguf").metadata());
  const TokenTrie trie(tokenizer);
  const Texts words = random_words(15'000);
  const std::string pattern = fmt::format("{}", fmt::join(words.begin(), words.begin() + 100, "|"));
  for (const auto& [schema, answer] :
       std::vector<std::pair<Json, Json>>{{{{"pattern", pattern}}, "the " + words[99]},
                                          {{{"items", {{"enum", words}}}}, Texts{words[7], words.back()}}}) {
    GrammarConstraint constraint(std::make_shared<const Grammar>(schema_to_gbnf(schema, true), tokenizer), trie);
    for (const char byte : answer.dump()) {
      std::vector<float> logits(tokenizer.size());
      constraint.mask(logits);
      const Token token = *tokenizer.find(fmt::format("<0x{:02X}>", byte));
      ASSERT_EQ(logits[token], 0);
      constraint.accept(token);
    }
    EXPECT_TRUE(constraint.can_end());
  }
}

TEST(GrammarMask, ASlowMaskIsMadeOnAnotherThreadAndThenShared) {
  // The parentheses keep the words from sharing their prefixes.
  const Texts words = random_words(10'000);
  const std::string gbnf = fmt::format("root ::= (\"{}\")", fmt::join(words, "\") | (\""));
  const auto grammar = tiny().compile(gbnf);
  const OutputRules rules{.content_grammar = grammar};
  OutputConstraint constraint(tiny().tokenizer, &tiny().trie, {}, rules);
  EXPECT_FALSE(GrammarConstraint(grammar, tiny().trie).is_ready());  // and it ends while its thread works
  EXPECT_FALSE(constraint.is_ready());
  while (!constraint.is_ready()) std::this_thread::yield();
  std::vector<float> logits(tiny().tokenizer.size());
  constraint.mask(logits);
  EXPECT_EQ(logits['a'], 0);
  EXPECT_EQ(logits['A'], kBannedLogit);

  GrammarConstraint sibling(grammar, tiny().trie);
  EXPECT_TRUE(sibling.is_ready());
  EXPECT_TRUE(tiny().allowed(sibling).contains('a'));
}

// Every short sequence, against the rules for lists as the manual states them.
TEST(Gbnf, ListsTakeEachMemberOnce) {
  for (const bool ordered : {false, true}) {
    const auto grammar = tiny().compile(
        fmt::format(R"(root ::= @{}{{4}}(",", "a"?, "b", "c"?, "d", "e"*))", ordered ? "ordered" : "unordered"));
    Texts texts{""};
    for (size_t i = 0; texts[i].size() < 5; ++i)
      for (const char letter : {'a', 'b', 'c', 'd', 'e'}) texts.push_back(texts[i] + letter);
    for (const std::string& text : texts) {
      const auto count = [&](char letter) { return std::ranges::count(text, letter); };
      const bool is_whole =
          count('a') <= 1 && count('b') == 1 && count('c') <= 1 && count('d') == 1 && text.size() <= 4;
      const bool is_in_order = text.find('b') < text.find_first_of("cde") && text.find('d') < text.find('e');
      ASSERT_EQ(accepts(grammar, fmt::format("{}", fmt::join(text, ","))), is_whole && (!ordered || is_in_order))
          << text;
    }
  }
}

TEST(Schema, Objects) {
  expect_values(
      R"({"properties": {"a": {"type": "null"}, "b": true, "c": {"type": "boolean"}, "d": false}, "required": ["b"]})",
      {R"({"b":1})", R"({"a": null, "b": [{}], "c": true})", "{\n  \"b\": \"\"\n}"},
      {"{}", R"({"a":null})", R"({"b":1,})", R"({"b":1,"b":1})", R"({"b":1,"d":1})", R"({"b":1,"e":1})", R"({"b":1} )",
       "{\n\n\"b\":1}"});
  expect_values(R"({"properties": {"ab": {"const": 1}}, "additionalProperties": {"type": "null"}})",
                {"{}", R"({"ab":1,"a":null,"abc":null})", R"({"":null})"},
                {R"({"ab":null})", R"({"ab":1,"ab":null})", R"({"a\u0062":null})"});
  expect_values(R"({"type": "object", "properties": {}})", {"{}"}, {R"({"a":1})"});
  expect_values(R"({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1, "maxProperties": 1})", {R"({"b":1})"},
                {"{}", R"({"c":1})", R"({"a":1,"b":1})"});
}

TEST(Schema, ASkippedPropertyMayComeLaterButNoneBeforeARequiredOne) {
  expect_values(R"({"properties": {"why": {}, "start": {}, "lines": {}}, "required": ["why"]})",
                {R"({"why":1,"lines":2,"start":3})"}, {R"({"start":3,"why":1})", R"({"why":1,"lines":2,"lines":2})"});
}

TEST(Schema, PatternProperties) {
  expect_values(R"({"properties": {"ab": {"maximum": 5}}, "additionalProperties": {"type": "null"},
                    "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 3}}})",
                {R"({"ab":4,"a":1,"b":3.5,"acb":9,"c":null})"},
                {R"({"ab":2})", R"({"ab":6})", R"({"a":null})", R"({"acb":3.5})", R"({"acb":2})", R"({"c":1})"});
  expect_values(R"({"patternProperties": {"^\\w+$": {"const": 1}}, "additionalProperties": false})", {R"({"a":1})"},
                {R"({"a":2})", R"({"-":1})"});
}

TEST(Schema, OverlappingChoicesAndConditions) {
  expect_values(R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", {"1.5"}, {"1", "1.0"});
  expect_values(R"({"oneOf": [{"pattern": "a"}, {"pattern": "b"}], "type": "string"})", {R"("a")", R"("cb")"},
                {R"("ab")", R"("c")"});
  expect_values(R"({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
  expect_values(R"({"oneOf": [{"items": {"type": "null"}}, {"items": {"const": 1}}]})", {"[null]", "[1,1]"}, {"[]"});
  expect_values(R"({"not": {"enum": [1, "a", null]}})", {"2", R"("b")", "true"}, {"1", "1.0", R"("a")", "null"});
  expect_values(R"({"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}})",
                {"{}", R"({"b":1})", R"({"a":1,"b":1})"}, {R"({"a":1})"});
  expect_values(R"({"type": "integer", "if": {"minimum": 5}, "then": {"multipleOf": 2}, "else": {"const": 3}})",
                {"3", "6"}, {"4", "7"});
  expect_values(R"({"items": {"enum": [1, 12, "a"]}, "uniqueItems": true})", {"[]", R"([12,"a",1])"}, {"[1,12,1]"});
}

// Small random schemas, and every value of a small world. The validator is jsoncons, which we did not write.
TEST(Schema, WhatAStrictGrammarTakesIsValid) {
  std::mt19937 random(7);
  const Json leaves = parse_json(R"([{"type": "integer"}, {"type": "string"}, {"type": "object"}, {"minimum": 2},
    {"enum": [1, "a"]}, {"const": 2}, {"maxLength": 1}, {"pattern": "b"}, {"required": ["a"]}, {"required": ["b"]},
    {"minItems": 1}, {"dependentRequired": {"a": ["b"]}}, {"maxProperties": 1}, true])");
  const auto generate = [&](const auto& self, int depth) -> Json {
    const auto inner = [&] { return self(self, depth - 1); };
    switch (depth == 0 ? 9 : random() % 10) {
      case 0:
      case 1:
        return {{"oneOf", Json::array({inner(), inner()})}};
      case 2:
        return {{random() % 2 ? "anyOf" : "allOf", Json::array({inner(), inner()})}};
      case 3:
        return {{"not", inner()}};
      case 4:
        return {{"if", inner()}, {"then", inner()}, {"else", inner()}};
      case 5:
        return {{"properties", {{"a", inner()}, {"b", inner()}}}};
      case 6:
        return {{"patternProperties", {{"a", inner()}}}, {"additionalProperties", inner()}};
      case 7:
        return {{"items", inner()}};
      default:
        return leaves[random() % leaves.size()];
    }
  };
  Texts values{"null", "1", "2", "2.5", R"("a")", R"("ab")", "[]", "{}"};
  for (const std::string& inner : Texts(values))
    for (const char* form : {"[{}]", "[1,{}]", R"({{"a":{}}})", R"({{"b":{}}})", R"({{"a":2,"b":{}}})"})
      values.push_back(fmt::format(fmt::runtime(form), inner));
  int taken = 0;
  for (int round = 0; round < 200; ++round) {
    const Json schema = generate(generate, 2 + round % 2);
    std::shared_ptr<const Grammar> grammar;
    try {
      grammar = tiny().compile(schema_to_gbnf(schema, true));
    } catch (const Error&) {
      continue;
    }
    const SchemaValidator validator(schema);
    for (const std::string& value : values) {
      if (!accepts(grammar, value)) continue;
      ++taken;
      ASSERT_EQ(validator.find_violation(value), std::nullopt) << schema.dump() << " takes " << value;
    }
  }
  EXPECT_GT(taken, 1000);
}

TEST(Schema, Arrays) {
  expect_values(R"({"items": {"type": "integer"}, "minItems": 2, "maxItems": 3})", {"[1,2]", "[1, 2, 3]"},
                {"[]", "[1]", "[1,2,3,4]", "[1,2.5]"});
  expect_values(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})", {"[]", "[1]", "[1,2]"},
                {"[2]", "[1,2,3]"});
  expect_values(R"({"items": [{"const": 1}], "additionalItems": {"const": 2}, "maxItems": 1e12})", {"[1,2,2]"},
                {"[1,1]"});
}

TEST(Schema, ChoicesAndReferences) {
  expect_values(R"({"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]})",
                {R"({"next":{"next":null}})"}, {R"({"next":{}})"});
  expect_values(
      R"({"$ref": "#/definitions/a~1b%20c", "maximum": 5, "definitions": {"a/b c": {"allOf": [{"type": "integer"}, {"minimum": 4}]}}})",
      {"4", "5"}, {"3", "6", "4.5"});
  expect_values(R"({"enum": ["a", "abc", 1, 9, null], "type": ["string", "integer"], "maxLength": 2, "minimum": 2})",
                {"\"a\"", "9"}, {"\"abc\"", "1", "null"});
  expect_values(R"({"const": {"a": [1, "\n"]}})", {R"({"a": [1, "\n"]})"}, {"{}"});
  expect_values(
      R"({"type": "object", "required": ["k"], "oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}, "x": {}}}]})",
      {R"({"k":1})", R"({"k":2,"x":0})"}, {R"({"k":3})"});
  expect_values(R"({"not": {"type": ["null", "number"]}})", {"true"}, {"null", "1"});
}

TEST(Schema, Strings) {
  expect_values(R"({"minLength": 2, "maxLength": 2})", {R"("日😀")", R"("\n\u00e9")", R"("\ud83d\ude00\/")"},
                {R"("\ud83d\ude00")", R"("abc")", "\"a\n\"", R"("a\ud83d")", R"("a\x")"});
  expect_strings({{"pattern", R"(\d{2})"}}, {"12", "a\"12é"}, {"1a2", "dd"});
  expect_strings({{"pattern", R"(^["\\\x01]+$|z$)"}}, {"\"\\\x01", "az"}, {"", "za", "a\""});
  expect_strings({{"pattern", R"(^\W\D\S.\p{Lu}$)"}}, {"-éé日É"}, {"éaaaA", "-٣aaA", "-a aA", "-aa\nA", "-aaaa"});
  expect_strings({{"pattern", R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)"}}, {"-1.5", ".5"}, {"", "-", "+."});
  expect_strings({{"pattern", "^a+(-a+)*$"}, {"minLength", 3}, {"maxLength", 2000}}, {"a-a", times(2000, "a")},
                 {"aa", times(2001, "a")});
  EXPECT_LT(strict(R"({"pattern": "ab", "maxLength": 100000})").size(), 4000U);
}

TEST(Schema, Formats) {
  const auto expect = [](const char* format, const Texts& good, const Texts& bad) {
    expect_strings({{"format", format}}, good, bad);
  };
  expect("date", {"2024-02-29", "2000-02-29", "1999-12-31"}, {"1900-02-29", "2023-04-31", "0000-01-01"});
  expect("date-time", {"2024-01-02T03:04:05.678+01:00"}, {"2024-01-02T03:04:05", "2024-01-02T24:00:00Z"});
  expect("duration", {"P1Y2M", "PT5M", "P2W"}, {"P", "P1DT", "P1W1D"});
  expect("uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567"});
  expect("email", {"a.b+c@example.org"}, {"a..b@example.org", "a@b"});
  expect("hostname", {"a-b.example"}, {"-a", times(64, "a"), times(127, "a.") + "a"});
  expect("ipv4", {"255.0.10.199"}, {"256.0.0.1", "01.0.0.1"});
  expect("ipv6", {"::", "1::8", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"}, {"1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8"});
  expect("uri", {"https://example.org:80/a%20b?c=d#e", "urn:a:b"}, {"/a", "http://a b"});
  expect("uri-reference", {"", "../a:b#c", "//a/b", "a:b"}, {"1:b", "a b"});
  expect("iri", {"http://é.org/日本"}, {"é"});
  expect("uri-template", {"/a/{b}{?c,d*}"}, {"/{a"});
  expect("json-pointer", {"", "/a~1b/0"}, {"a", "/~"});
  expect("regex", {R"(^(a|[0-9_]{2,4})+\.b$)"}, {"(a", "*", "[z-a]"});
  expect("colour", {"any text"}, {});
}

TEST(Schema, NumbersAgreeWithArithmetic) {
  std::mt19937 random(4);
  for (int round = 0; round < 24; ++round) {
    const int low = int(random() % 1600) - 1000, high = low + 50 + int(random() % 900);  // in eighths
    const int step = std::array{0, 2, 24, 0, 20}[round % 5];
    const bool whole = round % 3 == 0, open = round % 2 == 0;
    Json schema{{"type", whole ? "integer" : "number"},
                {open ? "exclusiveMinimum" : "minimum", low / 8.0},
                {open ? "exclusiveMaximum" : "maximum", high / 8.0}};
    if (step) schema["multipleOf"] = step / 8.0;
    const auto grammar = tiny().compile(schema_to_gbnf(schema, true));
    for (const int middle : {low, high, 0, 80, -80})
      for (int value = middle - 8; value <= middle + 8; ++value) {
        const bool valid =
            value >= low + open && value <= high - open && (!whole || value % 8 == 0) && (!step || value % step == 0);
        ASSERT_EQ(accepts(grammar, fmt::format("{}", value / 8.0)), valid) << schema.dump() << value / 8.0;
      }
  }
  expect_values(R"({"type": "number"})", {"-0.5e-3", "0"}, {"01", "1.", "1e999", times(30, "1")});
  expect_values(R"({"exclusiveMinimum": 0.1})", {"0.10000000000001"}, {"0.10", "0.100000000000000000001"});
  expect_values(R"({"minimum": -1.5e-7})", {"-0.00000015", "0"}, {"-0.00000016", "-1"});
  expect_values(R"({"minimum": 2, "maximum": 1.5e17})", {"999999999999999"}, {"1.5"});
  expect_values(R"({"multipleOf": 1000000})", {"0", "-3000000"}, {"300000"});
  expect_values(R"({"multipleOf": 0.01})", {"0.07", "3"}, {"0.075"});
  expect_values(R"({"multipleOf": 0.01, "enum": [0.07, 0.075]})", {"0.07"}, {"0.075"});
}

TEST(Schema, StrictNamesWhatItCannotEnforce) {
  for (const auto& [keyword, schema] : std::vector<std::pair<std::string, std::string>>{
           {"uniqueItems", R"({"uniqueItems": true})"},
           {"contains", R"({"contains": {}})"},
           {"patternProperties", R"({"patternProperties": {"(a)\\1": {}}})"},
           {"minProperties", R"({"minProperties": 2})"},
           {"oneOf", R"({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]})"},
           {"not", R"({"not": {"const": [1]}})"},
           {"enum", R"({"enum": [[1]], "maxItems": 0})"},
           {"pattern", R"({"pattern": "(a)\\1"})"},
           {"pattern", R"({"pattern": "a.{30}$", "maxLength": 99})"},
           {"minLength", R"({"minLength": "1"})"},
           {"type", R"({"type": "str"})"},
           {"$ref", R"({"$ref": "#/$defs/absent"})"}}) {
    expect_error([&schema = schema] { return strict(schema); }, "'" + keyword + "'");
    EXPECT_NO_THROW((void)tiny().compile(schema_to_gbnf(parse_json(schema), false))) << schema;
  }
  expect_values(R"({"title": "t", "default": 1, "x-own": {"if": 1}, "type": "null"})", {"null"}, {"1"});
  expect_error([] { return strict(R"({"anyOf": [{"$ref": "#"}]})"); }, "circle");
  expect_error([] { return tiny().compile(strict(R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})")); },
               "no text fits");
}

TEST(Schema, RawStringsEndAtTheFirstTerminator) {
  const auto bare = [](const std::string& text) {
    SchemaCompiler compiler(true, {.tags = gbnf::ParameterTags{"", "", "\n</p>", ""}});
    const std::string rule = compiler.add({{"properties", {{"", parse_json(text)}}}, {"required", {""}}});
    return "root ::= " + rule + "\n" + compiler.rules();
  };
  expect_language(bare(R"({"maxLength": 100000})"), {"\n</p>", "  \"a\\\n\n</\n</p>"}, {"a", "a\n</p>\n</p>"});
  expect_language(bare(R"({"pattern": "^\\d+$", "maxLength": 2})"), {"12\n</p>"}, {"123\n</p>", "a\n</p>"});
  expect_language(bare(R"({"anyOf": [{"enum": ["a\"", "\n</p>", 1]}, {"type": "null"}]})"),
                  {"a\"\n</p>", "1\n</p>", "null\n</p>"}, {"2\n</p>", "\n</p>\n</p>", "null"});
}

}  // namespace ix::grammar_test

namespace ix::tool_calls::grammar_test {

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

}  // namespace ix::tool_calls::grammar_test
