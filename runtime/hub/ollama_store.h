// The models that were pulled from Ollama's registry. They have Ollama's layout, but a store of our own, so that
// nothing here ever changes or removes a file of Ollama's. A manifest lies in pulling/ until all its blobs are there,
// and then in manifests/.
#pragma once

#include <set>

#include "runtime/hub/blob_download.h"
#include "runtime/hub/ollama_manifest.h"
#include "runtime/hub/ollama_registry.h"
#include "runtime/hub/preflight.h"
#include "runtime/hub/remote_header.h"

namespace ix {

class OllamaStore {
 public:
  using Path = std::filesystem::path;

  // The number is the version of the layout.
  static Path own_root() { return user_cache_folder() / "inference-x" / "ollama-1"; }
  static std::vector<Path> ollamas_roots() {
    return {path_variable({"OLLAMA_MODELS"}).value_or(home_folder() / ".ollama" / "models"),
            "/usr/share/ollama/.ollama/models"};
  }

  // Returns the path of the weights.
  Path pull(const OllamaName& name, ProgressReporter& reporter) const {
    const OllamaRegistry registry(name);
    const std::string text = with_backoff(reporter, [&] { return registry.manifest(); });
    const OllamaManifest manifest(root_, text, "the manifest of " + name.text());
    const std::optional<Path> weights = manifest.weights();
    if (!weights)
      fail("{} has no GGUF weights, since it is for Ollama's cloud or for MLX; choose another tag", name.text());
    const Path done = root_ / "manifests" / name.path(), pending = root_ / "pulling" / name.path();
    if (!std::filesystem::exists(done))
      if (const std::optional<Path> theirs = in_ollamas_store(name, manifest)) return *theirs;

    const FileLock lock(root_ / "lock", [&] { reporter.note("Waiting for another pull from Ollama's registry"); });
    if (!std::filesystem::exists(*weights))
      require_supported(RemoteHeader(registry.blob(OllamaManifest::hash_in(*weights)), reporter).gguf());
    const std::set<Path> before = blobs_of({pending, done});
    make_folders(pending.parent_path());
    AtomicFile file(pending);
    file.write(text);
    file.commit();
    for (const auto& [path, size] : manifest.blobs()) {
      const std::string hash = OllamaManifest::hash_in(path);
      BlobDownload(registry.blob(hash), {hash, size}, reporter).save_as(path);
    }
    make_folders(done.parent_path());
    std::filesystem::rename(pending, done);
    remove_unused(before);
    return *weights;
  }

  [[nodiscard]] bool has(const OllamaName& name) const {
    return std::filesystem::exists(root_ / "manifests" / name.path()) ||
           std::filesystem::exists(root_ / "pulling" / name.path());
  }

  // With what an unfinished pull has left. Returns the bytes freed: blobs that another model has too are kept.
  [[nodiscard]] uint64_t remove(const OllamaName& name) const {
    const FileLock lock(root_ / "lock",
                        [] { fail("a model is being pulled from Ollama's registry; wait for that, or stop it"); });
    const std::vector<Path> manifests = {root_ / "manifests" / name.path(), root_ / "pulling" / name.path()};
    // The manifests go last, so that the model can still be named if a blob cannot be removed.
    const uint64_t freed = remove_unused(blobs_of(manifests), manifests);
    for (const Path& manifest : manifests) std::filesystem::remove(manifest);
    return freed;
  }

 private:
  // Ollama may have this very model already.
  static std::optional<Path> in_ollamas_store(const OllamaName& name, const OllamaManifest& wanted) {
    for (const Path& root : ollamas_roots()) {
      try {
        const OllamaManifest theirs(root, root / "manifests" / name.path());
        const auto is_same = [](const auto& a, const auto& b) {
          std::error_code absent;
          return a.first.filename() == b.first.filename() && std::filesystem::file_size(a.first, absent) == b.second;
        };
        if (std::ranges::equal(theirs.blobs(), wanted.blobs(), is_same)) return theirs.weights();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has no such manifest
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::set<Path> blobs_of(const std::vector<Path>& manifests) const {
    std::set<Path> blobs;
    for (const Path& manifest : manifests) {
      try {
        for (const auto& [path, size] : OllamaManifest(root_, manifest).blobs()) blobs.insert(path);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): one that is absent or damaged keeps no blob
      }
    }
    return blobs;
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): a pull has no use for the bytes freed
  uint64_t remove_unused(const std::set<Path>& blobs, const std::vector<Path>& leaving = {}) const {
    std::vector<Path> manifests;
    std::error_code absent;
    for (const char* folder : {"manifests", "pulling"})
      for (const auto& entry : std::filesystem::recursive_directory_iterator(root_ / folder, absent))
        if (entry.is_regular_file() && std::ranges::count(leaving, entry.path()) == 0) manifests.push_back(entry);
    const std::set<Path> used = blobs_of(manifests);
    uint64_t freed = 0;
    for (const Path& blob : blobs)
      if (!used.contains(blob))
        freed += remove_model_file(blob) + remove_model_file(blob.string() + BlobDownload::kUnfinished);
    return freed;
  }

  Path root_ = own_root();
};

}  // namespace ix
