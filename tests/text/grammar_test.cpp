// Constrained decoding: GBNF and token masks.
#include "runtime/text/grammar/grammar.h"

#include <gtest/gtest.h>

#include <random>

#include "runtime/model/model_file.h"
#include "runtime/text/output_constraint.h"
#include "tests/support/grammars.h"
#include "tests/support/llama_cpp_source.h"

namespace ix::grammar_test {

using namespace grammars;
using grammars::Model;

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
  const std::filesystem::path path = llama_cpp_source() / "models" / "ggml-vocab-llama-spm.gguf";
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

}  // namespace ix::grammar_test
