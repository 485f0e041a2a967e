// A model's vocabulary: the text and type of each token, and the special tokens. The tables are flat, since there may
// be 250,000 tokens.
#pragma once

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/metadata.h"
#include "core/token.h"
#include "runtime/text/notation.h"
#include "runtime/text/tokenizer/added_token.h"
#include "runtime/text/tokenizer/marker_detector.h"

namespace ix {

inline constexpr Token kNoToken = -1;

// The values of tokenizer.ggml.token_type.
enum class TokenType : uint8_t { Undefined, Normal, Unknown, Control, UserDefined, Unused, Byte };

template <class... Args>
[[noreturn]] void fail_damaged_tokenizer(fmt::format_string<Args...> why, Args&&... args) {
  fail("the model's tokenizer is damaged: {}; convert or download the model again",
       fmt::format(why, std::forward<Args>(args)...));
}

// What an algorithm encodes: normalized text between added tokens.
struct PlainText {
  std::string_view text;
  bool is_first = false;  // no text or token comes before it
};

// Many strings in one allocation.
class StringTable {
 public:
  void add(std::string_view text) {
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }
  [[nodiscard]] int size() const { return static_cast<int>(ends_.size()) - 1; }
  std::string_view operator[](int i) const { return {bytes_.data() + ends_[i], ends_[i + 1] - ends_[i]}; }

