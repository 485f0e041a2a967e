// Downloads files into the hub cache, as hf_hub_download does. A blob is renamed from HASH.incomplete only after its
// checksum is verified, so the process may be killed at any moment, and the next one resumes.
#pragma once

#include <filesystem>
#include <string>

#include "core/digest.h"
#include "runtime/convert/progress_reporter.h"
#include "runtime/hub/download_record.h"
#include "runtime/hub/hub_api.h"
#include "runtime/hub/hub_cache.h"
#include "runtime/hub/remote_header.h"
#include "runtime/hub/retries.h"
#include "runtime/platform/memory.h"

namespace ix {

class Downloader {
 public:
  Downloader(const HubApi& api, const HubCache& cache, std::string commit, ProgressReporter& reporter)
      : api_(api), cache_(cache), commit_(std::move(commit)), reporter_(reporter) {}

  [[nodiscard]] bool has(const std::string& file) const {
    return std::filesystem::exists(cache_.snapshot(commit_) / file);
  }

  [[nodiscard]] bool has_all(const auto& files) const {
    return std::ranges::all_of(files, [&](const std::string& file) { return has(file); });
  }

  [[nodiscard]] RemoteHeader header(const std::string& file) const { return {api_, commit_, file, reporter_}; }

  void fetch(const std::string& file) const {
    if (has(file)) return;
    const FileMetadata blob = with_backoff(reporter_, [&] { return api_.file_metadata(commit_, file); });
    const FileLock lock(cache_.lock(blob.hash),
                        [&] { reporter_.note("Waiting for another process that is downloading " + file); });
    const std::filesystem::path path = cache_.blob(blob.hash);
    if (!std::filesystem::exists(path) || !verify(path, blob, file)) download(file, blob, path);
    cache_.link(commit_, file, blob.hash);
  }

 private:
  // Only small files come without a size, and an endless response must not fill the disk.
  static constexpr uint64_t kMaxUnsizedBytes = 1 << 30;

  void download(const std::string& file, FileMetadata blob, const std::filesystem::path& path) const {
    const std::string partial_path = path.string() + ".incomplete";
    GrowingFile partial(partial_path);
    if (partial.size() > blob.size.value_or(0)) partial.truncate(0);
    // If a resumed file fails its checksum, the fault may be in the old part, so it is downloaded again from the start.
    for (int attempts = partial.size() > 0 ? 2 : 1; attempts > 0; --attempts) {
      if (blob.size) require_free_space(path, *blob.size - partial.size());
      with_backoff(reporter_, [&] { resume(partial, file, blob); }, partial.size());
      if (verify(partial_path, blob, file)) {
        partial.commit_as(path);
        DownloadRecord(path).write();
        return;
      }
      partial.truncate(0);
    }
    std::filesystem::remove(partial_path);
    api_.fail_bad_response(fmt::format("a copy of {} that does not match its hash", file));
  }

  // Appends the rest of the file. Sets the blob's size if only this response has it.
  void resume(GrowingFile& partial, const std::string& file, FileMetadata& blob) const {
    if (partial.size() == blob.size) return;
    const auto report = [&, task = "Downloading " + file] {
      if (blob.size) reporter_.progress(task, partial.size(), *blob.size);
    };
    const auto begin = [&](const HubApi::ContentRange& part) {
      partial.truncate(part.offset);
      if (!blob.size) blob.size = part.file_size;
      report();
    };
    const auto receive = [&](std::string_view chunk) {
      if (partial.size() + chunk.size() > blob.size.value_or(kMaxUnsizedBytes))
        api_.fail_bad_response(fmt::format("more of {} than its size", file));
      partial.append(chunk);
      report();
      return true;
    };
    api_.download(commit_, file, {partial.size()}, begin, receive);
    if (partial.size() < blob.size.value_or(0))
      fail<TransientError>("the download of {} was cut short; run the command again to resume", file);
  }

  [[nodiscard]] bool verify(const std::filesystem::path& path, const FileMetadata& blob,
                            const std::string& file) const {
    constexpr size_t kChunkBytes = 16 << 20, kMinReportedBytes = 256 << 20;
    const MappedFile mapped(path);
    const size_t size = mapped.bytes().size();
    if (size != blob.size.value_or(size)) return false;
    const bool is_git_blob = blob.hash.size() == 40;  // the hex digits of a SHA-1
    Digest digest(is_git_blob ? EVP_sha1() : EVP_sha256());
    if (is_git_blob) digest.add(fmt::format("blob {}{}", size, '\0'));
    for (size_t at = 0; at < size; at += kChunkBytes) {
      const auto chunk = mapped.bytes().subspan(at, std::min(kChunkBytes, size - at));
      digest.add(chunk.data(), chunk.size());
      release_file_pages(chunk);
      if (size > kMinReportedBytes) reporter_.progress("Checking " + file, at + chunk.size(), size);
    }
    return digest.finish() == blob.hash;
  }

  const HubApi& api_;
  const HubCache& cache_;
  std::string commit_;
  ProgressReporter& reporter_;
};

}  // namespace ix
