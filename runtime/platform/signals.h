// Ctrl-C as a flag that long jobs poll, so that they can clean up or carry on.
#pragma once

#include <atomic>
#include <csignal>

#include "core/error.h"

namespace ix {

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

  static void throw_if_interrupted() {
    if (take()) throw Interrupted();
  }

 private:
  static inline std::atomic<bool> pending_ = false;
  struct sigaction previous_ = {};
};

}  // namespace ix
