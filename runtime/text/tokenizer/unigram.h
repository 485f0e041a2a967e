// SentencePiece's Unigram model (tokenizer.ggml.model "t5"), as in XLM-RoBERTa: each word is cut into the pieces whose
// log-probabilities have the highest sum, by Viterbi's algorithm.
#pragma once

#include <cmath>

#include "core/strings.h"
#include "runtime/text/tokenizer/character_map.h"
#include "runtime/text/tokenizer/tokenizer_settings.h"
#include "runtime/text/unicode.h"

namespace ix {

class Unigram {
 public:
  Unigram(const Metadata& metadata, const Vocabulary& vocabulary)
      : scores_(vocabulary.per_token<float>(metadata, "tokenizer.ggml.scores", 0)),
        normalize_(metadata.has(kCharacterMapKey) ? std::string_view(metadata.entries().at(kCharacterMapKey).bytes)
                                                  : ""),
        adds_space_(metadata.get<bool>("tokenizer.ggml.add_space_prefix", true)),
        removes_extra_spaces_(metadata.get<bool>("tokenizer.ggml.remove_extra_whitespaces", false)),
        unknown_(vocabulary.special_token(metadata, "unknown").value_or(vocabulary.find("<unk>"))) {
    constexpr float kUnknownPenalty = 10;
    // It bounds the work for each character. Real pieces have 16 characters at most.
    constexpr size_t kMaxPieceBytes = 256;
    if (unknown_ == kNoToken) fail_damaged_tokenizer("it has no unknown token");
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (vocabulary.type(token) != TokenType::Normal) continue;
      if (!std::isfinite(scores_[token])) fail_damaged_tokenizer("the score of token {} is not a number", token);
      unknown_score_ = std::min(unknown_score_, scores_[token] - kUnknownPenalty);
      longest_piece_ = std::clamp(vocabulary.text(token).size(), longest_piece_, kMaxPieceBytes);
    }
  }

  static std::string decode(std::string_view text, TokenType /*type*/) { return replaced(text, kMetaspace, " "); }

  // No piece reaches across a space, so a word is the text from one ▁ to the next.
  void encode(const PlainText& plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    const std::string text = normalize_(plain.text);
    std::string word(adds_space_ && !text.empty() ? kMetaspace : "");
    std::vector<Step> lattice;
    const auto end_word = [&] {
      if (word != kMetaspace || !removes_extra_spaces_) encode_word(word, vocabulary, lattice, out);
      word = kMetaspace;
    };
    for (std::string_view rest = text; !rest.empty();) {
      const auto [code, length] = first_code_point(rest);
      if (code == ' ' || (removes_extra_spaces_ && is_white_space(code))) {
        end_word();
      } else {
        word += rest.substr(0, length);
      }
      rest.remove_prefix(length);
    }
    end_word();
  }

 private:
  // The last piece of the best way to a place in the word.
  struct Step {
    double score = -std::numeric_limits<double>::infinity();
    uint32_t start = 0;
    Token token = kNoToken;
  };

  void encode_word(std::string_view word, const Vocabulary& vocabulary, std::vector<Step>& lattice,
                   std::vector<Token>& out) const {
    lattice.assign(word.size() + 1, {});
    lattice[0].score = 0;
    const auto character_end = [&](size_t at) { return at + first_character(word.substr(at)).length; };
    for (size_t start = 0; start < word.size(); start = character_end(start)) {
      const auto offer = [&](size_t end, Token token, float score) {
        if (lattice[start].score + score > lattice[end].score)
          lattice[end] = {lattice[start].score + score, uint32_t(start), token};
      };
      for (size_t end = start; end < word.size() && end - start < longest_piece_;) {
        const bool is_one_character = end == start;
        end = character_end(end);
        const Token token = vocabulary.find_plain(word.substr(start, end - start));
        if (token != kNoToken && vocabulary.type(token) == TokenType::Normal) {
          offer(end, token, scores_[token]);
        } else if (is_one_character) {
          offer(end, unknown_, unknown_score_);
        }
      }
    }
    const size_t first = out.size();
    for (size_t end = word.size(); end > 0; end = lattice[end].start) {
      // A run of unknown characters is one token.
      if (out.size() == first || out.back() != unknown_ || lattice[end].token != unknown_)
        out.push_back(lattice[end].token);
    }
    std::reverse(out.begin() + static_cast<ptrdiff_t>(first), out.end());
  }

  std::vector<float> scores_;
  CharacterMap normalize_;
  bool adds_space_, removes_extra_spaces_;
  Token unknown_;
  float unknown_score_ = 0;
  size_t longest_piece_ = 1;  // in bytes
};

}  // namespace ix
