// Reads a folder's added tokens. Transformers has kept them in three files over time, and the newer files take
// precedence.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "runtime/convert/model_folder.h"
#include "runtime/text/tokenizer/added_token.h"

namespace ix {

class AddedTokenReader {
 public:
  struct Entry {
    AddedToken token;
    bool is_special = false;
  };

  AddedTokenReader(const ModelFolder& folder, const JsonFile& tokenizer, const JsonFile& tokenizer_config) {
    const JsonFile oldest = folder.json("added_tokens.json");
    for (const auto& [text, id] : oldest.root().items()) add(oldest.as<Token>(id, "each id"), text, false);
    for (const Node& entry : tokenizer["added_tokens"]) read(tokenizer, JsonFile::member(entry, "id"), entry);
    for (const auto& [id, entry] : tokenizer_config["added_tokens_decoder"].items())
      read(tokenizer_config, std::strtod(id.c_str(), nullptr), entry);
    // With tokenizer.model alone, Transformers has no normalizer, and finds every token as it is written.
    if (!folder.has("tokenizer.json"))
      for (auto& [id, entry] : entries_) entry.token.flags &= ~uint32_t{AddedToken::Normalized};
  }

  // By id.
  std::map<size_t, Entry> take() { return std::move(entries_); }

 private:
  using Node = JsonFile::Node;

  void read(const JsonFile& file, const Node& id, const Node& entry) {
    constexpr std::pair<const char*, uint32_t> kFlags[] = {{"normalized", AddedToken::Normalized},
                                                           {"single_word", AddedToken::SingleWord},
                                                           {"lstrip", AddedToken::Lstrip},
                                                           {"rstrip", AddedToken::Rstrip}};
    AddedToken& token = add(file.as<Token>(id, "each added token's id"), file.require<std::string>(entry, "content"),
                            file.find<bool>(entry, "special").value_or(false));
    for (const auto& [name, flag] : kFlags)
      if (const std::optional<bool> is_set = file.find<bool>(entry, name))
        token.flags = *is_set ? token.flags | flag : token.flags & ~flag;
  }

  AddedToken& add(Token id, const std::string& text, bool is_special) {
    Entry& entry = entries_[id];
    entry.token.id = id;
    entry.token.text = text;
    entry.is_special = is_special || looks_special(text);
    return entry.token;
  }

  // Some published tokenizers forget to mark their control tokens as special.
  static bool looks_special(const std::string& text) {
    const auto framed = [&](const char* left, const char* right) {
      return text.starts_with(left) && text.ends_with(right);
    };
    return framed("<|", "|>") || framed("<｜", "｜>") || framed("<unused", ">") || text == "<pad>" || text == "<mask>";
  }

  std::map<size_t, Entry> entries_;
};

}  // namespace ix
