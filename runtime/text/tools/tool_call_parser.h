// The tool call parser: finds the tool calls in streamed content, in any ToolCallSyntax, and emits their arguments as
// JSON.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/tools/delta_writer.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/tool_call_syntax.h"
#include "runtime/text/tools/value_scanner.h"
#include "runtime/text/tools/xml_arguments.h"

namespace ix {

// The joined deltas do not depend on how the text is split into pushes. A call begins once its name is known; until
// then, what looks like one may still become content. Unambiguous mistakes are repaired. Arguments that are truncated
// or ambiguous come out as invalid JSON, because a client would run a call that the parser had completed for it.
class ToolCallParser {
 public:
  ToolCallParser(const ToolCallSyntax& syntax, ToolSchemas schemas)
      : syntax_(syntax), schemas_(std::move(schemas)), state_(syntax.untagged ? State::BetweenCalls : State::Content) {}
  ToolCallParser(const ToolCallSyntax& syntax, const Json& tools) : ToolCallParser(syntax, schemas_of(tools)) {}
  ToolCallParser(const ToolCallParser&) = delete;  // its members refer to each other

  // Returns the deltas that no later push can change.
  std::vector<OutputDelta> push(std::string_view valid_utf8) {
    read(valid_utf8);
    return out_.take();
  }

  // Emits the trailing whitespace of the content, which is otherwise held back in case a call follows.
  std::vector<OutputDelta> flush_whitespace() {
    out_.flush_whitespace();
    return out_.take();
  }

  // A call that lacks its last tags can be complete only if the model itself ended the output, `by_eos`.
  std::vector<OutputDelta> flush(bool by_eos = false) {
    if (state_ == State::Member && call_.named && !has_arguments()) buffer_.clear();  // the start of a key
    final_ = true;
    read("");
    end_last_call(by_eos);
    out_.flush_whitespace();
    out_.resume(balance_.confirms_assumptions());
    return out_.take();
  }

  // Parses a complete text. Each call's arguments come in one delta.
  std::vector<OutputDelta> read_whole(std::string_view valid_utf8) {
    read(valid_utf8);
    return flush();
  }

  // Whether a call has begun and not ended. After flush(), that means it was truncated.
  [[nodiscard]] bool in_call() const { return call_.named; }

 private:
  enum class State {
    Content,       // searching for the head of a call
    AfterName,     // the head held the name; the arguments or the closing tag come next
    Member,        // between the members of {"name": ..., "arguments": ...}
    Value,         // in a JSON or Python value
    Parameters,    // in XML parameters
    Malformed,     // skipping to the end of a call that cannot be parsed
    Closer,        // the closing tag may come next
    AfterCloser,   // checking that no more arguments follow the call
    BetweenCalls,  // another call may follow with a shorter head
  };
  enum class Member { Name, Arguments, Other };
  using Match = StreamPattern::Match;

  struct Call {
    bool in_object = false;  // name and arguments are members of a JSON object
    bool named = false;
    bool has_closer = false;
    const Json* schema = nullptr;
    std::string text = {};       // the raw text before the name, which becomes content if no name comes
    std::string arguments = {};  // those that came before the name
    std::vector<std::string> other_keys = {};
    std::string malformed_rest = {};
  };

  void read(std::string_view text) {
    buffer_ += text;
    rest_ = buffer_;
    while (!rest_.empty() && step()) continue;
    buffer_.erase(0, buffer_.size() - rest_.size());
  }

  // Returns false if it needs more text.
  bool step() {
    switch (state_) {
      case State::Content:
        return read_content();
      case State::AfterName:
        return read_start(tail_, &ToolCallParser::begin_arguments);
      case State::Member:
        return read_start(member_start_, &ToolCallParser::begin_member);
      case State::Value:
        return read_value();
      case State::Parameters:
        return read_parameters();
      case State::Malformed:
        return read_malformed();
      case State::Closer:
        return read_start(tail_, &ToolCallParser::consume_closer);
      case State::AfterCloser:
        take_whitespace();
        return !rest_.empty() && check_call_end();
      case State::BetweenCalls:
        out_.add_content(take_whitespace());
        return !rest_.empty() && read_start(next_, &ToolCallParser::begin_call);
    }
    return false;
  }

  // Matches `pattern` at the start of the text and hands the result to `then`, whether it matched or not.
  bool read_start(StreamPattern& pattern, void (ToolCallParser::*then)(const Match&)) {
    const Match match = pattern.at_start(rest_, final_);
    if (match.kind == Match::Kind::Partial) return false;
    take(match.text.size());
    (this->*then)(match);
    return true;
  }

