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

// Full KV pages and checkpoints that outlive the process. A page's name stands for all the tokens up to its end.
class PrefixStore {
 public:
  struct Entry {
    std::string name;
    std::vector<std::span<uint8_t>> pieces;
  };

  virtual ~PrefixStore() = default;

  // For the first page, `previous` names the sequence's scope.
  [[nodiscard]] virtual std::string name(const std::string& previous, std::span<const Token> tokens) const = 0;
  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // What fails is left as zeros: attention needs finite numbers even where it does not look.
  virtual bool load(const Entry& entry) = 0;
  // Returns at once. The pieces must stay as they are until the future is ready. No entry is of use without those
  // before.
  virtual std::future<void> save(std::vector<Entry> entries) = 0;
};

class PrefixKeeper {
 public:
  using Clock = std::chrono::steady_clock;

  // The store may be null.
  PrefixKeeper(KvStore& cache, size_t page_bytes, std::unique_ptr<PrefixStore> store)
      : cache_(cache), page_bytes_(page_bytes), store_(std::move(store)) {}

  // False if the store has more, and the time to load it is up.
  bool catch_up(Job& job, Clock::time_point deadline) {
    const std::span<const Token> tokens = job.reusable();
    if (job.sequence.size() >= std::ssize(tokens)) return true;
    if (cache_.has_states()) {
      deadline = Clock::time_point::max();  // part of the way to a checkpoint is of no use
      if (store_ && !job.sequence.carried.is_planned) load_rung(job, tokens);
    }
    bool in_time = true;
    cache_.catch_up(job.sequence, tokens, job.fork(), [&](KvStore::Sequence& sequence, std::span<const Token> wanted) {
      in_time = take_pages(job, sequence, wanted, deadline);
    });
    return in_time;
  }

  void save(Job& job) {
    const int pages = job.sequence.size() / cache_.page_tokens();
    if (!store_ || !job.may_be_saved()) return;
    if (job.sequence.size() < kLeastTokens || pages <= job.saved_pages || savings_.size() >= kMostSavings) return;
    job.saved_pages = pages;
    Saving saving{cache_.share(job.sequence), {}, {}};
    if (cache_.has_states()) saving.rungs = cache_.states().rungs_of(job.sequence.scope(), saving.held.main.tokens());
    std::vector<PrefixStore::Entry> entries;
    for (int page = 0; uint8_t* memory : saving.held.main.table()) {
      entries.push_back({name(job, page), {{memory, page_bytes_}}});
      if (const auto rung = saving.rungs.find(++page * cache_.page_tokens()); rung != saving.rungs.end())
        entries.push_back({rung_name(job, rung->first), cache_.states().pieces_of(rung->second, rung->first)});
    }
    saving.written = store_->save(std::move(entries));
    savings_.push_back(std::move(saving));
  }

  [[nodiscard]] bool is_saving() const { return !savings_.empty(); }

  // Lets go of the pages that are written by now, or with `wait`, of all.
  void collect(bool wait) {
    for (; is_saving(); savings_.pop_front()) {
      const std::future<void>& written = savings_.front().written;
      if (!wait && written.wait_for(Clock::duration::zero()) != std::future_status::ready) return;
      written.wait();
      cache_.discard(savings_.front().held);
    }
  }

 private:
  static constexpr int kLeastTokens = 1024;    // a shorter prefix is not worth the wear on the disk
  static constexpr size_t kMostSavings = 256;  // a disk that cannot keep up must not hold all the memory

  struct Saving {
    KvStore::Sequence held;
    std::map<int, StateCache::State> rungs;
    std::future<void> written;
  };

  bool take_pages(Job& job, KvStore::Sequence& sequence, std::span<const Token> tokens, Clock::time_point deadline) {
    for (;;) {
      if (cache_.take_page(sequence, tokens)) continue;
      const size_t page = sequence.size() / cache_.page_tokens();
      const bool starts_page =
          sequence.main.table().size() == page && (page + 1) * cache_.page_tokens() <= tokens.size();
      if (!store_ || !starts_page || !store_->has(name(job, page))) break;
      if (Clock::now() > deadline) return false;
      const auto load = [&](uint8_t* to) { return store_->load({name(job, page), {{to, page_bytes_}}}); };
      if (!cache_.fill_page(sequence, tokens, load)) break;
    }
    cache_.take_part(sequence, tokens);
    return true;
  }

  // The furthest, if the memory has no better checkpoint.
  void load_rung(Job& job, std::span<const Token> tokens) {
    constexpr int kStep = StateCache::kRungTokens;
    const int in_memory = cache_.states().match(job.sequence.scope(), tokens).position;
    for (int rung = static_cast<int>(tokens.size()) / kStep * kStep; rung > in_memory; rung -= kStep)
      if (store_->has(rung_name(job, rung)))
        return cache_.states().fill_rung(job.sequence.scope(), tokens.first(rung),
                                         [&](std::vector<std::span<uint8_t>> pieces) {
                                           return store_->load({rung_name(job, rung), std::move(pieces)});
                                         });
  }

  [[nodiscard]] std::string rung_name(Job& job, int position) const {
    return name(job, position / cache_.page_tokens() - 1) + "-state";
  }

  const std::string& name(Job& job, size_t page) const {
    std::vector<std::string>& names = job.page_names;
    while (names.size() <= page)
      names.push_back(
          store_->name(names.empty() ? fmt::to_string(job.sequence.scope().id) : names.back(),
                       std::span(job.tokens).subspan(names.size() * cache_.page_tokens(), cache_.page_tokens())));
    return names[page];
  }

  KvStore& cache_;
  size_t page_bytes_;
  std::unique_ptr<PrefixStore> store_;
  std::list<Saving> savings_;  // the oldest first
};

}  // namespace ix
