// Collects the deltas that the tool call parser emits.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/text/json.h"
#include "runtime/text/output_delta.h"

namespace ix {

// Replaces the last brace of ambiguous arguments, so that they do not parse as JSON.
inline constexpr std::string_view kMalformedCall = " <malformed tool call>";

// JSON libraries silently keep the first or the last value of a repeated key, so such arguments are ambiguous.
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

// Some clients run a call as soon as its arguments parse, so the last brace is held back until the call is known to be
// valid.
class DeltaWriter {
 public:
  // The deltas that are final and have not been taken yet.
  std::vector<OutputDelta> take() { return std::exchange(ready_, {}); }

  // The current call's arguments so far.
  [[nodiscard]] const std::string& arguments() const { return arguments_; }

  // Trailing whitespace is held back until it is known that no call follows it.
  void add_content(std::string_view text) {
    if (after_call_) text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
    const std::string_view words = without_trailing_blanks(text);
    if (!words.empty()) {
      flush_whitespace();
      send(OutputDelta::Kind::Content, words);
      after_call_ = false;
    }
    whitespace_ += text.substr(words.size());
  }

  void flush_whitespace() { send(OutputDelta::Kind::Content, std::exchange(whitespace_, {})); }

  void begin_call(std::string_view name) {
    send(OutputDelta::Kind::ToolCall, name);
    arguments_.clear();
    whitespace_.clear();
    after_call_ = true;
    is_invalid_ = false;
  }

  void add_arguments(std::string_view json) {
    if (json.empty()) return;
    arguments_ += json;
    if (holds_brace_) send(OutputDelta::Kind::Arguments, "}");
    holds_brace_ = json.ends_with('}');
    if (holds_brace_) json.remove_suffix(1);
    send(OutputDelta::Kind::Arguments, json);
  }

  // Makes the current call's arguments invalid JSON, whatever follows.
  void invalidate() {
    if (is_invalid_) return;
    is_invalid_ = true;
    holds_brace_ = false;
    if (arguments_.empty()) add_arguments("{");
    add_arguments(kMalformedCall);
  }

  void end_call() {
    if (has_repeated_key(arguments_)) invalidate();
    if (!holds_brace_) return;
    holds_brace_ = false;
    if (is_paused_) {
      deferred_.push_back({{OutputDelta::Kind::Arguments, "}"}, true});
    } else {
      send(OutputDelta::Kind::Arguments, "}");
    }
  }

  // Defers all deltas until resume().
  void pause() { is_paused_ = true; }

  // Unless they `are_valid`, all the calls that ended during the pause are invalidated.
  void resume(bool are_valid) {
    is_paused_ = false;
    for (const auto& [delta, ends_call] : deferred_)
      send(delta.kind, ends_call && !are_valid ? kMalformedCall : delta.text);
    deferred_.clear();
  }

 private:
  struct Deferred {
    OutputDelta delta;
    bool ends_call;
  };

  void send(OutputDelta::Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (is_paused_) {
      deferred_.push_back({{kind, std::string(text)}, false});
      return;
    }
    if (ready_.empty() || ready_.back().kind != kind || kind == OutputDelta::Kind::ToolCall)
      ready_.push_back({kind, ""});
    ready_.back().text += text;
  }

  std::vector<OutputDelta> ready_;
  std::vector<Deferred> deferred_;
  std::string whitespace_;
  std::string arguments_;
  bool after_call_ = false;
  bool holds_brace_ = false;
  bool is_invalid_ = false;
  bool is_paused_ = false;
};

}  // namespace ix
