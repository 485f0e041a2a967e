// Finds the tool calls in an answer while it streams in.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/tools/stream_pattern.h"
#include "runtime/text/tools/syntax.h"
#include "runtime/text/tools/xml_value.h"

namespace ix {

struct AnswerPart {
  enum class Kind { Text, Call, Arguments };
  Kind kind;
  std::string text;  // of a Call, its name; of Arguments, a fragment of the newest call's JSON

  bool operator==(const AnswerPart&) const = default;
};

// The joined parts are the same however the text is cut. A call begins once its name is known; until then, what looks
// like one may still become text. Arguments that are cut off or beyond mending stay invalid JSON, since a client would
// run a call that had been closed for it.
class ToolCallParser {
 public:
  // `tools` is in the format of OpenAI's chat completions.
  ToolCallParser(const ToolSyntax& syntax, const Json& tools)
      : syntax_(&syntax), state_(syntax.untagged ? State::Next : State::Text) {
    for (const Json& tool : tools) {
      Json function = tool_function(tool);
      parameters_[function["name"].get<std::string>()] = std::move(function["parameters"]);
    }
  }

  // What is certain so far.
  std::vector<AnswerPart> push(std::string_view valid_utf8) {
    rest_ = held_ += valid_utf8;
    while (!rest_.empty() && step()) continue;
    held_.erase(0, held_.size() - rest_.size());
    return std::exchange(parts_, {});
  }

  std::vector<AnswerPart> flush() {
    const bool in_arguments = state_ == State::Value && member_ == Member::Arguments;
    if (call_.named && !call_.has_arguments && state_ != State::AfterName) {
      add_arguments(in_arguments && !value_.empty() ? value_ : "{");  // clients would take nothing for {}
      return std::exchange(parts_, {});
    }
    final_ = true;
    parts_ = push("");
    if (!call_.named || !call_.has_arguments || (call_.in_object && !in_arguments && state_ != State::Broken))
      end_call();
    emit(AnswerPart::Kind::Text, std::exchange(blanks_, {}));
    return std::exchange(parts_, {});
  }

  // Whether a call has begun and not ended. After flush(), that means it was cut off.
  [[nodiscard]] bool in_call() const { return call_.named; }

 private:
  enum class State { Text, AfterName, Member, Value, Parameter, ParameterValue, Broken, Tail, Next };
  enum class Member { Name, Arguments, Other };
  using Match = StreamPattern::Match;

  struct Call {
    bool in_object = false;  // name and arguments are members of a JSON object
    bool named = false, has_arguments = false;
    std::string name = {};
    std::string text = {}, arguments = {};  // read before the name
  };

  // False if more text is needed.
  bool step() {
    switch (state_) {
      case State::Text:
        return read_until(head_, &ToolCallParser::add_text, &ToolCallParser::begin_call);
      case State::AfterName:
        return read_start(tail_, &ToolCallParser::begin_arguments);
      case State::Member:
        return read_start(member_start_, &ToolCallParser::begin_member);
      case State::Value:
        return read_value();
      case State::Parameter:
        return read_start(parameter_start_, &ToolCallParser::begin_parameter);
      case State::ParameterValue:
        return read_until(parameter_end_, &ToolCallParser::add_to_parameter, &ToolCallParser::end_parameter);
      case State::Broken:
        return read_until(tail_, &ToolCallParser::add_arguments, &ToolCallParser::pass_tail);
      case State::Tail:
        return read_start(tail_, &ToolCallParser::pass_tail);
      case State::Next:
        add_text(take(std::min(rest_.find_first_not_of(kBlanks), rest_.size())));
        return !rest_.empty() && read_start(next_, &ToolCallParser::begin_call);
    }
    return false;
  }

  using Then = void (ToolCallParser::*)(const Match&);

  bool read_start(StreamPattern& pattern, Then then) {
    const Match match = pattern.at_start(rest_, final_);
    if (match.kind == Match::Kind::Undecided) return false;
    take(match.text.size());
    (this->*then)(match);
    return true;
  }

  bool read_until(StreamPattern& pattern, void (ToolCallParser::*add)(std::string_view), Then then) {
    const Match match = pattern.search(rest_, final_);
    (this->*add)(take(match.begin));
    if (match.kind != Match::Kind::Whole) return false;
    take(match.text.size());
    (this->*then)(match);
    return true;
  }

  std::string_view take(size_t size) {
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    if (call_.in_object && !call_.named) call_.text += text;
    return text;
  }

  void emit(AnswerPart::Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (parts_.empty() || parts_.back().kind != kind || kind == AnswerPart::Kind::Call) parts_.push_back({kind, ""});
    parts_.back().text += text;
  }

  // Blanks wait until it is known that no call follows them.
  void add_text(std::string_view text) {
    if (after_call_) text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
    const std::string_view words = without_trailing_blanks(text);
    if (!words.empty()) emit(AnswerPart::Kind::Text, std::exchange(blanks_, {}).append(words));
    after_call_ &= words.empty();
    blanks_ += text.substr(words.size());
  }

