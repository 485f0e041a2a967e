// Cuts text into the words that byte-level BPE encodes one by one. The cuts are llama.cpp's.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/text/regex.h"

namespace ix {

struct PreTokenizerSpec {
  std::string_view names;  // values of tokenizer.ggml.pre, between spaces
  // Each pattern cuts the pieces that the one before left; what lies between two matches is a piece too.
  // None matches the empty string or repeats a group, which keeps the time linear and the stack flat.
  std::array<std::string_view, 6> patterns;
  bool whole_words = false;  // a word that is a token stays one, whatever the merges say
  bool adds_bos = false;     // unless the file says otherwise
};

// Replaced in the patterns, top to bottom.
// clang-format off
inline constexpr std::pair<std::string_view, std::string_view> kPatternParts[] = {
    {"<gpt2>",        R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|[\s]+(?![^\s])|[\s]+)"},
    {"<cased word>",  R"(<lead>(?:[^\P{L}a-z]*[^\P{L}A-Z]+|[^\P{L}a-z]+))"},
    {"<word>",        R"(<contraction>|<lead>\p{L}+)"},
    {"<contraction>", R"((?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])))"},
    {"<lead>",        R"([^\r\n\p{L}\p{N}]?)"},
    {"<signs>",       R"( ?[^\s\p{L}\p{N}]+)"},
    {"<blanks>",      R"([\s]*[\r\n]|[\s]+(?![^\s])|[\s]+)"},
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
    {"gpt-2 phi-2 mpt olmo jais exaone4 gigachat mellum trillion granite-docling a.x-4.0", {"<gpt2>"}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b", {R"(\p{N})", "<gpt2>"}},
    {"llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral midm-2.0 lfm2",
     {R"(<word>|\p{N}{1,3}|<signs>[\r\n]*|<blanks>)"}, true, true},
    {"dbrx smaug-bpe glm4 chatglm-bpe", {R"(<word>|\p{N}{1,3}|<signs>[\r\n]*|<blanks>)"}},
    {"qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez kormo solar-open grok-2 bailingmoe bailingmoe2 llada-moe",
     {R"(<word>|\p{N}|<signs>[\r\n]*|<blanks>)"}},
    {"qwen35", {R"(<contraction>|<lead>[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|<blanks>)"}},
    {"seed-coder", {R"(<word>|\p{N}|<signs>|<blanks>)"}},
    {"tekken", {R"(<cased word>|\p{N}|<signs>[\r\n/]*|<blanks>)"}, true, true},
    {"gpt-4o llama4 minimax-m2 kanana2", {R"(<cased word><contraction>?|\p{N}{1,3}|<signs>[\r\n/]*|<blanks>)"}},
    {"kimi-k2", {R"([<han>]+|<lead>[^\P{L}<han>]+<contraction>?|\p{N}{1,3}|<signs>[\r\n]*|<blanks>)"}},
    {"deepseek-coder", {R"([\r\n])", R"([\s]?\p{L}+)", R"([\s]?\p{P}+)", "<not latin>", R"(\p{N})"}},
    {"deepseek-llm", {R"([\r\n])", R"([\s]?<cased>+)", R"([\s]?[!-/:-~！-／：-～‘-‟、。]+)", R"((?<![\s])[\s]+\z)",
                      "<not latin>", R"(\p{N}+)"}},
    {"deepseek-v3 hunyuan-dense joyai-llm",
     {R"(\p{N}{1,3})", R"([\x{3040}-\x{30ff}\x{4e00}-\x{9fa5}]+)",
      R"([!-/:-@\[-`{-~][A-Za-z]+|(?:[^\r\n\p{L}\p{P}\p{S}]|~)?[\p{L}\p{M}]+|)"
      R"( ?[^~\p{L}\p{M}\p{N}\p{Z}\p{C}]+[\r\n]*|<blanks>)"}},  // to llama.cpp, ~ is no symbol
};
// clang-format on

class PreTokenizer {
 public:
  explicit PreTokenizer(std::string_view name) : spec_(find_spec(name)) {
    for (const std::string_view pattern : spec_->patterns)
      if (!pattern.empty()) stages_.emplace_back(expand(std::string(pattern)));
  }

  [[nodiscard]] const PreTokenizerSpec& spec() const { return *spec_; }

  // Calls `use` with each word of `text`, which is valid UTF-8.
  template <class Use>
  void split(std::string_view text, Use&& use) const {
    Regex::Matcher matcher;
    split_from(0, text, matcher, use);
  }

 private:
  static const PreTokenizerSpec* find_spec(std::string_view name) {
    for (const PreTokenizerSpec& spec : kPreTokenizers)
      if (fmt::format(" {} ", spec.names).find(fmt::format(" {} ", name)) != std::string::npos) return &spec;
    fail("the pre-tokenizer '{}' is not supported; choose a model with one that docs/tokenizers.md lists", name);
  }

  static std::string expand(std::string pattern) {
    for (const auto& [name, text] : kPatternParts) pattern = replaced(pattern, name, text);
    return pattern;
  }

  template <class Use>
  void split_from(size_t stage, std::string_view text, Regex::Matcher& matcher, Use& use) const {
    if (text.empty()) return;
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
};

}  // namespace ix
