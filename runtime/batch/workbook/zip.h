// The ZIP archive that an .xlsx file is, through minizip.
#pragma once

#include <unzip.h>
#include <zip.h>

#include <memory>
#include <string>
#include <string_view>

#include "runtime/platform/files.h"

namespace ix {

class ZipReader {
 public:
  static constexpr uint64_t kMaxUnpackedBytes = 512 << 20;

  explicit ZipReader(const std::string& path) : path_(path) {
    const MappedFile checked(path);  // it names what is wrong with a path, and minizip does not
    archive_.reset(unzOpen64(path.c_str()));
    if (!archive_) fail("{} is not a workbook, or is cut short, or has a password; save it again as .xlsx", path);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[noreturn]] void refuse(std::string_view why) const { fail("{} is damaged: {}; save it again", path_, why); }

  // Closes the part that was open. minizip gives no more bytes than a part declares, so the limit holds.
  void open(const std::string& part) {
    unzCloseCurrentFile(archive_.get());
    unz_file_info64 about = {};
    if (unzLocateFile(archive_.get(), part.c_str(), 0) != UNZ_OK ||
        unzGetCurrentFileInfo64(archive_.get(), &about, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK)
      refuse("it lacks " + part);
    if (about.uncompressed_size > kMaxUnpackedBytes)
      fail("{} unpacks to more than {} MiB; split it, or save it as CSV", path_, kMaxUnpackedBytes >> 20);
    if (unzOpenCurrentFile(archive_.get()) != UNZ_OK) refuse(part + " cannot be unpacked");
  }

  // The next bytes of the open part; none at its end.
  std::string read() {
    std::string bytes(1 << 16, '\0');
    const int got = unzReadCurrentFile(archive_.get(), bytes.data(), bytes.size());
    if (got < 0 || (got == 0 && unzCloseCurrentFile(archive_.get()) != UNZ_OK)) refuse("a checksum is wrong");
    bytes.resize(got);
    return bytes;
  }

 private:
  std::string path_;
  std::unique_ptr<std::remove_pointer_t<unzFile>, decltype(&unzClose)> archive_{nullptr, unzClose};
};

// Packs into memory. Its parts carry no time, so the same rows give the same bytes.
class ZipWriter {
 public:
  ZipWriter() {
    zlib_filefunc64_def calls = {};
    calls.opaque = this;
    calls.zopen64_file = [](void* self, const void*, int) { return self; };
    calls.zwrite_file = [](void* self, void*, const void* data, uLong size) {
      auto& writer = *static_cast<ZipWriter*>(self);
      writer.bytes_.replace(writer.position_, size, static_cast<const char*>(data), size);
      writer.position_ += size;
      return size;
    };
    calls.ztell64_file = [](void* self, void*) -> ZPOS64_T { return static_cast<ZipWriter*>(self)->position_; };
    calls.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) {
      static_cast<ZipWriter*>(self)->position_ = offset;
      return origin == ZLIB_FILEFUNC_SEEK_SET ? 0L : -1L;
    };
    calls.zclose_file = [](void*, void*) { return 0; };
    calls.zerror_file = calls.zclose_file;
    archive_ = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &calls);
    check(archive_ != nullptr);
  }
  ZipWriter(const ZipWriter&) = delete;
  ~ZipWriter() {
    if (archive_ != nullptr) zipClose(archive_, nullptr);
  }

  // Ends the part before it.
  void open(const char* part) {
    zip_fileinfo about = {};
    about.tmz_date.tm_mday = 1;
    check(zipOpenNewFileInZip(archive_, part, &about, nullptr, 0, nullptr, 0, nullptr, Z_DEFLATED,
                              Z_DEFAULT_COMPRESSION) == ZIP_OK);
  }

  void write(std::string_view bytes) { check(zipWriteInFileInZip(archive_, bytes.data(), bytes.size()) == ZIP_OK); }

  std::string finish() {
    check(zipClose(std::exchange(archive_, nullptr), nullptr) == ZIP_OK);
    return std::move(bytes_);
  }

 private:
  static void check(bool ok) {
    if (!ok) fail("the rows are too large for a workbook; name a .csv or .jsonl output");
  }

  std::string bytes_;
  size_t position_ = 0;
  zipFile archive_ = nullptr;
};

}  // namespace ix
