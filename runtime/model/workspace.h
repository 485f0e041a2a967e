// Scratch memory for the forward pass. It grows between steps, never inside the parallel region.
#pragma once

#include "runtime/model/batch.h"
#include "runtime/platform/memory.h"

namespace ix {

// Rows of equal size, one for each token or thread. No two share a cache line. Reserving does not keep their contents.
class ScratchRows {
 public:
  void reserve(size_t rows, size_t row_bytes) {
    // An odd number of lines keeps the same column of each row out of the same cache set.
    stride_ = ((row_bytes + 63) / 64 | 1) * 64;
    if (rows * stride_ > memory_.size()) memory_ = Memory(rows * stride_);
  }

  [[nodiscard]] uint8_t* operator[](size_t row) const { return memory_.data() + row * stride_; }
  [[nodiscard]] Rows rows() const { return {reinterpret_cast<float*>(memory_.data()), stride_ / sizeof(float)}; }

 private:
  Memory memory_;
  size_t stride_ = 0;
};

}  // namespace ix
