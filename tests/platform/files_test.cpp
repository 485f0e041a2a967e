// What a power cut or a killed process leaves of a file that was being written.
#include "runtime/platform/files.h"

#include <gtest/gtest.h>
#ifdef __linux__
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <fstream>

#include "runtime/platform/direct_io.h"
#include "runtime/platform/file_watch.h"
#include "runtime/platform/storage.h"

namespace ix::files_test {

namespace fs = std::filesystem;

thread_local std::function<void(int)> on_sync;

}  // namespace ix::files_test

#ifdef __linux__
// Takes the place of the C library's, because nothing else shows whether it was called.
extern "C" int fsync(int fd) {
  if (ix::files_test::on_sync) ix::files_test::on_sync(fd);
  return static_cast<int>(syscall(SYS_fsync, fd));
}
#endif

namespace ix::files_test {

class Files : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override {
    on_sync = nullptr;
    fs::remove_all(folder);
  }

  const fs::path folder = fs::path(::testing::TempDir()) / fmt::format("files-test-{}", os::process_id());
};

#ifdef __linux__
TEST_F(Files, ASpecialFileIsNeverReplaced) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THROW(AtomicFile(folder / "pipe").commit(), Error);
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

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
#endif

TEST_F(Files, OnlyTempFilesWithoutAWriterAreRemoved) {
  constexpr int kNoProcess = INT32_MAX;  // above the largest pid_max
  const auto temp_file = [&](const std::string& name, int writer) {
    fs::path path = folder / fmt::format(".{}.{}.partial", name, writer);
    open_or_create(path, os::OpenFor::Growing);
    return path;
  };
  const std::vector<fs::path> abandoned = {temp_file("out", kNoProcess), temp_file("other.gguf", kNoProcess)};
  const std::vector<fs::path> kept = {temp_file("out", os::process_id()), temp_file("locked.gguf", kNoProcess),
                                      temp_file("notes.txt", kNoProcess)};
  GrowingFile writer_elsewhere(kept[1]);
  ASSERT_TRUE(writer_elsewhere.try_lock());
  remove_stale_temp_files(folder / "out");
  for (const fs::path& path : abandoned) EXPECT_FALSE(fs::exists(path)) << path;
  for (const fs::path& path : kept) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(Files, ALockExcludesOthersAndLeavesTheBytesReadable) {
  GrowingFile first(folder / "rows"), second(folder / "rows");
  first.append("abc");
  ASSERT_TRUE(first.try_lock());
  EXPECT_FALSE(second.try_lock());
  EXPECT_EQ(read_file(folder / "rows"), "abc");
}

TEST_F(Files, AppendingGoesOnAtTheEndAfterATruncation) {
  GrowingFile file(folder / "modèle 模型");
  file.append("a\r\n\x1A\nbcd");
  file.truncate(6);
  file.append("\n");
  EXPECT_EQ(read_file(folder / "modèle 模型"), "a\r\n\x1A\nb\n");
}

TEST_F(Files, OffsetsGoPastFourGibibytes) {
  constexpr uint64_t kOffset = (uint64_t{1} << 32) + 4000;
  GrowingFile file(folder / "sparse");
  file.truncate(kOffset);
  file.append(std::string(200, 'x'));
  const MappedFile mapped(folder / "sparse");
  ASSERT_EQ(mapped.bytes().size(), kOffset + 200);
  EXPECT_EQ(mapped.bytes()[kOffset], 'x');
  const Memory buffer(UncachedFile::room_for(201));
  const uint8_t* read = UncachedFile(mapped).read(mapped.bytes().last(201), buffer.data());
  EXPECT_EQ(std::string(read, read + 201), '\0' + std::string(200, 'x'));
}

TEST_F(Files, AWatchSeesANewSizeTimeOrSampleAndNoRename) {
  const fs::path path = folder / "model";
  const auto is_seen = [&](const std::function<void()>& change) {
    std::ofstream(path) << std::string(4096, 'a');
    const MappedFile file(path);
    const FileWatch watch(file);
    change();
    return watch.has_changed(file);
  };
  const auto write_keeping_time = [&](int offset) {
    const fs::file_time_type time = fs::last_write_time(path);
    std::fstream(path).seekp(offset) << 'b';
    fs::last_write_time(path, time);
  };
  EXPECT_FALSE(is_seen([] {}));
  EXPECT_TRUE(is_seen([&] { write_keeping_time(0); }));
  EXPECT_TRUE(is_seen([&] { write_keeping_time(4096); }));
  EXPECT_TRUE(is_seen([&] { fs::last_write_time(path, fs::last_write_time(path) - std::chrono::milliseconds(1)); }));
  EXPECT_FALSE(is_seen([&] { ASSERT_TRUE(os::rename(path, folder / "renamed")); }));
}

#ifdef _WIN32
TEST(Paths, AServerCannotNameAnotherPlace) {
  for (const char* path : {"..\\up.gguf", "C:model.gguf", "a.gguf:stream", "nul.gguf", "sub/COM1", ".. /up", "a./b"})
    EXPECT_FALSE(os::is_ordinary_path(path)) << path;
  for (const char* path : {"Q4_K_M/model-00001-of-00002.gguf", ".gitattributes", "console.json", "common/模型"})
    EXPECT_TRUE(os::is_ordinary_path(path)) << path;
}
#endif

}  // namespace ix::files_test
