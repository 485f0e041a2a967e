// OpenAI's /v1/chat/completions, and what it shares with /v1/completions.
#pragma once

#include "runtime/protocol/chat_input.h"
#include "runtime/protocol/dialect.h"

namespace ix {

class OpenAiDialect : public Dialect {
 public:
  OpenAiDialect(const Session& session, const Field& body, Api api, std::string_view id_prefix,
                std::string chunk_object)
      : Dialect(session, body, api),
        id_(random_id(id_prefix)),
        chunk_object_(std::move(chunk_object)),
        wants_usage_(body["stream_options"]["include_usage"].flag()) {
    (body["n"] | body["n_cmpl"]).read(task.choices, 1, kMaxChoices);
  }

  void end(const Answers& answers) override {
    if (wants_usage_) send(final_envelope(chunk_object_, Json::array(), answers));
    send_done();
  }

 protected:
  static Json finish_reason(const Choice& choice) {
    if (choice.finish_reason == Choice::FinishReason::None) return nullptr;
    if (choice.finish_reason == Choice::FinishReason::Length) return "length";
    return choice.finish_reason == Choice::FinishReason::ToolCalls ? "tool_calls" : "stop";
  }

  [[nodiscard]] Json envelope(const std::string& object, Json choices, const Json& more) const {
    Json all = {{"id", id_},
                {"object", object},
                {"created", created_},
                {"model", session_.name()},
                {"system_fingerprint", session_.fingerprint()},
                {"choices", std::move(choices)}};
    if (!more.is_null()) all.update(more);
    return all;
  }

  [[nodiscard]] Json final_envelope(const std::string& object, Json choices, const Answers& answers) const {
    return envelope(object, std::move(choices),
                    {{"usage", usage_of(answers)}, {"timings", timings_of(answers.choices()[0])}});
  }

  void send_choice(Json choice, const Json& more = nullptr) {
    send(envelope(chunk_object_, Json::array({std::move(choice)}), more));
  }

 private:
  static Json usage_of(const Answers& answers) {
    const Totals totals = answers.totals();
    return {{"prompt_tokens", totals.prompt},
            {"completion_tokens", totals.generated},
            {"total_tokens", totals.prompt + totals.generated},
            {"prompt_tokens_details", {{"cached_tokens", totals.cached}}},
            {"completion_tokens_details", {{"reasoning_tokens", totals.reasoning}}}};
  }

  const std::string id_, chunk_object_;
  const bool wants_usage_;
};

class ChatDialect : public OpenAiDialect {
 public:
  ChatDialect(const Session& session, const Field& body)
      : OpenAiDialect(session, body, kChatApi, "chatcmpl-", "chat.completion.chunk"),
        wants_progress_(body["return_progress"].flag()) {
    read_continuation(body, task);
    read_chat_messages(body["messages"], task);
    custom_tools_ = read_chat_tools(body["tools"], task);
    read_chat_tool_choice(body["tool_choice"], task);
    const Field top_logprobs = body["top_logprobs"] | body["n_probs"];
    if (body["logprobs"].flag(!top_logprobs.is_empty()))
      task.top_logprobs = top_logprobs ? top_logprobs.number(0, kMaxTopLogprobs) : 0;
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    Json choices = Json::array();
    for (const Choice& choice : answers.choices()) {
      const std::string text = choice.joined(OutputDelta::Kind::Content);
      const std::string reasoning = choice.joined(OutputDelta::Kind::Reasoning);
      Json message = {
          {"role", "assistant"}, {"content", choice.calls > 0 ? text_or_null(text) : Json(text)}, {"refusal", nullptr}};
      if (!reasoning.empty()) message["reasoning_content"] = reasoning;
      for (const Part& part : choice.parts)
        if (part.is_call()) message["tool_calls"].push_back(tool_call_of(part));
      choices.push_back({{"index", choice.index},
                         {"message", std::move(message)},
                         {"logprobs", logprobs_field(choice.logprobs)},
                         {"finish_reason", finish_reason(choice)}});
    }
    return final_envelope("chat.completion", std::move(choices), answers);
  }

  void begin(const Answers& answers) override {
    for (const Choice& choice : answers.choices()) send_delta(choice, {{"role", "assistant"}, {"content", ""}});
  }

  void on_prefill(const Choice& choice) override {
    if (wants_progress_) send_delta(choice, Json::object(), {{"prompt_progress", progress_of(choice)}});
  }

  void on_part_start(const Choice& choice, const Part& part) override {
    if (part.is_call()) send_tool_call(choice, tool_call_of(part));
  }

  void on_part_delta(const Choice& choice, const Part& part, const std::string& text) override {
    if (is_custom(part)) return;
    if (part.is_call()) return send_tool_call(choice, {{"function", {{"arguments", text}}}});
    send_delta(choice, {{part.kind == OutputDelta::Kind::Content ? "content" : "reasoning_content", text}});
  }

  // A custom tool's input is inside the arguments, and comes at their end.
  void on_part_end(const Choice& choice, const Part& part) override {
    if (is_custom(part)) send_tool_call(choice, {{"custom", {{"input", custom_input(part.text)}}}});
  }

  void on_finish(const Choice& choice) override {
    send_delta(choice, Json::object(), {{"timings", timings_of(choice)}}, finish_reason(choice));
  }

 private:
  [[nodiscard]] Json tool_call_of(const Part& part) const {
    Json call = {{"id", "call_" + part.id}};
    if (is_custom(part)) {
      call["type"] = "custom";
      call["custom"] = {{"name", part.name}, {"input", custom_input(part.text)}};
    } else {
      call["type"] = "function";
      call["function"] = {{"name", part.name}, {"arguments", part.text}};
    }
    return call;
  }

  [[nodiscard]] bool is_custom(const Part& part) const { return part.is_call() && custom_tools_.contains(part.name); }

  [[nodiscard]] Json logprobs_field(std::span<const Logprobs> logprobs) const {
    return task.top_logprobs < 0 ? Json() : Json{{"content", logprobs_of(logprobs)}, {"refusal", nullptr}};
  }

  void send_tool_call(const Choice& choice, Json call) {
    call["index"] = choice.calls - 1;
    send_delta(choice, {{"tool_calls", Json::array({std::move(call)})}});
  }

  void send_delta(const Choice& choice, Json delta, const Json& more = nullptr, Json reason = nullptr) {
    send_choice({{"index", choice.index},
                 {"delta", std::move(delta)},
                 {"logprobs", logprobs_field(unsent_logprobs(choice))},
                 {"finish_reason", std::move(reason)}},
                more);
  }

  const bool wants_progress_;
  std::set<std::string> custom_tools_;
};

}  // namespace ix
