// The GGUF keys that choose the tokenizer's algorithm, its normalizer and its Metaspace pre-tokenizer.
#pragma once

#include <string_view>

#include "runtime/text/tokenizer/pre_tokenizer.h"
#include "runtime/text/tokenizer/vocabulary.h"

namespace ix {

inline constexpr std::string_view kMetaspace = "▁";
inline constexpr const char* kPrependSchemeKey = "tokenizer.ggml.metaspace.prepend_scheme";
inline constexpr const char* kNfcKey = "tokenizer.ggml.normalizer.nfc";

struct TokenizerSettings {
  enum class Algorithm { SentencePiece, ByteBpe, WordPiece, Unigram };
  enum class PrependScheme { Never, First, Always };

  Algorithm algorithm = Algorithm::SentencePiece;
  bool uses_merges = false;  // SentencePiece that merges by rank instead of by score
  bool forces_bos = false;   // the first files of Gemma 4 wrongly say that it has no BOS

  // The normalizer, in the order of its steps.
  bool prepends = false;               // a ▁ before the text, and after each added token that is not itself normalized
  bool cleans_text = false;            // BERT's clean_text: drops control characters, and turns whitespace into spaces
  bool handles_chinese_chars = false;  // BERT's handle_chinese_chars: puts spaces around each CJK ideograph
  bool applies_nfc = false;
  bool strips_accents = false;
  bool lowercases = false;
  bool replaces_spaces = false;  // with ▁

  // Metaspace, which runs after all the added tokens are matched. Unlike `prepends`, it never doubles a ▁.
  PrependScheme scheme = PrependScheme::Never;
  bool splits_at_spaces = false;

  TokenizerSettings(const Metadata& metadata, const Vocabulary& vocabulary) {
    const auto model = metadata.require<std::string_view>("tokenizer.ggml.model");
    const auto pre = metadata.get<std::string_view>("tokenizer.ggml.pre", "");
    const bool is_gemma4 = model == "gemma4" || is_among(pre, kGemma4PreTokenizers);
    forces_bos = is_gemma4;
    uses_merges = is_gemma4 || (model == "gpt2" && is_among(pre, kMetaspacePreTokenizers));
    if (model == "bert") {
      algorithm = Algorithm::WordPiece;
    } else if (model == "t5") {
      algorithm = Algorithm::Unigram;
    } else if (model == "gpt2" && !uses_merges) {
      algorithm = Algorithm::ByteBpe;
    } else if (model != "llama" && model != "gemma4" && model != "gpt2") {
      fail(
          "the tokenizer '{}' is not supported; choose a model with SentencePiece ('llama'), BPE ('gpt2'), WordPiece "
          "('bert') or Unigram ('t5')",
          model);
    }
    read_normalizer(metadata, vocabulary);
    read_prefix(metadata);
  }

 private:
  void read_normalizer(const Metadata& metadata, const Vocabulary& vocabulary) {
    const bool is_bert = algorithm == Algorithm::WordPiece;
    cleans_text = metadata.get<bool>(vendor_tokenizer_key("normalizer.clean_text"), is_bert);
    handles_chinese_chars = metadata.get<bool>(vendor_tokenizer_key("normalizer.handle_chinese_chars"), is_bert);
    applies_nfc = metadata.get<bool>(kNfcKey, false);
    // Most files of BERT do not say whether the model is cased, but their vocabulary shows it.
    const bool is_uncased = is_bert && vocabulary.find("▁A") == kNoToken;
    lowercases = metadata.get<bool>("tokenizer.ggml.normalizer.lowercase", is_uncased);
    strips_accents = metadata.get<bool>("tokenizer.ggml.normalizer.strip_accents", is_bert && lowercases);
  }

  void read_prefix(const Metadata& metadata) {
    const std::optional<PrependScheme> named = named_scheme(metadata);
    if (algorithm != Algorithm::SentencePiece) {
      if (named.value_or(PrependScheme::Never) != PrependScheme::Never)
        fail("{} is supported only for SentencePiece's kind of vocabulary; choose another model", kPrependSchemeKey);
      return;
    }
    const std::optional<bool> adds_space = metadata.find<bool>("tokenizer.ggml.add_space_prefix");
    if (!named) {
      prepends = adds_space.value_or(!uses_merges);
      replaces_spaces = true;
      return;
    }
    scheme = *named;
    splits_at_spaces = metadata.get<bool>(vendor_tokenizer_key("metaspace.split"), false);
    prepends = metadata.get<bool>(vendor_tokenizer_key("normalizer.prepend"), false);
    replaces_spaces = metadata.get<bool>(vendor_tokenizer_key("normalizer.replace_spaces"), false);
    // add_space_prefix is from tokenizer_config.json, which overrides tokenizer.json.
    // llama.cpp ignores it if the vocabulary has merges.
    if (!adds_space || uses_merges) return;
    if (!*adds_space) {
      scheme = PrependScheme::Never;
      prepends = false;
    } else if (scheme == PrependScheme::Never && !prepends) {
      scheme = PrependScheme::Always;
    }
  }

  static std::optional<PrependScheme> named_scheme(const Metadata& metadata) {
    const std::optional<std::string_view> name = metadata.find<std::string_view>(kPrependSchemeKey);
    if (!name) return std::nullopt;
    if (name == "never") return PrependScheme::Never;
    if (name == "first") return PrependScheme::First;
    if (name == "always") return PrependScheme::Always;
    fail_damaged_tokenizer("{} is '{:.40}', not never, first or always", kPrependSchemeKey, *name);
  }
};

}  // namespace ix
