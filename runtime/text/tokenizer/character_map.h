// SentencePiece's precompiled normalization rules, usually NFKC: a double-array trie (Darts-clone) from a sequence of
// characters to its replacement. Nothing in it is trusted.
#pragma once

#include <cstring>

#include "runtime/text/tokenizer/vocabulary.h"
#include "runtime/text/utf8.h"

namespace ix {

inline constexpr const char* kCharacterMapKey = "tokenizer.ggml.precompiled_charsmap";

class CharacterMap {
 public:
  // `bytes` is the trie's size in 32 bits, the trie, and the replacements, each ended by a zero. Empty: no rules.
  explicit CharacterMap(std::string_view bytes) {
    if (bytes.empty()) return;
    uint32_t trie_bytes = 0;
    std::memcpy(&trie_bytes, bytes.data(), std::min(bytes.size(), sizeof trie_bytes));
    bytes.remove_prefix(std::min(bytes.size(), sizeof trie_bytes));
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > bytes.size())
      fail_damaged_tokenizer("{} is cut short", kCharacterMapKey);
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), bytes.data(), trie_bytes);
    replacements_ = bytes.substr(trie_bytes);
  }

  // At each place, the longest rule applies.
  [[nodiscard]] std::string operator()(std::string_view text) const {
    std::string out;
    while (!text.empty()) {
      const auto [kind, length] = first_character(text);
      Match match{length, kind == Utf8Character::Kind::Whole ? text.substr(0, length) : kReplacementCharacter};
      if (!units_.empty()) find_rule(text.substr(0, kMaxRuleBytes), match);
      out += match.replacement;
      text.remove_prefix(match.length);
    }
    return out;
  }

 private:
  static constexpr size_t kMaxRuleBytes = 64;  // of either side; NFKC's longest has 33

  struct Match {
    size_t length;
    std::string_view replacement;
  };

  // A unit has its byte in bits 0 to 7, and in bit 8 whether a rule ends there. The rest leads to its children. A unit
  // with bit 31 holds a rule's value instead.
  static constexpr uint32_t kIsValue = 1U << 31, kEndsRule = 1U << 8, kIsWideOffset = 1U << 9;
  static uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & kIsWideOffset) != 0 ? 8 : 0); }

  void find_rule(std::string_view text, Match& match) const {
    size_t node = offset_of(units_[0]);
    for (size_t at = 0; at < text.size() && text[at] != '\0'; ++at) {
      const auto byte = static_cast<uint8_t>(text[at]);
      node ^= byte;
      if (node >= units_.size() || (units_[node] & (kIsValue | 0xFF)) != byte) return;
      const uint32_t unit = units_[node];
      node ^= offset_of(unit);
      if ((unit & kEndsRule) == 0) continue;
      if (node >= units_.size() || (units_[node] & ~kIsValue) >= replacements_.size())
        fail_damaged_tokenizer("a rule of {} leads outside it", kCharacterMapKey);
      const std::string_view rest = std::string_view(replacements_).substr(units_[node] & ~kIsValue, kMaxRuleBytes);
      match = {at + 1, rest.substr(0, rest.find('\0'))};
    }
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace ix
