// Threads, signals and the environment, as Linux, macOS and Emscripten have them in common.
#include <pthread.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "runtime/platform/os.h"

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): macOS has it in no header

namespace ix::os {

std::optional<ThreadHandle> start_thread(void* (*run)(void*), void* argument, size_t stack_bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread = {};
  const int failure = pthread_create(&thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  errno = failure;
  return failure == 0 ? std::optional(std::bit_cast<ThreadHandle>(thread)) : std::nullopt;
}

void join_thread(ThreadHandle thread) { pthread_join(std::bit_cast<pthread_t>(thread), nullptr); }

void detach_thread(ThreadHandle thread) { pthread_detach(std::bit_cast<pthread_t>(thread)); }

int process_id() { return getpid(); }

bool is_running(int process) { return kill(process, 0) == 0 || errno != ESRCH; }

std::vector<std::string> environment_entries() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

const char* const kHomeVariable = "HOME";
const char* const kNullDevice = "/dev/null";
const bool kTlsUsesSystemStore = false;

SignalHandler handle_signal(Signal signal, SignalHandler handler) {
  constexpr int kNumbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGBUS};
  struct sigaction action = {}, previous = {};
  action.sa_handler = handler;
  action.sa_flags = signal == Signal::Interrupt ? 0 : SA_RESTART;
  sigaction(kNumbers[static_cast<int>(signal)], &action, &previous);
  return previous.sa_handler;
}

void exit_now(int status) { std::_Exit(status); }

}  // namespace ix::os
