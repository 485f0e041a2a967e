// Threads that read experts from disk, several large requests at a time, and pack them.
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
  int layer = -1, expert = 0;  // no layer: empty
  bool held = false;           // the running layer needs it
  bool guessed = false;        // it was read on a prediction, and not yet asked for
  int64_t used_at = 0;
  int missing = 0;  // pieces that the reader has still to fill
};

class ExpertReader {
 public:
  explicit ExpertReader(const Model& model)
      : model_(model),
        buffer_bytes_(UncachedFile::room_for(model.plan().experts.read_bytes)),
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
    asked_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  // Held for all that follows.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

  [[nodiscard]] int64_t bytes_read() const { return bytes_read_; }
  std::string error;  // after one, no slot can be trusted

  // Where gate, up and down lie in a slot.
  [[nodiscard]] std::array<uint8_t*, 3> parts_of(const ExpertSlot& slot) const {
    const Ffn& experts = model_.weights().layers[slot.layer].experts;
    uint8_t* up = slot.memory + model_.kernels.packed_bytes(experts.gate.matrix);
    return {slot.memory, up, up + model_.kernels.packed_bytes(experts.up.matrix)};
  }

  // A guess waits until nothing else does.
  void fill(ExpertSlot& slot) {
    const KernelTable& kernels = model_.kernels;
    for (size_t part = 0; part < 3; ++part) {
      const Matrix matrix = (*model_.weights().layers[slot.layer].experts.parts()[part])[slot.expert].matrix;
      const int strips = strips_of(matrix, kernels);
      const size_t most = model_.plan().experts.read_bytes;
      const int run = file_bytes(matrix) <= most ? strips : int(most / (row_bytes(matrix) * kernels.strip_rows));
      for (int first = 0; first < strips; first += run, ++slot.missing) {
        (slot.guessed ? guesses_ : needs_)
            .push_back({&slot, matrix, parts_of(slot)[part], first, std::min(strips, first + run)});
        asked_.notify_one();
      }
    }
  }

  // Guesses that are held by now become needs. The others are given up, and forget(slot) is called for each.
  template <class Forget>
  void settle_guesses(const Forget& forget) {
    for (const Piece& piece : guesses_) {
      if (piece.slot->held) {
        needs_.push_back(piece);
      } else {
        --piece.slot->missing, forget(*piece.slot);
      }
    }
    guesses_.clear();
  }

  void await_a_slot(std::unique_lock<std::mutex>& held) { filled_.wait(held); }

 private:
  struct Piece {
    ExpertSlot* slot;
    Matrix matrix;
    uint8_t* packed;
    int first, end;  // strips
  };

  void work(uint8_t* buffer) {
    for (std::unique_lock held(mutex_);;) {
      asked_.wait(held, [&] { return stopping_ || !needs_.empty() || !guesses_.empty(); });
      if (stopping_) return;
      std::deque<Piece>& queue = needs_.empty() ? guesses_ : needs_;
      const Piece piece = queue.front();
      queue.pop_front();
      held.unlock();
      try {
        const size_t bytes = read(piece, buffer);
        held.lock();
        bytes_read_ += static_cast<int64_t>(bytes);
      } catch (const Error& failure) {
        held.lock();
        error = failure.what();
      }
      if (--piece.slot->missing == 0) filled_.notify_one();
    }
  }

  size_t read(const Piece& piece, uint8_t* buffer) const {
    Matrix matrix = piece.matrix;
    const size_t strip_bytes = row_bytes(matrix) * model_.kernels.strip_rows, skipped = piece.first * strip_bytes;
    const auto rows = std::span(matrix.data, std::min(file_bytes(matrix), piece.end * strip_bytes)).subspan(skipped);
    const UncachedFile& file = files_[model_.file.shard_with(rows.data()) - model_.file.shards().data()];
    matrix.data = file.read(rows, buffer) - skipped;  // only these strips' rows are looked at
    for (int strip = piece.first; strip < piece.end; ++strip) model_.kernels.pack(matrix, strip, piece.packed);
    return rows.size();
  }

  const Model& model_;
  const size_t buffer_bytes_;
  Memory buffers_;
  std::vector<UncachedFile> files_;
  mutable std::mutex mutex_;
  std::condition_variable asked_, filled_;
  std::deque<Piece> needs_, guesses_;
  int64_t bytes_read_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace ix
