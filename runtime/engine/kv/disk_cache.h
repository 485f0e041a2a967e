// The disk cache, which is the prefix cache's second level: a file for each KV page and checkpoint, in a folder that
// several models and servers may share. Eviction is LRU, by the files' modification times.
//
// A file holds the bytes, and then a checksum: the SHA-256 of its name and those bytes, in hexadecimal. The name is a
// hash of all that decides the bytes, so nothing is ever migrated: what a new build, model or option cannot use is
// evicted in time.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>

#include "core/digest.h"
#include "runtime/engine/kv/prefix_cache.h"
#include "runtime/model/fingerprint.h"
#include "runtime/platform/storage.h"
#include "runtime/platform/threads.h"

namespace ix {

// All that decides a page's bytes, but for its content.
inline std::string page_origin(const Model& model) {
  Digest digest;
  for (const MappedFile& shard : model.file.shards()) digest.add(shard.stamp());
  for (const Tensor& tensor : model.file.tensors())
    digest.add(tensor.data.data(), std::min<size_t>(tensor.data.size(), 64));
  if (model.draft_head() != nullptr) digest.add(page_origin(*model.draft_head()));
  return digest.add(computation_digest(model)).finish();
}

class DiskCache : public PrefixStore {
 public:
  using Warn = std::function<void(const std::string&)>;

  DiskCache(const std::filesystem::path& parent, size_t max_bytes, std::string origin, Warn warn)
      : folder_(parent / "prefixes-1"), max_bytes_(max_bytes), origin_(std::move(origin)), warn_(std::move(warn)) {
    make_private_folder(folder_);
    evict_for(0);
  }

  [[nodiscard]] std::string name(const std::string& previous, Content content) const override {
    return Digest().add(origin_).add(previous).add(content.data(), content.size_bytes()).finish();
  }

  [[nodiscard]] bool has(const std::string& name) const override {
    std::error_code ignored;
    return std::filesystem::exists(folder_ / name, ignored);
  }

  bool load(const Entry& entry) override {
    std::string stored(kChecksumBytes, ' ');
    std::ifstream file(folder_ / entry.name, std::ios::binary);
    for (const std::span<uint8_t> buffer : entry.buffers)
      file.read(reinterpret_cast<char*>(buffer.data()), std::ssize(buffer));
    if (file.read(stored.data(), kChecksumBytes) && stored == checksum(entry)) return true;
    for (const std::span<uint8_t> buffer : entry.buffers) std::ranges::fill(buffer, 0);
    std::error_code ignored;
    if (!file.is_open()) return false;
    file.close();  // Windows would not remove it
    std::filesystem::remove(folder_ / entry.name, ignored);
    return false;
  }

  std::future<void> save(std::vector<Entry> entries) override {
    size_t fitting = 0;
    for (size_t bytes = 0; fitting < entries.size(); ++fitting) {
      bytes += file_bytes(entries[fitting]);
      if (bytes > max_bytes_) break;
    }
    entries.resize(fitting);
    return writer_.run([this, entries = std::move(entries)] {
      try {
        write(entries);
      } catch (const std::exception& error) {
        if (!warned_) warn_(fmt::format("prompts are not being saved: {}", error.what()));
        warned_ = true;
      }
    });
  }

 private:
  static constexpr size_t kChecksumBytes = 64, kSpareDiskBytes = size_t{512} << 20;

  static size_t file_bytes(const Entry& entry) {
    size_t bytes = kChecksumBytes;
    for (const std::span<uint8_t> buffer : entry.buffers) bytes += buffer.size();
    return bytes;
  }

  static std::string checksum(const Entry& entry) {
    Digest digest;
    digest.add(entry.name);
    for (const std::span<uint8_t> buffer : entry.buffers) digest.add(buffer.data(), buffer.size());
    return digest.finish();
  }

  // Each entry is dated just before the one that it follows, so that a prefix is evicted from its end.
  void write(std::span<const Entry> entries) {
    const auto now = std::filesystem::file_time_type::clock::now();
    const auto mark_used = [&](size_t i) {
      std::error_code error;
      std::filesystem::last_write_time(folder_ / entries[i].name, now - std::chrono::microseconds(i), error);
      return !error;
    };
    std::vector<size_t> missing;
    size_t bytes = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (mark_used(i)) continue;
      missing.push_back(i);
      bytes += file_bytes(entries[i]);
    }
    if (missing.empty()) return;
    make_private_folder(folder_);  // the user may have deleted it
    evict_for(bytes);
    for (const size_t i : missing) {
      const Entry& entry = entries[i];
      require_free_space(folder_ / entry.name, file_bytes(entry) + kSpareDiskBytes);
      AtomicFile file(folder_ / entry.name);
      file.make_private();
      for (const std::span<uint8_t> buffer : entry.buffers) file.write(buffer.data(), buffer.size());
      file.write(checksum(entry));
      file.commit_unsynced();
      mark_used(i);
    }
  }

  // Evicts files until `bytes` more fit. Another server may remove any file meanwhile.
  void evict_for(size_t bytes) const {
    std::vector<std::tuple<std::filesystem::file_time_type, size_t, std::filesystem::path>> files;
    std::error_code gone;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_)) {
      const size_t size = entry.file_size(gone);
      if (gone) continue;
      files.emplace_back(entry.last_write_time(gone), size, entry.path());
      bytes += size;
    }
    std::ranges::sort(files);
    for (const auto& [used, size, path] : files) {
      if (bytes <= max_bytes_) break;
      std::filesystem::remove(path, gone);
      bytes -= size;
    }
  }

  const std::filesystem::path folder_;
  const size_t max_bytes_;
  const std::string origin_;
  const Warn warn_;
  bool warned_ = false;
  BackgroundQueue writer_;  // last, so that it ends before the rest
};

}  // namespace ix
