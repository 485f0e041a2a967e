// Reads the header of a GGUF or safetensors file on a server with range requests, without the weights that follow it.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "core/gguf.h"
#include "core/json_file.h"
#include "runtime/hub/remote_file.h"

namespace ix {

class RemoteHeader {
 public:
  RemoteHeader(RemoteFile file, ProgressReporter& reporter) : file_(std::move(file)), reporter_(reporter) {}

  // Its tensors have no data. A GGUF file does not say how long its header is, so this asks for more until it parses.
  Gguf gguf() {
    for (uint64_t length = kFirstBytes;; length += std::min(3 * length, kMaxStepBytes)) {
      extend_to(length);
      const std::span prefix(reinterpret_cast<const uint8_t*>(prefix_.data()), prefix_.size());
      if (auto header = GgufParser(prefix, file_.display_name).parse_header(file_size_)) return std::move(*header);
    }
  }

  // Of a safetensors file, whose header is a 64-bit length and then that much JSON.
  std::vector<std::string> tensor_names() {
    uint64_t length = 0;
    extend_to(sizeof length);
    std::memcpy(&length, prefix_.data(), std::min(sizeof length, prefix_.size()));
    if (length > kMaxBytes || sizeof length + length > file_size_)
      fail("{} is not a safetensors file; choose another repository", file_.display_name);
    extend_to(sizeof length + length);
    const JsonFile header(std::string_view(prefix_).substr(sizeof length, length),
                          "the header of " + file_.display_name);
    std::vector<std::string> names;
    for (const auto& [name, entry] : header.root().items())
      if (name != "__metadata__") names.push_back(name);
    return names;
  }

 private:
  // Real headers have up to some 16 MB, nearly all of it the vocabulary.
  static constexpr uint64_t kFirstBytes = 64 << 10, kMaxStepBytes = 8 << 20, kMaxBytes = 256 << 20;
  static constexpr uint64_t kUnknown = UINT64_MAX;

  // Downloads until `prefix_` has `length` bytes, or the whole file.
  void extend_to(uint64_t length) {
    if (length > kMaxBytes)
      fail("{} has a header of more than {} MiB; choose another file", file_.display_name, kMaxBytes >> 20);
    const auto begin = [&](const RemoteFile::ContentRange& part) {
      prefix_.resize(part.offset);
      file_size_ = part.file_size.value_or(file_size_);
    };
    const auto receive = [&](std::string_view chunk) {
      prefix_ += chunk;
      return prefix_.size() <= length;  // only a server that ignores Range sends more
    };
    const auto has_enough = [&] { return prefix_.size() >= std::min(length, file_size_); };
    with_backoff(reporter_, [&] {
      if (has_enough()) return;
      file_.read({prefix_.size(), length}, begin, receive);
      if (file_size_ == kUnknown && !has_enough()) file_size_ = prefix_.size();
      if (!has_enough()) fail<TransientError>("the download of {} was cut short; run the command again", file_.name);
    });
  }

  RemoteFile file_;
  ProgressReporter& reporter_;
  std::string prefix_;
  uint64_t file_size_ = kUnknown;  // until the server tells
};

}  // namespace ix
