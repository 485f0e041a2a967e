// The pre-tokenizer: regular expressions that split text into the words that byte-level BPE encodes one by one. The
// splits are those of llama.cpp.
#pragma once

#include <array>
#include <cassert>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/text/regex.h"

namespace ix {

// What else a pre-tokenizer's name implies, unless the file has a key for it.
enum PreTokenizerFlag : unsigned {
  kIgnoreMerges = 1,      // a word that is in the vocabulary is one token, whatever the merges say
  kAddBos = 2,            // BOS goes before a text
  kUnescapeBrackets = 4,  // a zero-width non-joiner after < or [ is dropped
};

struct PreTokenizerSpec {
  std::string_view names;  // values of tokenizer.ggml.pre, separated by spaces
  // A Sequence of Split steps with the behaviour "isolated": each splits the pieces that the one before left.
  // None matches the empty string or backtracks into a repeated group, which keeps the time linear and the stack flat.
  std::array<std::string_view, 6> patterns;
  unsigned flags = 0;
};

// These names split no words: their vocabularies are of SentencePiece's kind, with BPE merges.
inline constexpr std::string_view kGemma4PreTokenizers = "gemma4 granite-embed-multi-311m";
inline constexpr std::string_view kMetaspacePreTokenizers = "sarvam-moe domyn-small";

// Macros for the patterns below, expanded from top to bottom.
// clang-format off
inline constexpr std::pair<std::string_view, std::string_view> kPatternParts[] = {
    {"<gpt2>",        R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|[\s]+(?![^\s])|[\s]+)"},
    // llama.cpp tells the cases apart only in ASCII, and in <any word> not at all.
    {"<cased word>",  R"((?:<lead>[^<no letter>a-z]*[^<no letter>A-Z]+|<lead>[^<no letter>a-z]+))"},
    {"<no letter>",   R"(\p{N}\p{P}\p{S}\p{Z}\p{C})"},
    {"<any word>",    R"(<lead>[\p{L}\p{M}]+<contraction>?)"},
    {"<symbol word>", R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"},
    // The next group of a number that is split into threes from its end. Only the first group looks ahead to that end.
    {"<thousands>",   R"((?:(?<!\p{N})\p{N}{1,2}(?=(?:\p{N}{3})*+(?!\p{N}))|\p{N}{3}))"},
    {"<odd digits>",  R"((?:(?<![0-9])[0-9]{1,2}(?=(?:[0-9]{3})*+(?![0-9]))))"},
    {"<kana han>",    R"([\x{3040}-\x{30ff}\x{4e00}-\x{9fa5}]+)"},
    {"<bloom>",       R"( ?[^(\s|.,!?…。，、।۔،)]+)"},
    {"<word>",        R"(<contraction>|<lead>\p{L}+)"},
    {"<contraction>", R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])))"},
    {"<lead>",        R"([^\r\n\p{L}\p{N}]?)"},
    {"<punct>",       R"( ?[^\s\p{L}\p{N}]+)"},
    {"<spaces>",      R"([\s]*[\r\n]|[\s]+(?![^\s])|[\s]+)"},
    {"<not latin>",   R"([^\s\x00-\x{7ff}\x{9fa6}-\x{abff}\x{e000}-\x{10ffff}]+)"},
    // Letters that have a case, less those that DeepSeek's list of them leaves out.
    {"<cased>",       R"([^\P{L&}\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c88}\x{2d00}-\x{2d2d}\x{a790}-\x{ab68})"
                      R"(\x{10570}-\x{105bc}\x{16e40}-\x{1dfff}])"},
    {"<han>",         R"(\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff})"
                      R"(\x{20000}-\x{2a6df}\x{2a700}-\x{2ebef}\x{2f800}-\x{2fa1f})"},
    {R"(\s)",         R"(\t-\r\x{85}\p{Z})"},  // only in brackets; PCRE2's own \s wrongly has U+180E
};

