// Holds a token's log-probabilities back for as long as its text is, so that a stop string's tokens are never reported.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/text/stop_strings.h"

namespace ix {

class ShownScores {
 public:
  explicit ShownScores(const std::vector<std::string>& stops) : unused_(stops), stops_(stops) {}

  // Adds to `shown` the scores of the tokens that now have some text before any stop string. `has_stopped` is the
  // answer's reader's word: in thinking or in a call, a stop string is only text.
  void push(Score score, std::string_view text, bool has_stopped, std::vector<Score>& shown) {
    held_.push_back({std::move(score), pushed_bytes_});
    pushed_bytes_ += text.size();
    certain_bytes_ += stops_.push(text).size();
    if (stops_.found() && !has_stopped) {
      stops_ = unused_;
      certain_bytes_ = pushed_bytes_;
    }
    const bool is_all_certain = certain_bytes_ == pushed_bytes_;
    for (; !held_.empty() && (is_all_certain || held_.front().start < certain_bytes_); held_.pop_front())
      shown.push_back(std::move(held_.front().score));
    if (stops_.found()) held_.clear();
  }

  void flush(std::vector<Score>& shown) {
    for (; !held_.empty(); held_.pop_front()) shown.push_back(std::move(held_.front().score));
  }

 private:
  struct Held {
    Score score;
    size_t start;  // of its text, in bytes
  };

  StopStrings unused_, stops_;
  std::deque<Held> held_;
  size_t pushed_bytes_ = 0, certain_bytes_ = 0;
};

}  // namespace ix
