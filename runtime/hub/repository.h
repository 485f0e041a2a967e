// Resolves REPO[:QUANT] to a local GGUF file, downloading and converting as needed.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "runtime/hub/conversion_cache.h"
#include "runtime/hub/downloader.h"
#include "runtime/hub/draft_heads.h"
#include "runtime/hub/file_choice.h"
#include "runtime/hub/preflight.h"
#include "runtime/model/draft_head_files.h"
#include "runtime/model/projector_files.h"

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
      reporter_.note(fmt::format("Using the cached copy: {}.", cause_of(error)));
      return gguf_path(*cached);
    }
    const Downloader downloader(api, cache_, latest.commit, reporter_);
    download(downloader, latest);
    cache_.set_main(latest.commit);
    cache_.write_cachedir_tag();
    download_companions(downloader, latest);
    return gguf_path(latest);
  }

 private:
  static constexpr std::chrono::seconds kTimeoutIfCached{2};

  [[nodiscard]] bool may_choose_head() const { return request_.wanted.head_as_model || !request_.file.empty(); }

  [[noreturn]] void refuse_head(const std::string& file) const {
    fail("{} of {} is a draft head, not a model; give its model with -hf, and this repository with -hfd", file,
         request_.repo);
  }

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
    for (const std::string& file : metadata_files(revision))
      if (file != ModelFolder::kCrossEncoder) state += file;  // embedders have one too, and keep their conversions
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

  void download_companions(const Downloader& downloader, const Revision& revision) const {
    const FileChoice choice = choose(revision);
    if (choice.conversion != nullptr || choice.is_companion) return;
    const std::string& model = choice.shards.front();
    if (request_.wanted.draft_head) try_download("draft head", [&] { download_head(downloader, revision, model); });
    if (request_.wanted.projector)
      try_download("image encoder", [&] { download_projector(downloader, revision, model); });
  }

  // The model runs without its companions, so no failure to get one is an error.
  void try_download(std::string_view companion, const std::function<void()>& download) const try {
    download();
  } catch (const Interrupted&) {
    throw;
  } catch (const std::runtime_error& error) {
    reporter_.note(fmt::format("Going on without the model's {}: {}.", companion, cause_of(error)));
  }

  void download_head(const Downloader& downloader, const Revision& revision, const std::string& model_file) const {
    const std::vector<std::string> heads = rank_draft_heads(revision.files, model_file, SearchScope::Repository);
    if (heads.empty()) return;
    const std::vector<std::string> shards = FileChooser::shards_of(heads.front());
    if (downloader.has_all(shards)) return;
    const ModelFile model(cache_.snapshot(revision.commit) / model_file);
    if (has_mtp_head(model.header())) return;
    // A name that looks like a head's may be that of a whole model, and so of a far larger download.
    const Gguf header = whole_header(downloader, shards);
    if (target_of_head(header) != model.metadata().require<std::string_view>("general.architecture")) return;
    for (const std::string& shard : shards) downloader.fetch(shard);
  }

  void download_projector(const Downloader& downloader, const Revision& revision, const std::string& model_file) const {
    const std::vector<std::string> projectors = rank_projectors(revision.files, model_file, SearchScope::Repository);
    const auto is_here = [&](const std::string& file) { return downloader.has_all(FileChooser::shards_of(file)); };
    // llama.cpp shares the cache, and may have chosen another type.
    if (projectors.empty() || std::ranges::any_of(projectors, is_here)) return;
    require_known_encoder(downloader.header(projectors.front()).gguf().metadata);
    for (const std::string& shard : FileChooser::shards_of(projectors.front())) downloader.fetch(shard);
  }

  void check_headers(const Downloader& downloader, const std::vector<std::string>& shards) const {
    if (downloader.has_all(shards)) return;
    const Gguf header = whole_header(downloader, shards);
    if (target_of_head(header).empty()) return require_supported(header);
    if (!may_choose_head()) refuse_head(shards.front());
  }

  // The first shard has the keys, and often no tensors. Any of the others may have one of a type that we do not know.
  static Gguf whole_header(const Downloader& downloader, const std::vector<std::string>& shards) {
    Gguf whole = downloader.header(shards.front()).gguf();
    for (const std::string& shard : std::span(shards).subspan(1))
      std::ranges::move(downloader.header(shard).gguf().tensors, std::back_inserter(whole.tensors));
    return whole;
  }

  // Converts the snapshot first, if it is safetensors and has no conversion yet.
  [[nodiscard]] std::filesystem::path gguf_path(const Revision& revision) const {
    const FileChoice choice = choose(revision);
    if (choice.conversion == nullptr) {
      const std::string& file = choice.shards.front();
      std::filesystem::path path = cache_.snapshot(revision.commit) / file;
      // -hfd may have downloaded it.
      if (!may_choose_head() && FileChooser::may_be_head(file) && is_head_file(path)) refuse_head(file);
      return path;
    }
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
