// Records which blobs of the shared hub cache inference-x downloaded itself. `rm` removes no others.
#pragma once

#include "runtime/platform/environment.h"
#include "runtime/platform/storage.h"

namespace ix {

// A record holds the blob's MappedFile::stamp(), so it does not match a copy that another program downloads later.
class DownloadRecord {
 public:
  explicit DownloadRecord(std::filesystem::path blob) : blob_(std::move(blob)) {}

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

  void remove_with_blob() const {
    std::filesystem::remove(blob_);
    std::filesystem::remove(path());
  }

 private:
  [[nodiscard]] std::filesystem::path path() const {
    return user_cache_folder() / "inference-x" / "receipts-1" / blob_.parent_path().parent_path().filename() /
           blob_.filename();
  }

  std::filesystem::path blob_;
};

}  // namespace ix
