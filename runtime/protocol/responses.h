// The reply of OpenAI's /v1/responses.
#pragma once

#include "runtime/protocol/dialect.h"
#include "runtime/protocol/responses_input.h"

namespace ix {

class ResponsesDialect : public Dialect {
 public:
  ResponsesDialect(const Session& session, const Field& body)
      : Dialect(session, body, kResponsesApi), tools_(ResponsesRequest(task).read(body)) {
    response_ = {{"id", random_id("resp_")},      {"object", "response"},    {"created_at", created_},
                 {"model", session.name()},       {"status", "in_progress"}, {"error", nullptr},
                 {"incomplete_details", nullptr}, {"output", Json::array()}, {"store", false}};
    const Json echoed = {{"instructions", nullptr},    {"max_output_tokens", nullptr},
                         {"metadata", Json::object()}, {"parallel_tool_calls", true},
                         {"reasoning", nullptr},       {"temperature", nullptr},
                         {"top_p", nullptr},           {"text", {{"format", {{"type", "text"}}}}},
                         {"tool_choice", "auto"},      {"tools", Json::array()},
                         {"truncation", "disabled"}};
    for (const auto& item : echoed.items())
      response_[item.key()] = body[item.key()] ? body[item.key()].json() : item.value();
    for (Json& tool : response_["tools"])
      if (tool["type"] == "function") {
        tool.emplace("parameters", nullptr);
        tool.emplace("strict", false);
      }
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    const Choice& choice = answers.choices()[0];
    const Totals totals = answers.totals();
    Json all = response_;
    all["status"] = choice.finish_reason == Choice::FinishReason::Length ? "incomplete" : "completed";
    if (choice.finish_reason == Choice::FinishReason::Length)
      all["incomplete_details"] = {{"reason", "max_output_tokens"}};
    for (const Part& part : choice.parts) all["output"].push_back(item_of(choice, part, true));
    all["usage"] = {{"input_tokens", totals.prompt},
                    {"input_tokens_details", {{"cached_tokens", totals.cached}, {"cache_write_tokens", 0}}},
                    {"output_tokens", totals.generated},
                    {"output_tokens_details", {{"reasoning_tokens", totals.reasoning}}},
                    {"total_tokens", totals.prompt + totals.generated}};
    return all;
  }

  void begin(const Answers& /*answers*/) override {
    emit("created", {{"response", response_}});
    heartbeat();
  }

  [[nodiscard]] bool keeps_all_tokens() const override { return true; }

  // Codex counts only real events as signs of life.
  void heartbeat() override { emit("in_progress", {{"response", response_}}); }

  void end(const Answers& answers) override {
    const Json all = full_response(answers);
    emit(all["status"], {{"response", all}, {"timings", timings_of(answers.choices()[0])}});
  }

  // Codex compacts its history only on this event.
  [[nodiscard]] bool streams_refusal(const ApiError& error) const override {
    return error.code == "context_length_exceeded";
  }

  void failed(const ApiError& error) override {
    if (sequence_ == 0) emit("created", {{"response", response_}});
    response_["status"] = "failed";
    response_["error"] = {{"code", code_of(error)}, {"message", error.what()}};
    emit("failed", {{"response", response_}});
  }

  // A built-in tool's call is an item that cannot be made from half of its arguments, so it is added when it closes.
  void on_part_start(const Choice& choice, const Part& part) override {
    if (part.is_call() && tools_.is_built_in(part.name)) return;
    emit("output_item.added", {{"output_index", choice.parts.size() - 1}, {"item", item_of(choice, part, false)}});
    if (!part.is_call()) emit_for_item(choice, "content_part.added", {{"part", content_of(part, {})}});
  }

