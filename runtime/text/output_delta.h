// The unit in which parsed model output is streamed.
#pragma once

#include <string>

namespace ix {

struct OutputDelta {
  enum class Kind { Reasoning, Content, ToolCall, Arguments };

  Kind kind;
  std::string text;  // for ToolCall, the tool's name; for Arguments, more of the latest tool call's JSON

  bool operator==(const OutputDelta&) const = default;
};

}  // namespace ix
