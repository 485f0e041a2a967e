// Text to tokens and back, by the pipeline of Hugging Face tokenizers: added tokens are matched, the text between them
// is normalized, normalized added tokens are matched in that, and the rest goes to SentencePiece, BPE, WordPiece or
// Unigram.
#pragma once

#include <set>
#include <span>
#include <variant>

#include "runtime/text/text_run.h"
#include "runtime/text/tokenizer/added_token_matcher.h"
#include "runtime/text/tokenizer/byte_bpe.h"
#include "runtime/text/tokenizer/normalizer.h"
#include "runtime/text/tokenizer/sentencepiece.h"
#include "runtime/text/tokenizer/unigram.h"
#include "runtime/text/tokenizer/wordpiece.h"
#include "runtime/text/utf8.h"

namespace ix {

// Owns its data, and may be used by several threads at once.
class Tokenizer {
 public:
  explicit Tokenizer(const Metadata& metadata)
      : vocabulary_(metadata),
        settings_(metadata, vocabulary_),
        normalizer_(settings_),
        algorithm_(make_algorithm(metadata)) {
    read_bos_and_eos(metadata);
    for (Token token = 0; token < size(); ++token) pieces_.add(decode(token));
    for (AddedToken token : vocabulary_.added_tokens()) {
      if (token.has(AddedToken::Normalized) && !token.text.empty()) {
        token.text = normalizer_.prefix() + normalizer_(token.text);
        normalized_tokens_.add(token);
      } else {
        raw_tokens_.add(token);
      }
    }
  }

  // `add_special` adds BOS and EOS if the model wants them. Without `parse_special`, control tokens stay text.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, bool add_special, bool parse_special) const {
    std::vector<Token> out;
    if (add_special && adds_bos_) out.push_back(*bos_);
    const auto allowed = [&](Token token, bool /*trusted*/) { return parse_special || !vocabulary_.is_control(token); };
    encode_text(text, {}, allowed, out);
    if (add_special && adds_eos_) out.push_back(*eos_);
    return out;
  }

  // Encodes a rendered chat template. Markers are matched only in trusted text, so a message cannot inject one.
  // `add_bos` adds BOS if the model wants it and the template did not write it.
  [[nodiscard]] std::vector<Token> encode(std::span<const TextRun> runs, bool add_bos) const {
    std::string joined;
    TrustMask trust;
    for (const TextRun& run : runs) {
      joined += run.text;
      trust.resize(joined.size(), run.trusted);
    }
    // A template that is not the file's may have other markers, so any tag that it writes here counts as one.
    std::set<Token> template_tags, message_tags;
    const auto allowed = [&](Token token, bool trusted) {
      if (vocabulary_.is_marker(token)) return trusted;
      if (!is_tag(text(token))) return true;
      if (!trusted && template_tags.contains(token)) return false;
      std::set<Token>& seen = trusted ? template_tags : message_tags;
      seen.insert(token);
      return true;
    };
    std::vector<Token> tokens;
    encode_text(joined, trust, allowed, tokens);
    if (std::ranges::any_of(message_tags, [&](Token tag) { return template_tags.contains(tag); })) {
      tokens.clear();  // a message had such a tag before the template wrote it
      encode_text(joined, trust, allowed, tokens);
    }
    if (add_bos && adds_bos_ && (tokens.empty() || tokens[0] != bos_)) tokens.insert(tokens.begin(), *bos_);
    return tokens;
  }

  // The token piece, the bytes that a token decodes to: none for a control token, or for an id past the vocabulary.
  [[nodiscard]] std::string_view piece(Token token) const { return contains(token) ? pieces_[token] : ""; }

  // The token's text in the vocabulary, with its escapes such as ▁ and Ġ.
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
  [[nodiscard]] bool adds_eos() const { return adds_eos_; }
  [[nodiscard]] bool is_wordpiece() const { return settings_.algorithm == TokenizerSettings::Algorithm::WordPiece; }
  [[nodiscard]] const std::vector<Token>& end_tokens() const { return vocabulary_.end_tokens(); }  // EOG

 private:
  using Algorithm = std::variant<SentencePiece, ByteBpe, WordPiece, Unigram>;
  using TrustMask = std::vector<bool>;  // for each byte of a text; empty if all of it is trusted

  static constexpr size_t kMaxTextBytes = size_t{1} << 30;  // symbols are counted in an int

  [[nodiscard]] bool contains(Token token) const { return token >= 0 && token < size(); }

  [[nodiscard]] Algorithm make_algorithm(const Metadata& metadata) const {
    if (is_wordpiece()) return WordPiece(metadata, vocabulary_);
    if (settings_.algorithm == TokenizerSettings::Algorithm::ByteBpe) return ByteBpe(metadata, vocabulary_);
    if (settings_.algorithm == TokenizerSettings::Algorithm::Unigram) return Unigram(metadata, vocabulary_);
    return SentencePiece(metadata, vocabulary_, settings_);
  }

