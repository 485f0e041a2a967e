// Finds what was computed of a job's tokens before, in memory or in a store, and puts long prefixes in that store.
#pragma once

#include <chrono>
#include <future>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/job.h"

namespace ix {

// Full KV pages that outlive the process. A page's name stands for all the tokens up to its end.
class PrefixStore {
 public:
  virtual ~PrefixStore() = default;

  // `previous` is empty for the first page.
  [[nodiscard]] virtual std::string name(const std::string& previous, std::span<const Token> tokens) const = 0;
  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // A page that fails is left as zeros: attention needs finite numbers even where it does not look.
  virtual bool load(const std::string& name, uint8_t* page) = 0;
  // Returns at once. The pages must stay as they are until the future is ready.
  virtual std::future<void> save(std::vector<std::string> names, std::vector<const uint8_t*> pages) = 0;
};

class PrefixKeeper {
 public:
  using Clock = std::chrono::steady_clock;

  // The store may be null.
  PrefixKeeper(KvStore& cache, std::unique_ptr<PrefixStore> store) : cache_(cache), store_(std::move(store)) {}

  // False if the store has more, and the time to load it is up.
  bool catch_up(Job& job, Clock::time_point deadline) {
    const std::span<const Token> tokens = job.reusable();
    if (job.sequence.size() >= std::ssize(tokens)) return true;
    for (;;) {
      if (cache_.take_page(job.sequence, tokens)) continue;
      const size_t page = job.sequence.size() / cache_.page_tokens();
      const bool starts_page =
          job.sequence.main.table().size() == page && (page + 1) * cache_.page_tokens() <= tokens.size();
      if (!store_ || !starts_page || !store_->has(name(job, page))) break;
      if (Clock::now() > deadline) return false;
      if (!cache_.fill_page(job.sequence, tokens, [&](uint8_t* to) { return store_->load(name(job, page), to); }))
        break;
    }
    cache_.take_part(job.sequence, tokens);
    return true;
  }

  void save(Job& job) {
    const int pages = job.sequence.size() / cache_.page_tokens();
    if (!store_ || job.sequence.size() < kLeastTokens || pages <= job.saved_pages || savings_.size() >= kMostSavings)
      return;
    job.saved_pages = pages;
    name(job, pages - 1);
    KvStore::Sequence held = cache_.share(job.sequence);
    std::future<void> written =
        store_->save({job.page_names.begin(), job.page_names.begin() + std::ssize(held.main.table())},
                     {held.main.table().begin(), held.main.table().end()});
    savings_.push_back({std::move(held), std::move(written)});
  }

  [[nodiscard]] bool is_saving() const { return !savings_.empty(); }

  // Lets go of the pages that are written by now, or with `wait`, of all.
  void collect(bool wait) {
    for (; is_saving(); savings_.pop_front()) {
      const std::future<void>& written = savings_.front().written;
      if (!wait && written.wait_for(Clock::duration::zero()) != std::future_status::ready) return;
      written.wait();
      cache_.release(savings_.front().held);
    }
  }

 private:
  static constexpr int kLeastTokens = 1024;    // a shorter prefix is not worth the wear on the disk
  static constexpr size_t kMostSavings = 256;  // a disk that cannot keep up must not hold all the memory

  struct Saving {
    KvStore::Sequence held;
    std::future<void> written;
  };

  const std::string& name(Job& job, size_t page) const {
    std::vector<std::string>& names = job.page_names;
    while (names.size() <= page)
      names.push_back(
          store_->name(names.empty() ? "" : names.back(),
                       std::span(job.tokens).subspan(names.size() * cache_.page_tokens(), cache_.page_tokens())));
    return names[page];
  }

  KvStore& cache_;
  std::unique_ptr<PrefixStore> store_;
  std::list<Saving> savings_;  // the oldest first
};

}  // namespace ix
