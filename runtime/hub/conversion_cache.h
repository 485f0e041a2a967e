// The cache of GGUF files that were converted in order to run a safetensors model. It is separate from the hub cache
// and from the user's folders.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/digest.h"
#include "runtime/convert/converter.h"
#include "runtime/hub/hub_environment.h"
#include "runtime/platform/storage.h"

namespace ix {

class CachedConversion {
 public:
  // `source` names where the model comes from, and `state` is any text that changes with its files.
  CachedConversion(const std::string& source, std::string name, const std::string& state, const QuantMix& mix)
      : name_(std::move(name)),
        mix_(mix),
        stem_(folder_of(source) / mix.name / fmt::format("{}-{}-{}", name_, mix.name, fingerprint(state))),
        path_(path_of(kConverterVersion)) {}

  static std::filesystem::path folder_of(const std::string& source) {
    return user_cache_folder() / "inference-x" / "converted" / source;
  }

  static CachedConversion of_folder(const ModelFolder& folder, const QuantMix& mix) {
    namespace fs = std::filesystem;
    const Hparams convertible(folder.config());  // so that a wrong folder leaves nothing in the cache
    std::set<std::string> files = folder.weight_files();
    for (const std::string_view file : ModelFolder::kMetadataFiles) files.emplace(file);
    std::string state;
    for (const std::string& file : files)
      if (const fs::path path = folder.path() / file; fs::is_regular_file(path))
        state +=
            fmt::format("{} {} {}\n", file, fs::file_size(path), fs::last_write_time(path).time_since_epoch().count());
    return {"folder--" + fingerprint(fs::canonical(folder.path()).string()), folder.name(), state, mix};
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool exists() const { return std::filesystem::exists(path_); }

  // A conversion of the same files by an earlier converter version. It is used if the source weights have been deleted.
  [[nodiscard]] std::optional<std::filesystem::path> outdated() const {
    for (uint32_t version = kConverterVersion - 1; version > 0; --version)
      if (std::filesystem::exists(path_of(version))) return path_of(version);
    return std::nullopt;
  }

  // Replaces older conversions of the same source and type, and the temporary files of killed processes.
  void make(const ModelFolder& folder, int threads, ProgressReporter& reporter) const {
    if (exists()) return;
    const std::filesystem::path parent = path_.parent_path();
    const FileLock lock(parent.string() + ".lock",
                        [&] { reporter.note("Waiting for another process that is converting " + name_); });
    if (exists()) return;
    make_folders(parent);
    Converter(&mix_, {}, threads, reporter).convert(folder, name_, path_);
    std::error_code in_use;
    for (const auto& entry : std::filesystem::directory_iterator(parent))
      if (entry.path() != path_ && entry.path() != projector_path_of(path_)) std::filesystem::remove(entry, in_use);
  }

 private:
  static std::string fingerprint(const std::string& text) { return Digest().add(text).finish().substr(0, 16); }

  [[nodiscard]] std::filesystem::path path_of(uint32_t version) const {
    return fmt::format("{}-v{}.gguf", stem_.string(), version);
  }

  std::string name_;
  const QuantMix& mix_;
  std::filesystem::path stem_, path_;
};

}  // namespace ix
