// The normalizers of Hugging Face tokenizers that models use: NFC, Lowercase, BertNormalizer, and SentencePiece's
// Prepend and Replace.
#pragma once

#include "core/strings.h"
#include "runtime/text/tokenizer/tokenizer_settings.h"
#include "runtime/text/unicode.h"

namespace ix {

class Normalizer {
 public:
  explicit Normalizer(const TokenizerSettings& settings) : settings_(settings) {}

  // What goes before a normalized text.
  [[nodiscard]] std::string prefix() const { return std::string(settings_.prepends ? kMetaspace : ""); }

  // Without the prefix. Bytes that are no part of a character stay as they are, unless the text is cleaned.
  [[nodiscard]] std::string operator()(std::string_view text) const {
    std::string normalized = changes_characters(text) ? normalize_characters(text) : std::string(text);
    if (settings_.replaces_spaces) normalized = replaced(normalized, " ", kMetaspace);
    return normalized;
  }

 private:
  static constexpr size_t kBatchSize = 4096;  // characters that are held as code points at a time

  [[nodiscard]] bool changes_characters(std::string_view text) const {
    if (settings_.cleans_text || settings_.handles_chinese_chars || settings_.strips_accents || settings_.lowercases)
      return true;
    // NFC changes nothing below U+0300, whose lead byte is 0xCC.
    return settings_.applies_nfc && std::ranges::any_of(text, [](uint8_t byte) { return byte >= 0xCC; });
  }

  [[nodiscard]] std::string normalize_characters(std::string_view text) const {
    std::string out;
    std::vector<int32_t> codes;
    while (!text.empty()) {
      const auto [code, length] = first_code_point(text);
      // Nothing applies_nfc with an ASCII character that comes after it, so a batch may end before one.
      if (code < 0 || (code < 0x80 && codes.size() >= kBatchSize)) flush(codes, out);
      if (code >= 0) {
        add(code, codes);
      } else if (!settings_.cleans_text) {
        out += text[0];
      }
      text.remove_prefix(length);
    }
    flush(codes, out);
    return out;
  }

  void add(int32_t code, std::vector<int32_t>& codes) const {
    if (settings_.cleans_text) {
      const bool is_kept_control = code == '\t' || code == '\n' || code == '\r';
      if (code == 0xFFFD || (!is_kept_control && has_category(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO)))
        return;
      if (is_white_space(code)) code = ' ';
    }
    if (settings_.handles_chinese_chars && is_chinese(code)) {
      codes.insert(codes.end(), {' ', code, ' '});
    } else {
      codes.push_back(code);
    }
  }

  void flush(std::vector<int32_t>& codes, std::string& out) const {
    constexpr int32_t kDottedCapitalI = 0x130;  // the only letter whose lowercase is two characters
    if (settings_.applies_nfc) codes = to_nfc(codes);
    if (settings_.strips_accents) {
      codes = to_nfd(codes);
      std::erase_if(codes, [](int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_MN; });
    }
    for (const int32_t code : codes) {
      if (settings_.lowercases && code == kDottedCapitalI) {
        out += "i\u0307";
      } else {
        out += to_utf8(settings_.lowercases ? utf8proc_tolower(code) : code);
      }
    }
    codes.clear();
  }

  // The CJK ranges of Hugging Face tokenizers, which leave out U+2B820 to U+2B91F.
  static bool is_chinese(int32_t code) {
    constexpr CodeRange kRanges[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                     {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    return is_in_ranges(code, kRanges);
  }

  TokenizerSettings settings_;
};

}  // namespace ix
