// The prefix cache as a job sees it: finds what was computed of its content before, in memory and then in the disk
// cache, and saves long prefixes to the disk cache. The index in memory is in paged_cache.h and state_cache.h.
#pragma once

#include <chrono>
#include <future>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/job.h"

namespace ix {

// Full KV pages and checkpoints that outlive the process. DiskCache is the real one.
class PrefixStore {
 public:
  struct Entry {
    std::string name;
    std::vector<std::span<uint8_t>> buffers;
  };

  virtual ~PrefixStore() = default;

  // Names are chained, so that a page's stands for its whole prefix. For a first page, `previous` names the scope.
  [[nodiscard]] virtual std::string name(const std::string& previous, Content content) const = 0;
  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // A failure leaves zeros, since attention needs finite numbers even where it is masked.
  virtual bool load(const Entry& entry) = 0;
  // Returns at once. The buffers must not change until the future is ready. Each entry needs those before it.
  virtual std::future<void> save(std::vector<Entry> entries) = 0;
};

class PrefixCache {
 public:
  using Clock = std::chrono::steady_clock;

  // The store may be null.
  PrefixCache(KvManager& kv, std::unique_ptr<PrefixStore> store)
      : kv_(kv), page_bytes_(kv.plan().page_bytes), page_tokens_(kv.plan().page_tokens), store_(std::move(store)) {}

  // Moves the job's sequence on to its longest cached prefix. False if the deadline passed with more left to load.
  bool reuse_prefix(Job& job, Clock::time_point deadline) {
    const Content content = job.cacheable_content();
    if (job.sequence.size() >= std::ssize(content)) return true;
    if (kv_.has_states()) {
      deadline = Clock::time_point::max();  // part of the way to a checkpoint is of no use
      if (store_ && !job.sequence.running_state.is_planned) load_checkpoint(job, content);
    }
    bool in_time = true;
    kv_.reuse_prefix(job.sequence, content, job.reusable_prefix(), [&](KvManager::Sequence& sequence, Content prefix) {
      in_time = reuse_pages(job, sequence, prefix, deadline);
    });
    return in_time;
  }

  // Starts to write the job's full pages to the store. They never change, so holding a reference is enough.
  void save(Job& job) {
    if (!store_ || !job.request.saves_to_disk || job.sequence.size() < kMinSavedTokens) return;
    const int pages = job.sequence.size() / page_tokens_;
    if (pages <= job.saved_pages || saves_.size() >= kMaxSaves) return;
    job.saved_pages = pages;
    Save pending{kv_.share(job.sequence), {}, {}};
    const Content content = pending.held.main.content();
    if (kv_.has_states()) pending.checkpoints = kv_.states().aligned_checkpoints(job.sequence.scope(), content);
    std::vector<PrefixStore::Entry> entries;
    int length = 0;
    for (uint8_t* memory : pending.held.main.table()) {
      length += page_tokens_;
      entries.push_back({page_name(job, content.first(length)), {{memory, page_bytes_}}});
      if (const auto found = pending.checkpoints.find(length); found != pending.checkpoints.end())
        entries.push_back(
            {checkpoint_name(job, content.first(length)), kv_.states().buffers_of(found->second, length)});
    }
    pending.written = store_->save(std::move(entries));
    saves_.push_back(std::move(pending));
  }

  [[nodiscard]] bool is_saving() const { return !saves_.empty(); }

  void release_saved_pages() {
    while (is_saving() && saves_.front().written.wait_for(Clock::duration::zero()) == std::future_status::ready)
      finish_oldest_save();
  }

  void wait_for_saves() {
    while (is_saving()) finish_oldest_save();
  }

 private:
  static constexpr int kMinSavedTokens = 1024;  // a shorter prefix is not worth the wear on the disk
  static constexpr size_t kMaxSaves = 256;      // a disk that cannot keep up must not hold all the memory

  // Holds the memory that the store is writing.
  struct Save {
    KvManager::Sequence held;
    std::map<int, StateCache::State> checkpoints;
    std::future<void> written;
  };

  void finish_oldest_save() {
    saves_.front().written.wait();
    kv_.discard(saves_.front().held);
    saves_.pop_front();
  }

  bool reuse_pages(Job& job, KvManager::Sequence& sequence, Content content, Clock::time_point deadline) {
    for (;;) {
      if (kv_.reuse_page(sequence, content)) continue;
      const size_t page = sequence.size() / page_tokens_, end = (page + 1) * page_tokens_;
      const bool has_begun_page = sequence.main.table().size() > page;
      if (!store_ || has_begun_page || end > content.size()) break;
      const std::string name = page_name(job, content.first(end));
      if (!store_->has(name)) break;
      if (Clock::now() > deadline) return false;
      const auto load = [&](uint8_t* memory) { return store_->load({name, {{memory, page_bytes_}}}); };
      if (!kv_.load_page(sequence, content, load)) break;
    }
    kv_.reuse_partial_page(sequence, content);
    return true;
  }

  // Loads the longest checkpoint that the store has, if it is longer than the best one in memory.
  void load_checkpoint(Job& job, Content content) {
    constexpr int kStep = StateCache::kAlignment;
    const int in_memory = kv_.states().match(job.sequence.scope(), content).length;
    for (int length = static_cast<int>(content.size()) / kStep * kStep; length > in_memory; length -= kStep) {
      const std::string name = checkpoint_name(job, content.first(length));
      if (!store_->has(name)) continue;
      const auto load = [&](std::vector<std::span<uint8_t>> to) { return store_->load({name, std::move(to)}); };
      return kv_.states().load_checkpoint(job.sequence.scope(), content.first(length), load);
    }
  }

  [[nodiscard]] std::string checkpoint_name(Job& job, Content prefix) const {
    return page_name(job, prefix) + "-state";
  }

  // The name of the page that ends a prefix of the job's content.
  const std::string& page_name(Job& job, Content prefix) const {
    assert(!prefix.empty() && prefix.size() % page_tokens_ == 0);
    const size_t pages = prefix.size() / page_tokens_;
    std::vector<std::string>& names = job.page_names;
    while (names.size() < pages) {
      const std::string previous = names.empty() ? fmt::to_string(job.sequence.scope().id) : names.back();
      names.push_back(store_->name(previous, prefix.subspan(names.size() * page_tokens_, page_tokens_)));
    }
    return names[pages - 1];
  }

  KvManager& kv_;
  size_t page_bytes_;
  int page_tokens_;
  std::unique_ptr<PrefixStore> store_;
  std::list<Save> saves_;  // the oldest first
};

}  // namespace ix
