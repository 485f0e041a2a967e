// What every front reads back: an answer as a list of parts, and the events by which those grow.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/text/output_parser.h"

namespace ix {

inline std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

// A stretch of reasoning or text, or one tool call, whose text is its arguments.
struct Part {
  OutputDelta::Kind kind;
  std::string text = {}, name = {}, id = {};
  size_t logprobs_begin = 0, logprobs_end = 0;  // its range of the choice's logprobs

  [[nodiscard]] bool is_call() const { return kind == OutputDelta::Kind::ToolCall; }
};

// One of a task's answers, as far as it has come.
struct Choice {
  enum class FinishReason { None, EndToken, StopString, ToolCalls, Length };

  int index = 0;
  std::vector<Token> prompt = {}, tokens = {};
  std::vector<Part> parts = {};
  std::vector<Logprobs> prompt_logprobs = {}, logprobs = {};
  std::optional<Logprobs> end_token_logprobs = {};
  FinishReason finish_reason = FinishReason::None;
  bool filled_context = false;  // with Length: the limit was the context, not max_tokens
  std::string stop_string = {};
  Usage usage = {};
  int calls = 0;
  int reasoning_tokens = 0;

  [[nodiscard]] std::string joined(OutputDelta::Kind kind) const {
    std::string text;
    for (const Part& part : parts)
      if (part.kind == kind) text += part.text;
    return text;
  }
};

// The part of an event is always the choice's last.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_prefill(const Choice& /*choice*/) {}  // after each chunk of the prompt
  virtual void on_part_start(const Choice& /*choice*/, const Part& /*part*/) {}
  virtual void on_part_delta(const Choice& /*choice*/, const Part& /*part*/, const std::string& /*text*/) {}
  virtual void on_part_end(const Choice& /*choice*/, const Part& /*part*/) {}
  virtual void on_finish(const Choice& /*choice*/) {}
};

}  // namespace ix
