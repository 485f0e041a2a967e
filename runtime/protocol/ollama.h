// Ollama's /api/chat and /api/generate. A stream is a JSON object on each line, and is the default.
#pragma once

#include <fmt/chrono.h>

#include "runtime/protocol/completions.h"

namespace ix {

// RFC 3339, as Go writes it.
inline std::string ollama_time(std::chrono::system_clock::time_point time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(seconds)),
                     std::chrono::duration_cast<std::chrono::microseconds>(time - seconds).count());
}

inline int64_t nanoseconds(std::chrono::duration<double> time) { return static_cast<int64_t>(time.count() * 1e9); }

class OllamaDialect : public Dialect {
 public:
  using Clock = std::chrono::steady_clock;

  // When the request came. From then until it was parsed counts as loading.
  Clock::time_point arrived = Clock::now();

  [[nodiscard]] const char* stream_type() const override { return "application/x-ndjson"; }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    const Choice& choice = answers.choices()[0];
    Delta whole;
    for (const Part& part : choice.parts) whole.add(choice, part, part.text);
    return last_chunk(whole, choice.logprobs, choice);
  }

  void on_part_delta(const Choice& choice, const Part& part, const std::string& text) override {
    if (!part.is_call()) send_delta(choice, part, text);
  }
  // A call's arguments are an object, so it comes whole.
  void on_part_end(const Choice& choice, const Part& part) override {
    if (part.is_call()) send_delta(choice, part, part.text);
  }
  void on_finish(const Choice& choice) override { send_line(last_chunk({}, unsent_logprobs(choice), choice)); }
  void heartbeat() override { send_line(chunk({}, {})); }
  void failed(const ApiError& error) override { send_line({{"error", error.what()}}); }

 protected:
  struct Delta {
    std::string content, thinking;
    Json tool_calls = Json::array();

    void add(const Choice& choice, const Part& part, const std::string& text) {
      if (!part.is_call()) {
        (part.kind == OutputDelta::Kind::Reasoning ? thinking : content) += text;
        return;
      }
      const auto index = std::count_if(choice.parts.data(), &part, std::mem_fn(&Part::is_call));
      try {
        const Json function = {{"index", index}, {"name", part.name}, {"arguments", parse_json(text)}};
        tool_calls.push_back({{"id", "call_" + part.id}, {"function", function}});
      } catch (const Error&) {  // the limit on tokens cut it short, and half a call must not be run
        content += text;
      }
    }
  };

  OllamaDialect(const Session& session, const Field& body, Api api)
      : Dialect(session, body, api), name_(body["model"].text_or(session.name())) {
    task.stream = body["stream"].flag(true);
    task.truncates = body["truncate"].flag(true);
    read_options(body["options"]);
    read_format(body["format"]);
    if (const Field think = body["think"]; !think.is_empty()) {
      if (!session.chat_template().supports_reasoning()) fail("\"{}\" does not support thinking", session.name());
      task.reasoning = true;
    }
    if (body["logprobs"].flag())
      task.top_logprobs = body["top_logprobs"] ? body["top_logprobs"].number(0, kMaxTopLogprobs) : 0;
  }

  // Adds the text to a chunk, in the route's own form.
  virtual void describe(const Delta& delta, Json& chunk) const = 0;
  virtual void describe_end(const Choice& /*choice*/, Json& /*chunk*/) const {}

 private:
  void read_options(const Field& given) {
    if (given.is_empty()) return;
    Json options = given.object();
    // Any number below 1 means no limit.
    if (const Field limit = given["num_predict"]; limit && limit.number(INT32_MIN, INT32_MAX) < 1)
      options["num_predict"] = -1;
    read_common(Field(&options, given.path()), kOllamaOptions, session_, task);
  }

  void read_format(const Field& format) {
    if (format.is("") || !format) return;
    if (format.is_object()) return task.set_schema(format);
    if (!format.is("json")) format.refuse("must be \"json\" or a JSON schema");
    const Json any_object = {{"type", "object"}};
    task.set_schema(Field(&any_object));
  }

  void send_delta(const Choice& choice, const Part& part, const std::string& text) {
    Delta delta;
    delta.add(choice, part, text);
    send_line(chunk(delta, unsent_logprobs(choice)));
  }

  [[nodiscard]] Json chunk(const Delta& delta, std::span<const Logprobs> logprobs) const {
    Json json = {{"model", name_}, {"created_at", ollama_time(std::chrono::system_clock::now())}};
    describe(delta, json);
    json["done"] = false;
    if (!logprobs.empty()) json["logprobs"] = logprobs_of(logprobs);
    return json;
  }

  [[nodiscard]] Json last_chunk(const Delta& delta, std::span<const Logprobs> logprobs, const Choice& choice) const {
    using Seconds = std::chrono::duration<double>;
    Json json = chunk(delta, logprobs);
    json.update({{"done", true},
                 {"done_reason", choice.finish_reason == Choice::FinishReason::Length ? "length" : "stop"},
                 {"total_duration", nanoseconds(Clock::now() - arrived)},
                 {"load_duration", nanoseconds(parsed_ - arrived)},
                 {"prompt_eval_count", choice.prompt.size()},
                 {"prompt_eval_duration", nanoseconds(Seconds(choice.usage.prefill_seconds))},
                 {"eval_count", choice.tokens.size()},
                 // Clients divide by it, and an answer of one token has no decode step.
                 {"eval_duration", std::max<int64_t>(1, nanoseconds(Seconds(choice.usage.decode_seconds)))}});
    describe_end(choice, json);
    return json;
  }

  const std::string name_;  // as the client spelled it
  const Clock::time_point parsed_ = Clock::now();
};

