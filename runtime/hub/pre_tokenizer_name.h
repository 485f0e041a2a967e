// GGUF names a pre-tokenizer where tokenizer.json describes it. This finds the name from the description.
#pragma once

#include <string>
#include <string_view>

#include "core/json_file.h"

namespace ix {

struct KnownPreTokenizer {
  std::string_view name;
  bool ignores_merges;     // a word that is in the vocabulary is taken whole
  std::string_view steps;  // a line each: a Split's pattern, or another step's name
};

// clang-format off
inline constexpr std::string_view kLlama3Steps =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n";

inline constexpr KnownPreTokenizer kKnownPreTokenizers[] = {
    {"gpt-2",     false, "ByteLevel\n"},
    {"smollm",    false, "Digits\nByteLevel\n"},
    {"llama-bpe", true,  kLlama3Steps},
    {"smaug-bpe", false, kLlama3Steps},
    {"qwen2",     false, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
    {"tekken",    true,  R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                         R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                         R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
};
// clang-format on

// The steps of a pre-tokenizer or a normalizer, in the form of the table above.
inline std::string describe_steps(const JsonFile::Node& step) {
  const auto field = [&](const char* key) -> const JsonFile::Node& { return JsonFile::member(step, key); };
  const JsonFile::Node& type = field("type");
  std::string steps;
  if (step.is_null() || type == "Sequence") {
    for (const char* list : {"pretokenizers", "normalizers"})
      for (const auto& inner : field(list)) steps += describe_steps(inner);
    return steps;
  }
  if (type == "ByteLevel" && field("add_prefix_space") != true) return field("use_regex") == false ? "" : "ByteLevel\n";
  if (type == "Digits" && field("individual_digits") == true) return "Digits\n";
  if (type == "NFC") return "NFC\n";
  const JsonFile::Node& pattern = JsonFile::member(field("pattern"), "Regex");
  const bool keeps_matches = field("behavior") == (field("invert") == true ? "Removed" : "Isolated");
  if (type == "Split" && keeps_matches && pattern.is_string()) return pattern.get<std::string>() + "\n";
  return "unknown\n";
}

inline std::string_view pre_tokenizer_name(const JsonFile& tokenizer) {
  const std::string steps = describe_steps(tokenizer["pre_tokenizer"]);
  const std::string normalizer = describe_steps(tokenizer["normalizer"]);
  const bool ignores_merges = tokenizer.find<bool>(tokenizer["model"], "ignore_merges").value_or(false);
  if (normalizer.empty() || normalizer == "NFC\n")
    for (const KnownPreTokenizer& known : kKnownPreTokenizers)
      if (known.steps == steps && known.ignores_merges == ignores_merges) return known.name;
  fail("{} has an unknown pre-tokenizer or normalizer; use a GGUF file of this model", tokenizer.name());
}

}  // namespace ix
