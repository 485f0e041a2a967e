// Finds the tool calls in an answer while it streams in.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/text/tools/part_writer.h"
#include "runtime/text/tools/python_scanner.h"
#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/syntax.h"
#include "runtime/text/tools/xml_arguments.h"

namespace ix {

// The joined parts are the same however the text is cut. A call begins once its name is known; until then, what looks
// like one may still become text. A slip that has one reading is mended. Arguments that are cut off, or that have
// several readings, are invalid JSON, since a client would run a call that had been closed for it.
class ToolCallParser {
 public:
  ToolCallParser(const ToolSyntax& syntax, ToolSchemas schemas)
      : syntax_(syntax), schemas_(std::move(schemas)), state_(syntax.untagged ? State::Next : State::Text) {}
  ToolCallParser(const ToolSyntax& syntax, const Json& tools) : ToolCallParser(syntax, schemas_of(tools)) {}
  ToolCallParser(const ToolCallParser&) = delete;  // its members refer to each other

  // What is certain so far.
  std::vector<AnswerPart> push(std::string_view valid_utf8) {
    read(valid_utf8);
    return out_.take();
  }

  // The blanks at the end of the text so far, which otherwise wait in case a call follows.
  std::vector<AnswerPart> take_blanks() {
    out_.send_blanks();
    return out_.take();
  }

  // Only if the model itself ended the answer can a call that lacks its last tags be whole.
  std::vector<AnswerPart> flush(bool by_end_token = false) {
    if (state_ == State::Member && call_.named && !has_arguments()) held_.clear();  // the start of a key
    final_ = true;
    read("");
    end_last_call(by_end_token);
    out_.send_blanks();
    out_.stop_waiting(ledger_.bears_out_guesses());
    return out_.take();
  }

  // Of a text that is all there, with each call's arguments in one part.
  std::vector<AnswerPart> read_whole(std::string_view valid_utf8) {
    read(valid_utf8);
    return flush();
  }

  // Whether a call has begun and not ended. After flush(), that means it was cut off.
  [[nodiscard]] bool in_call() const { return call_.named; }

 private:
  enum class State { Text, AfterName, Member, Value, Parameters, Broken, Tail, AfterTail, Next };
  enum class Member { Name, Arguments, Other };
  using Match = StreamPattern::Match;

  struct Call {
    bool in_object = false;  // name and arguments are members of a JSON object
    bool named = false;
    bool has_tail = false;
    const Json* schema = nullptr;
    std::string text = {}, arguments = {};  // read before the name
    std::vector<std::string> other_keys = {};
    std::string broken_rest = {};
  };

  void read(std::string_view text) {
    held_ += text;
    rest_ = held_;
    while (!rest_.empty() && step()) continue;
    held_.erase(0, held_.size() - rest_.size());
  }

  // False if more text is needed.
  bool step() {
    switch (state_) {
      case State::Text:
        return read_text();
      case State::AfterName:
        return read_start(tail_, &ToolCallParser::begin_arguments);
      case State::Member:
        return read_start(member_start_, &ToolCallParser::begin_member);
      case State::Value:
        return read_value();
      case State::Parameters:
        return read_parameters();
      case State::Broken:
        return read_broken();
      case State::Tail:
        return read_start(tail_, &ToolCallParser::pass_tail);
      case State::AfterTail:
        take_leading_blanks();
        return !rest_.empty() && judge_call();
      case State::Next:
        out_.add_text(take_leading_blanks());
        return !rest_.empty() && read_start(next_, &ToolCallParser::begin_call);
    }
    return false;
  }

  bool read_start(StreamPattern& pattern, void (ToolCallParser::*then)(const Match&)) {
    const Match match = pattern.at_start(rest_, final_);
    if (match.kind == Match::Kind::Undecided) return false;
    take(match.text.size());
    (this->*then)(match);
    return true;
  }

  bool read_text() {
    const Match head = head_.search(rest_, final_);
    out_.add_text(take(head.begin));
    if (head.kind != Match::Kind::Whole) return false;
    take(head.text.size());
    begin_call(head);
    return true;
  }

