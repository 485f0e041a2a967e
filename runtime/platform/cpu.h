// The CPU's name, and the primitives of waiting: a pause for spin loops, and a futex.
#pragma once

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__EMSCRIPTEN__)
#include <emscripten/threading.h>
#endif

#include <atomic>
#include <climits>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <string>

namespace ix {

inline std::string cpu_name() {
#ifdef __linux__
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);)
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
#endif
  return "unknown CPU";
}

inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Sleeps unless `word` differs from `seen`, and may wake early. GCC 12's std::atomic::wait can miss a wake-up.
inline void futex_wait(std::atomic<uint32_t>& word, uint32_t seen) {
#ifdef __linux__
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
#elif defined(__EMSCRIPTEN__)
  emscripten_futex_wait(&word, seen, INFINITY);
#else
  word.wait(seen);
#endif
}

inline void futex_wake_all(std::atomic<uint32_t>& word) {
#ifdef __linux__
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
#elif defined(__EMSCRIPTEN__)
  emscripten_futex_wake(&word, INT_MAX);
#else
  word.notify_all();
#endif
}

}  // namespace ix
