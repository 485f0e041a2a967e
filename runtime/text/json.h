// JSON as messages, tools and template variables come in.
#pragma once

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace ix {

using Json = nlohmann::ordered_json;  // templates print keys in the order in which they were given

// Takes the parser's events. The library's own builder searches an ordered object for each new key, and copies all of
// its values whenever it grows.
class JsonBuilder {
 public:
  explicit JsonBuilder(std::string_view text) : text_(text) {}

  Json result;

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(Json::number_float_t value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return add(nullptr); }  // JSON text has none

  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  // A repeated key keeps its first place and takes its last value.
  bool key(std::string& name) {
    Open& object = open_.back();
    object.next = object.places.try_emplace(name, object.values.size()).first->second;
    if (object.places.size() > kMostKeys) fail("an object in it has more than {} keys", kMostKeys);
    return true;
  }

  bool end_array() { return close(std::move(open_.back().values)); }

  bool end_object() {
    Open& object = open_.back();
    std::vector<const std::string*> names(object.values.size());
    for (const auto& [name, place] : object.places) names[place] = &name;
    Json::object_t members;
    members.reserve(names.size());
    for (size_t i = 0; i < names.size(); ++i) members.emplace_back(*names[i], std::move(object.values[i]));
    return close(std::move(members));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) const {
    constexpr int kNumberOverflow = 406;
    if (error.id == kNumberOverflow) fail("a number in it is too large");
    fail("line {} is not valid JSON in UTF-8", 1 + std::ranges::count(text_.substr(0, position - 1), '\n'));
  }

 private:
  static constexpr size_t kMostDepth = 64;   // copying and printing recurse
  static constexpr size_t kMostKeys = 4096;  // an ordered object searches its keys one by one

  // An array or an object that has yet to end.
  struct Open {
    Json::array_t values;
    std::map<std::string, size_t> places;  // of an object's keys among the values
    size_t next = 0;                       // the place of the value that comes next
  };

  bool open() {
    if (open_.size() == kMostDepth) fail("it nests more than {} levels deep", kMostDepth);
    open_.emplace_back();
    return true;
  }

  bool close(Json whole) {
    open_.pop_back();
    return add(std::move(whole));
  }

  bool add(Json value) {
    if (open_.empty()) {
      result = std::move(value);
      return true;
    }
    Open& parent = open_.back();
    if (parent.next == parent.values.size()) parent.values.emplace_back();
    parent.values[parent.next++] = std::move(value);
    return true;
  }

  std::string_view text_;
  std::vector<Open> open_;
};

// Half of an escaped emoji, as programs leave when they cut UTF-16, reads as U+FFFD. The error holds only the cause.
inline Json parse_json(std::string text) {
  const auto is_half = [&](size_t at, std::string_view second_digits) {
    return at + 6 <= text.size() && text[at] == '\\' && text[at + 1] == 'u' &&
           (text[at + 2] == 'd' || text[at + 2] == 'D') && second_digits.find(text[at + 3]) != std::string_view::npos;
  };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + 6, "cdefCDEF")) {
      at += 6;
    } else if (is_half(at, "89abcdefABCDEF")) {
      text.replace(at + 2, 4, "fffd");
    }
  }
  JsonBuilder builder(text);
  Json::sax_parse(text, &builder);
  return std::move(builder.result);
}

// Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace ix
