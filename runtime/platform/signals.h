// Signal handling. Ctrl-C and SIGTERM become flags that long jobs poll, so that they can clean up or carry on.
#pragma once

#include <atomic>
#include <csignal>
#include <string_view>
#include <tuple>

#include "core/error.h"
#include "runtime/platform/cpu.h"
#include "runtime/platform/os.h"

namespace ix {

// Sets what Ctrl-C does outside an InterruptScope.
template <int Status>
void exit_on_interrupt() {
  os::handle_signal(os::Signal::Interrupt, [](int) { os::exit_now(Status); });
}

// The first thread that cannot read a page of a mapped file reports it and exits.
template <int Status>
void exit_on_lost_page() {
  os::handle_signal(os::Signal::LostPage, [](int) {
    constexpr std::string_view kLine =
        "error: a model file shrank or its disk failed while it was in use; check the file and start again\n";
    static std::atomic_flag said;
    while (said.test_and_set()) spin_pause();
    std::ignore = os::write(os::kStandardError, kLine.data(), kLine.size());
    os::exit_now(Status);
  });
}

// Sets a signal's handler until the scope ends.
class SignalScope {
 public:
  SignalScope(os::Signal signal, os::SignalHandler handler)
      : signal_(signal), previous_(os::handle_signal(signal, handler)) {}
  SignalScope(const SignalScope&) = delete;
  ~SignalScope() { os::handle_signal(signal_, previous_); }

  [[nodiscard]] bool was_ignored() const { return previous_ == SIG_IGN; }

 private:
  os::Signal signal_;
  os::SignalHandler previous_;
};

// While one exists, Ctrl-C sets the flag instead of ending the process, and a waiting read fails with EINTR.
class InterruptScope {
 public:
  // Whether Ctrl-C came since the last call.
  static bool take() { return pending_.exchange(false); }

  // These leave it pending, since a server's threads may all need to see it.
  static bool is_pending() { return pending_; }
  static void throw_if_interrupted() {
    if (is_pending()) throw Interrupted();
  }

 private:
  static inline std::atomic<bool> pending_ = false;
  SignalScope scope_{os::Signal::Interrupt, [](int) { pending_ = true; }};
};

// While one exists, SIGTERM and SIGHUP are counted instead of ending the process. Under nohup, SIGHUP stays ignored.
class TerminationScope {
 public:
  TerminationScope() {
    if (hangups_.was_ignored()) return;
    // A terminal that closes may send it twice, and that is no request to hurry.
    os::handle_signal(os::Signal::Hangup, [](int) {
      int none = 0;
      count_.compare_exchange_strong(none, 1);
    });
  }

  static int count() { return count_; }

 private:
  static inline std::atomic<int> count_ = 0;
  SignalScope terminations_{os::Signal::Terminate, [](int) { ++count_; }};
  SignalScope hangups_{os::Signal::Hangup, SIG_IGN};
};

// While one exists, writing to a peer that has left is an error instead of the end of the process.
class BrokenPipeScope {
  SignalScope scope_{os::Signal::BrokenPipe, SIG_IGN};
};

}  // namespace ix
