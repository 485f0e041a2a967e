// The reply of Anthropic's /v1/messages.
#pragma once

#include "runtime/protocol/anthropic_input.h"
#include "runtime/protocol/dialect.h"

namespace ix {

class AnthropicDialect : public Dialect {
 public:
  AnthropicDialect(const Session& session, const Field& body) : Dialect(session, body, kMessagesApi) {
    AnthropicRequest(task).read(body);
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    const Choice& choice = answers.choices()[0];
    Json all = {{"id", id_},
                {"type", "message"},
                {"role", "assistant"},
                {"model", session_.name()},
                {"content", Json::array()}};
    for (const Part& part : choice.parts) all["content"].push_back(block_of(part));
    all.update(stop_fields_of(choice));
    all["usage"] = usage_of(choice);
    return all;
  }

  void begin(const Answers& answers) override { send_typed("message_start", {{"message", full_response(answers)}}); }
  void heartbeat() override { send_typed("ping", Json::object()); }
  void failed(const ApiError& error) override { send_typed("error", error.body()); }
  void end(const Answers& /*answers*/) override { send_typed("message_stop", Json::object()); }

  void on_part_start(const Choice& choice, const Part& part) override {
    send_typed("content_block_start", {{"index", choice.parts.size() - 1}, {"content_block", block_of(part)}});
  }

  void on_part_delta(const Choice& choice, const Part& part, const std::string& text) override {
    const std::string name = part.kind == OutputDelta::Kind::Content ? "text" : "thinking";
    const Json delta = part.is_call() ? Json{{"type", "input_json_delta"}, {"partial_json", text}}
                                      : Json{{"type", name + "_delta"}, {name, text}};
    send_typed("content_block_delta", {{"index", choice.parts.size() - 1}, {"delta", delta}});
  }

  void on_part_end(const Choice& choice, const Part& /*part*/) override {
    send_typed("content_block_stop", {{"index", choice.parts.size() - 1}});
  }

  void on_finish(const Choice& choice) override {
    send_typed("message_delta", {{"delta", stop_fields_of(choice)}, {"usage", usage_of(choice)}});
  }

 private:
  // Arguments that are cut short or broken must not pass for a call that takes none.
  static Json input_of(const std::string& arguments) try {
    Json input = arguments.empty() ? Json::object() : parse_json(arguments);
    if (!input.is_object()) fail("not an object");
    return input;
  } catch (const Error&) {
    return {{"INVALID_JSON", arguments}};
  }

  static Json block_of(const Part& part) {
    if (part.is_call())
      return {{"type", "tool_use"}, {"id", "toolu_" + part.id}, {"name", part.name}, {"input", input_of(part.text)}};
    if (part.kind == OutputDelta::Kind::Content) return {{"type", "text"}, {"text", part.text}};
    return {{"type", "thinking"}, {"thinking", part.text}, {"signature", ""}};
  }

  static Json stop_fields_of(const Choice& choice) {
    constexpr const char* kReasons[] = {"", "end_turn", "stop_sequence", "tool_use", "max_tokens"};
    return {{"stop_reason", text_or_null(kReasons[static_cast<int>(choice.finish_reason)])},
            {"stop_sequence", text_or_null(choice.stop_string)}};
  }

  // Here the input tokens leave out the cached ones.
  static Json usage_of(const Choice& choice) {
    return {{"input_tokens", choice.prompt.size() - choice.usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", choice.usage.cached_tokens},
            {"output_tokens", choice.tokens.size()}};
  }

  const std::string id_ = random_id("msg_");
};

}  // namespace ix
