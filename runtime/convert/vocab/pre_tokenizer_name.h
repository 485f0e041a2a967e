// Finds tokenizer.ggml.pre, GGUF's name for a pre-tokenizer. convert_hf_to_gguf.py goes by a hash of the tokens of a
// test text; this compares the steps that tokenizer.json lists.
#pragma once

#include <string>
#include <string_view>

#include "core/json_file.h"

namespace ix {

struct KnownPreTokenizer {
  std::string_view name;
  bool ignores_merges;     // BPE's ignore_merges: a word that is in the vocabulary is one token
  std::string_view steps;  // one a line: a Split's regex, or another step's type. One … matches any text

  [[nodiscard]] bool matches(std::string_view description) const {
    constexpr std::string_view kGap = "…";
    const size_t gap = steps.find(kGap);
    if (gap == std::string_view::npos) return description == steps;
    return description.starts_with(steps.substr(0, gap)) && description.ends_with(steps.substr(gap + kGap.size()));
  }
};

// clang-format off
inline constexpr std::string_view kLlama3Steps =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n";
inline constexpr std::string_view kGpt4oSteps =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n";

inline constexpr KnownPreTokenizer kKnownPreTokenizers[] = {
    {"gpt-2",     false, "ByteLevel\n"},
    {"smollm",    false, "Digits\nByteLevel\n"},
    {"llama-bpe", true,  kLlama3Steps},
    {"smaug-bpe", false, kLlama3Steps},
    {"qwen2",     false, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
    {"minicpm5",  true,  "\\p{N}{1,3}\n"
                         R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
    {"qwen35",    false, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
    {"tekken",    true,  R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                         R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                         R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)" "\n"},
    {"gpt-4o",     true,  kGpt4oSteps},
    {"minimax-m2", false, kGpt4oSteps},
    // DeepSeek's patterns hold line breaks, not escapes for them.
    {"deepseek-v3", false, "\\p{N}{1,3}\n[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+\n"
                           R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
                           "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+\n"},
    {"deepseek-llm", false, "[\r\n]\n\\s?[A-Za-z\u00b5…\U0001e900-\U0001e943]+\n"
                            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+\n\\s+$\n"
                            "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+\nDigits\n"},
};
// clang-format on

// One step of a pre-tokenizer, in the form of the table above.
inline std::string describe_step(const JsonFile::Node& step) {
  const auto field = [&](const char* key) -> const JsonFile::Node& { return JsonFile::member(step, key); };
  const JsonFile::Node& type = field("type");
  if (type == "ByteLevel") return field("use_regex") == false ? "" : "ByteLevel\n";
  if (type == "Digits" && field("individual_digits") == true) return "Digits\n";
  const JsonFile::Node& pattern = JsonFile::member(field("pattern"), "Regex");
  const bool keeps_matches = field("behavior") == (field("invert") == true ? "Removed" : "Isolated");
  if (type == "Split" && keeps_matches && pattern.is_string()) return pattern.get<std::string>() + "\n";
  return "unknown\n";
}

// Prefers a row that also agrees on ignore_merges, because other programs infer that from the name.
// Null if no row has the steps.
inline const KnownPreTokenizer* find_pre_tokenizer(std::string_view steps, bool ignores_merges) {
  const KnownPreTokenizer* found = nullptr;
  for (const KnownPreTokenizer& known : kKnownPreTokenizers)
    if (known.matches(steps) && (found == nullptr || known.ignores_merges == ignores_merges)) found = &known;
  return found;
}

}  // namespace ix
