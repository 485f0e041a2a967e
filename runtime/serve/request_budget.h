// One budget of memory for all the requests and replies in flight.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "runtime/model/memory_plan.h"
#include "runtime/platform/memory.h"
#include "runtime/protocol/api_error.h"

namespace ix {

class RequestBudget {
 public:
  // The part of the budget that one request holds. Only that request's thread uses it.
  class Lease {
   public:
    explicit Lease(RequestBudget& budget) : budget_(budget) {}
    Lease(const Lease&) = delete;
    ~Lease() {
      const std::lock_guard lock(budget_.mutex_);
      set_held(0);
    }

    [[nodiscard]] size_t bytes() const { return bytes_; }

    // For a request that has yet to start. False if others still hold the room after `timeout`.
    [[nodiscard]] bool try_acquire(size_t bytes, std::chrono::milliseconds timeout) {
      bytes = rounded(bytes);
      const size_t limit = bytes > kSmall ? budget_.largest_request() : budget_.bytes_;
      std::unique_lock lock(budget_.mutex_);
      if (!budget_.released_.wait_for(lock, timeout, [&] { return fits(bytes, limit); })) return false;
      set_held(bytes);
      acquired_ = bytes;
      return true;
    }

    // It never waits, since two requests could each wait for what the other holds.
    void acquire(size_t bytes) {
      if (!try_acquire(bytes, {})) throw busy();
    }

    // For a request that is being answered. It may use the quarter that large new requests must leave, and may overdraw
    // by kSmall, so that other clients never end an ordinary answer halfway.
    void resize(size_t bytes) {
      bytes = rounded(bytes);
      if (bytes == bytes_) return;
      const std::lock_guard lock(budget_.mutex_);
      if (bytes > acquired_ + kSmall && !fits(bytes, budget_.bytes_)) throw busy();
      set_held(bytes);
    }

    void add(size_t bytes) { resize(bytes_ + bytes); }

    static ApiError busy() {
      return {429, "other requests hold the server's memory; try again later", "rate_limit_exceeded"};
    }

   private:
    static constexpr size_t kUnit = 64 << 10;
    static constexpr size_t kSmall = 1 << 20;
    static constexpr size_t kLeftForSmall = 12 << 20;  // of the system's limit: a thread's stack, and a little more

    static size_t rounded(size_t bytes) { return (bytes + kUnit - 1) / kUnit * kUnit; }
    static size_t if_large(size_t bytes) { return bytes > kSmall ? bytes : 0; }

    // Throws if it would not fit however long it waited.
    [[nodiscard]] bool fits(size_t bytes, size_t limit) const {
      if (bytes <= bytes_) return true;
      if (bytes > limit)
        throw ApiError(413, fmt::format("the request and its reply would take {} of memory, and the most is {}; ask "
                                        "for less at a time, or raise the server's --ram",
                                        readable_bytes(bytes), readable_bytes(limit)));
      if (budget_.held_ - bytes_ + bytes > limit) return false;
      const size_t others = budget_.held_by_large_ - if_large(bytes_);
      if (bytes <= kSmall || os::can_allocate(others + bytes + kLeftForSmall)) return true;
      if (others > 0) return false;
      throw ApiError(413, fmt::format("the request and its reply would take {} of memory, which the system's limits "
                                      "do not leave the server; ask for less at a time",
                                      readable_bytes(bytes)));
    }

    void set_held(size_t bytes) {
      if (bytes < bytes_) budget_.released_.notify_all();
      budget_.held_ += bytes - bytes_;
      budget_.held_by_large_ += if_large(bytes) - if_large(bytes_);
      bytes_ = bytes;
    }

    RequestBudget& budget_;
    size_t bytes_ = 0, acquired_ = 0;
  };

  explicit RequestBudget(size_t bytes) : bytes_(bytes) {}

  // Large requests leave a quarter, so that small ones and running answers go on.
  [[nodiscard]] size_t largest_request() const { return bytes_ / 4 * 3; }

  [[nodiscard]] size_t held() const {
    const std::lock_guard lock(mutex_);
    return held_;
  }

 private:
  const size_t bytes_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  size_t held_ = 0, held_by_large_ = 0;
};

}  // namespace ix
