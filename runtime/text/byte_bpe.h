// Byte-level BPE (tokenizer.ggml.model "gpt2"): each word's bytes merge in the order of a list of pairs.
#pragma once

#include <array>

#include "runtime/text/pair_merger.h"
#include "runtime/text/pre_tokenizer.h"
#include "runtime/text/utf8.h"

namespace ix {

// The vocabulary spells a byte as a visible character: itself if it is one in Latin-1, else the next from U+0100 on.
struct ByteAlphabet {
  std::array<uint16_t, 256> characters{};
  std::array<int16_t, 0x200> bytes{};  // -1: no byte is spelled so

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = visible ? byte : spare++;
      bytes[characters[byte]] = static_cast<int16_t>(byte);
    }
  }

  [[nodiscard]] std::string spell(std::string_view raw) const {
    std::string text;
    for (const uint8_t byte : raw) {
      const int code = characters[byte];
      if (code >= 0x80) text += static_cast<char>(0xC0 | code >> 6);
      text += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    return text;
  }

  // Characters outside the alphabet stay as they are.
  [[nodiscard]] std::string read(std::string_view text) const {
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
      : pre_tokenizer_(metadata.get<std::string_view>("tokenizer.ggml.pre", "default")) {
    for (int byte = 0; byte < 256; ++byte)
      byte_tokens_[byte] = vocabulary.find_plain(kByteAlphabet.spell(std::string(1, static_cast<char>(byte))));
    if (!metadata.has("tokenizer.ggml.merges")) fail_damaged_tokenizer("tokenizer.ggml.merges is missing");
    const auto merges = metadata.list<std::string_view>("tokenizer.ggml.merges");
    rules_.resize(merges.size() * 3 / 2 + 1);
    std::string joined;
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const size_t space = merges[rank].find(' ', 1);
      if (space == std::string_view::npos) fail_damaged_tokenizer("merge {} is not a pair", rank);
      const std::string_view left = merges[rank].substr(0, space), right = merges[rank].substr(space + 1);
      const Token token = vocabulary.find_plain(joined.assign(left).append(right));
      add({vocabulary.find(left), vocabulary.find(right), {token, static_cast<float>(rank)}});
    }
  }

  [[nodiscard]] bool adds_bos() const { return pre_tokenizer_.spec().adds_bos; }

  static std::string decode(std::string_view text, TokenKind /*kind*/) { return kByteAlphabet.read(text); }

  void encode(std::string_view plain, const Vocabulary& vocabulary, std::vector<Token>& out) const {
    const auto find_merge = [&](const PairMerger::Symbol& left, const PairMerger::Symbol& right) {
      return rules_[slot_of(left.token, right.token)].merge;
    };
    PairMerger merger;
    pre_tokenizer_.split(replace_invalid_bytes(plain), [&](std::string_view word) {
      if (pre_tokenizer_.spec().whole_words)
        if (const Token token = vocabulary.find_plain(kByteAlphabet.spell(word)); token != kNoToken)
          return out.push_back(token);
      // A few vocabularies lack bytes that their training text lacked; their own tokenizers drop those too.
      for (const char& byte : word)
        if (const Token token = byte_tokens_[uint8_t(byte)]; token != kNoToken) merger.add({&byte, 1}, token);
      merger.finish_word(find_merge, [&](const PairMerger::Symbol& symbol) { out.push_back(symbol.token); });
    });
  }

 private:
  struct Rule {
    Token left = kNoToken, right = kNoToken;
    Merge merge;
  };

  // Of two rules for a pair the first holds. Trimmed vocabularies keep rules for tokens that they no longer have.
  void add(const Rule& rule) {
    if (rule.left == kNoToken || rule.right == kNoToken || rule.merge.token == kNoToken) return;
    if (Rule& slot = rules_[slot_of(rule.left, rule.right)]; slot.left == kNoToken) slot = rule;
  }

  // Fibonacci hashing, then linear probing: the pair's slot, or an empty one.
  [[nodiscard]] size_t slot_of(Token left, Token right) const {
    const uint64_t hash = (uint64_t(left) << 24 ^ uint64_t(right)) * 0x9E3779B97F4A7C15 >> 32;
    size_t slot = hash * rules_.size() >> 32;
    while (rules_[slot].left != kNoToken && (rules_[slot].left != left || rules_[slot].right != right))
      if (++slot == rules_.size()) slot = 0;
    return slot;
  }

  PreTokenizer pre_tokenizer_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<Rule> rules_;
};

}  // namespace ix
