// The INI format of llama-server's presets: sections of `key = value`. A comment starts with ; or #.
#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "core/strings.h"

namespace ix {

struct IniSection {
  struct Setting {
    std::string key, value;
  };

  std::string name;  // empty for what comes before the first heading
  std::vector<Setting> settings = {};
};

// A value may have these marks within it, as in `samplers = top_k;temperature`, so there a comment follows a blank.
inline std::string without_ini_comment(std::string_view line) {
  for (size_t at = line.find_first_of(";#"); at != std::string_view::npos; at = line.find_first_of(";#", at + 1))
    if (at == 0 || kBlanks.find(line[at - 1]) != std::string_view::npos)
      return trimmed(std::string(line.substr(0, at)));
  return trimmed(std::string(line));
}

// What follows the = of a line. Within quotes there is no comment.
inline std::string ini_value(std::string_view rest) {
  const size_t open = rest.find_first_not_of(kBlanks);
  const size_t close =
      open != std::string_view::npos && rest[open] == '"' ? rest.find('"', open + 1) : std::string_view::npos;
  if (close == std::string_view::npos || !without_ini_comment(rest.substr(close + 1)).empty())
    return without_ini_comment(rest);
  return std::string(rest.substr(open + 1, close - open - 1));
}

// `path` is for messages. A heading that comes again goes on with its section.
inline std::vector<IniSection> parse_ini(std::string_view text, const std::string& path) {
  constexpr size_t kMaxSections = 1024;
  std::vector<IniSection> sections = {{""}};
  size_t current = 0;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view whole_line = text.substr(0, end);
    const std::string line = without_ini_comment(whole_line);
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty()) continue;
    if (line.starts_with('[') && line.ends_with(']')) {
      const std::string name = trimmed(line.substr(1, line.size() - 2));
      if (name.empty()) fail("line {} of {} is a heading without a name; give it a model's", number, path);
      current = std::ranges::find(sections, name, &IniSection::name) - sections.begin();
      if (current == sections.size()) sections.push_back({name});
      if (sections.size() > kMaxSections + 1) fail("{} has more than {} sections; keep fewer", path, kMaxSections);
      continue;
    }
    const size_t equals = line.find('=');
    if (equals == std::string::npos || equals == 0)
      fail("line {} of {} is neither [NAME] nor KEY = VALUE; correct it", number, path);
    sections[current].settings.push_back(
        {trimmed(line.substr(0, equals)), ini_value(whole_line.substr(whole_line.find('=') + 1))});
  }
  return sections;
}

}  // namespace ix
