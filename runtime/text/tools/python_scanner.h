// Turns the keyword arguments of a Python call, (a=1, b='x'), into a JSON object as they stream in.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/tools/python_number.h"
#include "runtime/text/tools/python_string.h"

namespace ix {

// A value is what json.dumps makes of ast.literal_eval's: a tuple or a set is an array, and a key is a string. JSON's
// true, false and null are read too. An argument that is a string streams, and any other is sent when it is complete,
// since only its end tells (1) from (1,).
class PythonScanner {
 public:
  using Status = JsonScanner::Status;

  // Appends what is certain to `out`. Returns the bytes used: all, or those before the arguments end or break.
  size_t push(std::string_view text, std::string& out) {
    size_t at = 0;
    while (at < text.size() && status_ == Status::Reading) {
      if (read(text[at])) unsent_ += text[at++];
      if (json_.empty()) continue;
      out += std::exchange(json_, {});
      unsent_.clear();
    }
    if (status_ == Status::Broken) out += std::exchange(unsent_, {});
    return at;
  }

  [[nodiscard]] Status status() const { return status_; }

 private:
  static constexpr size_t kLongestWord = 1024;
  static constexpr size_t kMaxDepth = 64;

  // A bracket that is open. The first is the call's own.
  struct Bracket {
    char closer;
    char sign = 0;             // before it, as in -(1)
    bool stays_empty = false;  // set() is the only call that is a literal
    bool has_comma = false;
    bool is_dict = false;
    std::optional<std::string> key = {};  // whose value is being read
    std::vector<std::string> items = {};
    std::map<std::string, size_t> places = {};  // in `items`, of a dict's keys or a set's values
  };

  // These return whether they used the byte.
  bool read(char byte) {
    if (string_) return read_string(byte);
    if (in_comment_) {
      in_comment_ = byte != '\n';
      return true;
    }
    if (continues_word(byte)) {
      word_ += byte;
      return true;
    }
    if (byte == '"' || byte == '\'') return begin_string(byte);
    if (!word_.empty()) {
      end_word();
      return false;
    }
    in_comment_ = byte == '#';
    if (in_comment_ || byte == '\\' || kBlanks.find(byte) != std::string_view::npos) return true;
    return expect(read_sign(byte) || open(byte) || separate(byte) || close(byte));
  }

  bool expect(bool is_right) {
    if (!is_right) status_ = Status::Broken;
    return is_right;
  }

  [[nodiscard]] bool in_call_itself() const { return brackets_.size() == 1; }
  [[nodiscard]] bool wants_keyword() const { return in_call_itself() && !brackets_[0].key; }

  // A tool's parameter may have a name that Python would not take, such as max-count.
  [[nodiscard]] bool continues_word(char byte) const {
    if (brackets_.empty()) return false;
    if ((byte & 0xC0) == 0x80) return !word_.empty();
    if (word_.size() >= kLongestWord) return false;
    if (wants_keyword()) return std::string_view(" \t\r\n<\"'{}[](),=#").find(byte) == std::string_view::npos;
    const bool is_hex = word_.starts_with("0x") || word_.starts_with("0X");
    if (byte == '-' || byte == '+') return !is_hex && (word_.ends_with('e') || word_.ends_with('E'));
    return std::isalnum(uint8_t(byte)) != 0 || byte == '_' || byte == '.';
  }

  void end_word() {
    const std::string word = std::exchange(word_, {});
    if (!expect(value_.empty() && !in_string_value_)) return;
    if (wants_keyword()) {
      value_ = '"' + json_escaped(word) + '"';
    } else if (is_among_names(word, "True False None true false null set")) {
      value_ = word == "None" ? "null" : ascii_lowercase(word);
      expect(sign_ == 0);
    } else {
      value_ = python_number(word).value_or("");
      apply_sign(std::exchange(sign_, 0));
      expect(!value_.empty());
    }
  }

  void apply_sign(char sign) {
    if (sign != 0 && expect(std::isdigit(uint8_t(value_[0])) != 0) && sign == '-' && value_ != "0")
      value_.insert(0, "-");
  }

  // Neighbouring strings are one, so the closing quote waits for what follows.
  bool begin_string(char quote) {
    const std::string prefix = ascii_lowercase(std::exchange(word_, {}));
    const bool is_prefix = prefix.empty() || is_among_names(prefix, "r u b br rb");
    if (!expect(is_prefix && !brackets_.empty() && sign_ == 0 && (in_string_value_ || value_.empty()))) return false;
    string_.emplace(prefix, quote);
    if (!std::exchange(in_string_value_, true)) string_target() += '"';
    return true;
  }

