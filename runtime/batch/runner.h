// Keeps the engine supplied with rows, and hands their outcomes over in the input's order.
#pragma once

#include <list>

#include "runtime/batch/asker.h"
#include "runtime/batch/layout.h"
#include "runtime/batch/progress.h"

namespace ix {

class BatchRunner {
 public:
  struct Finished {
    std::string text;
    Tally tally;
  };

  // Runs the shard's rows from number `first` to before number `end`, `most_running` at a time.
  BatchRunner(BatchInput& input, Asker& asker, const RowLayout& layout, Shard shard, int64_t first, int64_t end,
              size_t most_running)
      : input_(input),
        asker_(asker),
        layout_(layout),
        shard_(shard),
        next_(first),
        handed_over_(first),
        end_(end),
        most_running_(most_running) {}

  [[nodiscard]] bool is_done() const { return handed_over_ == end_; }
  [[nodiscard]] int64_t finished() const { return next_ - std::ssize(running_); }
  [[nodiscard]] const std::string& first_prompt() const { return first_prompt_; }

  // Waits a moment at most. Calls write(Finished) for the rows that are next.
  template <class Write>
  void advance(const Write& write) {
    // The first row goes alone, so that the others find all of a shared instruction in the cache. Later, the engine
    // has as many waiting as running.
    const size_t room = is_warm_ ? 2 * most_running_ : 1;
    for (size_t i = 0; i < room && running_.size() < room && next_ < end_ && held_bytes_ < kMostHeld; ++i) start_next();
    std::chrono::milliseconds patience = kPatience;
    running_.remove_if([&](Running& each) {
      const bool has_ended = settle(each.place, each.row, [&] { return each.work->poll(std::exchange(patience, {})); });
      return is_warm_ |= has_ended, has_ended;
    });
    for (auto first = held_.begin(); first != held_.end() && first->first == handed_over_; ++handed_over_) {
      write(first->second);
      held_bytes_ -= first->second.text.size() + kHeldOverhead;
      first = held_.erase(first);
    }
  }

 private:
  static constexpr std::chrono::milliseconds kPatience{100};
  static constexpr size_t kMostHeld = 16 << 20, kHeldOverhead = 512;  // of rows that wait behind a long one

  struct Running {
    int64_t place;
    Row row;
    std::unique_ptr<RowWork> work;
  };

  void start_next() {
    Row row = input_.next().value();
    while (row.index != next_ * shard_.count + shard_.index) row = input_.next().value();
    std::unique_ptr<RowWork> work;
    settle(next_, row, [&] {
      work = asker_.start(row);
      if (first_prompt_.empty()) first_prompt_ = asker_.rendered(row);
      return std::optional<Outcome>();
    });
    if (work) running_.push_back({next_, std::move(row), std::move(work)});
    ++next_;
  }

  // A failure of the engine ends the run instead: the same row may well succeed when it resumes.
  template <class Attempt>
  bool settle(int64_t place, const Row& row, const Attempt& attempt) {
    std::optional<Outcome> outcome;
    try {
      outcome = attempt();
    } catch (const Error& error) {
      if (const auto* api = dynamic_cast<const ApiError*>(&error); api != nullptr && api->status >= 500) throw;
      outcome = Outcome{Outcome::Status::Failed, error.what()};
    }
    if (!outcome) return false;
    Finished& finished = held_[place] = {layout_.write(row, *outcome), {}};
    finished.tally.statuses[static_cast<size_t>(outcome->status)] = 1;
    if (outcome->probability > 0) finished.tally.labels[outcome->text] = 1;
    if (outcome->status == Outcome::Status::Failed) finished.tally.failures[row.source.line] = outcome->text;
    held_bytes_ += finished.text.size() + kHeldOverhead;
    return true;
  }

  BatchInput& input_;
  Asker& asker_;
  const RowLayout& layout_;
  Shard shard_;
  int64_t next_, handed_over_, end_;
  size_t most_running_, held_bytes_ = 0;
  bool is_warm_ = false;
  std::list<Running> running_;
  std::map<int64_t, Finished> held_;
  std::string first_prompt_;
};

}  // namespace ix
