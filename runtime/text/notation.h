// The notations in which models write a tool call's arguments.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/text/utf8.h"

namespace ix {

enum class Notation {
  Json,
  Gemma,   // keys are unquoted and sorted, and a string is its raw text between two kGemmaQuote
  Python,  // the outermost object is keyword arguments in parentheses
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

// The token that stands inside every tag of DeepSeek's XML, as in <｜DSML｜invoke>.
inline constexpr std::string_view kDsmlToken = "｜DSML｜";

inline void order_keys(Notation notation, std::vector<std::string>& keys) {
  if (notation == Notation::Gemma) std::ranges::stable_sort(keys, {}, ascii_lowercase);
}

}  // namespace ix
