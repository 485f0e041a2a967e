// What a dialect does for one request: read it as a task, and write its answers whole or as server-sent events.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <utility>

#include "runtime/serve/dialects/common_fields.h"
#include "runtime/serve/served_model.h"

namespace ix {

class Dialect : public Listener {
 public:
  Dialect(const ServedModel& model, const Field& body, Api api) : task(model.new_task()), model_(model) {
    read_common(body, api, model.tokenizer().size(), task);
  }

  Task task;

  [[nodiscard]] virtual Json whole(const Answers& answers) const = 0;

  virtual void begin(const Answers& /*answers*/) {}
  virtual void end(const Answers& /*answers*/) {}
  // Clients parse every event, but skip a comment.
  virtual void heartbeat() { events_ += ": working\n\n"; }
  virtual void failed(const ApiError& error) { send(error.body()); }
  // Whether a streaming client wants this refusal as an event, not as a status.
  [[nodiscard]] virtual bool streams_refusal(const ApiError& /*error*/) const { return false; }

  std::string take_events() { return std::exchange(events_, {}); }

 protected:
  void send(const Json& data) { events_.append("data: ").append(json_text(data)).append("\n\n"); }
  void send_done() { events_ += "data: [DONE]\n\n"; }

  void send_typed(const std::string& type, const Json& fields) {
    Json data = {{"type", type}};
    data.update(fields);
    events_.append("event: ").append(type).append("\n");
    send(data);
  }

  // As chat completions and Responses have them.
  [[nodiscard]] Json logprobs_of(std::span<const Score> scores) const {
    const auto describe = [&](const Odds& odds) -> Json {
      const std::string bytes = model_.bytes_of(odds.token);
      return {{"id", odds.token},
              {"token", bytes},
              {"logprob", odds.logprob},
              {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
    };
    Json list = Json::array();
    for (const Score& score : scores) {
      Json entry = describe(score.chosen), likeliest = Json::array();
      for (const Odds& odds : score.likeliest) likeliest.push_back(describe(odds));
      entry["top_logprobs"] = std::move(likeliest);
      list.push_back(std::move(entry));
    }
    return list;
  }

  // Those that this has not returned before.
  std::span<const Score> new_scores(const Choice& choice) {
    return std::span(choice.scores).subspan(std::exchange(scores_sent_[choice.index], choice.scores.size()));
  }

  // As llama-server has them.
  static Json timings_of(const Choice& choice) {
    const Usage& usage = choice.usage;
    const auto rate = [](int tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
    const int read = usage.prompt_tokens - usage.cached_tokens;
    // The first token comes of the prompt's last step, and an end token takes a step without being counted.
    const bool ended_itself = choice.ending == Choice::Ending::Natural || choice.ending == Choice::Ending::Calls;
    return {{"cache_n", usage.cached_tokens},
            {"prompt_n", read},
            {"prompt_ms", 1000 * usage.prompt_seconds},
            {"prompt_per_second", rate(read, usage.prompt_seconds)},
            {"predicted_n", usage.generated_tokens},
            {"predicted_ms", 1000 * usage.generation_seconds},
            {"predicted_per_second", rate(usage.generated_tokens - (ended_itself ? 0 : 1), usage.generation_seconds)}};
  }

  const ServedModel& model_;
  const std::time_t created_ = std::time(nullptr);

 private:
  std::string events_;
  std::map<int, size_t> scores_sent_;
};

}  // namespace ix
