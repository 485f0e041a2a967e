// Which file beside a model is taken for its projector.
#include "runtime/model/projector_files.h"

#include <gtest/gtest.h>

#include <fstream>

namespace ix::projector_files_test {

using FileNames = std::vector<std::string>;
using enum SearchScope;

TEST(ProjectorFiles, TheConvertersComesFirstAndThenTheBestType) {
  const FileNames best_first = {"mmproj-tiny-Q8_0.gguf", "Tiny.mmproj-f16.gguf",  "mmproj-tiny-BF16.gguf",
                                "tiny-mmproj-F32.gguf",  "mmproj-tiny-Q4_0.gguf", "mmproj-F16.gguf"};
  std::set<std::string> files(best_first.begin(), best_first.end());
  files.insert({"tiny-Q8_0.gguf", "mmproj-tiny-F16.gguf.part"});
  EXPECT_EQ(rank_projectors(files, "tiny-Q8_0.gguf", Folder), best_first);
  EXPECT_EQ(rank_projectors(files, "tiny-Q8_0.gguf", Repository).front(), "Tiny.mmproj-f16.gguf");
  EXPECT_EQ(rank_projectors(files, "mmproj-tiny-Q8_0.gguf", Folder), FileNames());
}

TEST(ProjectorFiles, OneWithoutANameNeedsAFolderOfOneModel) {
  for (const std::string projector : {"a/mmproj-F16.gguf", "a/mmproj-model-f16.gguf", "a/mmproj.gguf"}) {
    std::set<std::string> files = {projector,         "a/tiny-Q8_0.gguf", "a/tiny-UD-Q4_K_XL.gguf",
                                   "a/mtp-tiny.gguf", "a/imatrix.gguf",   "a/README.md",
                                   "b/other.gguf"};
    EXPECT_EQ(rank_projectors(files, "a/tiny-Q8_0.gguf", Folder), FileNames{projector});
    EXPECT_EQ(rank_projectors(files, "a/below/tiny-Q8_0.gguf", Folder), FileNames());
    EXPECT_EQ(rank_projectors(files, "b/other.gguf", Folder), FileNames());
    files.insert("a/other-Q8_0.gguf");
    EXPECT_EQ(rank_projectors(files, "a/tiny-Q8_0.gguf", Folder), FileNames());
    EXPECT_EQ(rank_projectors(files, "a/Q8_0/tiny-Q8_0-00001-of-00002.gguf", Repository), FileNames{projector});
  }
}

TEST(ProjectorFiles, AnotherNameCountsOnlyInARepositoryOfOneModel) {
  std::set<std::string> files = {"tiny-4b-q4_0.gguf", "mmproj-model-f16-4B.gguf"};
  EXPECT_EQ(rank_projectors(files, "tiny-4b-q4_0.gguf", Repository), FileNames{"mmproj-model-f16-4B.gguf"});
  EXPECT_EQ(rank_projectors(files, "tiny-4b-q4_0.gguf", Folder), FileNames());
  files.insert("tiny-1b-q4_0.gguf");
  EXPECT_EQ(rank_projectors(files, "tiny-1b-q4_0.gguf", Repository), FileNames());
}

TEST(ProjectorFiles, AreFoundOnTheDisk) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("projectors_" + std::to_string(os::process_id()));
  const fs::path snapshot = root / "models--acme--tiny" / "snapshots" / "abc";
  fs::create_directories(snapshot);
  std::ofstream(root / "mmproj-out.gguf").put('x');
  fs::create_symlink(root / "mmproj-out.gguf", snapshot / "mmproj-BF16.gguf");
  fs::create_symlink(root / "absent", snapshot / "mmproj-F16.gguf");
  EXPECT_EQ(projector_beside(snapshot / "Q8_0" / "tiny.gguf"), snapshot / "mmproj-BF16.gguf");
  EXPECT_EQ(projector_beside(root / "out.gguf"), root / "mmproj-out.gguf");
  EXPECT_EQ(projector_beside(root / "other.gguf"), std::nullopt);
  EXPECT_EQ(projector_beside(""), std::nullopt);
  fs::remove_all(root);
}

}  // namespace ix::projector_files_test
