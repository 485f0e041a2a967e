// OpenAI's /v1/chat/completions, and what it shares with /v1/completions.
#pragma once

#include "runtime/serve/dialects/chat_input.h"
#include "runtime/serve/dialects/dialect.h"

namespace ix {

class OpenAiDialect : public Dialect {
 public:
  OpenAiDialect(const ServedModel& model, const Field& body, Api api, std::string_view id_prefix,
                std::string chunk_object)
      : Dialect(model, body, api),
        id_(random_id(id_prefix)),
        chunk_object_(std::move(chunk_object)),
        wants_usage_(body["stream_options"]["include_usage"].flag()) {
    (body["n"] | body["n_cmpl"]).read(task.choices, 1, kMostChoices);
  }

  void end(const Answers& answers) override {
    if (wants_usage_) send(envelope(chunk_object_, Json::array(), {{"usage", usage_of(answers)}}));
    send_done();
  }

 protected:
  static Json finish_reason(const Choice& choice) {
    if (choice.ending == Choice::Ending::None) return nullptr;
    return choice.ending == Choice::Ending::Length  ? "length"
           : choice.ending == Choice::Ending::Calls ? "tool_calls"
                                                    : "stop";
  }

  [[nodiscard]] Json envelope(const std::string& object, Json choices, const Json& more) const {
    Json all = {{"id", id_},
                {"object", object},
                {"created", created_},
                {"model", model_.name()},
                {"system_fingerprint", model_.fingerprint()},
                {"choices", std::move(choices)}};
    if (!more.is_null()) all.update(more);
    return all;
  }

  [[nodiscard]] Json whole_of(const std::string& object, Json choices, const Answers& answers) const {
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
            {"completion_tokens_details", {{"reasoning_tokens", totals.thinking}}}};
  }

  const std::string id_, chunk_object_;
  const bool wants_usage_;
};

class ChatDialect : public OpenAiDialect {
 public:
  ChatDialect(const ServedModel& model, const Field& body)
      : OpenAiDialect(model, body, kChatApi, "chatcmpl-", "chat.completion.chunk"),
        wants_progress_(body["return_progress"].flag()) {
    read_continuation(body, task);
    read_chat_messages(body["messages"], task);
    custom_tools_ = read_chat_tools(body["tools"], task);
    read_chat_tool_choice(body["tool_choice"], task);
    const Field alternatives = body["top_logprobs"] | body["n_probs"];
    if (body["logprobs"].flag(!alternatives.is_empty()))
      task.alternatives = alternatives ? alternatives.number(0, kMostAlternatives) : 0;
  }

  [[nodiscard]] Json whole(const Answers& answers) const override {
    Json choices = Json::array();
    for (const Choice& choice : answers.choices()) {
      const std::string text = choice.joined(Fragment::Kind::Text), thinking = choice.joined(Fragment::Kind::Thinking);
      Json message = {
          {"role", "assistant"}, {"content", choice.calls > 0 ? text_or_null(text) : Json(text)}, {"refusal", nullptr}};
      if (!thinking.empty()) message["reasoning_content"] = thinking;
      for (const Part& part : choice.parts)
        if (part.is_call()) message["tool_calls"].push_back(call_of(part));
      choices.push_back({{"index", choice.index},
                         {"message", std::move(message)},
                         {"logprobs", logprobs(choice.scores)},
                         {"finish_reason", finish_reason(choice)}});
    }
    return whole_of("chat.completion", std::move(choices), answers);
  }

  void begin(const Answers& answers) override {
    for (const Choice& choice : answers.choices()) send_delta(choice, {{"role", "assistant"}, {"content", ""}});
  }

  void progressed(const Choice& choice) override {
    const Usage& usage = choice.usage;
    if (!wants_progress_) return;
    send_delta(choice, Json::object(),
               {{"prompt_progress",
                 {{"total", usage.prompt_tokens},
                  {"cache", usage.cached_tokens},
                  {"processed", usage.read_tokens},
                  {"time_ms", 1000 * usage.prompt_seconds}}}});
  }

  void opened(const Choice& choice, const Part& part) override {
    if (part.is_call()) send_call(choice, call_of(part));
  }

  void grew(const Choice& choice, const Part& part, const std::string& text) override {
    if (is_custom(part)) return;
    if (part.is_call()) return send_call(choice, {{"function", {{"arguments", text}}}});
    send_delta(choice, {{part.kind == Fragment::Kind::Text ? "content" : "reasoning_content", text}});
  }

  // A custom tool's input is inside the arguments, and comes at their end.
  void closed(const Choice& choice, const Part& part) override {
    if (is_custom(part)) send_call(choice, {{"custom", {{"input", custom_input(part.text)}}}});
  }

  void ended(const Choice& choice) override {
    send_delta(choice, Json::object(), {{"timings", timings_of(choice)}}, finish_reason(choice));
  }

 private:
  [[nodiscard]] Json call_of(const Part& part) const {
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

  [[nodiscard]] Json logprobs(std::span<const Score> scores) const {
    return task.alternatives < 0 ? Json() : Json{{"content", logprobs_of(scores)}, {"refusal", nullptr}};
  }

  void send_call(const Choice& choice, Json call) {
    call["index"] = choice.calls - 1;
    send_delta(choice, {{"tool_calls", Json::array({std::move(call)})}});
  }

  void send_delta(const Choice& choice, Json delta, const Json& more = nullptr, Json reason = nullptr) {
    send_choice({{"index", choice.index},
                 {"delta", std::move(delta)},
                 {"logprobs", logprobs(new_scores(choice))},
                 {"finish_reason", std::move(reason)}},
                more);
  }

  const bool wants_progress_;
  std::set<std::string> custom_tools_;
};

}  // namespace ix
