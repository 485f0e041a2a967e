// An added token of Hugging Face tokenizers: one that is matched in the text before the model's algorithm runs. GGUF
// has no keys for its flags, so the converter stores them under vendor keys.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/metadata.h"
#include "core/token.h"

namespace ix {

inline constexpr std::string_view kVendorTokenizerPrefix = "inference_x.tokenizer.";

inline std::string vendor_tokenizer_key(std::string_view name) {
  return std::string(kVendorTokenizerPrefix).append(name);
}

struct AddedToken {
  // These values are stored in model files.
  enum Flag : uint32_t {
    Normalized = 1,        // matched after normalization, by its own normalized text
    SingleWord = 2,        // not matched next to a word character
    Lstrip = 4,            // swallows the whitespace before it
    Rstrip = 8,            // swallows the whitespace after it
    NotInModelVocab = 16,  // absent from model.vocab of tokenizer.json, so neither BPE nor WordPiece produces it
    AsciiSpaces = 32,      // Lstrip and Rstrip take only ASCII whitespace, as in llama.cpp
    AllFlags = 63,
  };

  Token id = 0;
  std::string text;  // what is matched; the vocabulary may store it escaped
  uint32_t flags = 0;

  [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
};

inline bool has_added_tokens(const Metadata& metadata) {
  return metadata.has(vendor_tokenizer_key("added_tokens.ids"));
}

inline void write_added_tokens(const std::vector<AddedToken>& tokens, Metadata& metadata) {
  if (tokens.empty()) return;
  std::vector<Token> ids;
  std::vector<std::string> texts;
  std::vector<uint32_t> flags;
  for (const AddedToken& token : tokens) {
    ids.push_back(token.id);
    texts.push_back(token.text);
    flags.push_back(token.flags);
  }
  metadata.set(vendor_tokenizer_key("added_tokens.ids"), ids);
  metadata.set(vendor_tokenizer_key("added_tokens.texts"), texts);
  metadata.set(vendor_tokenizer_key("added_tokens.flags"), flags);
}

inline std::vector<AddedToken> read_added_tokens(const Metadata& metadata, int vocabulary_size) {
  const auto ids = metadata.list<Token>(vendor_tokenizer_key("added_tokens.ids"));
  const auto texts = metadata.list<std::string_view>(vendor_tokenizer_key("added_tokens.texts"));
  const auto flags = metadata.list<uint32_t>(vendor_tokenizer_key("added_tokens.flags"));
  const auto refuse = [](std::string_view why) {
    fail("the model's {}added_tokens {}; convert the model again", kVendorTokenizerPrefix, why);
  };
  if (texts.size() != ids.size() || flags.size() != ids.size()) refuse("has lists of different lengths");
  std::vector<AddedToken> tokens;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= vocabulary_size) refuse("has an id outside the vocabulary");
    if (flags[i] > AddedToken::AllFlags) refuse("has a flag that this version does not know");
    tokens.push_back({ids[i], std::string(texts[i]), flags[i]});
  }
  return tokens;
}

}  // namespace ix
