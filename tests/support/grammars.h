// A tiny vocabulary, and checks of which texts a grammar accepts.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "runtime/text/grammar/grammar.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"

namespace ix::grammars {

using Texts = std::vector<std::string>;

// The 256 bytes, tokens of every slice and broken ones, and then <think>, </think>, <s> and the end token.
inline Metadata make_vocabulary() {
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

inline const Model& tiny() {
  static const Model model{Tokenizer(make_vocabulary())};
  return model;
}

inline bool accepts(const std::shared_ptr<const Grammar>& grammar, std::string_view text) {
  return GrammarConstraint(grammar, tiny().trie, text).can_end();
}

inline void expect_language(const std::string& gbnf, const Texts& good, const Texts& bad) {
  const auto grammar = tiny().compile(gbnf);
  for (const std::string& text : good) EXPECT_TRUE(accepts(grammar, text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(accepts(grammar, text)) << text;
}

inline std::string strict(const std::string& schema) { return schema_to_gbnf(parse_json(schema), true); }

template <class Work>
void expect_error(const Work& work, std::string_view cause) {
  try {
    work();
    ADD_FAILURE() << "no error about " << cause;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(cause), std::string_view::npos) << error.what();
  }
}

inline std::string times(size_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

}  // namespace ix::grammars
