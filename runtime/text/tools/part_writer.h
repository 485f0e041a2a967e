// What the parser of tool calls gives out.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/text/json.h"

namespace ix {

struct AnswerPart {
  enum class Kind { Text, Call, Arguments };
  Kind kind;
  std::string text;  // of a Call, its name; of Arguments, a fragment of the newest call's JSON

  bool operator==(const AnswerPart&) const = default;
};

// Stands in place of the last brace of arguments that have more than one reading, so that they are not JSON.
inline constexpr std::string_view kMalformedCall = " <malformed tool call>";

// JSON libraries keep the first or the last of two values, and say nothing.
inline bool has_repeated_key(std::string_view json) {
  std::vector<std::set<std::string_view>> keys_of_open_objects;
  std::string_view last_string;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      const size_t start = at;
      for (++at; at < json.size() && json[at] != '"'; ++at)
        if (json[at] == '\\') ++at;
      last_string = json.substr(start, at - start);
    } else if (json[at] == '{') {
      keys_of_open_objects.emplace_back();
    } else if (!keys_of_open_objects.empty()) {
      if (json[at] == '}') keys_of_open_objects.pop_back();
      if (json[at] == ':' && !keys_of_open_objects.back().insert(last_string).second) return true;
    }
  }
  return false;
}

// Some clients run a call as soon as its arguments parse, so their last brace waits until the call is known to be
// sound.
class PartWriter {
 public:
  // The parts that are certain and have not been taken yet.
  std::vector<AnswerPart> take() { return std::exchange(ready_, {}); }

  // Of the current call, so far.
  [[nodiscard]] const std::string& arguments() const { return arguments_; }

  // Blanks wait until it is known that no call follows them.
  void add_text(std::string_view text) {
    if (after_call_) text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
    const std::string_view words = without_trailing_blanks(text);
    if (!words.empty()) {
      send_blanks();
      send(AnswerPart::Kind::Text, words);
      after_call_ = false;
    }
    blanks_ += text.substr(words.size());
  }

  void send_blanks() { send(AnswerPart::Kind::Text, std::exchange(blanks_, {})); }

  void begin_call(std::string_view name) {
    send(AnswerPart::Kind::Call, name);
    arguments_.clear();
    blanks_.clear();
    after_call_ = true;
    is_spoiled_ = false;
  }

  void add_arguments(std::string_view json) {
    if (json.empty()) return;
    arguments_ += json;
    if (holds_brace_) send(AnswerPart::Kind::Arguments, "}");
    holds_brace_ = json.ends_with('}');
    if (holds_brace_) json.remove_suffix(1);
    send(AnswerPart::Kind::Arguments, json);
  }

  // Makes the current call's arguments invalid JSON, whatever follows.
  void spoil() {
    if (std::exchange(is_spoiled_, true)) return;
    holds_brace_ = false;
    if (arguments_.empty()) add_arguments("{");
    add_arguments(kMalformedCall);
  }

  void end_call() {
    if (has_repeated_key(arguments_)) spoil();
    if (!std::exchange(holds_brace_, false)) return;
    if (is_waiting_) {
      waiting_.push_back({{AnswerPart::Kind::Arguments, "}"}, true});
    } else {
      send(AnswerPart::Kind::Arguments, "}");
    }
  }

  // From here on, nothing is given out until stop_waiting().
  void wait() { is_waiting_ = true; }

  // Unless they `are_sound`, all the calls that ended during the wait are spoiled.
  void stop_waiting(bool are_sound) {
    is_waiting_ = false;
    for (const auto& [part, ends_call] : std::exchange(waiting_, {}))
      send(part.kind, ends_call && !are_sound ? kMalformedCall : part.text);
  }

 private:
  struct Waiting {
    AnswerPart part;
    bool ends_call;
  };

  void send(AnswerPart::Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (is_waiting_) {
      waiting_.push_back({{kind, std::string(text)}, false});
      return;
    }
    if (ready_.empty() || ready_.back().kind != kind || kind == AnswerPart::Kind::Call) ready_.push_back({kind, ""});
    ready_.back().text += text;
  }

  std::vector<AnswerPart> ready_;
  std::vector<Waiting> waiting_;
  std::string blanks_;
  std::string arguments_;
  bool after_call_ = false;
  bool holds_brace_ = false;
  bool is_spoiled_ = false;
  bool is_waiting_ = false;
};

}  // namespace ix
