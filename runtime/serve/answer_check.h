// Holds a finished answer to the schemas of its request, which grammars enforce only in part.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/serve/answers.h"
#include "runtime/serve/task.h"
#include "runtime/text/schema_validator.h"

namespace ix {

class AnswerCheck {
 public:
  // `format` is the one in which the answer is shown.
  AnswerCheck(std::optional<SchemaValidator> text, const Json& tools, const AnswerFormat& format)
      : text_(std::move(text)), kept_tags_(format.keeps_thinking ? format.tags : std::nullopt) {
    for (const Json& tool : tools) {
      const Json& function = tool["function"];
      if (!function.contains("strict")) continue;
      const auto& name = function["name"].get_ref<const std::string&>();
      arguments_.emplace(name, validator_of(function["parameters"], "the schema of the tool " + name));
    }
  }

  static SchemaValidator validator_of(const Json& schema, const std::string& what) try {
    return SchemaValidator(schema);
  } catch (const Error& error) {
    fail("{} cannot be used: {}", what, error.what());
  }

  // As each part closes. The last part of an answer that was cut short is not whole, and the answer says so.
  void operator()(const Choice& choice) const {
    if (choice.ending == Choice::Ending::Length) return;
    if (!choice.parts.empty() && choice.parts.back().is_call()) {
      const Part& call = choice.parts.back();
      if (const auto strict = arguments_.find(call.name); strict != arguments_.end())
        check(strict->second, call.text, "the call of " + call.name);
    }
    if (text_ && choice.ending != Choice::Ending::None && choice.calls == 0)
      check(*text_, without_thinking(choice.joined(Fragment::Kind::Text)), "the answer");
  }

 private:
  // Not a 5xx: clients would repeat the request unasked, and the log would quote the answer.
  static void check(const SchemaValidator& validator, std::string_view text, const std::string& what) {
    if (const std::optional<std::string> violation = validator.find_violation(text))
      throw ApiError(422, fmt::format("{} breaks its schema: {}", what, *violation), "schema_violation");
  }

  [[nodiscard]] std::string without_thinking(const std::string& text) const {
    if (!kept_tags_ || !text.starts_with(kept_tags_->open)) return text;
    const size_t close = text.find(kept_tags_->close);
    return close == std::string::npos ? "" : text.substr(close + kept_tags_->close.size());
  }

  std::optional<SchemaValidator> text_;
  std::optional<ThinkingTags> kept_tags_;
  std::map<std::string, SchemaValidator> arguments_;  // of the strict tools
};

}  // namespace ix
