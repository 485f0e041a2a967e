// Retries of hub requests: after the wait that the server asks for, or else with exponential backoff.
#pragma once

#include <charconv>
#include <chrono>
#include <optional>
#include <string>
#include <thread>

#include "runtime/convert/progress_reporter.h"
#include "runtime/hub/http.h"

namespace ix {

// The server said when to try again.
struct RateLimited : TransientError {
  RateLimited(const std::string& answer, std::chrono::seconds wait)
      : TransientError(
            fmt::format("{}; try again in {} s, or give a token with -hft or HF_TOKEN", answer, wait.count())),
        answer(answer),
        wait(wait) {}

  std::string answer;
  std::chrono::seconds wait;
};

// The whole number that `text` starts with.
inline std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

// As in huggingface_hub, a used-up quota (RateLimit: "api";r=0;t=55) comes before Retry-After, and a second is added.
inline std::optional<std::chrono::seconds> retry_after(const HttpResponse& response) {
  constexpr std::string_view kNoneRemaining = ";r=0;t=";
  const std::string quota = replaced(response.header("RateLimit"), " ", "");
  const size_t at = quota.find(kNoneRemaining);
  const bool is_exhausted = response.status == 429 && at != std::string::npos;
  const auto seconds =
      leading_number(is_exhausted ? quota.substr(at + kNoneRemaining.size()) : response.header("Retry-After"));
  if (!seconds) return std::nullopt;
  return std::chrono::seconds(std::min<uint64_t>(*seconds, UINT32_MAX) + 1);
}

// Retries `action` after a transient error. The count of failures is reset whenever the action has raised `progress`.
template <class Action>
auto with_backoff(ProgressReporter& reporter, Action action, const uint64_t& progress = 0) {
  constexpr int kRetries = 5;
  constexpr std::chrono::minutes kLongestWait{10};  // the hub's rate limits are over five minutes
  uint64_t furthest = progress;
  for (int failures = 0;; ++failures) {
    try {
      return action();
    } catch (const RateLimited& limit) {
      if (failures == kRetries || limit.wait > kLongestWait) throw;
      reporter.note(fmt::format("Waiting {} s, as asked: {}.", limit.wait.count(), limit.answer));
      std::this_thread::sleep_for(limit.wait);
    } catch (const TransientError&) {
      if (progress > furthest) {
        furthest = progress;
        failures = 0;
      }
      if (failures == kRetries) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(200 << failures));
    }
  }
}

}  // namespace ix