  std::string& string_target() { return in_call_itself() && !wants_keyword() ? json_ : value_; }

  bool read_string(char byte) {
    const bool is_used = string_->push(byte, string_target());
    expect(string_->status() != Status::Broken);
    if (string_->status() == Status::Done) string_.reset();
    return is_used;
  }

  // The value that has just been read; nothing if there is none. Of one that has streamed, only its end is left.
  std::optional<std::string> take_value() {
    if (std::exchange(in_string_value_, false)) value_ += '"';
    if (value_.empty() || value_ == "set") return std::nullopt;
    return std::exchange(value_, {});
  }

  bool read_sign(char byte) {
    if ((byte != '-' && byte != '+') || sign_ != 0 || !value_.empty() || in_string_value_) return false;
    sign_ = byte;
    return !brackets_.empty();
  }

  bool open(char byte) {
    const size_t kind = std::string_view("([{").find(byte);
    if (kind == std::string_view::npos || wants_keyword() || brackets_.size() > kMaxDepth) return false;
    if (brackets_.empty() && byte != '(') return false;
    if (brackets_.empty()) json_ += '{';
    const bool is_set = value_ == "set" && byte == '(';
    if (is_set) value_.clear();
    if (!value_.empty() || in_string_value_) return false;
    brackets_.push_back({.closer = ")]}"[kind], .sign = std::exchange(sign_, 0), .stays_empty = is_set});
    return true;
  }

  bool separate(char byte) {
    if (brackets_.empty()) return false;
    Bracket& bracket = brackets_.back();
    if (byte == ',') {
      bracket.has_comma = true;
      return add_item(take_value());
    }
    const bool ends_key = in_call_itself() ? byte == '=' : byte == ':' && bracket.closer == '}';
    if (!ends_key || bracket.key || (bracket.has_comma && !bracket.is_dict)) return false;
    bracket.is_dict = true;
    bracket.key = take_value();
    if (!bracket.key || bracket.key->starts_with('[') || bracket.key->starts_with('{')) return false;
    if (!bracket.key->starts_with('"')) bracket.key = '"' + *bracket.key + '"';
    if (in_call_itself()) json_ += fmt::format("{}{}: ", bracket.has_comma ? ", " : "", *bracket.key);
    return true;
  }

  bool add_item(std::optional<std::string> value) {
    Bracket& bracket = brackets_.back();
    const std::optional<std::string> key = std::exchange(bracket.key, std::nullopt);
    if (!value || bracket.stays_empty || key.has_value() != (bracket.is_dict || in_call_itself())) return false;
    if (in_call_itself()) {
      json_ += *value;
      return true;
    }
    size_t place = bracket.items.size();
    if (bracket.closer == '}') place = bracket.places.emplace(key ? *key : *value, place).first->second;
    if (place == bracket.items.size()) bracket.items.emplace_back();
    bracket.items[place] = key ? *key + ": " + *value : std::move(*value);
    return true;
  }

  bool close(char byte) {
    if (brackets_.empty() || byte != brackets_.back().closer || sign_ != 0) return false;
    const bool has_item = !value_.empty() || in_string_value_ || brackets_.back().key;
    if (has_item && !add_item(take_value())) return false;
    Bracket bracket = std::move(brackets_.back());
    brackets_.pop_back();
    if (brackets_.empty()) {
      json_ += '}';
      status_ = Status::Done;
      return true;
    }
    if (byte == ')' && bracket.items.size() == 1 && !bracket.has_comma) {
      value_ = std::move(bracket.items[0]);
    } else if (bracket.is_dict || (byte == '}' && bracket.items.empty())) {
      value_ = fmt::format("{{{}}}", fmt::join(bracket.items, ", "));
    } else {
      value_ = fmt::format("[{}]", fmt::join(bracket.items, ", "));
    }
    apply_sign(bracket.sign);
    return status_ != Status::Broken;
  }

  Status status_ = Status::Reading;
  std::vector<Bracket> brackets_;
  std::optional<PythonString> string_;
  std::string word_;
  std::string value_;  // JSON that waits for a comma, a colon or a closing bracket
  bool in_string_value_ = false;
  bool in_comment_ = false;
  char sign_ = 0;
  std::string json_;    // ready to be given out
  std::string unsent_;  // the text since then, to show if it turns out to be broken
};

}  // namespace ix
