// Counts for /metrics, in Prometheus's text format.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "runtime/serve/served_models.h"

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
    for (const Choice& choice : answers.choices()) {
      prefill_seconds_ += choice.usage.prefill_seconds;
      decode_seconds_ += choice.usage.decode_seconds;
    }
    if (const std::optional<double> seconds = answers.seconds_to_first_token()) {
      first_token_sum_ += *seconds;
      for (size_t i = 0; i < kBounds.size(); ++i) first_token_buckets_[i] += *seconds <= kBounds[i] ? 1 : 0;
    }
  }

  [[nodiscard]] std::string text(const ServerLoad& load, size_t request_bytes) const {
    const EngineStatus& status = load.engines;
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
    add("encoded_images_total", "Images that went through the encoder, since no cache had them.",
        status.encoded_images);
    add("answers_running", "Answers in prefill or decode.", status.running);
    add("answers_waiting", "Answers that wait for memory or for their turn.", status.waiting);
    add("request_memory_bytes", "Memory that is set aside for the requests and replies in flight.",
        static_cast<int64_t>(request_bytes));
    add("kv_pages_in_use", "KV pages that answers or the disk cache hold.", status.pages_in_use);
    add("kv_pages_cached", "KV pages that only the prefix cache holds.", status.pages_cached);
    add("kv_pages_limit", "KV pages that the memory holds.", load.kv_page_limit);
    if (load.has_experts_on_disk) {
      add("expert_uses_total", "Times that a step needed an expert.", status.experts.uses);
      add("expert_hits_total", "Those of them that needed no read from disk.", status.experts.hits);
      add("expert_predictions_total", "Experts that were predicted a layer early.", status.experts.predictions);
      add("expert_right_predictions_total", "Those of them that were then needed.", status.experts.correct_predictions);
      add("expert_disk_bytes_total", "Bytes of experts that were read from disk.", status.experts.bytes);
    }
    out += under_llama_cpps_names(status);
    describe("first_token_seconds", "From a prompt's submission to its first token.", "histogram");
    for (size_t i = 0; i < kBounds.size(); ++i)
      out += fmt::format("inference_x_first_token_seconds_bucket{{le=\"{}\"}} {}\n",
                         i + 1 < kBounds.size() ? fmt::to_string(kBounds[i]) : "+Inf", first_token_buckets_[i]);
    return out + fmt::format("inference_x_first_token_seconds_sum {}\ninference_x_first_token_seconds_count {}\n",
                             first_token_sum_, first_token_buckets_.back());
  }

 private:
  static constexpr std::array<double, 9> kBounds = {0.1, 0.3, 1, 3, 10, 30, 100, 300, INFINITY};

  // For the dashboards and the autoscalers that were made for llama-server.
  [[nodiscard]] std::string under_llama_cpps_names(const EngineStatus& status) const {
    const auto prefilled = static_cast<double>(prompt_ - cached_), generated = static_cast<double>(generated_);
    const std::pair<std::string_view, double> values[] = {
        {"prompt_tokens_total", prefilled},
        {"prompt_seconds_total", prefill_seconds_},
        {"prompt_tokens_seconds", prefill_seconds_ > 0 ? prefilled / prefill_seconds_ : 0},
        {"tokens_predicted_total", generated},
        {"tokens_predicted_seconds_total", decode_seconds_},
        {"predicted_tokens_seconds", decode_seconds_ > 0 ? generated / decode_seconds_ : 0},
        {"requests_processing", status.running},
        {"requests_deferred", status.waiting},
        {"spec_decode_num_draft_tokens_total", static_cast<double>(status.draft_tokens)},
        {"spec_decode_num_accepted_tokens_total", static_cast<double>(status.accepted_tokens)}};
    std::string out;
    for (const auto& [name, value] : values)
      out += fmt::format("# TYPE llamacpp:{0} {1}\nllamacpp:{0} {2}\n", name,
                         name.ends_with("_total") ? "counter" : "gauge", value);
    return out;
  }

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, int64_t> requests_;
  int64_t prompt_ = 0, cached_ = 0, generated_ = 0;
  std::array<int64_t, kBounds.size()> first_token_buckets_ = {};
  double first_token_sum_ = 0, prefill_seconds_ = 0, decode_seconds_ = 0;
};

}  // namespace ix
