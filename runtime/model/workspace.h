// Memory for a step. It grows between steps, never inside the parallel region.
#pragma once

#include "runtime/model/batch.h"
#include "runtime/platform/memory.h"

namespace ix {

// Equal slots, each on cache lines of its own.
class Slots {
 public:
  void reserve(size_t slots, size_t slot_bytes) {
    // An odd number of lines keeps the same column of each row out of the same cache set.
    stride_ = ((slot_bytes + 63) / 64 | 1) * 64;
    if (slots * stride_ > memory_.size()) memory_ = Memory(slots * stride_);
  }

  [[nodiscard]] uint8_t* operator[](size_t slot) const { return memory_.data() + slot * stride_; }
  [[nodiscard]] Rows rows() const { return {reinterpret_cast<float*>(memory_.data()), stride_ / sizeof(float)}; }

 private:
  Memory memory_;
  size_t stride_ = 0;
};

}  // namespace ix
