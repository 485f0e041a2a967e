// Finds out, by trial renderings, which keywords of a tool's JSON Schema a chat template shows.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/text_run.h"
#include "runtime/text/tools/definitions.h"

namespace ix {

// A template shows a keyword if two schemas that differ only in it give different prompts. That depends on where the
// keyword stands and on the type beside it, so each case is tried on first use and cached. It is thread-safe.
class SchemaProbe {
 public:
  // The prompt for a short chat with one tool that has these parameters; empty if the template fails.
  using Render = std::function<std::string(const Json& parameters)>;

  // The steps of a path from a tool's parameters to a schema within them.
  static constexpr char kToProperty = 'p', kToItems = 'i';

  // The keywords that templates know by name. Of the others they show all or none, so `pattern` stands for them.
  static constexpr std::string_view kKnownKeywords = "description enum default nullable required properties items";

  // To keep the cases few, only the type of `schema` counts, and whether it has an enum or properties.
  bool shows(const Render& render, std::string_view path, const Json& schema, std::string_view keyword) {
    const Json& type = json_member(schema, "type");
    Json plain = Json::object();
    if (type.is_string() && is_among(type.get<std::string>(), "string number integer boolean array object"))
      plain["type"] = type;
    if (schema.contains("enum")) plain["enum"] = Json::array({"a"});
    if (type == "object") plain["properties"] = Json::object();
    if (type == "object" && !json_member(schema, "properties").empty())
      plain["properties"][kLongName] = Json{{"type", "string"}};
    const std::string key = is_among(keyword, kKnownKeywords) ? std::string(keyword) : "pattern";
    return memoized(fmt::format("{} {} {}", path, key, json_text(plain)), [&] {
      const std::string first = render(nested_at(path, with_value(plain, key, false)));
      const std::string second = render(nested_at(path, with_value(plain, key, true)));
      return !first.empty() && !second.empty() && first != second;
    });
  }

  // Gemma 4's template takes a property with a keyword's name for that keyword, and leaves it out.
  bool hides_property_named(const Render& render, const std::string& name) {
    if (name != "type" && !is_among(name, kKnownKeywords)) return false;
    const auto shows_as = [&](const std::string& key) {
      const Json schema{{"type", "string"}, {"description", kLongName}};
      return render({{"type", "object"}, {"properties", {{key, schema}}}}).find(kLongName) != std::string::npos;
    };
    return memoized(name, [&] { return !shows_as(name) && shows_as(name + kTrustMark); });
  }

 private:
  // gpt-oss's template shows an array's items only up to 50 characters. A longer name makes that count as hidden.
  static constexpr const char* kLongName = "a_name_that_is_longer_than_any_limit_of_a_template_s";

  // Sets `keyword` to one of two values that differ.
  static Json with_value(Json schema, const std::string& keyword, bool is_second) {
    const std::string word = fmt::format("{}{}", kLongName, is_second ? "2" : "");
    if (keyword == "nullable") {
      schema[keyword] = is_second;
    } else if (keyword == "enum" || keyword == "required") {
      schema[keyword] = Json::array({word});
    } else if (keyword == "properties") {
      schema[keyword] = {{word, Json{{"type", "string"}}}};
    } else if (keyword == "items") {
      schema[keyword] = {{"type", is_second ? "boolean" : "string"}};
    } else {
      schema[keyword] = word;
    }
    return schema;
  }

  static Json nested_at(std::string_view path, Json schema) {
    for (; !path.empty(); path.remove_suffix(1)) {
      if (path.back() == kToItems) {
        schema = Json{{"type", "array"}, {"items", schema}};
      } else {
        schema = Json{{"type", "object"}, {"properties", {{kLongName, schema}}}};
      }
    }
    return schema;
  }

  bool memoized(const std::string& key, const std::function<bool()>& compute) {
    const std::scoped_lock lock(mutex_);
    auto known = cache_.find(key);
    if (known == cache_.end()) known = cache_.emplace(key, compute()).first;
    return known->second;
  }

  std::mutex mutex_;
  std::map<std::string, bool> cache_;
};

}  // namespace ix
