// A request's JSON, read so that each mistake is an error that names the field.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/session/request_error.h"
#include "runtime/text/json.h"

namespace ix {

// A value and the path to it. Null counts as absent. It only points into the JSON, which must outlive it.
class Field {
 public:
  explicit Field(const Json* value, std::string path = {})
      : value_(value == nullptr || value->is_null() ? nullptr : value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool is_text() const { return value_ != nullptr && value_->is_string(); }
  [[nodiscard]] bool is_flag() const { return value_ != nullptr && value_->is_boolean(); }
  [[nodiscard]] bool is_list() const { return value_ != nullptr && value_->is_array(); }
  [[nodiscard]] bool is_object() const { return value_ != nullptr && value_->is_object(); }
  [[nodiscard]] bool is(const Json& other) const { return value_ != nullptr && *value_ == other; }

  // Absent, false, 0, "", [] or {}: what clients send for a feature that they do not use.
  [[nodiscard]] bool is_empty() const {
    if (is_text()) return text().empty();
    return value_ == nullptr || value_->empty() || is(false) || is(0);
  }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> why, Args&&... args) const {
    throw RequestError(
        fmt::format("{} {}", path_.empty() ? "the body" : path_, fmt::format(why, std::forward<Args>(args)...)), path_);
  }

  [[nodiscard]] const Json& json() const {
    if (value_ == nullptr) refuse("is required");
    return *value_;
  }

  [[nodiscard]] const Json& object() const {
    if (!json().is_object()) refuse("must be an object");
    return *value_;
  }

  // A member of this object. It is absent if the object is.
  Field operator[](const std::string& key) const {
    const bool found = value_ != nullptr && object().contains(key);
    return Field(found ? &(*value_)[key] : nullptr, path_.empty() ? key : fmt::format("{}.{:.64}", path_, key));
  }

  // Of two names for one field, the first that is present. If neither is, the first, so that messages name it.
  Field operator|(const Field& other) const { return *this || !other ? *this : other; }

  template <class Visit>
  void each(const Visit& visit) const {
    if (value_ != nullptr && !is_list()) refuse("must be an array");
    for (size_t i = 0; value_ != nullptr && i < value_->size(); ++i)
      visit(Field(&(*value_)[i], fmt::format("{}[{}]", path_, i)));
  }

  [[nodiscard]] const std::string& text() const {
    if (!json().is_string()) refuse("must be a string");
    return value_->get_ref<const std::string&>();
  }
  [[nodiscard]] std::string text_or(const std::string& fallback) const { return *this ? text() : fallback; }

  // A tool's name. It is copied to many places, so it has a limit.
  [[nodiscard]] const std::string& name() const {
    constexpr size_t kMaxBytes = 256;
    if (text().empty() || text().size() > kMaxBytes) refuse("must have 1 to {} bytes", kMaxBytes);
    return text();
  }

  [[nodiscard]] bool flag(bool fallback = false) const {
    if (value_ != nullptr && !value_->is_boolean()) refuse("must be true or false");
    return value_ != nullptr ? value_->get<bool>() : fallback;
  }

  template <class T>
  [[nodiscard]] T number(T min, T max) const {
    const double value = json().is_number() ? value_->get<double>() : NAN;
    if (!(value >= min && value <= max) || (std::is_integral_v<T> && value != std::floor(value)))
      refuse("must be {} from {} to {}", std::is_integral_v<T> ? "a whole number" : "a number", min, max);
    return static_cast<T>(value);
  }

  // Leaves `target` as it is if this is absent.
  template <class T>
  void read(T& target, T min, T max = std::numeric_limits<T>::max()) const {
    if (*this) target = number(min, max);
  }

 private:
  const Json* value_;
  std::string path_;
};

// Refuses members that belong to another API's form of this object, which would otherwise be silently dropped.
inline void refuse_members(const Field& object, std::string_view names, const char* advice) {
  while (!names.empty())
    if (const Field member = object[std::string(take_name(names))]; !member.is_empty())
      member.refuse("would not be read; {}", advice);
}

// The text of a message or a tool's result. Without it, other text in the object is most likely under a wrong key.
inline Field text_member(const Field& object, const char* key) {
  constexpr std::string_view kNoText =
      "role name namespace type id status phase call_id tool_call_id tool_use_id tool_name tool_calls images "
      "annotations refusal clear_at thinking reasoning reasoning_content reasoning_text reasoning_details";
  const Field text = object[key];
  if (text) return text;
  for (const auto& item : object.object().items()) {
    const Field other = object[item.key()];
    if ((other.is_text() || other.is_list()) && !other.is_empty() && !is_among(item.key(), kNoText))
      other.refuse("would not be read; the text goes in {}", key);
  }
  return text;
}

[[noreturn]] inline void refuse_unknown_type(const Field& type) {
  type.refuse("is '{:.40}', which is an unknown type; leave out what has that type", type.text());
}

// The row whose `types` has the type of a content part, a history item or a tool. Without a row it is refused, since
// skipping it would hide from the model something that the client meant it to see.
template <class Row, size_t Count>
const Row& row_for_type(const Field& object, const Row (&rows)[Count], const char* default_type = nullptr) {
  const Field field = object["type"];
  const std::string type = default_type == nullptr ? field.text() : field.text_or(default_type);
  for (const Row& row : rows)
    if (is_among(type, row.types)) return row;
  refuse_unknown_type(field);
}

}  // namespace ix
