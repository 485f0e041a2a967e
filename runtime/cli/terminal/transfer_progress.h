// Shows the progress of downloads and other long work: a bar on a terminal, and elsewhere a few lines.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "runtime/cli/terminal/log.h"
#include "runtime/convert/progress_reporter.h"
#include "runtime/platform/environment.h"

namespace ix {

class TransferProgress : public ProgressReporter {
 public:
  using Clock = std::chrono::steady_clock;

  void progress(std::string_view task, uint64_t done, uint64_t total) override {
    if (total < kSmallestShown) return;
    show(task, done, total, [&](double seconds) {
      return fmt::format(" of {} MB", (total + 500'000) / 1'000'000) +
             (seconds > 0.5 ? fmt::format(", {:.1f} MB/s", double(done - done_at_start_) / seconds / 1e6) : "");
    });
  }

  void progress_fraction(std::string_view task, double fraction) override {
    show(task, static_cast<uint64_t>(fraction * 1000), 1000, [&](double seconds) {
      return seconds > 2 && fraction > 0.1 && fraction < 1
                 ? fmt::format(", about {:.0f} s left", seconds * (1 - fraction) / fraction)
                 : "";
    });
  }

  void note(std::string_view line) override {
    task_.clear();
    print_message("{}\n", line);
  }

  // details(seconds since the task began) follows the percentage.
  template <class Details>
  void show(std::string_view task, uint64_t done, uint64_t total, const Details& details) {
    const Clock::time_point now = Clock::now();
    const bool is_new = task != task_ || done < shown_;
    if (is_new) {
      task_ = task;
      started_ = now;
      done_at_start_ = done;
    } else if (done == shown_ || (done < total && !is_due(now - shown_at_, done, total))) {
      return;
    }
    shown_ = done;
    shown_at_ = now;
    const std::string figures =
        fmt::format("{:3}%{}", done * 100 / total, details(std::chrono::duration<double>(now - started_).count()));
    if (!redraws_) return print_message("{}: {}\n", task, figures);
    // The cursor rests below the bar, so that an error or Ctrl-C starts on a clean line. Wrapping is off meanwhile.
    os::write_standard_error(fmt::format("{}\r\x1b[?7l{} [{:<{}}] {}\x1b[K\x1b[?7h\n", is_new ? "" : "\x1b[A",
                                         shortened(task), std::string(done * kBarWidth / total, '='), kBarWidth,
                                         figures));
  }

 private:
  static constexpr uint64_t kSmallestShown = 1'000'000;
  static constexpr size_t kBarWidth = 16, kTaskWidth = 32;

  [[nodiscard]] bool is_due(Clock::duration silence, uint64_t done, uint64_t total) const {
    if (redraws_) return silence > std::chrono::milliseconds(100);
    return silence > std::chrono::minutes(1) || (silence > std::chrono::seconds(2) && done - shown_ >= total / 10);
  }

  // Keeps the verb and the end of the file's name, which tells its quantization and shard.
  static std::string shortened(std::string_view task) {
    if (task.size() <= kTaskWidth) return std::string(task);
    const std::string_view verb = task.substr(0, task.find(' '));
    return fmt::format("{} ...{}", verb, task.substr(task.size() - (kTaskWidth - verb.size() - 4)));
  }

  bool redraws_ = understands_escapes(stderr);
  std::string task_;
  uint64_t done_at_start_ = 0, shown_ = 0;
  Clock::time_point started_, shown_at_;
};

}  // namespace ix
