// A model's template is a program from a stranger, so its time, memory and stack are all bounded.
#pragma once

#include <cstddef>
#include <utility>

#include "core/error.h"

namespace ix::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxStringBytes = 32 << 20;  // the output is a string too
inline constexpr size_t kMaxMemoryBytes = 256 << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr int kMaxNesting = 100;    // of syntax and of data; published templates reach 30
inline constexpr int kMaxRecursion = 500;  // expressions and statements under way, across macro calls

// What the rendering on this thread has used.
struct Budget {
  static inline thread_local size_t steps = 0, bytes = 0;
};

inline void spend(size_t steps) {
  if ((Budget::steps += steps) > kMaxSteps) fail("it takes more than {} steps", kMaxSteps);
}

// Copying or scanning 128 bytes takes about as long as evaluating a node.
inline void spend_on_bytes(size_t bytes) { spend(1 + bytes / 128); }

// Counts memory against the budget for as long as it lives.
class Charge {
 public:
  explicit Charge(size_t bytes) : bytes_(bytes) {
    if (Budget::bytes + bytes > kMaxMemoryBytes) fail("it needs more than {} MiB of memory", kMaxMemoryBytes >> 20);
    Budget::bytes += bytes;
  }
  Charge(Charge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { Budget::bytes -= bytes_; }

 private:
  size_t bytes_;
};

// One more level of a recursion.
class Descent {
 public:
  Descent(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) fail("it nests more than {} levels deep", limit);
    ++depth_;
  }
  Descent(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ix::jinja
