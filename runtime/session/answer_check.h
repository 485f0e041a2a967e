// Validates an answer and its strict tool calls against their JSON schemas, which grammars enforce only in part.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/session/choice.h"
#include "runtime/session/request_error.h"
#include "runtime/session/task.h"
#include "runtime/text/schema_validator.h"

namespace ix {

class AnswerCheck {
 public:
  // `text` is the validator of the task's schema, which a session compiles only once if it is the default.
  AnswerCheck(std::optional<SchemaValidator> text, const Task& task)
      : text_(std::move(text)),
        kept_tags_(task.output_format.inlines_reasoning ? task.output_format.tags : std::nullopt) {
    for (const Json& tool : task.tools) {
      const Json& function = tool["function"];
      if (!function.contains("strict")) continue;
      const auto& name = function["name"].get_ref<const std::string&>();
      arguments_.emplace(name, compile(function["parameters"], "the schema of the tool " + name));
    }
  }

  static std::optional<SchemaValidator> validator_of(const Json& schema) {
    if (schema.is_null()) return std::nullopt;
    return compile(schema, "the JSON schema");
  }

  // Called as each part ends. An answer that was cut short is not checked: its finish reason says that it is not whole.
  void operator()(const Choice& choice) const {
    if (choice.finish_reason == Choice::FinishReason::Length) return;
    if (!choice.parts.empty() && choice.parts.back().is_call()) {
      const Part& call = choice.parts.back();
      if (const auto strict = arguments_.find(call.name); strict != arguments_.end())
        check(strict->second, call.text, "the call of " + call.name);
    }
    if (text_ && choice.finish_reason != Choice::FinishReason::None && choice.calls == 0)
      check(*text_, without_reasoning(choice.joined(OutputDelta::Kind::Content)), "the answer");
  }

 private:
  static SchemaValidator compile(const Json& schema, const std::string& what) try {
    return SchemaValidator(schema);
  } catch (const Error& error) {
    fail("{} cannot be used: {}", what, error.what());
  }

  static void check(const SchemaValidator& validator, std::string_view text, const std::string& what) {
    if (const std::optional<std::string> violation = validator.find_violation(text))
      throw RequestError(RequestError::Kind::SchemaViolation,
                         fmt::format("{} breaks its schema: {}", what, *violation));
  }

  [[nodiscard]] std::string without_reasoning(const std::string& text) const {
    if (!kept_tags_ || !text.starts_with(kept_tags_->open)) return text;
    const size_t close = text.find(kept_tags_->close);
    return close == std::string::npos ? "" : text.substr(close + kept_tags_->close.size());
  }

  std::optional<SchemaValidator> text_;
  std::optional<ReasoningTags> kept_tags_;            // set if reasoning stays in the text
  std::map<std::string, SchemaValidator> arguments_;  // of the strict tools, by name
};

}  // namespace ix
