// The sandbox's limits. A chat template is an untrusted program, so its time, memory and stack are all bounded.
#pragma once

#include <cstddef>
#include <utility>

#include "core/error.h"

namespace ix::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxStringBytes = 32 << 20;  // the output is a string too
inline constexpr size_t kMaxMemoryBytes = 256 << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr int kMaxNesting = 100;    // of the AST and of data; published templates reach 30
inline constexpr int kMaxRecursion = 500;  // nested evaluations of nodes, across macro calls

// What the rendering on this thread has used.
struct Budget {
  static inline thread_local size_t steps = 0;
  static inline thread_local size_t bytes = 0;
};

// A step is about the time that one AST node takes. Work on bytes or items is charged in proportion.
inline void charge_steps(size_t steps) {
  Budget::steps += steps;
  if (Budget::steps > kMaxSteps) fail("it takes more than {} steps", kMaxSteps);
}

// Copying or scanning 128 bytes takes about as long as evaluating a node.
inline void charge_steps_for_bytes(size_t bytes) { charge_steps(1 + bytes / 128); }

// Counts memory against the budget for as long as it lives.
class MemoryCharge {
 public:
  explicit MemoryCharge(size_t bytes) : bytes_(bytes) {
    if (Budget::bytes + bytes > kMaxMemoryBytes) fail("it needs more than {} MiB of memory", kMaxMemoryBytes >> 20);
    Budget::bytes += bytes;
  }
  MemoryCharge(MemoryCharge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryCharge& operator=(MemoryCharge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryCharge() { Budget::bytes -= bytes_; }

 private:
  size_t bytes_;
};

// Counts one level of recursion for as long as it lives.
class RecursionGuard {
 public:
  RecursionGuard(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) fail("it nests more than {} levels deep", limit);
    ++depth_;
  }
  RecursionGuard(const RecursionGuard&) = delete;
  ~RecursionGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ix::jinja
