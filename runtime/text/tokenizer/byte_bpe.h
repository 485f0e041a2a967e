// Byte-level BPE (tokenizer.ggml.model "gpt2"): the pre-tokenizer splits the text, and each word's bytes merge by rank.
#pragma once

#include <array>

#include "runtime/text/tokenizer/bpe_merges.h"
#include "runtime/text/tokenizer/pre_tokenizer.h"
#include "runtime/text/utf8.h"

namespace ix {

// GPT-2's bytes_to_unicode. The vocabulary stores each byte as a printable character: itself if it is printable in
// Latin-1, else the next unused one from U+0100 on.
struct ByteAlphabet {
  std::array<uint16_t, 256> characters{};
  std::array<int16_t, 0x200> bytes{};  // by character; -1 if it stands for no byte

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    int next_unused = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : next_unused;
      if (!printable) ++next_unused;
      bytes[characters[byte]] = static_cast<int16_t>(byte);
    }
  }

  // Every character of the alphabet takes one or two bytes of UTF-8.
  [[nodiscard]] std::string encode(std::string_view raw) const {
    std::string text;
    for (const uint8_t byte : raw) {
      const int code = characters[byte];
      if (code >= 0x80) text += static_cast<char>(0xC0 | code >> 6);
      text += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    return text;
  }

  // Characters outside the alphabet stay as they are.
  [[nodiscard]] std::string decode(std::string_view text) const {
    std::string raw;
    for (size_t at = 0; at < text.size(); ++at) {
      const bool two_bytes = (text[at] & 0xF8) == 0xC0 && at + 1 < text.size();
      const int byte = two_bytes ? bytes[(text[at] & 7) << 6 | (text[at + 1] & 0x3F)] : -1;
      raw += byte < 0 ? text[at] : static_cast<char>(byte);
      if (byte >= 0) ++at;
    }
    return raw;
  }
};

inline constexpr ByteAlphabet kByteAlphabet;

class ByteBpe {
 public:
  ByteBpe(const Metadata& metadata, const Vocabulary& vocabulary)
      : pre_tokenizer_(metadata.get<std::string_view>("tokenizer.ggml.pre", "default"),
                       metadata.get<bool>(vendor_tokenizer_key("byte_level.add_prefix_space"), false)),
        ignores_merges_(metadata.get<bool>(vendor_tokenizer_key("ignore_merges"), pre_tokenizer_.has(kIgnoreMerges))),
        merges_(metadata, vocabulary) {
    for (int byte = 0; byte < 256; ++byte)
      byte_tokens_[byte] = vocabulary.find_plain(kByteAlphabet.encode(std::string(1, static_cast<char>(byte))));
  }

  [[nodiscard]] bool adds_bos() const { return pre_tokenizer_.has(kAddBos); }

  static std::string decode(std::string_view text, TokenType /*type*/) { return kByteAlphabet.decode(text); }

  void encode(const PlainText& plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    PairMerger merger;
    std::string text = replace_invalid_bytes(plain.text);
    if (pre_tokenizer_.has(kUnescapeBrackets)) text = replaced(replaced(text, "[\u200C", "["), "<\u200C", "<");
    pre_tokenizer_.split(text, [&](std::string_view word) {
      if (ignores_merges_)
        if (const Token token = vocabulary.find_plain(kByteAlphabet.encode(word)); token != kNoToken)
          return out.push_back(token);
      // A few vocabularies lack bytes that their training text lacked; their own tokenizers drop those too.
      for (const char& byte : word)
        if (const Token token = byte_tokens_[uint8_t(byte)]; token != kNoToken) merger.add({&byte, 1}, token);
      merger.finish_word(merges_, [&](const PairMerger::Symbol& symbol) { out.push_back(symbol.token); });
    });
  }

 private:
  PreTokenizer pre_tokenizer_;
  bool ignores_merges_;
  BpeMerges merges_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace ix
