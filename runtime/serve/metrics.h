// Counts for /metrics, in Prometheus's text format.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "runtime/engine/engine.h"
#include "runtime/session/answers.h"

namespace ix {

class Metrics {
 public:
  // The route is one of ours, so that clients cannot add labels.
  void count_request(const std::string& route, int status) {
    const std::lock_guard lock(mutex_);
    ++requests_[{route, status}];
  }

  void count_answers(const Answers& answers) {
    const Totals totals = answers.totals();
    const std::lock_guard lock(mutex_);
    prompt_ += totals.prompt;
    cached_ += totals.cached;
    generated_ += totals.generated;
    if (const std::optional<double> seconds = answers.seconds_to_first_token()) {
      first_token_sum_ += *seconds;
      for (size_t i = 0; i < kBounds.size(); ++i) first_token_buckets_[i] += *seconds <= kBounds[i] ? 1 : 0;
    }
  }

  [[nodiscard]] std::string text(const Engine& engine, size_t request_bytes) const {
    const EngineStatus status = engine.status();
    std::string out;
    const auto describe = [&](std::string_view name, std::string_view help, std::string_view type) {
      out += fmt::format("# HELP inference_x_{0} {1}\n# TYPE inference_x_{0} {2}\n", name, help, type);
    };
    const auto add = [&](std::string_view name, std::string_view help, int64_t value) {
      describe(name, help, name.ends_with("_total") ? "counter" : "gauge");
      out += fmt::format("inference_x_{} {}\n", name, value);
    };
    const std::lock_guard lock(mutex_);
    describe("requests_total", "Finished HTTP requests; status 499 means that the client left.", "counter");
    for (const auto& [labels, count] : requests_)
      out += fmt::format("inference_x_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first, labels.second,
                         count);
    add("prompt_tokens_total", "Tokens in the prompts of finished requests.", prompt_);
    add("cached_tokens_total", "Those of them that came from the prefix cache.", cached_);
    add("generated_tokens_total", "Tokens in the answers of finished requests.", generated_);
    add("computed_tokens_total", "Tokens that went through the model, less rejected draft tokens.",
        status.computed_tokens);
    add("guesses_total", "Draft tokens that were proposed.", status.draft_tokens);
    add("right_guesses_total", "Those of them that were accepted.", status.accepted_tokens);
    add("preemptions_total", "Times that an answer was preempted, and gave up its KV pages.", status.preemptions);
    add("answers_running", "Answers in prefill or decode.", status.running);
    add("answers_waiting", "Answers that wait for memory or for their turn.", status.waiting);
    add("request_memory_bytes", "Memory that is set aside for the requests and replies in flight.",
        static_cast<int64_t>(request_bytes));
    add("kv_pages_in_use", "KV pages that answers or the disk cache hold.", status.pages_in_use);
    add("kv_pages_cached", "KV pages that only the prefix cache holds.", status.pages_cached);
    add("kv_pages_limit", "KV pages that the memory holds.", engine.model().memory().pages);
    if (engine.model().memory().experts.on_disk()) {
      add("expert_uses_total", "Times that a step needed an expert.", status.experts.uses);
      add("expert_hits_total", "Those of them that needed no read from disk.", status.experts.hits);
      add("expert_predictions_total", "Experts that were predicted a layer early.", status.experts.predictions);
      add("expert_right_predictions_total", "Those of them that were then needed.", status.experts.correct_predictions);
      add("expert_disk_bytes_total", "Bytes of experts that were read from disk.", status.experts.bytes);
    }
    describe("first_token_seconds", "From a prompt's submission to its first token.", "histogram");
    for (size_t i = 0; i < kBounds.size(); ++i)
      out += fmt::format("inference_x_first_token_seconds_bucket{{le=\"{}\"}} {}\n",
                         i + 1 < kBounds.size() ? fmt::to_string(kBounds[i]) : "+Inf", first_token_buckets_[i]);
    return out + fmt::format("inference_x_first_token_seconds_sum {}\ninference_x_first_token_seconds_count {}\n",
                             first_token_sum_, first_token_buckets_.back());
  }

 private:
  static constexpr std::array<double, 9> kBounds = {0.1, 0.3, 1, 3, 10, 30, 100, 300, INFINITY};

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, int64_t> requests_;
  int64_t prompt_ = 0, cached_ = 0, generated_ = 0;
  std::array<int64_t, kBounds.size()> first_token_buckets_ = {};
  double first_token_sum_ = 0;
};

}  // namespace ix
