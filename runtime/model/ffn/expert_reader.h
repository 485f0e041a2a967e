// The I/O threads of expert streaming. They read experts from disk, several large requests at a time, and repack them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/model/model.h"

namespace ix {

// Memory for one expert.
struct ExpertSlot {
  uint8_t* memory = nullptr;
  int layer = -1, expert = 0;  // layer -1: the slot is empty
  bool pinned = false;         // the running layer needs it
  bool prefetched = false;     // it was read on a prediction, and has not been requested yet
  int64_t last_use = 0;
  int pending_reads = 0;
};

class ExpertReader {
 public:
  explicit ExpertReader(const Model& model)
      : model_(model),
        buffer_bytes_(UncachedFile::room_for(model.memory().experts.read_bytes)),
        buffers_(ExpertPlan::kReaders * buffer_bytes_) {
    for (const MappedFile& shard : model.file.shards()) files_.emplace_back(shard);
    for (int i = 0; i < ExpertPlan::kReaders; ++i)
      threads_.emplace_back([this, i] { work(buffers_.data() + i * buffer_bytes_); });
  }
  ExpertReader(const ExpertReader&) = delete;
  ~ExpertReader() {
    {
      const std::lock_guard guard(mutex_);
      stopping_ = true;
    }
    queued_.notify_all();
    for (Thread& thread : threads_) thread.join();
  }

  // The caller holds this lock while it uses any member below.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

  [[nodiscard]] int64_t bytes_read() const { return bytes_read_; }
  std::string error;  // of a failed read, after which no slot can be trusted

  // Where gate, up and down lie in a slot.
  [[nodiscard]] std::array<uint8_t*, 3> parts_of(const ExpertSlot& slot) const {
    const FfnWeights& experts = experts_of(slot);
    uint8_t* up = slot.memory + model_.kernels.packed_bytes(experts.gate.matrix);
    return {slot.memory, up, up + model_.kernels.packed_bytes(experts.up.matrix)};
  }

  // Queues the reads of the slot's expert. A prefetch waits until no other read does.
  void fill(ExpertSlot& slot) {
    const KernelTable& kernels = model_.kernels;
    const size_t max_bytes = model_.memory().experts.read_bytes;
    std::deque<Read>& queue = slot.prefetched ? prefetches_ : demands_;
    for (size_t part = 0; part < 3; ++part) {
      const Linear& stack = *experts_of(slot).parts()[part];
      if (!stack.exists()) continue;
      const Matrix matrix = stack[slot.expert].matrix;
      const int strips = strips_of(matrix, kernels);
      const int read_strips =
          file_bytes(matrix) <= max_bytes ? strips : int(max_bytes / (row_bytes(matrix) * kernels.strip_rows));
      for (int first = 0; first < strips; first += read_strips) {
        queue.push_back({&slot, matrix, parts_of(slot)[part], first, std::min(strips, first + read_strips)});
        ++slot.pending_reads;
        queued_.notify_one();
      }
    }
  }

  // Queued prefetches whose slots have been pinned become demand reads. The others are cancelled, and evict(slot) is
  // called for each.
  template <class Evict>
  void resolve_prefetches(const Evict& evict) {
    for (const Read& read : prefetches_) {
      if (read.slot->pinned) {
        demands_.push_back(read);
      } else {
        --read.slot->pending_reads;
        evict(*read.slot);
      }
    }
    prefetches_.clear();
  }

  void await_a_slot(std::unique_lock<std::mutex>& held) { filled_.wait(held); }

 private:
  struct Read {
    ExpertSlot* slot;
    Matrix matrix;
    uint8_t* packed;
    int first, end;  // strips
  };

  [[nodiscard]] const FfnWeights& experts_of(const ExpertSlot& slot) const {
    return model_.weights().layers[slot.layer].moe()->experts;
  }

  void work(uint8_t* buffer) {
    std::unique_lock held(mutex_);
    while (true) {
      queued_.wait(held, [&] { return stopping_ || !demands_.empty() || !prefetches_.empty(); });
      if (stopping_) return;
      std::deque<Read>& queue = demands_.empty() ? prefetches_ : demands_;
      const Read read = queue.front();
      queue.pop_front();
      held.unlock();
      try {
        const size_t bytes = read_and_pack(read, buffer);
        held.lock();
        bytes_read_ += static_cast<int64_t>(bytes);
      } catch (const Error& failure) {
        held.lock();
        error = failure.what();
      }
      --read.slot->pending_reads;
      if (read.slot->pending_reads == 0) filled_.notify_one();
    }
  }

  size_t read_and_pack(const Read& read, uint8_t* buffer) const {
    Matrix matrix = read.matrix;
    const size_t strip_bytes = row_bytes(matrix) * model_.kernels.strip_rows, skipped = read.first * strip_bytes;
    const auto rows = std::span(matrix.data, std::min(file_bytes(matrix), read.end * strip_bytes)).subspan(skipped);
    const UncachedFile& file = files_[model_.file.shard_with(rows.data()) - model_.file.shards().data()];
    matrix.data = file.read(rows, buffer) - skipped;  // pack() reads only the rows of these strips
    for (int strip = read.first; strip < read.end; ++strip) model_.kernels.pack(matrix, strip, read.packed);
    return rows.size();
  }

  const Model& model_;
  const size_t buffer_bytes_;
  Memory buffers_;
  std::vector<UncachedFile> files_;
  mutable std::mutex mutex_;
  std::condition_variable queued_, filled_;
  std::deque<Read> demands_, prefetches_;
  int64_t bytes_read_ = 0;
  bool stopping_ = false;
  std::vector<Thread> threads_;
};

}  // namespace ix