  void read_bos_and_eos(const Metadata& metadata) {
    bos_ = vocabulary_.special_token(metadata, "bos");
    eos_ = vocabulary_.special_token(metadata, "eos");
    if (is_wordpiece()) {
      // BERT always has both. Some of its configs give 0, the padding, for a BOS that they do not use.
      if (!bos_ || text(*bos_) == "[PAD]") bos_ = find("[CLS]");
      eos_ = vocabulary_.special_token(metadata, "seperator");  // so spelled in GGUF
      if (!eos_) eos_ = find("[SEP]");
      adds_bos_ = bos_.has_value();
      adds_eos_ = eos_.has_value();
      return;
    }
    const auto* bpe = std::get_if<ByteBpe>(&algorithm_);
    const bool usually_adds_bos = bpe != nullptr ? bpe->adds_bos() : !settings_.uses_merges;
    adds_bos_ = bos_ && (metadata.get<bool>("tokenizer.ggml.add_bos_token", usually_adds_bos) || settings_.forces_bos);
    adds_eos_ = eos_ && metadata.get<bool>("tokenizer.ggml.add_eos_token", false);
  }

  [[nodiscard]] std::string decode(Token token) const {
    const TokenType type = vocabulary_.type(token);
    if (type == TokenType::UserDefined && !is_wordpiece()) return std::string(text(token));
    if (type != TokenType::Normal && type != TokenType::Byte && type != TokenType::UserDefined) return {};
    return std::visit([&](const auto& algorithm) { return algorithm.decode(text(token), type); }, algorithm_);
  }

  // Appends the added tokens that `allowed(token, trusted)` accepts, and calls `use_text(start, size)` for the rest.
  template <class Allowed, class UseText>
  static void split(const AddedTokenMatcher& matcher, std::string_view input, const TrustMask& trust,
                    const Allowed& allowed, const UseText& use_text, std::vector<Token>& out) {
    const auto allowed_at = [&](Token token, size_t start, size_t size) {
      return allowed(token, trust.empty() || (trust[start] && end_of_run(trust, start, start + size) == start + size));
    };
    matcher.split(input, allowed_at, use_text, [&](Token token) { out.push_back(token); });
  }

  // Where the trust first differs from that at `start`, or else `end`.
  static size_t end_of_run(const TrustMask& trust, size_t start, size_t end) {
    const auto first = trust.begin();
    return std::find(first + std::ptrdiff_t(start), first + std::ptrdiff_t(end), !trust[start]) - first;
  }

  template <class Allowed>
  void encode_text(std::string_view input, const TrustMask& trust, const Allowed& allowed,
                   std::vector<Token>& out) const {
    if (input.size() > kMaxTextBytes) fail("the text is longer than {} bytes; split it", kMaxTextBytes);
    const auto encode_part = [&](size_t part_start, size_t part_size) {
      TrustMask normalized_trust;
      const std::string normalized = normalize(input, trust, part_start, part_start + part_size, normalized_trust);
      const auto encode_plain = [&](size_t start, size_t size) {
        const PlainText plain{std::string_view(normalized).substr(start, size), part_start == 0 && start == 0};
        std::visit([&](const auto& algorithm) { algorithm.encode(plain, vocabulary_, out); }, algorithm_);
      };
      split(normalized_tokens_, normalized, normalized_trust, allowed, encode_plain, out);
    };
    split(raw_tokens_, input, trust, allowed, encode_part, out);
  }

  // Normalizes each run of equal trust separately. That keeps the trust aligned with the bytes, and a combining mark in
  // a message cannot compose with the template's last character.
  std::string normalize(std::string_view input, const TrustMask& trust, size_t start, size_t end,
                        TrustMask& normalized_trust) const {
    std::string normalized = normalizer_.prefix();
    if (trust.empty()) return normalized + normalizer_(input.substr(start, end - start));
    normalized_trust.resize(normalized.size(), true);
    while (start < end) {
      const size_t run_end = end_of_run(trust, start, end);
      normalized += normalizer_(input.substr(start, run_end - start));
      normalized_trust.resize(normalized.size(), trust[start]);
      start = run_end;
    }
    return normalized;
  }

  Vocabulary vocabulary_;
  TokenizerSettings settings_;
  Normalizer normalizer_;
  Algorithm algorithm_;
  AddedTokenMatcher raw_tokens_;         // matched before normalization
  AddedTokenMatcher normalized_tokens_;  // matched after it
  std::optional<Token> bos_, eos_;
  bool adds_bos_ = false, adds_eos_ = false;
  StringTable pieces_;
};

}  // namespace ix
