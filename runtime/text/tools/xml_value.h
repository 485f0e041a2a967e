// Turns the text of an XML parameter into JSON. Only the schema tells the number 1 from the string "1".
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "runtime/text/tools/definitions.h"
#include "runtime/text/tools/json_scanner.h"

namespace ix {

class XmlValue {
 public:
  XmlValue() = default;
  XmlValue(const Json& parameters, const std::string& name) {
    for (const Json* branch : schema_branches(parameters, parameters)) {
      const Json& declared = json_member(json_member(*branch, "properties"), name);
      types_.merge(
          schema_types(declared.is_null() ? json_member(*branch, "additionalProperties") : declared, parameters));
    }
  }

  // The JSON that is certain so far. A string streams; anything else waits, since it may yet turn out to be one.
  std::string push(std::string_view text) {
    if (streaming_) return json_escaped(text);
    held_ += text;
    const bool may_be_word = (types_.contains("null") || types_.contains("boolean")) && held_.size() <= kLongestWord;
    streaming_ = types_.contains("string") && !may_be_word && !types_.contains("integer") &&
                 !types_.contains("array") && !types_.contains("object");
    return streaming_ ? '"' + json_escaped(held_) : "";
  }

  [[nodiscard]] std::string finish() const {
    if (streaming_) return "\"";
    const std::optional<std::string> json = JsonScanner::mend(held_);
    return json && allows(*json) ? *json : '"' + json_escaped(held_) + '"';
  }

 private:
  static constexpr size_t kLongestWord = 5;  // false

  [[nodiscard]] bool allows(const std::string& json) const {
    if (json[0] == '"') return !types_.empty() && !types_.contains("string");  // else the quotes are part of the text
    if (!types_.contains("string")) return true;
    return types_.contains(json[0] == '{' ? "object" : json[0] == '[' ? "array" : schema_type(Json::parse(json)));
  }

  std::set<std::string> types_;
  std::string held_;
  bool streaming_ = false;
};

}  // namespace ix
