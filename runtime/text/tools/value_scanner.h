// Scans a tool call's arguments, or another of its values, in whichever notation the model uses.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "runtime/text/tools/python_scanner.h"

namespace ix {

class ValueScanner {
 public:
  explicit ValueScanner(Notation notation) : scanner_(JsonScanner(notation)) {
    if (notation == Notation::Python) scanner_.emplace<PythonScanner>();
  }

  // As JsonScanner::push.
  size_t push(std::string_view text, std::string& out) {
    return std::visit([&](auto& scanner) { return scanner.push(text, out); }, scanner_);
  }

  [[nodiscard]] JsonScanner::Status status() const {
    return std::visit([](const auto& scanner) { return scanner.status(); }, scanner_);
  }

 private:
  std::variant<JsonScanner, PythonScanner> scanner_;
};

// Some models give their arguments as JSON inside a string, or as null.
inline std::string unwrap_arguments(const std::string& json) {
  if (json == "null" || json == "\"\"") return "{}";
  return json.starts_with('"') ? JsonScanner::repair(parse_json(json).get<std::string>()).value_or(json) : json;
}

}  // namespace ix
