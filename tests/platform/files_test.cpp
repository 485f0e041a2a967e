// What a power cut or a killed process leaves of a file that was being written.
#include "runtime/platform/files.h"

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include "runtime/platform/storage.h"

namespace ix::files_test {

namespace fs = std::filesystem;

thread_local std::function<void(int)> on_sync;

}  // namespace ix::files_test

// Takes the place of the C library's, because nothing else shows whether it was called.
extern "C" int fsync(int fd) {
  if (ix::files_test::on_sync) ix::files_test::on_sync(fd);
  return static_cast<int>(syscall(SYS_fsync, fd));
}

namespace ix::files_test {

class Files : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override {
    on_sync = nullptr;
    fs::remove_all(folder);
  }

  const fs::path folder = fs::path(::testing::TempDir()) / fmt::format("files-test-{}", getpid());
};

TEST_F(Files, TheFileIsSyncedBeforeTheRenameAndTheFolderAfter) {
  const fs::path path = folder / "out";
  std::vector<std::string> syncs;
  on_sync = [&](int fd) {
    struct stat status = {};
    fstat(fd, &status);
    syncs.push_back(
        fmt::format("{} {}", S_ISDIR(status.st_mode) ? "folder" : "file", fs::exists(path) ? "after" : "before"));
  };
  const std::vector<std::string> expected = {"file before", "folder after"};

  AtomicFile atomic(path);
  atomic.write("a");
  atomic.commit();
  EXPECT_EQ(std::exchange(syncs, {}), expected);

  fs::remove(path);
  GrowingFile growing(folder / "download");
  growing.commit_as(path);
  EXPECT_EQ(syncs, expected);
}

TEST_F(Files, OnlyTempFilesWithoutAWriterAreRemoved) {
  constexpr int kNoProcess = INT32_MAX;  // above the largest pid_max
  const auto temp_file = [&](const std::string& name, int writer) {
    fs::path path = folder / fmt::format(".{}.{}.partial", name, writer);
    open_for_appending(path);
    return path;
  };
  const std::vector<fs::path> abandoned = {temp_file("out", kNoProcess), temp_file("other.gguf", kNoProcess)};
  const std::vector<fs::path> kept = {temp_file("out", getpid()), temp_file("locked.gguf", kNoProcess),
                                      temp_file("notes.txt", kNoProcess)};
  const FileLock writer_elsewhere(kept[1], [] {});
  remove_stale_temp_files(folder / "out");
  for (const fs::path& path : abandoned) EXPECT_FALSE(fs::exists(path)) << path;
  for (const fs::path& path : kept) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(Files, ASpecialFileIsNeverReplaced) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THROW(AtomicFile(folder / "pipe").commit(), Error);
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

}  // namespace ix::files_test