class OllamaChatDialect : public OllamaDialect {
 public:
  OllamaChatDialect(const Session& session, const Field& body) : OllamaDialect(session, body, kOllamaChatApi) {
    read_chat_messages(body["messages"], task);
    read_chat_tools(body["tools"], task);
    // Ollama has neither of these fields, but its clients send them. Open WebUI repeats its system message there.
    read_chat_tool_choice(body["tool_choice"], task);
    if (const Field system = body["system"]; !system.is_empty() && task.messages[0]["role"] != "system")
      task.messages.insert(task.messages.begin(), Json{{"role", "system"}, {"content", system.text()}});
  }

  // A request that only loads or unloads the model, and the part of its reply that is this route's.
  static bool is_empty(const Field& body) { return body["messages"].is_empty() && body["prompt"].is_empty(); }
  static Json empty_answer() { return {{"message", {{"role", "assistant"}, {"content", ""}}}}; }

 private:
  void describe(const Delta& delta, Json& chunk) const override {
    Json& message = chunk["message"] = {{"role", "assistant"}, {"content", delta.content}};
    if (!delta.thinking.empty()) message["thinking"] = delta.thinking;
    if (!delta.tool_calls.empty()) message["tool_calls"] = delta.tool_calls;
  }
};

class OllamaGenerateDialect : public OllamaDialect {
 public:
  OllamaGenerateDialect(const Session& session, const Field& body) : OllamaDialect(session, body, kOllamaGenerateApi) {
    const Field prompt = body["prompt"], form = body["template"], images = body["images"];
    if (!images.is_empty() && !task.sees_images()) images.refuse("is not supported; this model has only text");
    if (!form.is_empty() && replaced(form.text(), " ", "") != "{{.Prompt}}")
      form.refuse("is not supported; write the whole prompt, and send \"raw\": true");
    is_raw_ = body["raw"].flag() || !form.is_empty() || !body["suffix"].is_empty();
    if (is_raw_) refuse_members(body, "system context", "it has no place in a raw prompt, or with a suffix");
    if (!body["suffix"].is_empty()) {
      refuse_members(body, "images", "they have no place beside a suffix");
      const std::string prefix = prompt.text_or("");
      task.prompts = {
          InfillPrompt(session, task, {.prefix = prefix, .suffix = body["suffix"].text(), .truncates = task.truncates})
              .tokens};
    } else if (is_raw_ && !images.is_empty()) {
      std::vector<std::string> marks;
      for (const SharedImage& image : read_image_list(images, task)) marks.push_back(task.add_image(image));
      session.add_prompt(task, std::vector<TextRun>{{with_ollama_images(prompt.text_or(""), marks, 0), true}});
    } else if (is_raw_) {
      task.prompts = {session.encode_prompt(prompt.text())};
    } else {
      Messages messages(task);
      messages.add_system(body["system"]);
      messages.begin("user");
      messages.add_text(images.is_empty() ? prompt.text() : prompt.text_or(""));
      messages.add_images(images, "user");
      task.messages = messages.finish(prompt, false);
      task.earlier_tokens = read_tokens(body["context"], session.tokenizer());
    }
  }

  static bool is_empty(const Field& body) {
    return body["prompt"].is_empty() && body["suffix"].is_empty() && body["messages"].is_empty() &&
           body["images"].is_empty();
  }
  static Json empty_answer() { return {{"response", ""}}; }

 private:
  void describe(const Delta& delta, Json& chunk) const override {
    chunk["response"] = delta.content;
    if (!delta.thinking.empty()) chunk["thinking"] = delta.thinking;
  }

  // A client sends it back to go on with the conversation. As in Ollama, it holds no images.
  void describe_end(const Choice& choice, Json& chunk) const override {
    if (is_raw_) return;
    Json& context = chunk["context"] = Json::array();
    for (const Token token : choice.prompt)
      if (token != kImageToken) context.push_back(token);
    for (const Token token : choice.tokens) context.push_back(token);
  }

  bool is_raw_ = false;
};

}  // namespace ix
