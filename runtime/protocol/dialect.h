// A dialect is one client API, with no transport. It parses a request into a Task, and writes the answer as one JSON
// response or as a stream of events.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <utility>

#include "runtime/protocol/api_error.h"
#include "runtime/protocol/common_fields.h"
#include "runtime/session/session.h"

namespace ix {

class Dialect : public Listener {
 public:
  Dialect(const Session& session, const Field& body, Api api) : task(session.new_task()), session_(session) {
    read_common(body, api, session, task);
  }

  ApiTask task;

  // The response to a request that does not stream.
  [[nodiscard]] virtual Json full_response(const Answers& answers) const = 0;
  // Whether the response, or a stream's last event, holds every token at once.
  [[nodiscard]] virtual bool keeps_all_tokens() const { return !task.stream; }

  // The events of a stream that are about no single part. Listener has the rest.
  virtual void begin(const Answers& /*answers*/) {}
  virtual void end(const Answers& /*answers*/) {}
  // Clients parse every event, but skip a comment.
  virtual void heartbeat() { events_ += ": working\n\n"; }
  virtual void failed(const ApiError& error) { send(error.body()); }
  // Whether a streaming client wants this refusal as an event, not as a status.
  [[nodiscard]] virtual bool streams_refusal(const ApiError& /*error*/) const { return false; }

  [[nodiscard]] virtual const char* stream_type() const { return "text/event-stream"; }

  std::string take_events() { return std::exchange(events_, {}); }

 protected:
  void send(const Json& data) { events_.append("data: ").append(json_text(data)).append("\n\n"); }
  void send_line(const Json& data) { events_.append(json_text(data)).append("\n"); }
  void send_done() { events_ += "data: [DONE]\n\n"; }

  void send_typed(const std::string& type, const Json& fields) {
    Json data = {{"type", type}};
    data.update(fields);
    events_.append("event: ").append(type).append("\n");
    send(data);
  }

  // In the form that chat completions and Responses share.
  [[nodiscard]] Json logprobs_of(std::span<const Logprobs> logprobs) const {
    const auto describe = [&](const TokenLogprob& candidate) -> Json {
      const std::string bytes = session_.bytes_of(candidate.token);
      return {{"id", candidate.token},
              {"token", bytes},
              {"logprob", candidate.logprob},
              {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
    };
    Json list = Json::array();
    for (const Logprobs& position : logprobs) {
      Json entry = describe(position.chosen);
      Json top = Json::array();
      for (const TokenLogprob& candidate : position.top) top.push_back(describe(candidate));
      entry["top_logprobs"] = std::move(top);
      list.push_back(std::move(entry));
    }
    return list;
  }

  std::span<const Logprobs> unsent_logprobs(const Choice& choice) {
    return std::span(choice.logprobs).subspan(std::exchange(logprobs_sent_[choice.index], choice.logprobs.size()));
  }

  // These two are in llama-server's form.
  static Json progress_of(const Choice& choice) {
    const Usage& usage = choice.usage;
    return {{"total", usage.prompt_tokens},
            {"cache", usage.cached_tokens},
            {"processed", usage.prefilled_tokens},
            {"time_ms", 1000 * usage.prefill_seconds}};
  }

  static Json timings_of(const Choice& choice) {
    const Usage& usage = choice.usage;
    const auto rate = [](int tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
    const int prefilled = usage.prompt_tokens - usage.cached_tokens;
    // Prefill gives the first token, and EOS takes a decode step without being counted.
    const bool ended_itself = choice.finish_reason == Choice::FinishReason::EndToken ||
                              choice.finish_reason == Choice::FinishReason::ToolCalls;
    Json timings = {
        {"cache_n", usage.cached_tokens},
        {"prompt_n", prefilled},
        {"prompt_ms", 1000 * usage.prefill_seconds},
        {"prompt_per_second", rate(prefilled, usage.prefill_seconds)},
        {"predicted_n", usage.generated_tokens},
        {"predicted_ms", 1000 * usage.decode_seconds},
        {"predicted_per_second", rate(usage.generated_tokens - (ended_itself ? 0 : 1), usage.decode_seconds)}};
    if (usage.draft_tokens > 0) {
      timings["draft_n"] = usage.draft_tokens;
      timings["draft_n_accepted"] = usage.accepted_tokens;
    }
    return timings;
  }

  const Session& session_;
  const std::time_t created_ = std::time(nullptr);

 private:
  std::string events_;
  std::map<int, size_t> logprobs_sent_;
};

}  // namespace ix
