// Keeps the engine supplied with rows, and hands their outcomes over in the input's order.
#pragma once

#include <list>

#include "runtime/batch/layout.h"
#include "runtime/batch/progress.h"
#include "runtime/batch/row_submitter.h"

namespace ix {

class BatchRunner {
 public:
  struct Finished {
    std::string text;
    Tally tally;
  };

  // Runs the shard's rows from number `first` to before number `end`, `max_running` at a time.
  BatchRunner(BatchInput& input, RowSubmitter& submitter, const RowLayout& layout, Shard shard, int64_t first,
              int64_t end, size_t max_running)
      : input_(input),
        submitter_(submitter),
        layout_(layout),
        shard_(shard),
        next_(first),
        written_(first),
        end_(end),
        max_running_(max_running) {}

  [[nodiscard]] bool is_done() const { return written_ == end_; }
  [[nodiscard]] int64_t finished() const { return next_ - std::ssize(running_); }
  [[nodiscard]] const std::string& first_prompt() const { return first_prompt_; }

  // Blocks for kPollTimeout at most. Calls write(Finished) for each row that is finished and next in order.
  template <class Write>
  void advance(const Write& write) {
    // The first row goes alone, so that the others find a shared instruction in the prefix cache. After that, as many
    // rows wait in the engine as run, so that it never idles.
    const size_t window = is_warm_ ? 2 * max_running_ : 1;
    for (size_t i = 0; i < window && running_.size() < window && next_ < end_ && held_bytes_ < kMaxHeld; ++i)
      start_next();
    std::chrono::milliseconds timeout = kPollTimeout;
    running_.remove_if([&](Running& each) {
      // Only the first poll waits.
      const bool has_ended =
          try_finish(each.number, each.row, [&] { return each.work->poll(std::exchange(timeout, {})); });
      if (has_ended) is_warm_ = true;
      return has_ended;
    });
    for (auto first = held_.begin(); first != held_.end() && first->first == written_; ++written_) {
      write(first->second);
      held_bytes_ -= first->second.text.size() + kHeldOverhead;
      first = held_.erase(first);
    }
  }

 private:
  static constexpr std::chrono::milliseconds kPollTimeout{100};
  static constexpr size_t kMaxHeld = 16 << 20, kHeldOverhead = 512;  // of rows that wait behind a long one

  struct Running {
    int64_t number;
    Row row;
    std::unique_ptr<RowWork> work;
  };

  void start_next() {
    Row row = input_.next().value();
    while (row.index != next_ * shard_.count + shard_.index) row = input_.next().value();
    std::unique_ptr<RowWork> work;
    try_finish(next_, row, [&] {
      work = submitter_.start(row);
      if (first_prompt_.empty()) first_prompt_ = submitter_.rendered(row);
      return std::optional<Outcome>();
    });
    if (work) running_.push_back({next_, std::move(row), std::move(work)});
    ++next_;
  }

  // True if the attempt ended the row, whose outcome is then held until its turn to be written. A fault of the row is
  // its outcome. A fault of the engine ends the run, since the same row may well succeed when it resumes.
  template <class Attempt>
  bool try_finish(int64_t number, const Row& row, const Attempt& attempt) {
    std::optional<Outcome> outcome;
    try {
      outcome = attempt();
    } catch (const Error& error) {
      if (const auto* known = dynamic_cast<const RequestError*>(&error); known != nullptr && known->is_engine_fault())
        throw;
      outcome = Outcome{Outcome::Status::Failed, error.what()};
    }
    if (!outcome) return false;
    Finished& finished = held_[number] = {layout_.write(row, *outcome), {}};
    finished.tally.statuses[static_cast<size_t>(outcome->status)] = 1;
    if (outcome->probability > 0) finished.tally.labels[outcome->text] = 1;
    if (outcome->status == Outcome::Status::Failed) {
      finished.tally.failures[row.element.value_or(row.source.line)] = outcome->text;
      finished.tally.is_by_element = row.element.has_value();
    }
    held_bytes_ += finished.text.size() + kHeldOverhead;
    return true;
  }

  BatchInput& input_;
  RowSubmitter& submitter_;
  const RowLayout& layout_;
  Shard shard_;
  int64_t next_, written_, end_;
  size_t max_running_, held_bytes_ = 0;
  bool is_warm_ = false;
  std::list<Running> running_;
  std::map<int64_t, Finished> held_;
  std::string first_prompt_;
};

}  // namespace ix