  void add_arguments(std::string_view json) {
    call_.has_arguments |= !json.empty();
    call_.named ? emit(AnswerPart::Kind::Arguments, json) : void(call_.arguments += json);
  }

  void begin_call(const Match& head) {
    if (head.kind == Match::Kind::None) {
      state_ = State::Text;
    } else if (head.captured.empty()) {
      call_ = {.in_object = true, .text = std::string(head.text)};
      state_ = State::Member;
    } else {
      name_call(std::string(head.captured));
      state_ = syntax_->parameter.empty() ? State::AfterName : State::Parameter;
    }
  }

  void name_call(std::string name) {
    emit(AnswerPart::Kind::Call, name);
    emit(AnswerPart::Kind::Arguments, call_.arguments);
    call_.name = std::move(name);
    call_.named = after_call_ = true;
    blanks_.clear();
  }

  void end_call() {
    if (call_.named && !call_.has_arguments) add_arguments("{}");
    if (!call_.named) add_text(call_.text);
    state_ = call_.named ? State::Tail : State::Text;
    call_ = {};
  }

  void pass_tail(const Match& /*tail*/) {
    call_ = {};
    state_ = State::Next;
  }

  void begin_arguments(const Match& tail) {
    tail.kind == Match::Kind::Whole ? end_call() : begin_value(Member::Arguments);
  }

  void begin_member(const Match& match) {
    const std::string_view key = match.captured;
    if (key.empty()) return end_call();
    if (key == "name" && !call_.named) return begin_value(Member::Name);
    begin_value((key == "arguments" || key == "parameters") && !call_.has_arguments ? Member::Arguments
                                                                                    : Member::Other);
  }

  void begin_value(Member member) {
    state_ = State::Value, member_ = member;
    scanner_ = JsonScanner(call_.in_object ? Notation::Json : syntax_->notation);
    value_.clear();
  }

  bool read_value() {
    take(scanner_.push(rest_, value_));
    const bool is_arguments = member_ == Member::Arguments, broken = scanner_.status() == JsonScanner::Status::Broken;
    if (is_arguments && (call_.has_arguments || value_.starts_with('{') || broken))
      add_arguments(std::exchange(value_, {}));
    if (scanner_.status() == JsonScanner::Status::Reading) return false;

    if (broken) {
      const bool has_streamed = is_arguments && call_.named && call_.has_arguments;
      has_streamed ? void(state_ = State::Broken) : end_call();
    } else if (member_ == Member::Name) {
      std::string name = value_.starts_with('"') ? parse_json(value_).get<std::string>() : "";
      // Without tags, only the name tells a call from an answer in JSON.
      const bool is_call = !name.empty() && (!syntax_->untagged || parameters_.contains(name));
      state_ = State::Member;
      is_call ? name_call(std::move(name)) : end_call();
    } else {
      if (is_arguments) add_arguments(unwrapped(value_));
      call_.in_object ? void(state_ = State::Member) : end_call();
    }
    return true;
  }

  // Some models give their arguments as JSON in a string, or as null.
  static std::string unwrapped(const std::string& json) {
    if (json == "null" || json == "\"\"") return "{}";
    return json.starts_with('"') ? JsonScanner::mend(parse_json(json).get<std::string>()).value_or(json) : json;
  }

  void begin_parameter(const Match& match) {
    if (match.kind == Match::Kind::None) {
      state_ = State::Broken;
      return;
    }
    if (match.captured.empty()) {
      if (call_.has_arguments) add_arguments("}");
      return end_call();
    }
    add_arguments(fmt::format("{}\"{}\": ", call_.has_arguments ? ", " : "{", json_escaped(match.captured)));
    parameter_ = XmlValue(parameters_[call_.name], std::string(match.captured));
    state_ = State::ParameterValue;
  }

  void add_to_parameter(std::string_view text) { add_arguments(parameter_.push(text)); }

  void end_parameter(const Match& /*end*/) {
    add_arguments(parameter_.finish());
    state_ = State::Parameter;
  }

  const ToolSyntax* syntax_;
  std::map<std::string, Json> parameters_;  // by tool
  StreamPattern head_{syntax_->head}, next_{syntax_->next}, tail_{syntax_->tail};
  StreamPattern member_start_{R"( (?:[{,] ["']([^"']{1,64})["'] :|,? \}))"};
  StreamPattern parameter_start_{syntax_->parameter_start}, parameter_end_{syntax_->parameter_end};

  State state_;
  bool final_ = false, after_call_ = false;
  std::string held_, blanks_;
  std::string_view rest_;  // of held_, during a push
  std::vector<AnswerPart> parts_;
  Call call_;
  Member member_ = Member::Other;
  JsonScanner scanner_;
  std::string value_;
  XmlValue parameter_;
};

}  // namespace ix
