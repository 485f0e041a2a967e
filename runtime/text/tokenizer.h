// Text to tokens and back. Special tokens are found here; the text between them goes to the model's algorithm.
#pragma once

#include <array>
#include <set>
#include <span>
#include <variant>

#include "runtime/text/byte_bpe.h"
#include "runtime/text/sentencepiece.h"
#include "runtime/text/text_span.h"
#include "runtime/text/utf8.h"
#include "runtime/text/wordpiece.h"

namespace ix {

// Owns its data, and may be used by several threads at once.
class Tokenizer {
 public:
  explicit Tokenizer(const Metadata& metadata)
      : vocabulary_(metadata),
        algorithm_(make_algorithm(metadata, vocabulary_)),
        bos_(vocabulary_.with_role(metadata, "bos")),
        eos_(vocabulary_.with_role(metadata, "eos")) {
    const bool usually_adds_bos = std::visit([](const auto& algorithm) { return algorithm.adds_bos(); }, algorithm_);
    adds_bos_ = metadata.get<bool>("tokenizer.ggml.add_bos_token", usually_adds_bos) && bos_;
    adds_eos_ = metadata.get<bool>("tokenizer.ggml.add_eos_token", false) && eos_;
    // Whatever their files say: the first ones of Gemma 4 are wrong, and BERT's have other keys.
    if (SentencePiece::is_gemma4(metadata)) adds_bos_ = bos_.has_value();
    if (std::holds_alternative<WordPiece>(algorithm_))
      adds_bos_ = (bos_ = find("[CLS]")).has_value(), adds_eos_ = (eos_ = find("[SEP]")).has_value();
    const std::string name = ascii_lowercase(metadata.get<std::string_view>("general.name", ""));
    is_phi3_ = name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
    for (Token token = 0; token < size(); ++token) {
      pieces_.add(decode(token));
      if (is_special(token) && !text(token).empty())
        special_lengths_[uint8_t(text(token)[0])].insert(text(token).size());
    }
  }

  // `add_special` adds BOS and EOS if the model wants them. Without `parse_special`, control tokens stay text.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, bool add_special, bool parse_special) const {
    return encode_if(text, add_special,
                     [&](Token token, size_t) { return parse_special || !vocabulary_.is_control(token); });
  }

  // A prompt in which only trusted text can spell markup. `add_bos` adds BOS if the model wants it and it is not there.
  [[nodiscard]] std::vector<Token> encode(std::span<const TextSpan> spans, bool add_bos) const {
    std::string joined;
    std::vector<bool> trusted;
    for (const TextSpan& span : spans) trusted.resize(joined.append(span.text).size(), span.trusted);
    std::vector<Token> tokens = encode_if(joined, false, [&](Token token, size_t at) {
      const auto first = trusted.begin() + std::ptrdiff_t(at), last = first + std::ssize(text(token));
      return !vocabulary_.is_markup(token) || std::find(first, last, false) == last;
    });
    if (add_bos && adds_bos_ && (tokens.empty() || tokens[0] != bos_)) tokens.insert(tokens.begin(), *bos_);
    return tokens;
  }

  // The bytes that a token stands for: none for a control token, or for a padding row past the vocabulary.
  [[nodiscard]] std::string_view piece(Token token) const { return contains(token) ? pieces_[token] : ""; }

  // As the vocabulary spells it.
  [[nodiscard]] std::string_view text(Token token) const { return contains(token) ? vocabulary_.text(token) : ""; }

  // For showing a token: a control token has no piece, and goes by its name.
  [[nodiscard]] std::string_view piece_or_name(Token token) const {
    return piece(token).empty() ? text(token) : piece(token);
  }

  [[nodiscard]] std::optional<Token> find(std::string_view text) const {
    const Token token = vocabulary_.find(text);
    return token == kNoToken ? std::nullopt : std::optional(token);
  }

