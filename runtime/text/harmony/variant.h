// The tags of Harmony, gpt-oss's output format, and of Muse's variant of it. An output is a series of messages, each
// with a header that says what it is. gpt-oss says so by a channel:
//   <|start|>assistant<|channel|>analysis<|message|>reasoning<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>arguments<|call|>
//   <|start|>assistant<|channel|>final<|message|>content<|return|>
// Muse has only recipients:
//   <|start|>assistant to=self<|message|>reasoning<|eom|>
//   <|start|>assistant to=f<|message|>a call in XML<|eot|>
//   <|start|>assistant to=user<|message|>content<|eot|>
#pragma once

#include <string>
#include <string_view>

namespace ix::harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kAssistant = "<|start|>assistant";

struct Variant {
  bool has_channels;
  std::string_view end;  // ends a message, but not the output
  std::string_view reasoning_header;
  std::string_view content_header;
  char call_start;  // the first character of a call's body, which no header contains
  const char* effort_variable;
  std::string_view efforts;  // those that the model knows; the templates print any word

  [[nodiscard]] bool is_tag(std::string_view token) const {
    if (token == kChannel || token == kConstrain) return has_channels;
    return token == kStart || token == kMessage || token == end;
  }

  // All that stands between a message's body and the next header.
  [[nodiscard]] std::string next_message() const { return std::string(end).append(kAssistant); }
};

inline constexpr Variant kGptOss{.has_channels = true,
                                 .end = "<|end|>",
                                 .reasoning_header = "<|channel|>analysis<|message|>",
                                 .content_header = "<|channel|>final<|message|>",
                                 .call_start = '{',
                                 .effort_variable = "reasoning_effort",
                                 .efforts = "low medium high"};

inline constexpr Variant kMuse{.has_channels = false,
                               .end = "<|eom|>",
                               .reasoning_header = " to=self<|message|>",
                               .content_header = " to=user<|message|>",
                               .call_start = '<',
                               .effort_variable = "reasoning_strength",
                               .efforts = "low medium high xhigh"};

}  // namespace ix::harmony
