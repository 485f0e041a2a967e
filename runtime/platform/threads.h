// Threads outside the compute pool: detached ones for connections, and a queue for background work.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

namespace ix {

// Sets the stack size, whose default is only 2 MB under `ulimit -s unlimited`. False if no thread could start.
inline bool run_detached(std::function<void()> work) {
  using Work = std::function<void()>;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{8} << 20);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const auto start = [](void* owned) -> void* {
    const std::unique_ptr<Work> task(static_cast<Work*>(owned));
    (*task)();
    return nullptr;
  };
  auto* owned = new (std::nothrow) Work(std::move(work));
  pthread_t thread;
  const bool started = owned != nullptr && pthread_create(&thread, &attributes, start, owned) == 0;
  if (!started) delete owned;
  pthread_attr_destroy(&attributes);
  return started;
}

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
  std::thread thread_{[this] {
    for (std::packaged_task<void()> task = pop(); task.valid(); task = pop()) task();
  }};
};

}  // namespace ix
