// Reads a text file of any encoding as UTF-8, a chunk at a time, through iconv.
#pragma once

#include <iconv.h>

#include <memory>

#include "runtime/platform/files.h"

namespace ix {

class TextDecoder {
 public:
  explicit TextDecoder(const std::string& encoding) {
    iconv_t opened = iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<intptr_t>(opened) == -1)
      fail<UsageError>("there is no encoding '{}'; give one such as windows-1252 or UTF-16", encoding);
    converter_.reset(opened);
  }

  void reset() { iconv(converter_.get(), nullptr, nullptr, nullptr, nullptr); }

  // Moves what it can from `raw` to the end of `text`, and leaves a character that is cut short. False if it stopped at
  // bytes that are not of this encoding.
  bool decode(std::string& raw, std::string& text) {
    std::string decoded(4 * raw.size(), '\0');
    char *in = raw.data(), *out = decoded.data();
    size_t in_left = raw.size(), out_left = decoded.size();
    const bool failed = iconv(converter_.get(), &in, &in_left, &out, &out_left) == size_t(-1) && errno != EINVAL;
    text.append(decoded.data(), out);
    raw.erase(0, raw.size() - in_left);
    return !failed;
  }

  // Call it at the end of the input. Encodings with combining marks, such as windows-1258, hold the last letter back.
  void finish(std::string& text) {
    char held[16];
    char* out = held;
    size_t out_left = sizeof held;
    iconv(converter_.get(), nullptr, nullptr, &out, &out_left);
    text.append(held, out);
  }

 private:
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_{nullptr, iconv_close};
};

class TextFile {
 public:
  TextFile(const std::string& path, const std::string& encoding)
      : path_(path),
        file_(open_for_reading(path, os::OpenFor::ReadingAtOnce)),
        first_seen_(stamp()),
        decoder_(encoding) {}

  void rewind() {
    offset_ = 0;
    raw_.clear();
    decoder_.reset();
  }

  enum class State { More, Ended, Undecodable };

  // Appends the next chunk, as far as it can be decoded.
  State read(std::string& text) {
    const size_t kept = raw_.size();
    raw_.resize(kept + kChunkBytes);
    const ptrdiff_t got = os::read_at(file_.get(), &raw_[kept], kChunkBytes, offset_);
    if (got < 0) fail("cannot read {}: {}; check the file", path_, std::strerror(errno));
    if (stamp() != first_seen_)
      fail("{} was changed while it was being read; run on a copy that stays as it is", path_);
    raw_.resize(kept + got);
    offset_ += got;
    if (got > 0) return decoder_.decode(raw_, text) ? State::More : State::Undecodable;
    decoder_.finish(text);
    return kept == 0 ? State::Ended : State::Undecodable;
  }

 private:
  static constexpr size_t kChunkBytes = 1 << 16;

  [[nodiscard]] std::string stamp() const {
    const std::optional<os::FileStatus> status = os::status(file_.get());
    if (!status || !status->is_regular)
      fail("{} is not a regular file, and must be read more than once; save it as one", path_);
    return stamp_of(*status);
  }

  std::string path_;
  FileDescriptor file_;
  std::string first_seen_;
  TextDecoder decoder_;
  std::string raw_;  // the start of a character that the last chunk cut
  uint64_t offset_ = 0;
};

}  // namespace ix
