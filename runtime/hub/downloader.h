// Downloads files into the hub cache, as hf_hub_download does.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/hub/blob_download.h"
#include "runtime/hub/download_record.h"
#include "runtime/hub/hub_api.h"
#include "runtime/hub/hub_cache.h"
#include "runtime/hub/remote_header.h"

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

  [[nodiscard]] RemoteHeader header(const std::string& file) const { return {api_.file(commit_, file), reporter_}; }

  void fetch(const std::string& file) const {
    if (has(file)) return;
    const FileMetadata blob = with_backoff(reporter_, [&] { return api_.file_metadata(commit_, file); });
    const FileLock lock(cache_.lock(blob.hash),
                        [&] { reporter_.note("Waiting for another process that is downloading " + file); });
    if (has(file)) return;  // by that process
    const bool is_new = BlobDownload(api_.file(commit_, file), blob, reporter_).save_as(cache_.blob(blob.hash));
    const std::filesystem::path holder = cache_.link(commit_, file, blob.hash);
    if (is_new) DownloadRecord(cache_, holder).write();
  }

 private:
  const HubApi& api_;
  const HubCache& cache_;
  std::string commit_;
  ProgressReporter& reporter_;
};

}  // namespace ix
