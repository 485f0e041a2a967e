// Gets the embeddings that jobs wait for: from a cache of recent images, or else from the image's encoder. That runs on
// a thread of its own, one image at a time, and takes turns on the cores with the engine's steps.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <optional>

#include "runtime/engine/job.h"
#include "runtime/platform/threads.h"

namespace ix {

class ImageQueue {
 public:
  ImageQueue() = default;
  ImageQueue(const ImageQueue&) = delete;
  ~ImageQueue() { stop_ = true; }

  [[nodiscard]] bool is_encoding() const { return encoding_.has_value(); }
  [[nodiscard]] int64_t encoded_images() const { return encoded_images_; }

  // The wait is short, so that new requests and cancellations are noticed.
  void wait_for_encoder() const { encoding_->call.result.wait_for(std::chrono::milliseconds(10)); }

  // Between steps. The oldest job's image goes first. Returns whether a job can now go on, or has failed.
  bool serve(std::list<Job>& jobs) {
    bool has_news = collect_result(jobs);
    bool is_still_wanted = false;
    for (Job& job : jobs) {
      const std::shared_ptr<const PromptImage> image = job.awaited_image();
      if (!image) continue;
      const Key key = key_of(job, *image);
      if (const auto cached = std::ranges::find(cache_, key, &Entry::key); cached != cache_.end()) {
        cache_.splice(cache_.end(), cache_, cached);
        job.images.provide(*image, cached->embeddings);
        has_news = true;
        continue;
      }
      if (!encoding_ && make_room()) start(key, image);
      is_still_wanted |= encoding_ && encoding_->key == key;
    }
    if (encoding_ && !is_still_wanted) stop_ = true;
    return has_news;
  }

 private:
  // As in the prefix cache, a client cannot tell by the time whether another has sent the same image.
  using Key = std::pair<uint64_t, PromptImage::Hash>;

  struct Entry {
    Key key;
    SharedEmbeddings embeddings;
  };

  struct Encoding {
    Key key;
    AsyncCall<std::vector<float>> call;
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  };

  static Key key_of(const Job& job, const PromptImage& image) { return {job.request.cache_salt, image.hash}; }

  void start(const Key& key, const std::shared_ptr<const PromptImage>& image) {
    stop_ = false;
    encoding_ = {key, AsyncCall<std::vector<float>>([this, image] { return image->encode(stop_); })};
  }

  // The time counts as prefill. An image that cannot be read fails only the jobs that wait for it.
  bool collect_result(std::list<Job>& jobs) {
    if (!encoding_ || encoding_->call.result.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return false;
    Encoding done = *std::exchange(encoding_, std::nullopt);
    if (stop_) return false;
    const auto for_waiting_jobs = [&](const auto& visit) {
      for (Job& job : jobs)
        if (const auto image = job.awaited_image(); image && key_of(job, *image) == done.key) visit(job);
    };
    try {
      cache_.push_back({done.key, std::make_shared<const std::vector<float>>(done.call.result.get())});
      ++encoded_images_;
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - done.start;
      for_waiting_jobs([&](Job& job) {
        job.usage.prefill_seconds += elapsed.count();
        job.images.provide(*job.awaited_image(), cache_.back().embeddings);
      });
    } catch (const std::exception&) {
      for_waiting_jobs([&](Job& job) { job.fail_with(std::current_exception()); });
    }
    return true;
  }

  // Evicts the least recently used embeddings that no job holds. False if prefill has to catch up first.
  bool make_room() {
    size_t bytes = 0;
    for (const Entry& entry : cache_) bytes += entry.embeddings->size() * sizeof(float);
    std::erase_if(cache_, [&](const Entry& entry) {
      if (bytes <= kCachedEmbeddingBytes || entry.embeddings.use_count() > 1) return false;
      bytes -= entry.embeddings->size() * sizeof(float);
      return true;
    });
    return bytes <= kCachedEmbeddingBytes;
  }

  std::list<Entry> cache_;  // the least recently used first
  int64_t encoded_images_ = 0;
  std::atomic<bool> stop_ = false;
  std::optional<Encoding> encoding_;  // last, since its destructor waits for the thread
};

}  // namespace ix
