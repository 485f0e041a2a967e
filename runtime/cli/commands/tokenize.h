// The tokenize command: prints a text's token ids and their pieces.
#pragma once

#include <fmt/ranges.h>

#include "runtime/cli/commands.h"
#include "runtime/model/model_file.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

// Keeps a token on its line, and shows the bytes of a character that it has only a part of.
inline std::string printable_piece(std::string_view piece) {
  std::string text;
  while (!piece.empty()) {
    const auto [kind, length] = first_character(piece);
    const auto byte = static_cast<uint8_t>(piece[0]);
    if (kind == Utf8Character::Kind::Whole && byte >= ' ' && byte != 0x7F) {
      text += piece.substr(0, length);
      piece.remove_prefix(length);
    } else {
      text += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
      piece.remove_prefix(1);
    }
  }
  return text;
}

inline void print_tokens(const Options& options) {
  const Tokenizer tokenizer(open_model(options).metadata());
  const std::vector<Token> tokens = tokenizer.encode(*options.prompt, options.add_bos, options.parse_special);
  if (options.ids) return fmt::print("[{}]\n", fmt::join(tokens, ", "));
  for (const Token token : tokens) fmt::print("{:6} -> '{}'\n", token, printable_piece(tokenizer.piece_or_name(token)));
}

}  // namespace ix
