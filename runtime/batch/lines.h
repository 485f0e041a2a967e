// The numbered lines of a batch's input, which may end in LF, CRLF or CR.
#pragma once

#include <deque>
#include <optional>

#include "core/strings.h"
#include "runtime/platform/text_file.h"

namespace ix {

inline constexpr size_t kMaxRowBytes = 16 << 20;

struct Line {
  int64_t number = 0;
  std::string text;

  [[nodiscard]] bool is_blank() const { return text.find_first_not_of(" \t") == std::string::npos; }
};

[[noreturn]] inline void refuse_encoding(const std::string& path, int64_t line, const std::string& encoding) {
  fail("line {} of {} is not {} text; name the file's encoding with --encoding, such as windows-1252 or UTF-16", line,
       path, encoding);
}

class Lines {
 public:
  Lines(const std::string& path, const std::string& encoding)
      : path_(path), encoding_(encoding), file_(path, encoding) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has_byte_order_mark() const { return has_byte_order_mark_; }

  void rewind() {
    file_.rewind();
    ready_.clear();
    current_ = {1, ""};
    after_return_ = false;
    has_ended_ = false;
  }

  std::optional<Line> next() {
    while (ready_.empty() && !has_ended_) read_more();
    if (ready_.empty()) return std::nullopt;
    Line line = std::move(ready_.front());
    ready_.pop_front();
    return line;
  }

  std::optional<Line> next_with_text() {
    std::optional<Line> line = next();
    while (line && line->is_blank()) line = next();
    return line;
  }

  void put_back(Line line) { ready_.push_front(std::move(line)); }

 private:
  void read_more() {
    std::string text;
    const TextFile::State state = file_.read(text);
    for (const char byte : text) {
      // NULs in the first line, or at a line's start, mean UTF-16. After text, they pad a fixed-width export.
      if (byte == '\0' && (current_.number == 1 || current_.text.empty())) refuse();
      if (byte == '\0') continue;
      const bool completes_crlf = std::exchange(after_return_, byte == '\r') && byte == '\n';
      if (byte != '\n' && byte != '\r') {
        current_.text += byte;
      } else if (!completes_crlf) {
        end_line();
      }
    }
    if (state == TextFile::State::Undecodable) refuse();
    if (current_.text.size() > kMaxRowBytes)
      fail("line {} of {} is longer than {} MiB; shorten or remove it", current_.number, path_, kMaxRowBytes >> 20);
    has_ended_ = state == TextFile::State::Ended;
    if (has_ended_ && !current_.text.empty()) end_line();
  }

  // Concatenated files have byte order marks further down too.
  void end_line() {
    size_t start = 0;
    while (std::string_view(current_.text).substr(start).starts_with(kByteOrderMark)) start += kByteOrderMark.size();
    has_byte_order_mark_ |= start > 0 && current_.number == 1;
    current_.text.erase(0, start);
    ready_.push_back(std::exchange(current_, {current_.number + 1, ""}));
  }

  [[noreturn]] void refuse() const { refuse_encoding(path_, current_.number, encoding_); }

  std::string path_, encoding_;
  TextFile file_;
  std::deque<Line> ready_;
  Line current_ = {1, ""};
  bool after_return_ = false, has_ended_ = false, has_byte_order_mark_ = false;
};

}  // namespace ix
