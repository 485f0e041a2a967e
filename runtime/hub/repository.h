// From REPO[:QUANT] to a GGUF file on this machine.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/conversion_cache.h"
#include "runtime/hub/downloader.h"
#include "runtime/hub/file_choice.h"

namespace ix {

class Repository {
 public:
  Repository(RepoRequest request, int threads, Reporter& reporter)
      : request_(std::move(request)), cache_(request_.repo), threads_(threads), reporter_(reporter) {}

  [[nodiscard]] std::filesystem::path from_cache() const {
    if (const std::optional<Revision> cached = find_cached()) return prepare(*cached);
    fail("the cache has no such file of {}; run once without --offline and HF_HUB_OFFLINE", request_.repo);
  }

  [[nodiscard]] std::filesystem::path from_hub(const std::string& token) const {
    const HubApi api(request_.repo, token);
    const std::optional<Revision> cached = find_cached();
    Revision latest;
    try {
      latest = cached ? api.latest(kPatienceWithCopy) : with_retries([&] { return api.latest(hub_timeout()); });
    } catch (const Error& error) {
      if (!cached) throw;
      const std::string_view message = error.what();
      reporter_.note(fmt::format("Using the cached copy: {}.", message.substr(0, message.find("; "))));
      return prepare(*cached);
    }
    download(Downloader(api, cache_, latest.commit, reporter_), latest);
    cache_.set_main(latest.commit);
    return prepare(latest);
  }

 private:
  static constexpr std::chrono::seconds kPatienceWithCopy{2};

  [[nodiscard]] FileChoice choose(const Revision& revision) const {
    return FileChooser(request_, revision.files).choose();
  }
  [[nodiscard]] ModelFolder folder(const Revision& revision) const {
    return ModelFolder(cache_.snapshot(revision.commit));
  }

  // A snapshot that another program fetched in part converts to another file than a whole one.
  [[nodiscard]] CachedConversion conversion(const Revision& revision, const QuantMix& mix) const {
    std::string state = revision.commit;
    for (const std::string_view file : ModelFolder::kDescriptions)
      if (revision.files.contains(std::string(file))) state += file;
    return {cache_.name(), request_.name(), state, mix};
  }

  [[nodiscard]] std::optional<Revision> find_cached() const {
    for (const Revision& revision : cache_.revisions()) {
      try {
        const auto is_here = [&](const std::string& file) { return revision.files.contains(file); };
        const QuantMix* mix = choose(revision).conversion;
        if (mix == nullptr || conversion(revision, *mix).exists()) return revision;
        if (is_here("config.json") && std::ranges::all_of(folder(revision).weight_files(), is_here)) return revision;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this snapshot lacks the file, and the next may not
      }
    }
    return std::nullopt;
  }

  void download(const Downloader& downloader, const Revision& revision) const {
    const FileChoice choice = choose(revision);
    for (const std::string& shard : choice.shards) downloader.fetch(shard);
    if (choice.conversion == nullptr) return;
    // The weights come last: then a model that cannot be converted costs little, and whole weights mean a whole folder.
    for (const std::string_view file : ModelFolder::kDescriptions)
      if (revision.files.contains(std::string(file))) downloader.fetch(std::string(file));
    if (conversion(revision, *choice.conversion).exists()) return;
    const ModelConfig convertible(folder(revision).config());
    for (const std::string& file : folder(revision).weight_files()) downloader.fetch(file);
  }

  [[nodiscard]] std::filesystem::path prepare(const Revision& revision) const {
    const FileChoice choice = choose(revision);
    if (choice.conversion == nullptr) return cache_.snapshot(revision.commit) / choice.shards.front();
    const CachedConversion converted = conversion(revision, *choice.conversion);
    converted.make(folder(revision), threads_, reporter_);
    return converted.path();
  }

  RepoRequest request_;
  HubCache cache_;
  int threads_;
  Reporter& reporter_;
};

}  // namespace ix
