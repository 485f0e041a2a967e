// The tokenize command.
#pragma once

#include <fmt/ranges.h>

#include "runtime/cli/commands.h"
#include "runtime/model/model_file.h"
#include "runtime/text/tokenizer.h"

namespace ix {

// Keeps a token on its line, and shows the bytes of a character that it has only a part of.
inline std::string printable_piece(std::string_view piece) {
  std::string text;
  while (!piece.empty()) {
    const auto [kind, length] = first_character(piece);
    const auto byte = static_cast<uint8_t>(piece[0]);
    const bool visible = kind == Utf8Character::Kind::Whole && byte >= ' ' && byte != 0x7F;
    text += visible ? piece.substr(0, length) : byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    piece.remove_prefix(visible ? length : 1);
  }
  return text;
}

inline void print_tokens(const Options& options) {
  const Tokenizer tokenizer(open_model(options.model).metadata());
  const std::vector<Token> tokens = tokenizer.encode(*options.prompt, options.add_bos, options.parse_special);
  if (options.ids) return fmt::print("[{}]\n", fmt::join(tokens, ", "));
  for (const Token token : tokens) fmt::print("{:6} -> '{}'\n", token, printable_piece(tokenizer.piece_or_name(token)));
}

}  // namespace ix
