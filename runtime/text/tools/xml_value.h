// Converts the text of an XML parameter to JSON. Only the schema tells the number 1 from the string "1".
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/tools/definitions.h"
#include "runtime/text/tools/json_scanner.h"
#include "runtime/text/validation/pattern_matcher.h"

namespace ix {

class XmlValue {
 public:
  XmlValue() = default;
  XmlValue(const Json& parameters, const std::string& name) {
    for (const Json* branch : object_branches(parameters)) {
      const std::vector<const Json*> schemas = schemas_of_property(*branch, name);
      for (const Json* schema : schemas) types_.merge(schema_types(*schema, parameters));
      if (schemas.empty()) types_.merge(schema_types(json_member(*branch, "additionalProperties"), parameters));
    }
  }

  // For a tag that says whether its value is a string. That decides only what the schema leaves open.
  void declare_string(bool is_string) {
    if (is_string && (types_.empty() || types_.contains("string"))) types_ = {"string"};
    if (!is_string && types_.size() > 1) types_.erase("string");
  }

  // Returns the JSON that is ready. A value streams once it can only be a string, and is buffered until then.
  std::string push(std::string_view text) {
    if (streaming_) return json_escaped(text);
    buffer_ += text;
    const bool may_be_word = (types_.contains("null") || types_.contains("boolean")) && buffer_.size() <= kMaxWordBytes;
    streaming_ = types_.contains("string") && !may_be_word && !types_.contains("integer") &&
                 !types_.contains("array") && !types_.contains("object");
    return streaming_ ? '"' + json_escaped(buffer_) : "";
  }

  [[nodiscard]] std::string finish() const {
    if (streaming_) return "\"";
    const std::optional<std::string> json = JsonScanner::repair(buffer_);
    return json && allows(*json) ? *json : '"' + json_escaped(buffer_) + '"';
  }

 private:
  static constexpr size_t kMaxWordBytes = 5;  // "false"
  static constexpr int64_t kMaxPatternSteps = 100'000;

  // Which side of an `if` holds is not known before the call is complete, so both count.
  static std::vector<const Json*> object_branches(const Json& parameters) {
    std::vector<const Json*> branches = schema_branches(parameters, parameters);
    std::set<const Json*> seen(branches.begin(), branches.end());
    for (size_t done = 0; done < branches.size(); ++done)
      for (const char* side : {"then", "else"})
        for (const Json* branch : schema_branches(json_member(*branches[done], side), parameters))
          if (seen.insert(branch).second) branches.push_back(branch);
    return branches;
  }

  static std::vector<const Json*> schemas_of_property(const Json& object, const std::string& name) {
    if (const Json& declared = json_member(json_member(object, "properties"), name); !declared.is_null())
      return {&declared};
    std::vector<const Json*> schemas;
    validation::PatternMatcher::Budget budget{.steps = kMaxPatternSteps, .derivatives = {}};
    try {
      for (const auto& each : json_member(object, "patternProperties").items())
        if (validation::PatternMatcher(each.key()).is_found_in(name, budget)) schemas.push_back(&each.value());
    } catch (const Error&) {
      return schemas;  // a pattern that cannot be matched says nothing of the type
    }
    return schemas;
  }

  [[nodiscard]] bool allows(const std::string& json) const {
    if (json[0] == '"') return !types_.empty() && !types_.contains("string");  // else the quotes are part of the text
    if (!types_.contains("string")) return true;
    if (json[0] == '{') return types_.contains("object");
    return types_.contains(json[0] == '[' ? "array" : schema_type(Json::parse(json)));
  }

  std::set<std::string> types_;
  std::string buffer_;
  bool streaming_ = false;
};

}  // namespace ix