  [[nodiscard]] int size() const { return vocabulary_.size(); }
  [[nodiscard]] std::optional<Token> bos() const { return bos_; }
  [[nodiscard]] std::optional<Token> eos() const { return eos_; }
  [[nodiscard]] bool adds_bos() const { return adds_bos_; }
  [[nodiscard]] const std::vector<Token>& end_tokens() const { return vocabulary_.end_tokens(); }

 private:
  using Algorithm = std::variant<SentencePiece, ByteBpe, WordPiece>;

  static constexpr size_t kMaxTextBytes = size_t{1} << 30;  // symbols are counted in an int

  static Algorithm make_algorithm(const Metadata& metadata, const Vocabulary& vocabulary) {
    const auto model = metadata.require<std::string_view>("tokenizer.ggml.model");
    if (model == "bert") return WordPiece(metadata, vocabulary);
    if (model == "llama" || model == "gemma4") return SentencePiece(metadata, vocabulary);
    if (model == "gpt2") return ByteBpe(metadata, vocabulary);
    fail(
        "the tokenizer '{}' is not supported; choose a model with SentencePiece ('llama'), BPE ('gpt2') or WordPiece "
        "('bert')",
        model);
  }

  [[nodiscard]] bool contains(Token token) const { return token >= 0 && token < size(); }

  [[nodiscard]] bool is_special(Token token) const {
    return vocabulary_.is_control(token) || vocabulary_.kind(token) == TokenKind::UserDefined;
  }

  [[nodiscard]] std::string decode(Token token) const {
    const TokenKind kind = vocabulary_.kind(token);
    if (kind == TokenKind::UserDefined) return std::string(text(token));
    if (kind != TokenKind::Normal && kind != TokenKind::Byte) return {};
    return std::visit([&](const auto& algorithm) { return algorithm.decode(text(token), kind); }, algorithm_);
  }

  // Phi-3's special tokens take the white space that follows them, which GGUF has no key for.
  [[nodiscard]] bool takes_blanks(Token token) const {
    return is_phi3_ && text(token) != "<unk>" && text(token) != "<s>" && text(token) != "<|endoftext|>";
  }

  // The longest special token at `at` that `allowed(token, at)` accepts.
  template <class Allowed>
  Token special_at(std::string_view input, size_t at, const Allowed& allowed) const {
    for (const size_t length : special_lengths_[uint8_t(input[at])]) {
      const Token token = length <= input.size() - at ? vocabulary_.find(input.substr(at, length)) : kNoToken;
      if (token != kNoToken && is_special(token) && allowed(token, at)) return token;
    }
    return kNoToken;
  }

  template <class Allowed>
  std::vector<Token> encode_if(std::string_view input, bool add_special, const Allowed& allowed) const {
    if (input.size() > kMaxTextBytes) fail("the text is longer than {} bytes; split it", kMaxTextBytes);
    std::vector<Token> out;
    if (add_special && adds_bos_) out.push_back(*bos_);
    size_t done = 0;
    for (size_t at = 0; at < input.size(); at = std::max(at + 1, done)) {
      const Token special = special_at(input, at, allowed);
      if (special == kNoToken) continue;
      encode_plain(input.substr(done, at - done), out);
      out.push_back(special);
      done = at + text(special).size();
      if (takes_blanks(special)) done = std::min(input.find_first_not_of(" \t\n\v\f\r", done), input.size());
    }
    encode_plain(input.substr(done), out);
    if (add_special && adds_eos_) out.push_back(*eos_);
    return out;
  }

  void encode_plain(std::string_view plain, std::vector<Token>& out) const {
    if (!plain.empty())
      std::visit([&](const auto& algorithm) { algorithm.encode(plain, vocabulary_, out); }, algorithm_);
  }

  Vocabulary vocabulary_;
  Algorithm algorithm_;
  std::optional<Token> bos_, eos_;
  bool adds_bos_ = false, adds_eos_ = false, is_phi3_ = false;
  StringTable pieces_;
  std::array<std::set<size_t, std::greater<>>, 256> special_lengths_;  // by first byte
};

}  // namespace ix