  bool read_content() {
    const Match head = head_.search(rest_, final_);
    out_.add_content(take(head.begin));
    if (head.kind != Match::Kind::Full) return false;
    take(head.text.size());
    begin_call(head);
    return true;
  }

  std::string_view take(size_t size) {
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    if (call_.in_object && !call_.named) call_.text += text;
    if (state_ != State::Value) balance_.add_outside_values(text);
    return text;
  }

  std::string_view take_whitespace() { return take(std::min(rest_.find_first_not_of(kBlanks), rest_.size())); }

  [[nodiscard]] bool has_arguments() const { return !(call_.named ? out_.arguments() : call_.arguments).empty(); }

  void add_arguments(std::string_view json) {
    if (call_.named) {
      out_.add_arguments(json);
    } else {
      call_.arguments += json;
    }
  }

  void begin_call(const Match& head) {
    balance_.begin_call(head.text);
    if (head.kind == Match::Kind::None) {
      state_ = State::Content;
    } else if (head.captured.empty()) {
      call_ = {.in_object = true, .text = std::string(head.text)};
      state_ = State::Member;
    } else if (syntax_.untagged && !schemas_->contains(std::string(head.captured))) {
      call_.text = head.text;
      demote_to_content();
    } else if (syntax_.parameter.empty()) {
      name_call(std::string(head.captured));
      state_ = State::AfterName;
    } else {
      name_call(without_repetition(head.captured));
      xml_.begin(*call_.schema);
      state_ = State::Parameters;
    }
  }

  // Muse's prompt lists a tool `f` as the namespace "f.*", so the model may call it as `f.f`.
  [[nodiscard]] std::string without_repetition(std::string_view written) const {
    const std::string whole(written);
    const std::string half(written.substr(0, written.size() / 2));
    const bool is_repeated = whole == half + '.' + half && schemas_->contains(half) && !schemas_->contains(whole);
    return is_repeated ? half : whole;
  }

  void name_call(const std::string& name) {
    static const Json unknown;
    const auto found = schemas_->find(name);
    call_.schema = found == schemas_->end() ? &unknown : &found->second;
    call_.named = true;
    out_.begin_call(name);
    out_.add_arguments(call_.arguments);
  }

  // For text that began like a call but names no tool.
  void demote_to_content() {
    out_.add_content(call_.text);
    call_ = {};
    state_ = State::Content;
  }

  void begin_arguments(const Match& tail) {
    if (tail.kind == Match::Kind::Full) return consume_closer(tail);
    begin_value(Member::Arguments);
  }

  void begin_member(const Match& match) {
    const std::string_view key = match.captured;
    if (key == "name" && !call_.named) return begin_value(Member::Name);
    if ((key == "arguments" || key == "parameters") && !has_arguments()) return begin_value(Member::Arguments);
    if (!key.empty()) {
      if (key != "id" && key != "type") call_.other_keys.emplace_back(key);
      return begin_value(Member::Other);
    }
    if (!call_.named) return demote_to_content();
    // The object has ended. An unexpected key may hold arguments, which would be lost without notice.
    const std::set<std::string> declared = declared_properties(*call_.schema);
    for (const std::string& other : call_.other_keys)
      if (!has_arguments() || declared.contains(other) || other == "arguments") out_.invalidate();
    if (match.kind == Match::Kind::Full && !has_arguments()) add_arguments("{}");
    state_ = State::Closer;
  }

  void begin_value(Member member) {
    state_ = State::Value;
    member_ = member;
    value_.clear();
    scanner_ = ValueScanner(call_.in_object ? Notation::Json : syntax_.notation);
  }

  bool read_value() {
    take(scanner_.push(rest_, value_));
    const JsonScanner::Status status = scanner_.status();
    const bool is_malformed = status == JsonScanner::Status::Malformed;
    // An object streams. Any other value waits until it is complete, to be unwrapped.
    if (member_ == Member::Arguments && (has_arguments() || value_.starts_with('{') || is_malformed))
      add_arguments(std::exchange(value_, {}));
    if (status == JsonScanner::Status::Reading) return false;

    state_ = call_.in_object ? State::Member : State::Closer;
    if (is_malformed && !call_.named) {
      demote_to_content();
    } else if (is_malformed) {
      if (member_ != Member::Arguments) out_.invalidate();
      state_ = State::Malformed;
    } else if (member_ == Member::Arguments) {
      add_arguments(unwrap_arguments(value_));
    } else if (member_ == Member::Name) {
      read_name();
    }
    return true;
  }

  void read_name() {
    const std::string name = value_.starts_with('"') ? parse_json(value_).get<std::string>() : "";
    // Without tags, only a known name tells a tool call from ordinary JSON content.
    if (name.empty() || (syntax_.untagged && !schemas_->contains(name))) return demote_to_content();
    name_call(name);
  }

