// Threads outside the compute pool: joined ones, detached ones for connections, and a queue for background work.
#pragma once

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/platform/os.h"

namespace ix {

// Like std::jthread, but with a known stack. The default is 512 KB on macOS, and 2 MB under `ulimit -s unlimited`.
class Thread {
 public:
  using Work = std::function<void()>;

  Thread() = default;
  explicit Thread(Work work) : handle_(start(std::move(work))) {
    if (!handle_) throw std::system_error(errno, std::generic_category(), "cannot start a thread");
  }
  Thread(Thread&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Thread& operator=(Thread&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Thread() { join(); }

  // Does nothing if there is no thread.
  void join() {
    if (const auto running = std::exchange(handle_, std::nullopt)) os::join_thread(*running);
  }
  void detach() {
    if (const auto running = std::exchange(handle_, std::nullopt)) os::detach_thread(*running);
  }

  // False if no thread could start.
  static bool try_detached(Work work) {
    const std::optional<os::ThreadHandle> thread = start(std::move(work));
    if (thread) os::detach_thread(*thread);
    return thread.has_value();
  }

 private:
  // WebAssembly's stacks are really allocated.
  static constexpr size_t kStackBytes = size_t{sizeof(void*) < 8 ? 2 : 8} << 20;

  static std::optional<os::ThreadHandle> start(Work work) {
    const auto enter = [](void* owned) -> void* {
      const std::unique_ptr<Work> task(static_cast<Work*>(owned));
      (*task)();
      return nullptr;
    };
    auto* owned = new (std::nothrow) Work(std::move(work));
    const auto thread = owned != nullptr ? os::start_thread(enter, owned, kStackBytes) : std::nullopt;
    if (!thread) delete owned;
    return thread;
  }

  std::optional<os::ThreadHandle> handle_;
};

// std::async on a Thread. Its destructor waits for the call.
template <class Result>
struct AsyncCall {
  std::future<Result> result;
  Thread thread;

  explicit AsyncCall(std::function<Result()> work) {
    const auto task = std::make_shared<std::packaged_task<Result()>>(std::move(work));
    result = task->get_future();
    thread = Thread([task] { (*task)(); });
  }
};

// Runs tasks in order, and finishes them all before it ends.
class BackgroundQueue {
 public:
  BackgroundQueue() = default;
  BackgroundQueue(const BackgroundQueue&) = delete;
  ~BackgroundQueue() {
    push({});
    thread_.join();
  }

  std::future<void> run(std::function<void()> work) {
    std::packaged_task<void()> task(std::move(work));
    std::future<void> done = task.get_future();
    push(std::move(task));
    return done;
  }

 private:
  void push(std::packaged_task<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    arrived_.notify_one();
  }

  std::packaged_task<void()> pop() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !tasks_.empty(); });
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::packaged_task<void()>> tasks_;  // an empty task stops the thread
  Thread thread_{[this] {
    for (std::packaged_task<void()> task = pop(); task.valid(); task = pop()) task();
  }};
};

}  // namespace ix
