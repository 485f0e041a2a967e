// The JSON files that come with models, such as config.json. They are untrusted, and errors name the file and the key.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace ix {

class JsonFile {
 public:
  using Node = nlohmann::json;

  // `text` is an object. `name` is for messages.
  JsonFile(std::string_view text, std::string name) : name_(std::move(name)) {
    const std::vector<size_t> infinities = scan(text);
    try {
      root_ = infinities.empty() ? Node::parse(text) : Node::parse(with_quoted_infinities(text, infinities));
    } catch (const Node::exception& error) {
      const std::string_view what = error.what();
      const size_t start = what.find("] ") + 2;  // after the exception's id, and before the quoted input
      fail("{} is not valid JSON ({}); correct it or download it again", name_,
           what.substr(start, what.find("; ") - start));
    }
    if (!root_.is_object()) fail("{} is not a JSON object; correct it or download it again", name_);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Node& root() const { return root_; }
  const Node& operator[](const std::string& key) const { return member(root_, key); }

  // Null if `node` has no such member, or is no object.
  static const Node& member(const Node& node, const std::string& key) {
    static const Node kNull;
    const auto found = node.find(key);
    return found == node.end() ? kNull : *found;
  }

  // Unlike the library's conversions, this one never wraps or truncates a number. `what` is for messages.
  template <class T>
  [[nodiscard]] T as(const Node& node, std::string_view what) const {
    if constexpr (std::is_same_v<T, bool>) {
      if (!node.is_boolean()) invalid(what, "true or false");
    } else if constexpr (std::is_integral_v<T>) {
      const double limit = std::min(static_cast<double>(std::numeric_limits<T>::max()), 0x1p53);
      const double number = node.is_number() ? node.get<double>() : -1;
      if (number < 0 || number > limit || number != std::floor(number))
        invalid(what, fmt::format("a whole number from 0 to {:.0f}", limit));
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!node.is_number() || std::abs(node.get<double>()) > std::numeric_limits<T>::max()) invalid(what, "a number");
    } else {
      if (!node.is_string()) invalid(what, "a string");
    }
    return node.get<T>();
  }

  // Null counts as absent.
  template <class T>
  [[nodiscard]] std::optional<T> find(const Node& parent, const std::string& key) const {
    const Node& node = member(parent, key);
    return node.is_null() ? std::nullopt : std::optional(as<T>(node, key));
  }

  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& key) const {
    return find<T>(root_, key);
  }

  template <class T>
  [[nodiscard]] T require(const Node& parent, const std::string& key) const {
    return as<T>(member(parent, key), key);
  }

  [[noreturn]] void invalid(std::string_view what, std::string_view expected) const {
    fail("in {}, {} must be {}; correct the file, or use another release of the model", name_, what, expected);
  }

 private:
  static constexpr int kMaxDepth = 64;
  static constexpr std::string_view kInfinity = "Infinity";

  // The library copies, compares and prints by recursion, so deep nesting would overflow the stack. Returns where
  // the text has a bare Infinity, as Python writes it into Mamba's configs.
  [[nodiscard]] std::vector<size_t> scan(std::string_view text) const {
    std::vector<size_t> infinities;
    bool quoted = false;
    int64_t depth = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      const char c = text[at];
      if (c == '"') quoted = !quoted;
      if (c == '\\') ++at;
      if (!quoted) depth += int{c == '[' || c == '{'} - int{c == ']' || c == '}'};
      if (depth > kMaxDepth) fail("{} is nested more than {} deep; check that it is the right file", name_, kMaxDepth);
      if (!quoted && c == 'I' && text.substr(at).starts_with(kInfinity)) infinities.push_back(at);
    }
    return infinities;
  }

  // As strings they are valid JSON, and are refused wherever a number is read.
  static std::string with_quoted_infinities(std::string_view text, const std::vector<size_t>& infinities) {
    std::string valid;
    size_t copied = 0;
    for (const size_t at : infinities) {
      valid += fmt::format("{}\"{}\"", text.substr(copied, at - copied), kInfinity);
      copied = at + kInfinity.size();
    }
    return valid.append(text.substr(copied));
  }

  std::string name_;
  Node root_;
};

}  // namespace ix
