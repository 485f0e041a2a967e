// Computes how a step would keep many threads busy, on a machine that has few. One thread does the real tasks of a
// large team. Each tells its size, which for a matrix is its bytes, and the team's work stealing is played through with
// those. Only whole phases and serial work are timed, since a single task's time depends on what ran just before it.
//
// It knows nothing of shared memory bandwidth, of transfers between cores, or of what a barrier costs.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <numeric>
#include <queue>
#include <vector>

#include "runtime/model/profile.h"
#include "runtime/model/thread_team.h"

namespace ix {

// Of the phases of a step that have one name, and one place among those with that name. Times are in seconds.
struct PhaseBalance {
  std::string name;
  int barriers = 0, tasks = 0;
  double work = 0;      // of all the tasks that can run side by side
  double makespan = 0;  // how long those take the team
  // What no more threads would shorten: work that each thread repeats, a lone task, and the longest follow-up.
  double serial = 0;
};

class TaskSurvey : public TaskObserver {
 public:
  explicit TaskSurvey(int threads) : threads_(threads) {}

  // Before each of several steps that have the same tasks. A time is the median of theirs, so an interruption is left
  // out.
  void begin_step() {
    next_phase_ = 0;
    named_phases_ = 0;
    timed_ = nullptr;
    since_ = Clock::now();
  }

  // For Profile::on_end.
  void name_phases(Phase name) {
    for (int place = 0; named_phases_ < next_phase_; ++named_phases_, ++place)
      phases_[named_phases_].key = {name, place};
  }

  [[nodiscard]] std::vector<PhaseBalance> balances() const {
    std::map<Key, PhaseBalance> sums;
    for (const TimedPhase& phase : phases_) add(phase, sums[phase.key]);
    std::vector<PhaseBalance> rows;
    for (auto& [key, row] : sums) {
      row.name = Profile::kNames[static_cast<size_t>(key.first)];
      if (key.second > 0) row.name += " " + std::to_string(key.second + 1);
      rows.push_back(row);
    }
    return rows;
  }

  void begin_phase() override {
    if (next_phase_ == phases_.size()) phases_.emplace_back();
    timed_ = &phases_[next_phase_].repeated;
    next_task_ = 0;
    time_next(nullptr);
  }

  void begin_task(int owner) override {
    std::deque<TimedTask>& tasks = phases_[next_phase_].tasks;
    if (next_task_ == tasks.size()) tasks.push_back({owner});
    time_next(&tasks[next_task_++].work);
  }

  void set_task_size(double size) override { phases_[next_phase_].tasks[next_task_ - 1].size = size; }

  void begin_follow_up() override {
    Samples* follow_up = &phases_[next_phase_].tasks[next_task_ - 1].follow_up;
    if (timed_ != follow_up) time_next(follow_up);
  }

  void end_phase() override {
    time_next(nullptr);
    ++next_phase_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Samples = std::vector<float>;
  using Key = std::pair<Phase, int>;

  struct TimedTask {
    int owner;
    double size = 1;
    Samples work = {}, follow_up = {};
  };

  struct TimedPhase {
    Key key;
    Samples repeated;  // since the phase before
    std::deque<TimedTask> tasks;
  };

  static double median(Samples samples) {
    if (samples.empty()) return 0;
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }

  // Ends one stretch of time, and starts another.
  void time_next(Samples* next) {
    if (timed_ != nullptr) timed_->push_back(std::chrono::duration<float>(Clock::now() - since_).count());
    timed_ = next;
    since_ = Clock::now();
  }

  void add(const TimedPhase& phase, PhaseBalance& sum) const {
    std::vector<std::deque<double>> ranges(threads_);
    double work = 0, size = 0, longest_follow_up = 0;
    for (const TimedTask& task : phase.tasks) {
      ranges[task.owner].push_back(task.size);
      size += task.size;
      work += median(task.work);
      longest_follow_up = std::max(longest_follow_up, median(task.follow_up));
    }
    ++sum.barriers;
    sum.tasks += static_cast<int>(phase.tasks.size());
    sum.serial += median(phase.repeated) + longest_follow_up;
    if (phase.tasks.size() == 1) {
      sum.serial += work;
    } else if (size > 0) {
      sum.work += work;
      sum.makespan += work / size * makespan(std::move(ranges));
    }
  }

  // Whichever worker is free first takes the next task of its own range, or else of a neighbour's, as in ThreadTeam.
  [[nodiscard]] double makespan(std::vector<std::deque<double>> ranges) const {
    using FreeWorker = std::pair<double, int>;
    std::priority_queue<FreeWorker, std::vector<FreeWorker>, std::greater<>> free;
    for (int worker = 0; worker < threads_; ++worker) free.emplace(0, worker);
    double end = 0;
    while (!free.empty()) {
      const auto [now, worker] = free.top();
      free.pop();
      end = now;
      for (int neighbour = 0; neighbour < std::min(threads_, ThreadTeam::kNeighbours); ++neighbour) {
        std::deque<double>& range = ranges[(worker + neighbour) % threads_];
        if (range.empty()) continue;
        free.emplace(now + range.front(), worker);
        range.pop_front();
        break;
      }
    }
    return end;
  }

  const int threads_;
  std::deque<TimedPhase> phases_;
  size_t next_phase_ = 0, named_phases_ = 0, next_task_ = 0;
  Samples* timed_ = nullptr;
  Clock::time_point since_;
};

}  // namespace ix
