// One repository's folder in the cache that we share with huggingface_hub:
// blobs/HASH holds the bytes, snapshots/COMMIT/FILE links to them, and refs/main names a commit. Most users of Windows
// may make no symbolic links, and get hard ones. On a disk without either, the snapshot holds the files themselves.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/hub/hub_api.h"
#include "runtime/platform/storage.h"

namespace ix {

class HubCache {
 public:
  using Path = std::filesystem::path;

  explicit HubCache(std::string repo) : name_("models--" + repo.replace(repo.find('/'), 1, "--")) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Path snapshot(const std::string& commit) const { return root_ / name_ / "snapshots" / commit; }
  [[nodiscard]] Path blob(const std::string& hash) const { return root_ / name_ / "blobs" / hash; }
  [[nodiscard]] Path lock(const std::string& hash) const { return root_ / ".locks" / name_ / (hash + ".lock"); }

  // The cached snapshots with their files: main first, and then by age. An older one may have a file that main lacks,
  // because refs/main is updated when any one file is downloaded.
  [[nodiscard]] std::vector<Revision> revisions() const {
    namespace fs = std::filesystem;
    std::vector<Revision> found;
    std::error_code absent;
    for (const auto& folder : fs::directory_iterator(snapshot(""), absent)) {
      Revision& revision = found.emplace_back(Revision{folder.path().filename().string(), {}});
      for (const auto& file : fs::recursive_directory_iterator(folder, absent))
        if (file.is_regular_file(absent))
          revision.files.insert(file.path().lexically_relative(folder).generic_string());
    }
    std::ranges::sort(found, std::greater(), [&, main = main_commit()](const Revision& revision) {
      return std::pair(revision.commit == main, fs::last_write_time(snapshot(revision.commit)));
    });
    return found;
  }

  // Returns the path that then holds the bytes. The caller holds the blob's lock.
  [[nodiscard]] Path link(const std::string& commit, const std::string& file, const std::string& hash) const {
    namespace fs = std::filesystem;
    Path path = (snapshot(commit) / file).make_preferred();
    make_folders(path.parent_path());
    if (fs::exists(path)) return blob(hash);
    fs::remove(path);  // a link whose blob was deleted
    std::error_code unsupported;
    fs::create_symlink(blob(hash).lexically_relative(path.parent_path()), path, unsupported);
    if (!fs::exists(path)) fs::create_hard_link(blob(hash), path, unsupported);
    if (fs::exists(path)) return blob(hash);
    check_writing(os::rename(blob(hash), path), path);
    return path;
  }

  // The reverse, for a file of a snapshot.
  [[nodiscard]] Path holder_of(const Path& file) const {
    namespace fs = std::filesystem;
    if (fs::is_symlink(file)) return blob(fs::canonical(file).filename().string());
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(blob(""), absent))
      if (fs::equivalent(entry, file, absent)) return blob(entry.path().filename().string());
    return file;
  }

  // What tells a result of link() from all others in the cache.
  [[nodiscard]] Path key_of(const Path& holder) const {
    const Path within = holder.lexically_relative(root_ / name_);
    return Path(name_) / (within.parent_path() == "blobs" ? within.filename() : within);
  }

  void set_main(const std::string& commit) const {
    if (main_commit() == commit) return;
    make_folders(main_ref().parent_path());
    AtomicFile file(main_ref());
    file.write(commit);
    file.commit();
  }

  // Removes the .incomplete files of interrupted downloads, and returns the bytes freed.
  template <class Callback>
  [[nodiscard]] uint64_t remove_unfinished(const Callback& before_waiting) const {
    uint64_t freed = 0;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(blob(""), absent)) {
      if (entry.path().extension() != ".incomplete") continue;
      const FileLock held(lock(entry.path().stem().string()), before_waiting);
      const uint64_t bytes = std::filesystem::file_size(entry, absent);
      if (!absent && std::filesystem::remove(entry)) freed += bytes;
    }
    return freed;
  }

  // Tells backup programs to skip the cache, as huggingface_hub does: https://bford.info/cachedir/
  void write_cachedir_tag() const try {
    const Path path = root_ / "CACHEDIR.TAG";
    if (std::error_code unreadable; std::filesystem::exists(path, unreadable)) return;
    AtomicFile file(path);
    file.write("Signature: 8a477f597d28d172789f06886806bc55\n");
    file.commit_unsynced();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a read-only cache is still usable
  }

 private:
  [[nodiscard]] Path main_ref() const { return root_ / name_ / "refs" / "main"; }
  [[nodiscard]] std::string main_commit() const {
    return std::filesystem::exists(main_ref()) ? trimmed(read_file(main_ref())) : "";
  }

  Path root_ = hub_cache_folder();
  std::string name_;
};

}  // namespace ix
