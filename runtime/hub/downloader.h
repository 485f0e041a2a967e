// Brings files from the hub into the cache. A file gets its name only after its hash is checked,
// so the process may end at any moment, and the next one resumes.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <thread>

#include "core/digest.h"
#include "runtime/hub/hub_api.h"
#include "runtime/hub/hub_cache.h"
#include "runtime/hub/receipts.h"
#include "runtime/hub/reporter.h"
#include "runtime/platform/memory.h"

namespace ix {

// Tries `action` again after a transient error. The count starts anew whenever `headway` has grown.
template <class Action>
auto with_retries(Action action, const uint64_t& headway = 0) {
  constexpr int kRetries = 4;
  uint64_t furthest = headway;
  for (int failures = 0;; ++failures) {
    try {
      return action();
    } catch (const TransientError&) {
      if (headway > furthest) furthest = headway, failures = 0;
      if (failures == kRetries) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(200 << failures));
    }
  }
}

class Downloader {
 public:
  Downloader(const HubApi& api, const HubCache& cache, std::string commit, Reporter& reporter)
      : api_(api), cache_(cache), commit_(std::move(commit)), reporter_(reporter) {}

  void fetch(const std::string& file) const {
    if (std::filesystem::exists(cache_.snapshot(commit_) / file)) return;
    const Blob blob = with_retries([&] { return api_.describe(commit_, file); });
    const FileLock lock(cache_.lock(blob.hash),
                        [&] { reporter_.note("Waiting for another process that is downloading " + file); });
    const std::filesystem::path path = cache_.blob(blob.hash);
    if (!std::filesystem::exists(path) || !matches(path, blob, file)) download(file, blob, path);
    cache_.link(commit_, file, blob.hash);
  }

 private:
  void download(const std::string& file, const Blob& blob, const std::filesystem::path& path) const {
    const std::string draft_path = path.string() + ".incomplete";
    GrowingFile draft(draft_path);
    if (draft.size() > blob.size) draft.truncate(0);
    // What an earlier run left may be the damaged part, so a resumed file gets a second chance.
    for (int chances = draft.size() > 0 ? 2 : 1; chances > 0; --chances) {
      require_free_space(path, blob.size - draft.size());
      with_retries([&] { complete(draft, file, blob); }, draft.size());
      if (matches(draft_path, blob, file)) return draft.commit_as(path), Receipt(path).write();
      draft.truncate(0);
    }
    std::filesystem::remove(draft_path);
    api_.refuse(fmt::format("a copy of {} that does not match its hash", file));
  }

  void complete(GrowingFile& draft, const std::string& file, const Blob& blob) const {
    if (draft.size() == blob.size) return;
    const std::string task = "Downloading " + file;
    reporter_.progress(task, draft.size(), blob.size);
    api_.read(
        commit_, file, draft.size(), [&] { draft.truncate(0); },
        [&](std::string_view piece) {
          if (piece.size() > blob.size - draft.size()) api_.refuse(fmt::format("more of {} than its size", file));
          draft.append(piece);
          reporter_.progress(task, draft.size(), blob.size);
        });
    if (draft.size() < blob.size)
      fail<TransientError>("the download of {} was cut short; run the command again to resume", file);
  }

  [[nodiscard]] bool matches(const std::filesystem::path& path, const Blob& blob, const std::string& file) const {
    constexpr size_t kStep = 16 << 20;
    const MappedFile mapped(path);
    if (mapped.bytes().size() != blob.size) return false;
    const bool is_git_blob = blob.hash.size() == 40;
    Digest digest(is_git_blob ? EVP_sha1() : EVP_sha256());
    if (is_git_blob) digest.add(fmt::format("blob {}{}", blob.size, '\0'));
    for (size_t at = 0; at < blob.size; at += kStep) {
      const auto piece = mapped.bytes().subspan(at, std::min(kStep, blob.size - at));
      digest.add(piece.data(), piece.size());
      release_file_pages(piece);
      if (blob.size > 16 * kStep) reporter_.progress("Checking " + file, at + piece.size(), blob.size);
    }
    return digest.finish() == blob.hash;
  }

  const HubApi& api_;
  const HubCache& cache_;
  std::string commit_;
  Reporter& reporter_;
};

}  // namespace ix
