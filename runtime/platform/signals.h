// Signal handling. Ctrl-C and SIGTERM become flags that long jobs poll, so that they can clean up or carry on.
#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "core/error.h"

namespace ix {

// Sets what Ctrl-C does outside an InterruptScope.
template <int Status>
void exit_on_interrupt() {
  std::signal(SIGINT, [](int) { std::_Exit(Status); });
}

// SIGBUS means that a page of a mapped file cannot be read. The first thread that gets it reports it and exits.
template <int Status>
void exit_on_sigbus() {
  std::signal(SIGBUS, [](int) {
    constexpr std::string_view kLine =
        "error: a model file shrank or its disk failed while it was in use; check the file and start again\n";
    static std::atomic_flag said;
    while (said.test_and_set()) pause();
    std::ignore = write(STDERR_FILENO, kLine.data(), kLine.size());
    std::_Exit(Status);
  });
}

// While one exists, Ctrl-C sets the flag instead of ending the process, and blocking calls return EINTR.
class InterruptScope {
 public:
  InterruptScope() {
    struct sigaction action = {};
    action.sa_handler = [](int) { pending_ = true; };
    sigaction(SIGINT, &action, &previous_);
  }
  InterruptScope(const InterruptScope&) = delete;
  ~InterruptScope() { sigaction(SIGINT, &previous_, nullptr); }

  // Whether Ctrl-C came since the last call.
  static bool take() { return pending_.exchange(false); }

  // These leave it pending, since a server's threads may all need to see it.
  static bool is_pending() { return pending_; }
  static void throw_if_interrupted() {
    if (is_pending()) throw Interrupted();
  }

 private:
  static inline std::atomic<bool> pending_ = false;
  struct sigaction previous_ = {};
};

// While one exists, SIGTERM and SIGHUP are counted instead of ending the process. Under nohup, SIGHUP stays ignored.
class TerminationScope {
 public:
  TerminationScope() {
    sigaction(SIGHUP, nullptr, &previous_hangup_);
    if (previous_hangup_.sa_handler == SIG_IGN) return;
    // A terminal that closes may send it twice, and that is no request to hurry.
    std::signal(SIGHUP, [](int) {
      int none = 0;
      count_.compare_exchange_strong(none, 1);
    });
  }
  TerminationScope(const TerminationScope&) = delete;
  ~TerminationScope() {
    std::signal(SIGTERM, previous_);
    sigaction(SIGHUP, &previous_hangup_, nullptr);
  }

  static int count() { return count_; }

 private:
  static inline std::atomic<int> count_ = 0;
  void (*previous_)(int) = std::signal(SIGTERM, [](int) { ++count_; });
  struct sigaction previous_hangup_ = {};
};

// While one exists, writing to a peer that has left is an error instead of the end of the process.
class BrokenPipeScope {
 public:
  BrokenPipeScope() = default;
  BrokenPipeScope(const BrokenPipeScope&) = delete;
  ~BrokenPipeScope() { std::signal(SIGPIPE, previous_); }

 private:
  void (*previous_)(int) = std::signal(SIGPIPE, SIG_IGN);
};

}  // namespace ix
