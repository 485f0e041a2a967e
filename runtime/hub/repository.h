// Resolves REPO[:QUANT] to a local GGUF file, downloading and converting as needed.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/conversion_cache.h"
#include "runtime/hub/downloader.h"
#include "runtime/hub/file_choice.h"
#include "runtime/hub/preflight.h"

namespace ix {

class Repository {
 public:
  Repository(RepoRequest request, int threads, ProgressReporter& reporter)
      : request_(std::move(request)), cache_(request_.repo), threads_(threads), reporter_(reporter) {}

  [[nodiscard]] std::filesystem::path from_cache() const {
    if (const std::optional<Revision> cached = find_cached()) return gguf_path(*cached);
    fail("{}{}{} is not downloaded; fetch it with -hf, without --offline and HF_HUB_OFFLINE", request_.repo,
         request_.quant.empty() ? "" : ":", request_.quant);
  }

  [[nodiscard]] std::filesystem::path from_hub(const std::string& token) const {
    const HubApi api(request_.repo, token);
    const std::optional<Revision> cached = find_cached();
    Revision latest;
    try {
      latest = cached ? api.model_info(kTimeoutIfCached)
                      : with_backoff(reporter_, [&] { return api.model_info(hub_timeout()); });
    } catch (const Error& error) {
      if (!cached) throw;
      const std::string_view message = error.what();
      reporter_.note(fmt::format("Using the cached copy: {}.", message.substr(0, message.find("; "))));
      return gguf_path(*cached);
    }
    download(Downloader(api, cache_, latest.commit, reporter_), latest);
    cache_.set_main(latest.commit);
    cache_.write_cachedir_tag();
    return gguf_path(latest);
  }

 private:
  static constexpr std::chrono::seconds kTimeoutIfCached{2};

  [[nodiscard]] FileChoice choose(const Revision& revision) const {
    return FileChooser(request_, revision.files).choose();
  }
  [[nodiscard]] ModelFolder folder(const Revision& revision) const {
    return ModelFolder(cache_.snapshot(revision.commit));
  }

  // FileChooser has refused real adapters, so an adapter_config.json is left over from a merge. It is not downloaded,
  // because until the weights arrive it would make the snapshot look like an adapter.
  static std::vector<std::string> metadata_files(const Revision& revision) {
    std::vector<std::string> files;
    for (const std::string_view file : ModelFolder::kMetadataFiles)
      if (file != ModelFolder::kAdapterConfig && revision.files.contains(std::string(file))) files.emplace_back(file);
    return files;
  }

  // The cache key lists the metadata files, because a snapshot that another program downloaded may lack some of them.
  [[nodiscard]] CachedConversion conversion(const Revision& revision, const QuantMix& mix) const {
    std::string state = revision.commit;
    for (const std::string& file : metadata_files(revision)) state += file;
    return {cache_.name(), request_.name(), state, mix};
  }

  [[nodiscard]] bool has_sources(const Revision& revision) const {
    const ModelFolder snapshot = folder(revision);
    const auto is_here = [&](const std::string& file) { return snapshot.has(file); };
    return is_here("config.json") && std::ranges::all_of(snapshot.weight_files(), is_here);
  }

  [[nodiscard]] std::optional<Revision> find_cached() const {
    for (const Revision& revision : cache_.revisions()) {
      try {
        const QuantMix* mix = choose(revision).conversion;
        if (mix == nullptr || conversion(revision, *mix).exists()) return revision;
        if (has_sources(revision) || conversion(revision, *mix).outdated()) return revision;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this snapshot lacks the file, and the next may not
      }
    }
    return std::nullopt;
  }

  void download(const Downloader& downloader, const Revision& revision) const {
    const FileChoice choice = choose(revision);
    if (choice.conversion == nullptr) {
      if (!choice.is_companion) check_headers(downloader, choice.shards);
      for (const std::string& shard : choice.shards) downloader.fetch(shard);
      return;
    }
    // The weights come last, so an unsupported model is refused early, and complete weights imply a complete folder.
    for (const std::string& file : metadata_files(revision)) downloader.fetch(file);
    if (conversion(revision, *choice.conversion).exists()) return;
    const std::set<std::string> weights = folder(revision).weight_files();
    if (downloader.has_all(weights)) return;
    require_convertible(folder(revision), [&] { return downloader.header(*weights.begin()).tensor_names(); });
    for (const std::string& file : weights) downloader.fetch(file);
  }

  // The first shard has the keys, and often no tensors. Any of the others may have one of a type that we do not know.
  static void check_headers(const Downloader& downloader, const std::vector<std::string>& shards) {
    if (downloader.has_all(shards)) return;
    Gguf whole = downloader.header(shards.front()).gguf();
    for (const std::string& shard : std::span(shards).subspan(1))
      std::ranges::move(downloader.header(shard).gguf().tensors, std::back_inserter(whole.tensors));
    require_supported(whole);
  }

  // Converts the snapshot first, if it is safetensors and has no conversion yet.
  [[nodiscard]] std::filesystem::path gguf_path(const Revision& revision) const {
    const FileChoice choice = choose(revision);
    if (choice.conversion == nullptr) return cache_.snapshot(revision.commit) / choice.shards.front();
    const CachedConversion converted = conversion(revision, *choice.conversion);
    if (const auto outdated = converted.outdated(); outdated && !has_sources(revision)) return *outdated;
    converted.make(folder(revision), threads_, reporter_);
    return converted.path();
  }

  RepoRequest request_;
  HubCache cache_;
  int threads_;
  ProgressReporter& reporter_;
};

}  // namespace ix
