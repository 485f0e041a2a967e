// The numbered lines of a batch's input, whichever way they end.
#pragma once

#include <deque>
#include <optional>

#include "core/strings.h"
#include "runtime/platform/text_file.h"

namespace ix {

inline constexpr size_t kLongestRow = 16 << 20;

struct Line {
  int64_t number = 0;
  std::string text;

  [[nodiscard]] bool is_blank() const { return text.find_first_not_of(" \t") == std::string::npos; }
};

class Lines {
 public:
  Lines(const std::string& path, const std::string& encoding)
      : path_(path), encoding_(encoding), file_(path, encoding) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has_mark() const { return has_mark_; }

  void rewind() {
    file_.rewind();
    ready_.clear(), open_ = {1, ""}, after_return_ = has_ended_ = false;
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
      // UTF-16 has these from the start. After a text, they are the padding of a fixed-width export.
      if (byte == '\0' && (open_.number == 1 || open_.text.empty())) refuse();
      if (byte == '\0') continue;
      const bool completes_return = std::exchange(after_return_, byte == '\r') && byte == '\n';
      if (byte != '\n' && byte != '\r') {
        open_.text += byte;
      } else if (!completes_return) {
        end_line();
      }
    }
    if (state == TextFile::State::Undecodable) refuse();
    if (open_.text.size() > kLongestRow)
      fail("line {} of {} is longer than {} MiB; shorten or remove it", open_.number, path_, kLongestRow >> 20);
    has_ended_ = state == TextFile::State::Ended;
    if (has_ended_ && !open_.text.empty()) end_line();
  }

  // Files that were joined have marks further down too.
  void end_line() {
    size_t start = 0;
    while (std::string_view(open_.text).substr(start).starts_with(kByteOrderMark)) start += kByteOrderMark.size();
    has_mark_ |= start > 0 && open_.number == 1;
    open_.text.erase(0, start);
    ready_.push_back(std::exchange(open_, {open_.number + 1, ""}));
  }

  [[noreturn]] void refuse() const {
    fail("line {} of {} is not {} text; name the file's encoding with --encoding, such as windows-1252 or UTF-16",
         open_.number, path_, encoding_);
  }

  std::string path_, encoding_;
  TextFile file_;
  std::deque<Line> ready_;
  Line open_ = {1, ""};
  bool after_return_ = false, has_ended_ = false, has_mark_ = false;
};

}  // namespace ix
