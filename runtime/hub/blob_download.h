// Downloads one file whose hash is known. It is renamed from NAME.incomplete only after that is verified, so the
// process may be killed at any moment, and the next one resumes.
#pragma once

#include <filesystem>

#include "core/digest.h"
#include "runtime/hub/remote_file.h"
#include "runtime/platform/memory.h"
#include "runtime/platform/storage.h"

namespace ix {

class BlobDownload {
 public:
  static constexpr const char* kUnfinished = ".incomplete";

  BlobDownload(RemoteFile file, FileMetadata blob, ProgressReporter& reporter)
      : file_(std::move(file)), blob_(std::move(blob)), reporter_(reporter) {}

  // Returns false if `path` has the file already. The caller holds a lock for it.
  bool save_as(const std::filesystem::path& path) {
    if (std::filesystem::exists(path) && verify(path)) return false;
    const std::string partial_path = path.string() + kUnfinished;
    GrowingFile partial(partial_path);
    if (partial.size() > blob_.size.value_or(0)) partial.truncate(0);
    // If a resumed file fails its checksum, the fault may be in the old part, so it is downloaded again from the start.
    for (int attempts = partial.size() > 0 ? 2 : 1; attempts > 0; --attempts) {
      if (blob_.size) require_free_space(path, *blob_.size - partial.size());
      with_backoff(reporter_, [&] { resume(partial); }, partial.size());
      if (verify(partial_path)) {
        partial.commit_as(path);
        return true;
      }
      partial.truncate(0);
    }
    std::filesystem::remove(partial_path);
    file_.fail_bad_response(fmt::format("a copy of {} that does not match its hash", file_.name));
    return false;
  }

 private:
  // Only small files come without a size, and an endless response must not fill the disk.
  static constexpr uint64_t kMaxUnsizedBytes = 1 << 30;

  // Appends the rest of the file. Sets the blob's size if only this response has it.
  void resume(GrowingFile& partial) {
    if (partial.size() == blob_.size) return;
    const auto report = [&, task = "Downloading " + file_.name] {
      if (blob_.size) reporter_.progress(task, partial.size(), *blob_.size);
    };
    const auto begin = [&](const RemoteFile::ContentRange& part) {
      partial.truncate(part.offset);
      if (!blob_.size) blob_.size = part.file_size;
      report();
    };
    const auto receive = [&](std::string_view chunk) {
      if (partial.size() + chunk.size() > blob_.size.value_or(kMaxUnsizedBytes))
        file_.fail_bad_response(fmt::format("more of {} than its size", file_.name));
      partial.append(chunk);
      report();
      return true;
    };
    file_.read({partial.size()}, begin, receive);
    if (partial.size() < blob_.size.value_or(0))
      fail<TransientError>("the download of {} was cut short; run the command again to resume", file_.name);
  }

  [[nodiscard]] bool verify(const std::filesystem::path& path) const {
    constexpr size_t kChunkBytes = 16 << 20, kMinReportedBytes = 256 << 20;
    const MappedFile mapped(path);
    const size_t size = mapped.bytes().size();
    if (size != blob_.size.value_or(size)) return false;
    const bool is_git_blob = blob_.hash.size() == 40;  // the hex digits of a SHA-1
    Digest digest(is_git_blob ? EVP_sha1() : EVP_sha256());
    if (is_git_blob) digest.add(fmt::format("blob {}{}", size, '\0'));
    for (size_t at = 0; at < size; at += kChunkBytes) {
      const auto chunk = mapped.bytes().subspan(at, std::min(kChunkBytes, size - at));
      digest.add(chunk.data(), chunk.size());
      release_file_pages(chunk);
      if (size > kMinReportedBytes) reporter_.progress("Checking " + file_.name, at + chunk.size(), size);
    }
    return digest.finish() == blob_.hash;
  }

  RemoteFile file_;
  FileMetadata blob_;
  ProgressReporter& reporter_;
};

}  // namespace ix
