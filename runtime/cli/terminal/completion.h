// What Tab does with the candidates for a word, and those for a path.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "runtime/cli/terminal/controls.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/line_input.h"
#include "runtime/text/utf8.h"

namespace ix {

// As a shell does: it adds what all that fit have in common, and lists them if that is nothing.
inline Completion complete_word(std::string_view word, std::vector<std::string> candidates) {
  std::erase_if(candidates, [&](const std::string& candidate) {
    return !candidate.starts_with(word) || without_controls(replace_invalid_bytes(candidate), "") != candidate;
  });
  if (candidates.empty()) return {};
  std::ranges::sort(candidates);
  const std::string& first = candidates.front();
  size_t common = std::ranges::mismatch(first, candidates.back()).in1 - first.begin();
  while (common > word.size() && is_continuation_byte(first[common])) --common;
  if (common > word.size() || candidates.size() == 1) return {first.substr(word.size(), common - word.size()), ""};
  return {"", fmt::to_string(fmt::join(candidates, "  "))};
}

// The entries of the folder that `start` is in, spelt as it is.
inline std::vector<std::string> paths_beside(const std::string& start) {
  const std::string folder = start.substr(0, start.rfind('/') + 1);
  const bool wants_hidden = start[folder.size()] == '.';
  std::vector<std::string> paths;
  std::error_code unreadable;
  if (below_home(folder) && !has_home_folder()) return paths;
  for (const auto& entry : std::filesystem::directory_iterator(expanded_path(folder + "."), unreadable)) {
    const std::string name = entry.path().filename().string();
    if (wants_hidden || !name.starts_with('.'))
      paths.push_back(folder + name + (entry.is_directory(unreadable) ? "/" : ""));
  }
  return paths;
}

}  // namespace ix