  std::string_view take(size_t size) {
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    if (call_.in_object && !call_.named) call_.text += text;
    if (state_ != State::Value) ledger_.add_outside_values(text);
    return text;
  }

  std::string_view take_leading_blanks() { return take(std::min(rest_.find_first_not_of(kBlanks), rest_.size())); }

  [[nodiscard]] bool has_arguments() const { return !(call_.named ? out_.arguments() : call_.arguments).empty(); }

  void add_arguments(std::string_view json) {
    if (call_.named) {
      out_.add_arguments(json);
    } else {
      call_.arguments += json;
    }
  }

  void begin_call(const Match& head) {
    ledger_.begin_call(head.text);
    if (head.kind == Match::Kind::None) {
      state_ = State::Text;
    } else if (head.captured.empty()) {
      call_ = {.in_object = true, .text = std::string(head.text)};
      state_ = State::Member;
    } else if (syntax_.parameter.empty()) {
      name_call(std::string(head.captured));
      state_ = State::AfterName;
    } else {
      name_call(std::string(head.captured));
      xml_.begin(*call_.schema);
      state_ = State::Parameters;
    }
  }

  void name_call(const std::string& name) {
    static const Json unknown;
    const auto found = schemas_->find(name);
    call_.schema = found == schemas_->end() ? &unknown : &found->second;
    call_.named = true;
    out_.begin_call(name);
    out_.add_arguments(call_.arguments);
  }

  // What began like a call names no tool.
  void turn_into_text() {
    out_.add_text(call_.text);
    call_ = {};
    state_ = State::Text;
  }

  void begin_arguments(const Match& tail) {
    if (tail.kind == Match::Kind::Whole) return pass_tail(tail);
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
    if (!call_.named) return turn_into_text();
    // Arguments may have slipped out of their object, or stand under another key.
    const std::set<std::string> declared = declared_properties(*call_.schema);
    for (const std::string& other : call_.other_keys)
      if (!has_arguments() || declared.contains(other) || other == "arguments") out_.spoil();
    if (match.kind == Match::Kind::Whole && !has_arguments()) add_arguments("{}");
    state_ = State::Tail;
  }

  void begin_value(Member member) {
    state_ = State::Value;
    member_ = member;
    value_.clear();
    if (syntax_.notation == Notation::Python && !call_.in_object) {
      scanner_.emplace<PythonScanner>();
    } else {
      scanner_.emplace<JsonScanner>(call_.in_object ? Notation::Json : syntax_.notation);
    }
  }

  bool read_value() {
    take(std::visit([&](auto& scanner) { return scanner.push(rest_, value_); }, scanner_));
    const JsonScanner::Status status = std::visit([](const auto& scanner) { return scanner.status(); }, scanner_);
    const bool is_broken = status == JsonScanner::Status::Broken;
    if (member_ == Member::Arguments && (has_arguments() || value_.starts_with('{') || is_broken))
      add_arguments(std::exchange(value_, {}));
    if (status == JsonScanner::Status::Reading) return false;

    state_ = call_.in_object ? State::Member : State::Tail;
    if (is_broken && !call_.named) {
      turn_into_text();
    } else if (is_broken) {
      if (member_ != Member::Arguments) out_.spoil();
      state_ = State::Broken;
    } else if (member_ == Member::Arguments) {
      add_arguments(unwrapped(value_));
    } else if (member_ == Member::Name) {
      read_name();
    }
    return true;
  }

  void read_name() {
    const std::string name = value_.starts_with('"') ? parse_json(value_).get<std::string>() : "";
    // Without tags, only the name tells a call from an answer in JSON.
    if (name.empty() || (syntax_.untagged && !schemas_->contains(name))) return turn_into_text();
    name_call(name);
  }

  // Some models give their arguments as JSON in a string, or as null.
  static std::string unwrapped(const std::string& json) {
    if (json == "null" || json == "\"\"") return "{}";
    return json.starts_with('"') ? JsonScanner::mend(parse_json(json).get<std::string>()).value_or(json) : json;
  }

