// Holds a token's logprobs back for as long as its text is, so that a stop string's tokens are never reported.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/text/stop_strings.h"

namespace ix {

class LogprobBuffer {
 public:
  explicit LogprobBuffer(const std::vector<std::string>& stops) : fresh_stops_(stops), stops_(stops) {}

  // Moves to `shown` the logprobs of the tokens that are known to have some text before any stop string.
  // `has_stopped` says whether the answer did stop: within reasoning or a tool call, a stop string is only text.
  void push(Logprobs logprobs, std::string_view text, bool has_stopped, std::vector<Logprobs>& shown) {
    held_.push_back({std::move(logprobs), pushed_bytes_});
    pushed_bytes_ += text.size();
    released_bytes_ += stops_.push(text).size();
    if (stops_.found() && !has_stopped) {
      stops_ = fresh_stops_;
      released_bytes_ = pushed_bytes_;
    }
    const bool is_all_released = released_bytes_ == pushed_bytes_;
    while (!held_.empty() && (is_all_released || held_.front().start < released_bytes_)) show_oldest(shown);
    if (stops_.found()) held_.clear();
  }

  void flush(std::vector<Logprobs>& shown) {
    while (!held_.empty()) show_oldest(shown);
  }

 private:
  struct Held {
    Logprobs logprobs;
    size_t start;  // of its text, in bytes
  };

  void show_oldest(std::vector<Logprobs>& shown) {
    shown.push_back(std::move(held_.front().logprobs));
    held_.pop_front();
  }

  StopStrings fresh_stops_, stops_;
  std::deque<Held> held_;
  size_t pushed_bytes_ = 0, released_bytes_ = 0;
};

}  // namespace ix
