// BERT's WordPiece (tokenizer.ggml.model "bert"): each word is cut into the longest pieces that the vocabulary has.
// GGUF spells a word's first piece with a mark before it, and the others bare.
#pragma once

#include <utf8proc.h>

#include "core/strings.h"
#include "runtime/text/utf8.h"
#include "runtime/text/vocabulary.h"

namespace ix {

class WordPiece {
 public:
  // Most files do not say whether the model is cased, but their vocabulary shows it.
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : lowercases_(metadata.get<bool>("tokenizer.ggml.normalizer.lowercase", vocabulary.find("▁A") == kNoToken)),
        strips_accents_(metadata.get<bool>("tokenizer.ggml.normalizer.strip_accents", lowercases_)),
        unknown_(vocabulary.with_role(metadata, "unknown").value_or(vocabulary.find("[UNK]"))) {}

  [[nodiscard]] static bool adds_bos() { return true; }

  static std::string decode(std::string_view text, TokenKind /*kind*/) { return replaced(text, kStart, " "); }

  void encode(std::string_view plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    Word word;
    const auto add = [&](int32_t code) {
      const bool stands_alone = is_punctuation(code) || is_chinese(code);
      if (stands_alone) cut(word, vocabulary, out);
      word.text += to_utf8(lowercases_ ? utf8proc_tolower(code) : code);
      word.ends.push_back(word.text.size());
      if (stands_alone) cut(word, vocabulary, out);
    };
    const std::string text = replace_invalid_bytes(plain);
    for (ptrdiff_t at = 0; at < std::ssize(text);) {
      int32_t code = 0, parts[8];
      at += utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[at]), std::ssize(text) - at, &code);
      const utf8proc_category_t category = utf8proc_category(code);
      if (code == '\t' || code == '\n' || code == '\r' ||
          (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP)) {
        cut(word, vocabulary, out);
      } else if (category < UTF8PROC_CATEGORY_CC && code != 0xFFFD) {
        const auto count = utf8proc_decompose_char(code, parts, std::size(parts),
                                                   strips_accents_ ? UTF8PROC_DECOMPOSE : utf8proc_option_t{}, nullptr);
        for (const int32_t part : std::span(parts, std::clamp<ptrdiff_t>(count, 0, std::size(parts))))
          if (!strips_accents_ || utf8proc_category(part) != UTF8PROC_CATEGORY_MN) add(part);
      }
    }
    cut(word, vocabulary, out);
  }

 private:
  static constexpr std::string_view kStart = "▁";
  static constexpr size_t kLongestWord = 100;  // characters; a longer one is unknown

  struct Word {
    std::string text{kStart};
    std::vector<size_t> ends;  // of its characters
  };

  static bool is_punctuation(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_PC && category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
  }

  static bool is_chinese(int32_t code) {
    constexpr std::pair<int32_t, int32_t> kRanges[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}};
    return std::ranges::any_of(kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
  }

  // Leaves the word empty.
  void cut(Word& word, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    const size_t before = out.size();
    for (size_t start = 0; !word.ends.empty() && start < word.text.size();) {
      Token token = kNoToken;
      auto end = word.ends.size() <= kLongestWord ? word.ends.rbegin() : word.ends.rend();
      for (; end != word.ends.rend() && *end > start; ++end)
        if ((token = vocabulary.find_plain(std::string_view(word.text).substr(start, *end - start))) != kNoToken) break;
      if (token == kNoToken) {
        out.resize(before);
        if (unknown_ != kNoToken) out.push_back(unknown_);
        break;
      }
      out.push_back(token), start = *end;
    }
    word.text.resize(kStart.size()), word.ends.clear();
  }

  bool lowercases_, strips_accents_;
  Token unknown_;
};

}  // namespace ix
