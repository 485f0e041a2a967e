// SentencePiece's BPE (tokenizer.ggml.model "llama"): characters merge by score, with byte fallback for unknown ones.
// Gemma 4's ("gemma4") and a few others have ranked BPE merges instead of the scores.
#pragma once

#include <array>
#include <bitset>
#include <charconv>
#include <cmath>

#include "core/strings.h"
#include "runtime/text/tokenizer/bpe_merges.h"
#include "runtime/text/tokenizer/tokenizer_settings.h"
#include "runtime/text/utf8.h"

namespace ix {

class SentencePiece {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary, const TokenizerSettings& settings)
      : scores_(vocabulary.per_token<float>(metadata, "tokenizer.ggml.scores", 0)),
        scheme_(settings.scheme),
        splits_at_spaces_(settings.splits_at_spaces),
        unknown_(vocabulary.special_token(metadata, "unknown").value_or(kNoToken)) {
    if (settings.uses_merges && metadata.has("tokenizer.ggml.merges")) merges_.emplace(metadata, vocabulary);
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (std::isnan(scores_[token])) fail_damaged_tokenizer("the score of token {} is not a number", token);
      const std::string_view text = vocabulary.text(token);
      for (size_t at = 1; at < text.size(); ++at) byte_pairs_.set(byte_pair(text, at));
    }
  }

  static std::string decode(std::string_view text, TokenType type) {
    if (type != TokenType::Byte) return replaced(text, kMetaspace, " ");
    uint8_t byte = 0;
    if (text.size() != 6 || std::from_chars(&text[3], &text[5], byte, 16).ptr != &text[5])
      fail_damaged_tokenizer("a byte token is not of the form <0x0A>");
    return {static_cast<char>(byte)};
  }

  void encode(const PlainText& plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    std::string escaped = replaced(plain.text, " ", kMetaspace);
    const bool prepends = scheme_ == PrependScheme::Always || (scheme_ == PrependScheme::First && plain.is_first);
    if (prepends && !escaped.starts_with(kMetaspace)) escaped.insert(0, kMetaspace);
    const std::string_view text = escaped;
    const auto find_merge = [&](const PairMerger::Symbol& left, const PairMerger::Symbol& right) {
      if (merges_) return (*merges_)(left, right);
      const Token token = vocabulary.find_plain({left.text.data(), left.text.size() + right.text.size()});
      return token == kNoToken ? Merge{} : Merge{token, -scores_[token]};
    };
    PairMerger merger;
    for (size_t at = 0; at < text.size();) {
      const std::string_view character = text.substr(at, first_character(text.substr(at)).length);
      merger.add(character, vocabulary.find_plain(character));
      at += character.size();
      // No merge can join two bytes that no token has side by side. Splitting there only keeps the heap small.
      const bool is_boundary = at == text.size() || !byte_pairs_[byte_pair(text, at)];
      if (is_boundary || (splits_at_spaces_ && text.substr(at).starts_with(kMetaspace)))
        merger.finish_word(find_merge, [&](const PairMerger::Symbol& symbol) { emit(symbol, out); });
    }
  }

 private:
  using PrependScheme = TokenizerSettings::PrependScheme;

  static size_t byte_pair(std::string_view text, size_t at) { return uint8_t(text[at - 1]) << 8 | uint8_t(text[at]); }

  void emit(const PairMerger::Symbol& symbol, std::vector<Token>& out) const {
    const auto has_token = [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; };
    if (symbol.token != kNoToken) {
      out.push_back(symbol.token);
    } else if (std::all_of(symbol.text.begin(), symbol.text.end(), has_token)) {
      for (const uint8_t byte : symbol.text) out.push_back(byte_tokens_[byte]);  // byte fallback
    } else if (unknown_ != kNoToken) {
      out.push_back(unknown_);
    }
  }

  std::vector<float> scores_;
  std::optional<BpeMerges> merges_;
  PrependScheme scheme_;
  bool splits_at_spaces_;
  Token unknown_;
  std::array<Token, 256> byte_tokens_{};
  std::bitset<1 << 16> byte_pairs_;  // the pairs of adjacent bytes that occur in some token
};

}  // namespace ix