  bool read_parameters() {
    const XmlArguments::Status status = xml_.step(rest_, final_);
    if (status == XmlArguments::Status::Done) state_ = State::Closer;
    if (status == XmlArguments::Status::Malformed) state_ = State::Malformed;
    return status != XmlArguments::Status::NeedsText;
  }

  // The rest of a malformed call is passed on as it was written. The next call is parsed as usual.
  bool read_malformed() {
    const Match end = malformed_end_.search(rest_, final_);
    call_.malformed_rest += take(end.begin);
    if (end.kind != Match::Kind::Full) return false;
    take(end.text.size());
    call_.has_closer = !end.text.empty();
    add_malformed_rest();
    end_call();
    return true;
  }

  void add_malformed_rest() {
    if (!has_arguments()) add_arguments("{");
    if (Json::accept(out_.arguments() + call_.malformed_rest)) out_.invalidate();
    add_arguments(call_.malformed_rest);
  }

  void consume_closer(const Match& tail) {
    call_.has_closer = tail.kind == Match::Kind::Full;
    state_ = State::AfterCloser;
  }

  // Ends the call, unless more arguments follow, which shows that the model closed it too early.
  bool check_call_end() {
    Match leftover{Match::Kind::None, 0};
    if (!syntax_.parameter.empty() || !call_.has_closer) leftover = leftover_.at_start(rest_, final_);
    if (leftover.kind == Match::Kind::Partial) return false;
    bool is_final_text = true;
    if (!has_arguments()) {
      const Match head = head_.at_start(rest_, final_);
      if (head.kind == Match::Kind::Partial) return false;
      is_final_text = !head.captured.empty();
    }
    if (leftover.kind == Match::Kind::Full) {
      out_.invalidate();
      state_ = State::Malformed;
    } else {
      end_complete_call(is_final_text);
    }
    return true;
  }

  // `is_final_text`: no text follows that might be the call's arguments.
  void end_complete_call(bool is_final_text) {
    if (!has_arguments()) {
      const bool needs_none = is_final_text && json_member(*call_.schema, "required").empty();
      const bool takes_none = call_.schema->is_object() && declared_properties(*call_.schema).empty();
      if (needs_none || takes_none) {
        add_arguments("{}");
      } else {
        out_.invalidate();
      }
    }
    if (call_.in_object || syntax_.parameter.empty()) {
      balance_.note_value(out_.arguments());
    } else {
      balance_.end_xml_call();
    }
    end_call();
  }

  void end_call() {
    if (balance_.has_assumptions()) out_.pause();  // only the end of the output can confirm them
    out_.end_call();
    state_ = call_.has_closer && syntax_.tail_ends_calls ? State::Content : State::BetweenCalls;
    call_ = {};
  }

  void end_last_call(bool by_eos) {
    if (!call_.named) return demote_to_content();
    if (state_ == State::Parameters && !xml_.in_value() && by_eos) {
      xml_.close();
      return end_complete_call(true);
    }
    const bool in_arguments = state_ == State::Value && member_ == Member::Arguments;
    const bool past_arguments = call_.in_object && has_arguments() && !in_arguments && state_ != State::Malformed;
    if (past_arguments || state_ == State::AfterName || state_ == State::Closer || state_ == State::AfterCloser)
      return end_complete_call(true);
    if (in_arguments) add_arguments(value_);
    add_malformed_rest();
    out_.end_call();
  }

  const ToolCallSyntax& syntax_;
  ToolSchemas schemas_;
  StreamPattern head_{syntax_.head};
  StreamPattern next_{syntax_.next};
  StreamPattern tail_{syntax_.tail};
  StreamPattern malformed_end_{fmt::format("(?:{})|(?={})", syntax_.tail, syntax_.head)};
  StreamPattern member_start_{R"( (?:[{,] ["']([^"']{1,64})["'] :|,? \}))"};
  // Text that cannot follow a complete call: another key, or the closing quote of a Gemma string.
  StreamPattern leftover_{fmt::format(R"({}|\}}? , ["']?[-\w]{{1,64}}+["']? [:=]|<\|"\|>)", syntax_.xml.leftover)};

  DeltaWriter out_;
  TagBalance balance_{syntax_};
  XmlArguments xml_{syntax_, out_, balance_};
  State state_;
  bool final_ = false;
  std::string buffer_;
  std::string_view rest_;  // the unparsed part of `buffer_`, during a push
  Call call_;
  Member member_ = Member::Other;
  ValueScanner scanner_{Notation::Json};
  std::string value_;
};

}  // namespace ix
