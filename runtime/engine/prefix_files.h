// The prefix store on disk: a file for each KV page and checkpoint, in a folder that several models and servers may
// share.
//
// A file is their bytes, then the SHA-256 of its name and those bytes in hexadecimal. Its name is a hash of all
// that decides the bytes, so nothing is ever migrated: what a new build, model or option cannot use grows old and goes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>

#include "core/digest.h"
#include "runtime/engine/prefix_keeper.h"
#include "runtime/model/fingerprint.h"
#include "runtime/platform/storage.h"
#include "runtime/platform/threads.h"

namespace ix {

// All that decides a page's bytes, but for its tokens.
inline std::string page_origin(const Model& model) {
  Digest digest;
  for (const MappedFile& shard : model.file.shards()) digest.add(shard.stamp());
  for (const Tensor& tensor : model.file.tensors())
    digest.add(tensor.data.data(), std::min<size_t>(tensor.data.size(), 64));
  return digest.add(computation_digest(model)).finish();
}

class PrefixFiles : public PrefixStore {
 public:
  using Warn = std::function<void(const std::string&)>;

  PrefixFiles(const std::filesystem::path& parent, size_t most_bytes, std::string origin, Warn warn)
      : folder_(parent / "prefixes-1"), most_bytes_(most_bytes), origin_(std::move(origin)), warn_(std::move(warn)) {
    make_private_folder(folder_);
    make_room(0);
  }

  [[nodiscard]] std::string name(const std::string& previous, std::span<const Token> tokens) const override {
    return Digest().add(origin_).add(previous).add(tokens.data(), tokens.size_bytes()).finish();
  }

  [[nodiscard]] bool has(const std::string& name) const override {
    std::error_code ignored;
    return std::filesystem::exists(folder_ / name, ignored);
  }

  bool load(const Entry& entry) override {
    std::string sum(kSumBytes, ' ');
    std::ifstream file(folder_ / entry.name, std::ios::binary);
    for (const std::span<uint8_t> piece : entry.pieces)
      file.read(reinterpret_cast<char*>(piece.data()), std::ssize(piece));
    if (file.read(sum.data(), kSumBytes) && sum == checksum(entry)) return true;
    for (const std::span<uint8_t> piece : entry.pieces) std::ranges::fill(piece, 0);
    std::error_code ignored;
    if (file.is_open()) std::filesystem::remove(folder_ / entry.name, ignored);
    return false;
  }

  std::future<void> save(std::vector<Entry> entries) override {
    size_t fitting = 0;
    for (size_t bytes = 0; fitting < entries.size() && (bytes += file_bytes(entries[fitting])) <= most_bytes_;)
      ++fitting;
    entries.resize(fitting);
    return writer_.run([this, entries = std::move(entries)] {
      try {
        write(entries);
      } catch (const std::exception& error) {
        if (!std::exchange(warned_, true)) warn_(fmt::format("prompts are not being saved: {}", error.what()));
      }
    });
  }

 private:
  static constexpr size_t kSumBytes = 64, kSpareDiskBytes = size_t{512} << 20;

  static size_t file_bytes(const Entry& entry) {
    size_t bytes = kSumBytes;
    for (const std::span<uint8_t> piece : entry.pieces) bytes += piece.size();
    return bytes;
  }

  static std::string checksum(const Entry& entry) {
    Digest digest;
    digest.add(entry.name);
    for (const std::span<uint8_t> piece : entry.pieces) digest.add(piece.data(), piece.size());
    return digest.finish();
  }

  // An entry is dated just before those that it needs, and so goes first.
  void write(std::span<const Entry> entries) {
    const auto now = std::filesystem::file_time_type::clock::now();
    const auto mark_used = [&](size_t i) {
      std::error_code error;
      std::filesystem::last_write_time(folder_ / entries[i].name, now - std::chrono::microseconds(i), error);
      return !error;
    };
    std::vector<size_t> missing;
    size_t bytes = 0;
    for (size_t i = 0; i < entries.size(); ++i)
      if (!mark_used(i)) missing.push_back(i), bytes += file_bytes(entries[i]);
    if (missing.empty()) return;
    make_private_folder(folder_);  // the user may have deleted it
    make_room(bytes);
    for (const size_t i : missing) {
      const Entry& entry = entries[i];
      require_free_space(folder_ / entry.name, file_bytes(entry) + kSpareDiskBytes);
      AtomicFile file(folder_ / entry.name);
      file.set_permissions(std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
      for (const std::span<uint8_t> piece : entry.pieces) file.write(piece.data(), piece.size());
      file.write(checksum(entry));
      file.commit_unsynced();
      mark_used(i);
    }
  }

  // Another server may remove any file meanwhile.
  void make_room(size_t bytes) const {
    std::vector<std::tuple<std::filesystem::file_time_type, size_t, std::filesystem::path>> files;
    std::error_code gone;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_))
      if (const size_t size = entry.file_size(gone); !gone)
        files.emplace_back(entry.last_write_time(gone), size, entry.path()), bytes += size;
    std::ranges::sort(files);
    for (const auto& [used, size, path] : files) {
      if (bytes <= most_bytes_) break;
      std::filesystem::remove(path, gone);
      bytes -= size;
    }
  }

  const std::filesystem::path folder_;
  const size_t most_bytes_;
  const std::string origin_;
  const Warn warn_;
  bool warned_ = false;
  BackgroundQueue writer_;  // last, so that it ends before the rest
};

}  // namespace ix