  bool read_parameters() {
    const XmlArguments::Status status = xml_.step(rest_, final_);
    if (status == XmlArguments::Status::Done) state_ = State::Tail;
    if (status == XmlArguments::Status::Broken) state_ = State::Broken;
    return status != XmlArguments::Status::NeedsText;
  }

  // The rest of a broken call is passed on as it was written. The next call is read as usual.
  bool read_broken() {
    const Match end = broken_end_.search(rest_, final_);
    call_.broken_rest += take(end.begin);
    if (end.kind != Match::Kind::Whole) return false;
    take(end.text.size());
    add_broken_rest();
    end_call();
    return true;
  }

  void add_broken_rest() {
    if (!has_arguments()) add_arguments("{");
    if (Json::accept(out_.arguments() + call_.broken_rest)) out_.spoil();
    add_arguments(call_.broken_rest);
  }

  void pass_tail(const Match& tail) {
    call_.has_tail = tail.kind == Match::Kind::Whole;
    state_ = State::AfterTail;
  }

  // A call that was closed too early has more of its arguments after it.
  bool judge_call() {
    Match remains{Match::Kind::None, 0};
    if (!syntax_.parameter.empty() || !call_.has_tail) remains = remains_.at_start(rest_, final_);
    if (remains.kind == Match::Kind::Undecided) return false;
    bool is_last_word = true;
    if (!has_arguments()) {
      const Match head = head_.at_start(rest_, final_);
      if (head.kind == Match::Kind::Undecided) return false;
      is_last_word = !head.captured.empty();
    }
    if (remains.kind == Match::Kind::Whole) {
      out_.spoil();
      state_ = State::Broken;
    } else {
      end_whole_call(is_last_word);
    }
    return true;
  }

  // `is_last_word`: no text follows that might be its arguments.
  void end_whole_call(bool is_last_word) {
    if (!has_arguments()) {
      const bool needs_none = is_last_word && json_member(*call_.schema, "required").empty();
      const bool takes_none = call_.schema->is_object() && declared_properties(*call_.schema).empty();
      if (!needs_none && !takes_none) out_.spoil();
    }
    if (!has_arguments()) add_arguments("{}");
    if (call_.in_object || syntax_.parameter.empty()) {
      ledger_.note_value(out_.arguments());
    } else {
      ledger_.end_xml_call();
    }
    end_call();
  }

  void end_call() {
    if (ledger_.has_guesses()) out_.wait();
    out_.end_call();
    call_ = {};
    state_ = State::Next;
  }

  void end_last_call(bool by_end_token) {
    if (!call_.named) return turn_into_text();
    if (state_ == State::Parameters && !xml_.in_value() && by_end_token) {
      xml_.close();
      return end_whole_call(true);
    }
    const bool in_arguments = state_ == State::Value && member_ == Member::Arguments;
    const bool past_arguments = call_.in_object && has_arguments() && !in_arguments && state_ != State::Broken;
    if (past_arguments || state_ == State::AfterName || state_ == State::Tail || state_ == State::AfterTail)
      return end_whole_call(true);
    if (in_arguments) add_arguments(value_);
    add_broken_rest();
    out_.end_call();
  }

  const ToolSyntax& syntax_;
  ToolSchemas schemas_;
  StreamPattern head_{syntax_.head};
  StreamPattern next_{syntax_.next};
  StreamPattern tail_{syntax_.tail};
  StreamPattern broken_end_{fmt::format("(?:{})|(?={})", syntax_.tail, syntax_.head)};
  StreamPattern member_start_{R"( (?:[{,] ["']([^"']{1,64})["'] :|,? \}))"};
  // One more key, or the other half of a string of Gemma's.
  StreamPattern remains_{fmt::format(R"({}|\}}? , ["']?[-\w]{{1,64}}+["']? [:=]|<\|"\|>)", syntax_.xml.remains)};

  PartWriter out_;
  TagLedger ledger_{syntax_};
  XmlArguments xml_{syntax_, out_, ledger_};
  State state_;
  bool final_ = false;
  std::string held_;
  std::string_view rest_;  // of held_, during a push
  Call call_;
  Member member_ = Member::Other;
  std::variant<JsonScanner, PythonScanner> scanner_;
  std::string value_;
};

}  // namespace ix
