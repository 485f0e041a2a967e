// Writes a GGUF file of version 3 from front to back, so that no tensor need be whole in memory.
#pragma once

#include <cassert>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/gguf.h"

namespace ix {

class GgufWriter {
 public:
  using Sink = std::function<void(std::string_view)>;

  // Writes the header. The tensors' `data` is not read: their bytes follow through write().
  GgufWriter(Metadata metadata, std::span<const Tensor> tensors, Sink sink) : sink_(std::move(sink)) {
    metadata.erase("general.alignment");
    Value header;  // a Value appends numbers and strings just as the header holds them
    header.bytes = kGgufMagic;
    header.append(uint32_t{3});
    header.append(uint64_t{tensors.size()});
    header.append(uint64_t{metadata.entries().size()});
    for (const auto& [key, value] : metadata.entries()) {
      header.append(key);
      if (value.is_array) header.append(static_cast<uint32_t>(ValueType::Array));
      header.append(static_cast<uint32_t>(value.type));
      if (value.is_array) header.append(value.count);
      header.bytes += value.bytes;
    }
    uint64_t offset = 0;
    for (const Tensor& tensor : tensors) {
      header.append(tensor.name);
      header.append(static_cast<uint32_t>(tensor.shape.size()));
      for (const int64_t size : tensor.shape) header.append(size);
      header.append(static_cast<uint32_t>(tensor.type));
      header.append(offset);
      const uint64_t bytes = tensor.stored_bytes();
      if (bytes > 0) ends_.push_back(offset + bytes);
      offset += bytes + padding(bytes).size();
    }
    header.bytes += padding(header.bytes.size());
    sink_(header.bytes);
  }

  // The tensors' bytes in order, in pieces of any size that do not straddle two tensors.
  void write(std::span<const uint8_t> piece) {
    assert(!done() && written_ + piece.size() <= ends_[next_]);
    sink_({reinterpret_cast<const char*>(piece.data()), piece.size()});
    written_ += piece.size();
    if (written_ < ends_[next_]) return;
    const std::string zeros = padding(written_);
    sink_(zeros);
    written_ += zeros.size();
    ++next_;
  }

  [[nodiscard]] bool done() const { return next_ == ends_.size(); }

 private:
  static std::string padding(uint64_t bytes) { return std::string(-bytes % kGgufDefaultAlignment, '\0'); }

  Sink sink_;
  std::vector<uint64_t> ends_;  // of the tensors that are not empty, as offsets in the data section
  size_t next_ = 0;
  uint64_t written_ = 0;
};

}  // namespace ix
