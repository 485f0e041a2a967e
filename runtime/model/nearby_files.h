// Lists the files around a model, among which its draft head and its projector are looked for.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "core/strings.h"

namespace ix {

// A repository holds one model, so what lies in it belongs to that model. A folder may hold many.
enum class SearchScope { Repository, Folder };

// The files of `folder` and of its MTP folder, relative to `root`. What cannot be read is left out.
inline std::set<std::string> files_with_mtp_folder(const std::filesystem::path& folder,
                                                   const std::filesystem::path& root) {
  std::set<std::string> files;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(folder, unreadable), end; entry != end; entry.increment(unreadable)) {
    if (entry->is_regular_file(unreadable)) {
      files.insert(entry->path().lexically_relative(root).generic_string());
    } else if (uppercase(entry->path().filename().string()) == "MTP" &&
               uppercase(folder.filename().string()) != "MTP") {
      files.merge(files_with_mtp_folder(entry->path(), root));
    }
  }
  return files;
}

// Those of the model's folder and of the one above, or in the hub cache of all up to its snapshot. Links are not
// resolved, since the hub cache's lead to blobs without names.
struct NearbyFiles {
  std::filesystem::path root;
  SearchScope scope = SearchScope::Folder;
  std::set<std::string> files;  // relative to `root`
  std::string model;            // likewise

  explicit NearbyFiles(const std::filesystem::path& model_path) {
    using Path = std::filesystem::path;
    std::error_code unreadable;
    const Path file = std::filesystem::absolute(model_path, unreadable).lexically_normal();
    if (unreadable) return;
    root = file.parent_path().parent_path();
    for (Path folder = file.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
      const Path parent = folder.parent_path();
      if (parent.filename() != "snapshots" || !parent.parent_path().filename().string().starts_with("models--"))
        continue;
      root = folder;
      scope = SearchScope::Repository;
      break;
    }
    files = files_with_mtp_folder(root, root);
    for (Path folder = file.parent_path(); folder != root && folder.has_relative_path(); folder = folder.parent_path())
      files.merge(files_with_mtp_folder(folder, root));
    model = file.lexically_relative(root).generic_string();
  }
};

}  // namespace ix