 private:
  std::string bytes_;
  std::vector<uint32_t> ends_{0};
};

class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata) {
    const auto texts = metadata.list<std::string_view>("tokenizer.ggml.tokens");
    if (texts.empty()) fail_damaged_tokenizer("tokenizer.ggml.tokens is missing or empty");
    if (metadata.entries().at("tokenizer.ggml.tokens").bytes.size() > kMaxBytes)
      fail_damaged_tokenizer("tokenizer.ggml.tokens holds more than {} bytes", kMaxBytes);
    slots_.assign(std::bit_ceil(2 * texts.size()), kNoToken);
    for (const std::string_view text : texts) {
      if (Token& slot = slots_[slot_of(text)]; slot == kNoToken) slot = size();
      texts_.add(text);
    }
    for (const int type : per_token<int>(metadata, "tokenizer.ggml.token_type", int(TokenType::Normal))) {
      if (type < 0 || type > static_cast<int>(TokenType::Byte)) fail_damaged_tokenizer("a token has type {}", type);
      types_.push_back(static_cast<TokenType>(type));
    }
    find_end_tokens(metadata);
    // These end a string, so grammars match them by their pieces. Some files make them control tokens, which have none.
    for (const std::string_view text : {kGemmaQuote, kDsmlToken})
      if (const Token token = find(text); token != kNoToken) types_[token] = TokenType::UserDefined;
    find_added_tokens(metadata);
    find_markers(metadata);
  }

  [[nodiscard]] int size() const { return texts_.size(); }
  [[nodiscard]] std::string_view text(Token token) const { return texts_[token]; }
  [[nodiscard]] TokenType type(Token token) const { return types_[token]; }
  [[nodiscard]] const std::vector<Token>& end_tokens() const { return end_tokens_; }
  [[nodiscard]] const std::vector<AddedToken>& added_tokens() const { return added_tokens_; }

  // kNoToken if there is none.
  [[nodiscard]] Token find(std::string_view text) const { return slots_[slot_of(text)]; }

  // The same, among the tokens that BPE or WordPiece may produce. A marker is never one, or a message could forge it.
  [[nodiscard]] Token find_plain(std::string_view text) const {
    const Token token = find(text);
    return token == kNoToken || is_marker(token) || not_in_model_vocab_[token] ? kNoToken : token;
  }

  [[nodiscard]] bool is_control(Token token) const {
    return type(token) == TokenType::Control || type(token) == TokenType::Unknown;
  }

  // A marker is a special token that gives a prompt its structure, so that it must not come from a message.
  [[nodiscard]] bool is_marker(Token token) const { return is_marker_[token]; }

  // An array with a value for each token; all `fallback` if the key is absent.
  template <class T>
  [[nodiscard]] std::vector<T> per_token(const Metadata& metadata, std::string_view key, T fallback) const {
    std::vector<T> values = metadata.has(key) ? metadata.list<T>(key) : std::vector<T>(size(), fallback);
    if (std::ssize(values) != size())
      fail_damaged_tokenizer("{} has {} values for {} tokens", key, values.size(), size());
    return values;
  }

  // The token that tokenizer.ggml.ROLE_token_id names.
  [[nodiscard]] std::optional<Token> special_token(const Metadata& metadata, std::string_view role) const {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    const std::optional<int64_t> id = metadata.find<int64_t>(key);
    if (!id) return default_special_token(metadata, role);
    if (*id == -1 || *id == UINT32_MAX) return std::nullopt;  // how some converters write "none"
    if (*id < 0 || *id >= size()) fail_damaged_tokenizer("{} is {}, and there are {} tokens", key, *id, size());
    return static_cast<Token>(*id);
  }

 private:
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  // Linear probing in a table that is at most half full: the text's slot, or an empty one.
  [[nodiscard]] size_t slot_of(std::string_view text) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = std::hash<std::string_view>()(text) & mask;
    while (slots_[slot] != kNoToken && texts_[slots_[slot]] != text) slot = (slot + 1) & mask;
    return slot;
  }

  // SentencePiece's first three tokens need no key.
  [[nodiscard]] std::optional<Token> default_special_token(const Metadata& metadata, std::string_view role) const {
    constexpr std::string_view kRoles[] = {"unknown", "bos", "eos"};
    for (Token token = 0; token < std::ssize(kRoles) && token < size(); ++token)
      if (role == kRoles[token] && metadata.get<std::string_view>("tokenizer.ggml.model", "") == "llama") return token;
    return std::nullopt;
  }

  // Those that the file lists, and every other control or user-defined token.
  void find_added_tokens(const Metadata& metadata) {
    added_tokens_ = read_added_tokens(metadata, size());
    not_in_model_vocab_.resize(size());
    std::vector<bool> listed(size());
    for (const AddedToken& token : added_tokens_) {
      listed[token.id] = true;
      not_in_model_vocab_[token.id] = token.has(AddedToken::NotInModelVocab);
    }
    const bool infers_flags = added_tokens_.empty();
    const std::string name = ascii_lowercase(metadata.get<std::string_view>("general.name", ""));
    const auto pre = metadata.get<std::string_view>("tokenizer.ggml.pre", "");
    for (Token token = 0; token < size(); ++token) {
      if (listed[token] || (!is_control(token) && type(token) != TokenType::UserDefined)) continue;
      added_tokens_.push_back(
          {token, std::string(text(token)), infers_flags ? infer_flags(text(token), name, pre) : 0});
    }
  }

  // Other converters drop the flags, so llama.cpp knows those of a few models by the model's name or pre-tokenizer.
  static uint32_t infer_flags(std::string_view text, std::string_view name, std::string_view pre) {
    const auto is_named = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
    if ((text == "<mask>" && pre.starts_with("jina-v2-")) || (text == "[MASK]" && is_named("modern-bert")))
      return AddedToken::Lstrip | AddedToken::AsciiSpaces;
    if ((is_named("phi-3") || is_named("phi3")) && text != "<unk>" && text != "<s>" && text != "<|endoftext|>")
      return AddedToken::Rstrip | AddedToken::AsciiSpaces;
    return 0;
  }

  void find_markers(const Metadata& metadata) {
    const MarkerDetector detector(metadata);
    const std::optional<Token> bos = special_token(metadata, "bos");
    is_marker_.resize(size());
    for (Token token = 0; token < size(); ++token) {
      if (type(token) == TokenType::UserDefined) {
        const bool has_role = token == bos || std::ranges::binary_search(end_tokens_, token);
        is_marker_[token] = (has_role && is_tag(text(token))) || detector.is_marker(text(token));
      } else {
        is_marker_[token] = is_control(token);
      }
    }
  }

  // The end-of-generation (EOG) tokens. Files name only some and mislabel others, so they are also
  // recognized by their text, as in llama.cpp.
  void find_end_tokens(const Metadata& metadata) {
    const auto has = [&](std::string_view text) { return find(text) != kNoToken; };
    const auto add = [&](std::initializer_list<std::string_view> texts) {
      for (const std::string_view text : texts) {
        if (!has(text)) continue;
        end_tokens_.push_back(find(text));
        types_[find(text)] = TokenType::Control;
      }
    };
    const auto add_role = [&](std::string_view role, std::initializer_list<std::string_view> usual_texts) {
      if (const std::optional<Token> token = special_token(metadata, role)) return end_tokens_.push_back(*token);
      add(usual_texts);
    };
    for (const std::string_view role : {"eos", "eot", "eom"}) add_role(role, {});
    for (const Token token : metadata.list<Token>("tokenizer.ggml.eos_token_ids"))
      if (token >= 0 && token < size()) end_tokens_.push_back(token);
    add_role("fim_pad", {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"});
    add_role("fim_rep", {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"});
    add_role("fim_sep", {"<|file_sep|>", "<|plamo:file_separator|>"});
    // clang-format off
    add({"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|ifm|im_end|>",
         "<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>", "<end_of_utterance>", "<EOT>", "_<EOT>", "[EOT]",
         "[EOS]", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<｜end▁of▁sentence｜>", "[e~["});
    // clang-format on
    // GLM and Flint end their turn by starting the next one.
    if (has("[gMASK]") || metadata.get<std::string_view>("tokenizer.ggml.pre", "") == "flint")
      add({"<|user|>", "<|observation|>"});
    // For Gemma and Beam, </s> is only the HTML tag.
    if (!has("<start_of_turn>") && !has("<|tool_response>") && !has("<rfl:parameter name=\"")) add({"</s>"});
    // In gpt-oss and Solar, <|end|> closes one message, and an answer has several.
    const bool has_messages = (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"));
    if (has_messages) {
      std::erase(end_tokens_, find("<|end|>"));
    } else {
      add({"<|end|>"});
    }
    std::sort(end_tokens_.begin(), end_tokens_.end());
    end_tokens_.erase(std::unique(end_tokens_.begin(), end_tokens_.end()), end_tokens_.end());
  }

  StringTable texts_;
  std::vector<TokenType> types_;
  std::vector<Token> slots_;       // a hash table from text to token
  std::vector<Token> end_tokens_;  // sorted
  std::vector<AddedToken> added_tokens_;
  std::vector<bool> is_marker_;
  std::vector<bool> not_in_model_vocab_;
};

}  // namespace ix
