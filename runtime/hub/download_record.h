// Records which blobs of the shared hub cache inference-x downloaded itself. `rm` removes no others.
#pragma once

#include "runtime/hub/hub_cache.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/storage.h"

namespace ix {

// A record holds the blob's MappedFile::stamp(), so it does not match a copy that another program downloads later.
class DownloadRecord {
 public:
  DownloadRecord(const HubCache& cache, std::filesystem::path blob)
      : key_(cache.key_of(blob)), blob_(std::move(blob)) {}

  void write() const try {
    make_folders(path().parent_path());
    AtomicFile file(path());
    file.write(MappedFile(blob_).stamp());
    file.commit_unsynced();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the download is still good; `rm` will just leave it
  }

  [[nodiscard]] bool is_valid() const {
    return std::filesystem::exists(path()) && read_file(path()) == MappedFile(blob_).stamp();
  }

  // Returns the bytes freed.
  [[nodiscard]] uint64_t remove_with_blob() const {
    const uint64_t bytes = remove_model_file(blob_);
    std::filesystem::remove(path());
    return bytes;
  }

 private:
  [[nodiscard]] std::filesystem::path path() const { return user_cache_folder() / "inference-x" / "receipts-1" / key_; }

  std::filesystem::path key_, blob_;
};

}  // namespace ix
