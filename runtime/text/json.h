// Parses and prints the JSON of messages, tools and template variables, with limits for untrusted input.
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

// A SAX handler that builds a Json. nlohmann's own takes quadratic time on an ordered object: it searches for each new
// key, and copies all the values whenever the object grows.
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

  // A repeated key keeps its first position and takes its last value.
  bool key(std::string& name) {
    Container& object = open_.back();
    object.next = object.indices.try_emplace(name, object.values.size()).first->second;
    if (object.indices.size() > kMaxKeys) fail("an object in it has more than {} keys", kMaxKeys);
    return true;
  }

  bool end_array() { return close(std::move(open_.back().values)); }

  bool end_object() {
    Container& object = open_.back();
    std::vector<const std::string*> names(object.values.size());
    for (const auto& [name, index] : object.indices) names[index] = &name;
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
  static constexpr size_t kMaxDepth = 64;   // copying and printing recurse
  static constexpr size_t kMaxKeys = 4096;  // an ordered object searches its keys one by one

  // An array or an object that is still open.
  struct Container {
    Json::array_t values;
    std::map<std::string, size_t> indices;  // for each of an object's keys, the index of its value
    size_t next = 0;                        // the index that the next value goes to
  };

  bool open() {
    if (open_.size() == kMaxDepth) fail("it nests more than {} levels deep", kMaxDepth);
    open_.emplace_back();
    return true;
  }

  bool close(Json container) {
    open_.pop_back();
    return add(std::move(container));
  }

  bool add(Json value) {
    if (open_.empty()) {
      result = std::move(value);
      return true;
    }
    Container& parent = open_.back();
    if (parent.next == parent.values.size()) parent.values.emplace_back();
    parent.values[parent.next] = std::move(value);
    ++parent.next;
    return true;
  }

  std::string_view text_;
  std::vector<Container> open_;
};

// An escaped lone surrogate, which programs leave when they truncate UTF-16, reads as U+FFFD. An error's message holds
// only the cause, for the caller to say what was being parsed.
inline Json parse_json(std::string text) {
  constexpr size_t kEscapeSize = 6;  // \uD83D
  const auto is_surrogate = [&](size_t at, std::string_view second_digits) {
    return at + kEscapeSize <= text.size() && text[at] == '\\' && text[at + 1] == 'u' &&
           (text[at + 2] == 'd' || text[at + 2] == 'D') && second_digits.find(text[at + 3]) != std::string_view::npos;
  };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const bool is_pair = is_surrogate(at, "89abAB") && is_surrogate(at + kEscapeSize, "cdefCDEF");  // high, then low
    if (is_pair) {
      at += kEscapeSize;
    } else if (is_surrogate(at, "89abcdefABCDEF")) {
      text.replace(at + 2, 4, "fffd");
    }
  }
  JsonBuilder builder(text);
  Json::sax_parse(text, &builder);
  return std::move(builder.result);
}

// Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

// JSON with a space after each comma and colon, as chat templates print it and so as models generate it.
inline std::string spaced_json(const Json& value) {
  std::string text;
  bool quoted = false;
  bool escaped = false;
  for (const char byte : json_text(value)) {
    text += byte;
    if (!quoted && (byte == ',' || byte == ':')) text += ' ';
    quoted ^= byte == '"' && !escaped;
    escaped = byte == '\\' && !escaped;
  }
  return text;
}

}  // namespace ix
