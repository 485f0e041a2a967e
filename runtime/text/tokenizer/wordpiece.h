// BERT's WordPiece (tokenizer.ggml.model "bert"): each word is split by greedy longest match against the vocabulary.
// Where Hugging Face puts ## before a word's later pieces, GGUF puts ▁ before its first.
#pragma once

#include "core/strings.h"
#include "runtime/text/tokenizer/vocabulary.h"
#include "runtime/text/unicode.h"

namespace ix {

class WordPiece {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : unknown_(vocabulary.special_token(metadata, "unknown").value_or(vocabulary.find("[UNK]"))) {}

  static std::string decode(std::string_view text, TokenType /*type*/) { return replaced(text, kWordStart, " "); }

  // As in BertPreTokenizer, whitespace ends a word, and each punctuation mark is a word.
  void encode(const PlainText& plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    Word word;
    for (std::string_view rest = plain.text; !rest.empty();) {
      const auto [code, length] = first_code_point(rest);
      const bool is_space = is_white_space(code);
      const bool stands_alone = is_punctuation(code);
      if (is_space || stands_alone) encode_word(word, vocabulary, out);
      if (!is_space) {
        word.text += rest.substr(0, length);
        word.ends.push_back(word.text.size());
      }
      if (stands_alone) encode_word(word, vocabulary, out);
      rest.remove_prefix(length);
    }
    encode_word(word, vocabulary, out);
  }

 private:
  static constexpr std::string_view kWordStart = "▁";
  static constexpr size_t kMaxWordCharacters = 100;  // max_input_chars_per_word: a longer word is unknown

  struct Word {
    std::string text{kWordStart};
    std::vector<size_t> ends;  // the offset after each of its characters
  };

  // ASCII's symbols count too.
  static bool is_punctuation(int32_t code) {
    return has_category(code, UTF8PROC_CATEGORY_PC, code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
  }

  // A ▁ that the text itself has inside a word must not match another word's first piece.
  static Token find_piece(std::string_view word, size_t start, size_t end, const Vocabulary& vocabulary) {
    const std::string_view piece = word.substr(start, end - start);
    if (start > 0 && piece.starts_with(kWordStart) && piece != kWordStart) return kNoToken;
    return vocabulary.find_plain(piece);
  }

  // Appends the pieces of the word, or the unknown token if some part matches none, and empties the word.
  void encode_word(Word& word, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    const size_t before = out.size();
    for (size_t start = 0; !word.ends.empty() && start < word.text.size();) {
      Token token = kNoToken;
      auto end = word.ends.size() <= kMaxWordCharacters ? word.ends.rbegin() : word.ends.rend();
      for (; end != word.ends.rend() && *end > start; ++end) {
        token = find_piece(word.text, start, *end, vocabulary);
        if (token != kNoToken) break;
      }
      if (token == kNoToken) {
        out.resize(before);
        if (unknown_ != kNoToken) out.push_back(unknown_);
        break;
      }
      out.push_back(token);
      start = *end;
    }
    word.text.resize(kWordStart.size());
    word.ends.clear();
  }

  Token unknown_;
};

}  // namespace ix
