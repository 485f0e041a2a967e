// The fields of a JSON row as a template names them: by a key, or by a path such as user.text or messages.0.content.
#pragma once

#include <optional>

#include "runtime/batch/prompt_template.h"
#include "runtime/batch/workbook/workbook.h"
#include "runtime/text/json.h"

namespace ix {

// A name is split and folded once, since every row is searched for it.
class FieldPath {
 public:
  explicit FieldPath(const std::string& name) {
    for (size_t start = 0; start <= name.size();) {
      const size_t end = std::min(name.find('.', start), name.size());
      steps_.push_back({Key(name.substr(0, end)), Key(name.substr(start, end - start))});
      start = end + 1;
    }
  }

  [[nodiscard]] const std::string& name() const { return steps_.back().whole.exact; }

  // Null if the row has no such field. A key may have dots itself, and the longest one wins.
  [[nodiscard]] const Json* find_in(const Json& row) const {
    for (size_t first = steps_.size(); first > 0; --first) {
      const Json* value = steps_[first - 1].whole.find_in(row);
      if (value == nullptr) continue;
      for (size_t i = first; i < steps_.size() && value != nullptr; ++i) value = steps_[i].last.find_in(*value);
      return value;
    }
    return nullptr;
  }

 private:
  struct Key {
    std::string exact, folded;
    std::optional<uint32_t> index;

    explicit Key(const std::string& name) : exact(name), folded(column_key(name)), index(whole_number_in(name)) {}

    [[nodiscard]] const Json* find_in(const Json& value) const {
      if (value.is_array()) return index && *index < value.size() ? &value[*index] : nullptr;
      if (!value.is_object()) return nullptr;
      if (const auto found = value.find(exact); found != value.end()) return &*found;
      for (auto item = value.begin(); item != value.end(); ++item)
        if (column_key(item.key()) == folded) return &item.value();
      return nullptr;
    }
  };

  // The name up to a dot, and the part of that after the dot before.
  struct Step {
    Key whole, last;
  };

  std::vector<Step> steps_;
};

// Adds the paths of the texts and numbers in `value`, which is at `path`. An array's first element stands for all.
inline void add_field_paths(const Json& value, const std::string& path, std::vector<std::string>& paths) {
  constexpr size_t kMaxPaths = 100;  // more than a message shows
  if (paths.size() >= kMaxPaths) return;
  if (value.is_object()) {
    for (const auto& item : value.items())
      add_field_paths(item.value(), path.empty() ? item.key() : path + "." + item.key(), paths);
  } else if (value.is_array() && !value.empty()) {
    add_field_paths(value[0], path + ".0", paths);
  } else if (std::ranges::count(paths, path) == 0) {
    paths.push_back(path);
  }
}

// Whether an object looks like {"data": [...]}, in which an API wraps its rows.
inline bool wraps_rows(const Json& object) {
  return std::any_of(object.begin(), object.end(), [&](const Json& value) {
    return value.is_array() && !value.empty() && (value[0].is_object() || object.size() == 1);
  });
}

}  // namespace ix
