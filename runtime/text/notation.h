// How a model writes the values of JSON.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/text/utf8.h"

namespace ix {

// Gemma: keys are bare and in order, and a string is its raw text between two marks. Python: the outermost object is
// keyword arguments in parentheses.
enum class Notation { Json, Gemma, Python };

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

inline void order_keys(Notation notation, std::vector<std::string>& keys) {
  if (notation == Notation::Gemma) std::ranges::stable_sort(keys, {}, ascii_lowercase);
}

}  // namespace ix