inline constexpr PreTokenizerSpec kPreTokenizers[] = {
    {"default", {R"([\p{P}$+<=>^~|]+)", "<gpt2>", R"(\p{N}+)", "[0-9]{3}"}},
    {"falcon", {R"([\p{P}$+<=>^~|`]+)", "<gpt2>", "[0-9]{3}"}},
    {"gpt-2 phi-2 mpt olmo jais exaone4 gigachat mellum trillion granite-docling a.x-4.0 modern-bert roberta-bpe "
     "jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code", {"<gpt2>"}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2", {R"(\p{N})", "<gpt2>"}},
    {"chameleon", {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", R"(\p{N})",
                   R"([\p{P}!-/:-@\[-`{-~])", "<gpt2>"}, kAddBos},
    {"llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano",
     {R"(<word>|\p{N}{1,3}|<punct>[\r\n]*|<spaces>)"}, kIgnoreMerges | kAddBos},
    {"dbrx smaug-bpe chatglm-bpe", {R"(<word>|\p{N}{1,3}|<punct>[\r\n]*|<spaces>)"}},
    {"glm4 glm5", {R"(<word>|\p{N}{1,3}|<punct>[\r\n]*|<spaces>)"}, kIgnoreMerges},
    {"minicpm5", {R"(\p{N}{1,3})", R"(<word>|\p{N}+|<punct>[\r\n]*|<spaces>)"}, kIgnoreMerges},
    {"k2-horizon",
     {R"((?i:'(?:[stmd]|re|ve|ll))|<lead>[\p{L}\p{M}\x{200c}\x{200d}]+|\p{N}{1,3}|<punct>[\r\n]*|<spaces>)"}},
    // A run of whitespace is searched for a line break only from its start.
    {"jais-2", {R"(<word>|\p{N}{1,3}|<punct>[\r\n]*|(?<![\t\x0b\f\x{85}\p{Z}])[\s]*[\r\n]|)"
                R"((?:[\s]{512}|[\s]{256}|[\s]{128}|[\s]{64}|[\s]{32}|[\s]{16}|[\s]{8}|[\s]{4}|[\s]{1,2})(?![^\s])|[\s])"}},
    {"qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez kormo solar-open grok-2 bailingmoe bailingmoe2 llada-moe "
     "f2llmv2 domyn-edge", {R"(<word>|\p{N}|<punct>[\r\n]*|<spaces>)"}},
    {"laguna", {R"(\n+)", R"(<word>|\p{N}|<punct>[\r\n]*|<spaces>)"}},
    {"ufakzeka", {R"(<lead>\p{L}+|\p{N}|<punct>[\r\n]*|<spaces>)"}},
    {"qwen35", {R"(<contraction>|<lead>[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|<spaces>)"}},
    {"seed-coder", {R"(<word>|\p{N}|<punct>|<spaces>)"}},
    {"exaone-moe", {R"(<contraction>|<lead>\p{L}(?:[\p{L}\p{M}]++| (?=\p{L}))*+|\p{N}|<punct>[\r\n/]?|<spaces>)"}},
    {"tekken pixtral", {R"(<cased word>|\p{N}|<punct>[\r\n/]*|<spaces>)"}, kIgnoreMerges | kAddBos},
    {"nemotron-3.5-embed", {R"(<cased word>|\p{N}|<punct>[\r\n/]*|<spaces>)"},
     kIgnoreMerges | kAddBos | kUnescapeBrackets},
    {"tekken-num3", {R"(<cased word>|<thousands>|<punct>[\r\n/]*|<spaces>)"}, kIgnoreMerges | kAddBos},
    {"gpt-4o llama4 minimax-m2 kanana2 talkie", {R"(<cased word><contraction>?|\p{N}{1,3}|<punct>[\r\n/]*|<spaces>)"}},
    {"inkling2 granite-embed-multi-97m",
     {R"(<cased word><contraction>?|\p{N}{1,3}|<punct>[\r\n/]*|<spaces>)"}, kIgnoreMerges},
    {"tiny_aya cohere2moe", {R"(\P{N}*+(?:<thousands>|\z))", R"(<any word>|\p{N}{1,3}|<punct>[\r\n/]*|<spaces>)"}},
    {"youtu", {R"([\x{ac00}-\x{d7a3}\x{3131}-\x{318e}]+|[！…“”‘’—：；，\x{3001}-\x{303f}\x{fe30}-\x{fe4f}]+|)"
               R"([\x{3105}-\x{312f}]+|<kana han>)", R"(<any word>|\p{N}|<punct>[\r\n/]*|<spaces>)"}, kIgnoreMerges},
    {"flint", {R"(\p{N}{1,3})", "<kana han>", R"(<any word>| ?[\p{P}\p{S}]+[\r\n]*|<spaces>)"}},
    {"bloom poro-chat gpt3-finnish", {"<bloom>"}},
    {"viking", {"<bloom>", R"(\p{N})"}},
    {"superbpe", {R"(\p{N}+)", "(?:<odd digits>|[0-9]{3})?(?:[^0-9]++<odd digits>?)*+"}},
    {"zonos3", {R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?![^\s]))"}},
    {"kimi-k2", {R"([<han>]+|<lead>[^\P{L}<han>]+<contraction>?|\p{N}{1,3}|<punct>[\r\n]*|<spaces>)"}},
    {"deepseek-coder", {R"([\r\n])", R"([\s]?\p{L}+)", R"([\s]?\p{P}+)", "<not latin>", R"(\p{N})"}},
    {"deepseek-llm", {R"([\r\n])", R"([\s]?<cased>+)", R"([\s]?[!-/:-~！-／：-～‘-‟、。]+)", R"((?<![\s])[\s]+\z)",
                      "<not latin>", R"(\p{N}+)"}},
    {"deepseek-v3 hunyuan-dense joyai-llm hy_v4",
     {R"(\p{N}{1,3})", "<kana han>", R"(<symbol word>| ?[\p{P}\p{S}]+[\r\n]*|<spaces>)"}},
    {"spark2_5",
     {R"(\p{N}{1,3})", "<kana han>", R"(<symbol word>| ?[\p{P}\p{S}]+|[\r\n]|[\s]+(?![^\s])|[\s]+)", R"(\p{N})"}},
    {"afmoe", {R"(\P{N}*+(?:<thousands>|\z))",
               R"([\x{e40}-\x{eff}\x{1000}-\x{109f}\x{1100}-\x{11ff}\x{1780}-\x{17ff}\x{2f00}-\x{2fdf}\x{3040}-\x{30ff})"
               R"(\x{3400}-\x{4dbf}\x{4e00}-\x{d7ff}\x{e000}-\x{faff}\x{ff65}-\x{ff9f}]+)",
               R"(<symbol word>| ?[\p{P}\p{S}]+[\r\n]*|<spaces>)"}},
};
// clang-format on

class PreTokenizer {
 public:
  // `adds_prefix_space` is the option of the ByteLevel step, which comes last. GPT-2's pattern is that step's own, so
  // the space goes before each piece that reaches this pattern, or else before each word.
  explicit PreTokenizer(std::string_view name, bool adds_prefix_space = false) : spec_(find_spec(name)) {
    for (const std::string_view pattern : spec_->patterns)
      if (!pattern.empty()) stages_.emplace_back(expand(std::string(pattern)));
    assert(!stages_.empty());
    const size_t last = stages_.size() - 1;
    if (adds_prefix_space) prefixed_stage_ = spec_->patterns[last] == "<gpt2>" ? last : last + 1;
  }

  [[nodiscard]] bool has(PreTokenizerFlag flag) const { return (spec_->flags & flag) != 0; }

  // Calls `use` with each word of `text`, which is valid UTF-8.
  template <class Use>
  void split(std::string_view text, Use&& use) const {
    Regex::Matcher matcher;
    split_from(0, text, matcher, use);
  }

 private:
  static const PreTokenizerSpec* find_spec(std::string_view name) {
    for (const PreTokenizerSpec& spec : kPreTokenizers)
      if (is_among(name, spec.names)) return &spec;
    fail("the pre-tokenizer '{}' is not supported; choose a model with one that docs/tokenizers.md lists", name);
  }

  static std::string expand(std::string pattern) {
    for (const auto& [name, text] : kPatternParts) pattern = replaced(pattern, name, text);
    return pattern;
  }

  template <class Use>
  void split_from(size_t stage, std::string_view text, Regex::Matcher& matcher, Use& use) const {
    if (text.empty()) return;
    if (stage == prefixed_stage_ && !text.starts_with(' '))
      return split_from(stage, std::string(" ").append(text), matcher, use);
    if (stage == stages_.size()) return use(text);
    for (size_t at = 0; at < text.size();) {
      const std::string_view match = matcher.find(stages_[stage], text, at);
      const size_t start = match.data() - text.data();
      split_from(stage + 1, text.substr(at, start - at), matcher, use);
      split_from(stage + 1, match, matcher, use);
      at = start + match.size();
    }
  }

  const PreTokenizerSpec* spec_;
  std::vector<Regex> stages_;
  std::optional<size_t> prefixed_stage_;  // the stage whose input gets a leading space
};

}  // namespace ix
