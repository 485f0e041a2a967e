// Converts the keyword arguments of a Pythonic tool call, (a=1, b='x'), to a JSON object as they stream in.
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

// Values convert as json.dumps(ast.literal_eval(...)) would: a tuple or a set is an array, and a key is a string.
// JSON's true, false and null are accepted too. A string argument streams. Any other is emitted when it is complete,
// since only its end tells (1) from (1,).
class PythonScanner {
 public:
  using Status = JsonScanner::Status;

  // As JsonScanner::push.
  size_t push(std::string_view text, std::string& out) {
    size_t at = 0;
    while (at < text.size() && status_ == Status::Reading) {
      if (read(text[at])) {
        unsent_ += text[at];
        ++at;
      }
      if (json_.empty()) continue;
      out += std::exchange(json_, {});
      unsent_.clear();
    }
    if (status_ == Status::Malformed) out += std::exchange(unsent_, {});
    return at;
  }

  [[nodiscard]] Status status() const { return status_; }

 private:
  static constexpr size_t kMaxWordBytes = 1024;
  static constexpr size_t kMaxDepth = 64;

  // An open bracket. The outermost is the parenthesis of the call.
  struct Bracket {
    char closer;
    char sign = 0;             // before it, as in -(1)
    bool stays_empty = false;  // set() is the only call that is a literal
    bool has_comma = false;
    bool is_dict = false;
    std::optional<std::string> key = {};  // whose value is being read
    std::vector<std::string> items = {};
    std::map<std::string, size_t> indexes = {};  // in `items`, of a dict's keys or a set's values
  };

  // The read functions return whether they consumed the byte.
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
    const bool is_punctuation = read_sign(byte) || open(byte) || separate(byte) || close(byte);
    return expect(is_punctuation);
  }

  // Marks the arguments as malformed unless `condition` holds.
  bool expect(bool condition) {
    if (!condition) status_ = Status::Malformed;
    return condition;
  }

  [[nodiscard]] bool at_top_level() const { return brackets_.size() == 1; }
  [[nodiscard]] bool wants_keyword() const { return at_top_level() && !brackets_[0].key; }

  // A tool's parameter may have a name that Python would reject, such as max-count.
  [[nodiscard]] bool continues_word(char byte) const {
    if (brackets_.empty()) return false;
    if ((byte & 0xC0) == 0x80) return !word_.empty();  // never split a UTF-8 character
    if (word_.size() >= kMaxWordBytes) return false;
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
    } else if (is_among(word, "True False None true false null set")) {
      value_ = word == "None" ? "null" : ascii_lowercase(word);
      expect(sign_ == 0);
    } else {
      value_ = python_number(word).value_or("");
      apply_sign(std::exchange(sign_, 0));
      expect(!value_.empty());
    }
  }

  void apply_sign(char sign) {
    if (sign == 0) return;
    const bool is_number = std::isdigit(uint8_t(value_[0])) != 0;
    expect(is_number);
    if (is_number && sign == '-' && value_ != "0") value_.insert(0, "-");
  }

  // Python concatenates adjacent string literals, so the closing quote is not written until take_value().
  bool begin_string(char quote) {
    const std::string prefix = ascii_lowercase(std::exchange(word_, {}));
    const bool is_prefix = prefix.empty() || is_among(prefix, "r u b br rb");
    if (!expect(is_prefix && !brackets_.empty() && sign_ == 0 && (in_string_value_ || value_.empty()))) return false;
    string_.emplace(prefix, quote);
    if (!in_string_value_) string_target() += '"';
    in_string_value_ = true;
    return true;
  }

  std::string& string_target() { return at_top_level() && !wants_keyword() ? json_ : value_; }

  bool read_string(char byte) {
    const bool is_used = string_->push(byte, string_target());
    expect(string_->status() != Status::Malformed);
    if (string_->status() == Status::Done) string_.reset();
    return is_used;
  }

  // The JSON of the value that has just been read, if any. Of a string that has streamed, only the quote is left.
  std::optional<std::string> take_value() {
    if (in_string_value_) value_ += '"';
    in_string_value_ = false;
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

  // Reads a comma, or the = or : after a key.
  bool separate(char byte) {
    if (brackets_.empty()) return false;
    Bracket& bracket = brackets_.back();
    if (byte == ',') {
      bracket.has_comma = true;
      return add_item(take_value());
    }
    const bool ends_key = at_top_level() ? byte == '=' : byte == ':' && bracket.closer == '}';
    if (!ends_key || bracket.key || (bracket.has_comma && !bracket.is_dict)) return false;
    bracket.is_dict = true;
    bracket.key = take_value();
    if (!bracket.key || bracket.key->starts_with('[') || bracket.key->starts_with('{')) return false;
    if (!bracket.key->starts_with('"')) bracket.key = '"' + *bracket.key + '"';
    if (at_top_level()) json_ += fmt::format("{}{}: ", bracket.has_comma ? ", " : "", *bracket.key);
    return true;
  }

  bool add_item(std::optional<std::string> value) {
    Bracket& bracket = brackets_.back();
    const std::optional<std::string> key = std::exchange(bracket.key, std::nullopt);
    if (!value || bracket.stays_empty || key.has_value() != (bracket.is_dict || at_top_level())) return false;
    if (at_top_level()) {
      json_ += *value;
      return true;
    }
    size_t index = bracket.items.size();
    if (bracket.closer == '}') index = bracket.indexes.emplace(key ? *key : *value, index).first->second;
    if (index == bracket.items.size()) bracket.items.emplace_back();
    bracket.items[index] = key ? *key + ": " + *value : std::move(*value);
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
    return status_ != Status::Malformed;
  }

  Status status_ = Status::Reading;
  std::vector<Bracket> brackets_;
  std::optional<PythonString> string_;
  std::string word_;
  std::string value_;  // JSON that waits for a comma, a colon or a closing bracket
  bool in_string_value_ = false;
  bool in_comment_ = false;
  char sign_ = 0;
  std::string json_;    // ready to be emitted
  std::string unsent_;  // the raw text since the last emission, which is passed on if it is malformed
};

}  // namespace ix
