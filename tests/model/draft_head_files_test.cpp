// Which files beside a model are taken for its draft head.
#include "runtime/model/draft_head_files.h"

#include <gtest/gtest.h>

#include <fstream>

namespace ix::draft_head_files_test {

using FileNames = std::vector<std::string>;
using HeadPaths = std::vector<std::filesystem::path>;

TEST(DraftHeadFiles, InAFolderAHeadHasTheModelsName) {
  const std::set<std::string> files = {"mtp-gemma-4-E4B-it-Q8_0.gguf",      "Gemma-4-e4b-it-assistant.F16.gguf",
                                       "MTP/gemma-4-E4B-it-Q4_0-MTP.gguf",  "mtp-gemma-4-E2B-it-Q4_0.gguf",
                                       "mtp-gemma-4-E4B-it-law-Q4_0.gguf",  "other/mtp-gemma-4-E4B-it-Q4_0.gguf",
                                       "mtp-gemma-4-E4B-it-Q8_0.gguf.part", "gemma-4-E4B-it-Q8_0.gguf"};
  const FileNames heads = {"mtp-gemma-4-E4B-it-Q8_0.gguf", "MTP/gemma-4-E4B-it-Q4_0-MTP.gguf",
                           "Gemma-4-e4b-it-assistant.F16.gguf"};
  for (const char* model : {"gemma-4-E4B-it-UD-Q4_K_XL.gguf", "Q8_0/gemma-4-E4B-it-Q8_0-00001-of-00002.gguf"})
    EXPECT_EQ(rank_draft_heads(files, model, SearchScope::Folder), heads);
  EXPECT_EQ(rank_draft_heads(files, "gemma-4-E4B-it-poet-Q4_0.gguf", SearchScope::Folder), FileNames());
  EXPECT_EQ(rank_draft_heads(files, "gemma-4-E4B-it-poet-Q4_0.gguf", SearchScope::Repository).size(), 5U);
}

TEST(DraftHeadFiles, AnotherQuantizationOfTheModelIsNoHead) {
  const std::set<std::string> files = {"m-MTP-Q8_0.gguf", "m-assistant-Q8_0.gguf"};
  EXPECT_EQ(rank_draft_heads(files, "m-MTP-assistant-Q4_0.gguf", SearchScope::Repository), FileNames());
}

TEST(DraftHeadFiles, AreFoundOnTheDiskWithoutResolvingLinks) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("draft_heads_" + std::to_string(os::process_id()));
  const fs::path repository = root / "models--acme--tiny";
  const fs::path snapshot = repository / "snapshots" / "abc";
  fs::create_directories(snapshot / "MTP");
  std::ofstream(repository / "blob").put('x');
  fs::create_symlink(repository / "blob", snapshot / "MTP" / "base.gguf");
  fs::create_symlink(repository / "absent", snapshot / "mtp-tiny.gguf");
  EXPECT_EQ(draft_heads_beside(snapshot / "Q8_0" / "tiny.gguf"), HeadPaths{snapshot / "MTP" / "base.gguf"});

  std::ofstream(repository / "mtp-base.gguf").put('x');
  EXPECT_EQ(draft_heads_beside(repository / "base-Q4_0.gguf"), HeadPaths{repository / "mtp-base.gguf"});
  EXPECT_EQ(draft_heads_beside(repository / "tiny-Q4_0.gguf"), HeadPaths());
  EXPECT_EQ(draft_heads_beside(""), HeadPaths());
  fs::remove_all(root);
}

}  // namespace ix::draft_head_files_test
