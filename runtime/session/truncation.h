// Task::truncates: a chat that is too long for the context loses its oldest turns.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/text/json.h"

namespace ix {

// The messages from number `first` on. System messages stay, and so does the user's last message before `first`
// if that is within a round of tool calls.
inline Json messages_from(const Json& messages, size_t first) {
  size_t request = first;
  while (request > 0 && messages[request]["role"] != "user") --request;
  Json kept = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    const Json& role = messages[i]["role"];
    if (i >= first || role == "system" || role == "developer" || (i == request && role == "user"))
      kept.push_back(messages[i]);
  }
  return kept;
}

// The most messages that fits(messages) accepts, or else the fewest that still make a chat.
template <class Fits>
Json without_oldest_turns(const Json& messages, const Fits& fits) {
  std::vector<size_t> starts;  // where the chat may be cut: never between a tool call and its result
  for (size_t i = 0; i < messages.size(); ++i) {
    const bool follows_result = i > 0 && messages[i - 1]["role"] == "tool";
    if (messages[i]["role"] == "user" || (messages[i]["role"] == "assistant" && follows_result)) starts.push_back(i);
  }
  if (starts.empty()) return messages;
  const auto is_too_early = [&](size_t first) { return !fits(messages_from(messages, first)); };
  return messages_from(messages, *std::partition_point(starts.begin(), starts.end() - 1, is_too_early));
}

}  // namespace ix
