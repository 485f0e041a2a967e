// Tool calls and results in the form that the templates of GLM-4-0414 and GLM-Z1 read.
#pragma once

#include <utility>

#include "runtime/text/template/message.h"

namespace ix {

// A call is an assistant's message with the tool's name as `metadata` and the arguments as content. A result has the
// role "observation".
inline Json as_glm4_messages(Json messages) {
  Json adapted = Json::array();
  for (Json& message : messages) {
    const Json calls = json_member(message, "tool_calls");
    if (has_role(message, "tool")) message["role"] = "observation";
    if (calls.empty() || !is_null_or_empty(json_member(message, "content"))) adapted.push_back(std::move(message));
    for (const Json& call : calls) {
      const Json& function = json_member(call, "function");
      adapted.push_back({{"role", "assistant"},
                         {"metadata", json_member(function, "name")},
                         {"content", spaced_json(json_member(function, "arguments"))}});
    }
  }
  return adapted;
}

}  // namespace ix
