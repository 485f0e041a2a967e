// GGUF's typed keys and values. A value keeps its bytes as the file has them, and is decoded when asked for.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/error.h"

namespace ix {

enum class ValueType : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

// Bytes of one number; 0 for strings, arrays and unknown types.
constexpr size_t value_size(ValueType type) {
  constexpr size_t kSizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  return type <= ValueType::F64 ? kSizes[static_cast<int>(type)] : 0;
}

struct Value {
  ValueType type = ValueType::U8;  // of the elements, in an array
  bool is_array = false;
  uint64_t count = 1;
  std::string bytes;  // the elements back to back; each string follows its 64-bit length

  // Calls `use` with each element, as its own C++ type (strings as views of `bytes`).
  template <class Use>
  void for_each(Use&& use) const {
    // clang-format off
    switch (type) {
      case ValueType::U8:   return each_number<uint8_t>(use);
      case ValueType::I8:   return each_number<int8_t>(use);
      case ValueType::U16:  return each_number<uint16_t>(use);
      case ValueType::I16:  return each_number<int16_t>(use);
      case ValueType::U32:  return each_number<uint32_t>(use);
      case ValueType::I32:  return each_number<int32_t>(use);
      case ValueType::U64:  return each_number<uint64_t>(use);
      case ValueType::I64:  return each_number<int64_t>(use);
      case ValueType::F32:  return each_number<float>(use);
      case ValueType::F64:  return each_number<double>(use);
      case ValueType::Bool: return each_number<uint8_t>([&](uint8_t byte) { use(byte != 0); });
      default: break;
    }
    // clang-format on
    for (size_t at = 0; at < bytes.size();) {
      const auto length = number_at<uint64_t>(at);
      use(std::string_view(bytes).substr(at + sizeof length, length));
      at += sizeof length + length;
    }
  }

  template <class T>
  void append(const T& element) {
    if constexpr (std::is_arithmetic_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
    } else {
      append(uint64_t{std::string_view(element).size()});
      bytes.append(element);
    }
  }

  template <class T>
  static constexpr ValueType type_of() {
    using enum ValueType;
    if constexpr (!std::is_arithmetic_v<T>) return String;
    if constexpr (std::is_same_v<T, bool>) return Bool;
    if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? F32 : F64;
    constexpr bool kSigned = std::is_signed_v<T>;
    if constexpr (sizeof(T) == 1) return kSigned ? I8 : U8;
    if constexpr (sizeof(T) == 2) return kSigned ? I16 : U16;
    if constexpr (sizeof(T) == 4) return kSigned ? I32 : U32;
    return kSigned ? I64 : U64;
  }

 private:
  template <class T>
  [[nodiscard]] T number_at(size_t at) const {
    T number;
    std::memcpy(&number, bytes.data() + at, sizeof number);
    return number;
  }

  template <class T, class Use>
  void each_number(Use&& use) const {
    for (size_t at = 0; at < bytes.size(); at += sizeof(T)) use(number_at<T>(at));
  }
};

// T is bool, an integer, a float or std::string_view (which lives as long as the Metadata).
// An integer reads as any type that holds it; any other mismatch is an error that names the key.
class Metadata {
 public:
  using Entries = std::map<std::string, Value, std::less<>>;

  [[nodiscard]] const Entries& entries() const { return entries_; }
  [[nodiscard]] bool has(std::string_view key) const { return entries_.contains(key); }

  // Empty if the key is absent. A single value reads as a list of one.
  template <class T>
  [[nodiscard]] std::vector<T> list(std::string_view key) const {
    std::vector<T> out;
    if (const auto found = entries_.find(key); found != entries_.end()) {
      out.reserve(found->second.count);
      found->second.for_each([&](auto element) { out.push_back(convert<T>(element, key)); });
    }
    return out;
  }

  template <class T>
  [[nodiscard]] std::optional<T> find(std::string_view key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return std::nullopt;
    if (found->second.is_array) wrong_type(key);
    return list<T>(key).front();
  }

  template <class T>
  [[nodiscard]] T get(std::string_view key, std::type_identity_t<T> fallback) const {
    return find<T>(key).value_or(fallback);
  }

  template <class T>
  [[nodiscard]] T require(std::string_view key) const {
    if (const std::optional<T> found = find<T>(key)) return *found;
    fail("the model's metadata has no {}; convert or download the model again", key);
  }

  // The C++ type decides the stored one, and llama.cpp is strict about it.
  template <class T>
  void set(std::string key, const T& element) {
    Value value{Value::type_of<T>(), false, 1, {}};
    value.append(element);
    put(std::move(key), std::move(value));
  }

  template <class T>
  void set(std::string key, const std::vector<T>& elements) {
    Value value{Value::type_of<T>(), true, elements.size(), {}};
    for (const T& element : elements) value.append(element);
    put(std::move(key), std::move(value));
  }

  void put(std::string key, Value value) { entries_.insert_or_assign(std::move(key), std::move(value)); }
  void erase(const std::string& key) { entries_.erase(key); }
  void erase_all(std::string_view prefix) {
    std::erase_if(entries_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }

 private:
  template <class T>
  static constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

  template <class To, class From>
  static To convert(From element, std::string_view key) {
    if constexpr (std::is_same_v<To, From>) {
      return element;
    } else if constexpr (kIsInteger<To> && kIsInteger<From>) {
      if (std::in_range<To>(element)) return static_cast<To>(element);
    } else if constexpr (std::is_floating_point_v<To> && (kIsInteger<From> || std::is_floating_point_v<From>)) {
      return static_cast<To>(element);
    }
    wrong_type(key);
  }

  [[noreturn]] static void wrong_type(std::string_view key) {
    fail("the model's {} has an unexpected type or range; convert or download the model again", key);
  }

  Entries entries_;
};

}  // namespace ix
