// Memory that is held back for the moment when an allocation fails, so that only the work at fault ends.
#pragma once

#include <atomic>
#include <cstdlib>
#include <exception>
#include <new>

namespace ix {

// Cleaning up after std::bad_alloc allocates too, as JSON's destructor does, and a second failure would end the
// process. So would a failure on a thread that serves all requests. In both cases, the new-handler frees the reserve.
class MemoryReserve {
 public:
  // The new-handler is process-wide, so only the program calls this, never the library. It also refills the reserve.
  static void fill() {
    std::set_new_handler(draw);
    if (block_ == nullptr) std::free(block_.exchange(std::malloc(kBytes)));
  }

  // Lets this thread use the reserve even when no exception is in flight.
  static void entitle_this_thread() { is_entitled_ = true; }

 private:
  static constexpr size_t kBytes = size_t{4} << 20;

  static void draw() {
    const bool may_draw = is_entitled_ || std::uncaught_exceptions() > 0;
    void* block = may_draw ? block_.exchange(nullptr) : nullptr;
    if (block == nullptr) throw std::bad_alloc();
    std::free(block);
  }

  static inline std::atomic<void*> block_ = nullptr;
  static inline thread_local bool is_entitled_ = false;
};

}  // namespace ix