  // A custom tool's input is inside the arguments, and comes at their end.
  void on_part_delta(const Choice& choice, const Part& part, const std::string& text) override {
    const std::span<const Logprobs> logprobs = unsent_logprobs(choice);
    if (part.kind == OutputDelta::Kind::Reasoning)
      return emit_for_item(choice, "reasoning_text.delta", {{"delta", text}});
    if (part.kind == OutputDelta::Kind::Content)
      return emit_for_item(choice, "output_text.delta", {{"delta", text}, {"logprobs", logprobs_of(logprobs)}});
    if (tools_.is_function(part.name)) emit_for_item(choice, "function_call_arguments.delta", {{"delta", text}});
  }

  void on_part_end(const Choice& choice, const Part& part) override {
    const Json item = item_of(choice, part, true);
    if (!part.is_call()) {
      const Json& content = item["content"][0];
      Json text = content;
      text.erase("type");
      text.erase("annotations");
      emit_for_item(choice, content["type"].get<std::string>() + ".done", text);
      emit_for_item(choice, "content_part.done", {{"part", content}});
    } else if (tools_.is_built_in(part.name)) {
      emit("output_item.added", {{"output_index", choice.parts.size() - 1}, {"item", item_of(choice, part, false)}});
    } else if (item.contains("input")) {
      emit_for_item(choice, "custom_tool_call_input.delta", {{"delta", item["input"]}});
      emit_for_item(choice, "custom_tool_call_input.done", {{"input", item["input"]}});
    } else {
      emit_for_item(choice, "function_call_arguments.done", {{"name", item["name"]}, {"arguments", part.text}});
    }
    emit("output_item.done", {{"output_index", choice.parts.size() - 1}, {"item", item}});
  }

 private:
  // The schema has a closed list of codes. Codex knows one more, by which it learns to compact its history.
  static std::string code_of(const ApiError& error) {
    if (is_among(error.code, "context_length_exceeded rate_limit_exceeded")) return error.code;
    return error.status == 400 ? "invalid_prompt" : "server_error";
  }

  static std::string id_of(const Part& part) {
    if (part.is_call()) return "fc_" + part.id;
    return (part.kind == OutputDelta::Kind::Content ? "msg_" : "rs_") + part.id;
  }

  [[nodiscard]] Json content_of(const Part& part, std::span<const Logprobs> logprobs) const {
    if (part.kind == OutputDelta::Kind::Reasoning) return {{"type", "reasoning_text"}, {"text", part.text}};
    return {{"type", "output_text"},
            {"text", part.text},
            {"annotations", Json::array()},
            {"logprobs", logprobs_of(logprobs)}};
  }

  [[nodiscard]] Json item_of(const Choice& choice, const Part& part, bool done) const {
    const bool cut = choice.finish_reason == Choice::FinishReason::Length && &part == &choice.parts.back();
    Json item = {{"id", id_of(part)}, {"status", "in_progress"}};
    if (done) item["status"] = cut ? "incomplete" : "completed";
    if (part.is_call()) {
      item["call_id"] = "call_" + part.id;
      item.update(tools_.call_item(part.name, part.text));
      // A patch has no such status, and needs none: cut short, it would have come as a function call.
      if (cut && item["type"] == "apply_patch_call") item["status"] = "completed";
      return item;
    }
    item.update(part.kind == OutputDelta::Kind::Content ? Json{{"type", "message"}, {"role", "assistant"}}
                                                        : Json{{"type", "reasoning"}, {"summary", Json::array()}});
    const auto logprobs = std::span(choice.logprobs).first(part.logprobs_end).subspan(part.logprobs_begin);
    item["content"] = done ? Json::array({content_of(part, logprobs)}) : Json::array();
    return item;
  }

  void emit(const std::string& name, Json fields) {
    fields["sequence_number"] = sequence_++;
    send_typed("response." + name, fields);
  }

  void emit_for_item(const Choice& choice, const std::string& name, Json fields) {
    fields.update({{"item_id", id_of(choice.parts.back())}, {"output_index", choice.parts.size() - 1}});
    if (!choice.parts.back().is_call()) fields["content_index"] = 0;
    emit(name, std::move(fields));
  }

  const ResponsesTools tools_;
  Json response_;  // before any output
  int sequence_ = 0;
};

}  // namespace ix
