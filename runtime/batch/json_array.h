// The elements of a file that is one JSON array, one at a time, however large the file is and however it is indented.
#pragma once

#include "runtime/batch/lines.h"

namespace ix {

class JsonArray {
 public:
  JsonArray(const std::string& path, const std::string& encoding)
      : path_(path), encoding_(encoding), file_(path, encoding) {}

  // False if the file starts with anything else.
  bool rewind() {
    file_.rewind();
    chunk_.clear();
    used_ = 0;
    line_ = 1;
    elements_ = 0;
    has_ended_ = false;
    if (peek() && std::string_view(chunk_).starts_with(kByteOrderMark)) used_ = kByteOrderMark.size();
    skip_blanks();
    return take() == '[';
  }

  // It is only cut out here. One that is not JSON is then the fault of its row alone.
  std::optional<Line> next() {
    skip_blanks();
    if (has_ended_) {
      if (peek()) fail("line {} of {} goes on after the end of its array; keep one array", line_, path_);
      return std::nullopt;
    }
    Line element = {line_, ""};
    ++elements_;
    int64_t depth = 0;
    for (char byte = take_more(element); depth > 0 || (byte != ',' && byte != ']'); byte = take_more(element)) {
      element.text += byte;
      if (byte == '"') take_string(element);
      if (byte == '[' || byte == '{') ++depth;
      if (byte == ']' || byte == '}') --depth;
    }
    has_ended_ = chunk_[used_ - 1] == ']';
    return has_ended_ && element.text.empty() ? next() : std::optional(std::move(element));
  }

 private:
  std::optional<char> peek() {
    while (used_ == chunk_.size()) {
      chunk_.clear();
      used_ = 0;
      const TextFile::State state = file_.read(chunk_);
      if (state == TextFile::State::Undecodable)
        refuse_encoding(path_, line_ + std::ranges::count(chunk_, '\n'), encoding_);
      if (state == TextFile::State::Ended && chunk_.empty()) return std::nullopt;
    }
    return chunk_[used_];
  }

  std::optional<char> take() {
    const std::optional<char> byte = peek();
    if (byte) ++used_;
    if (byte == '\n') ++line_;
    return byte;
  }

  char take_more(const Line& element) {
    const std::optional<char> byte = take();
    if (!byte)
      fail("{} ends within its array, in element {} at line {}; check its brackets and quotes", path_, elements_,
           element.number);
    if (element.text.size() > kMaxRowBytes)
      fail("element {} at line {} of {} is longer than {} MiB; shorten or remove it", elements_, element.number, path_,
           kMaxRowBytes >> 20);
    return *byte;
  }

  // Up to its closing quote.
  void take_string(Line& element) {
    for (char byte = 0; byte != '"';) {
      byte = take_more(element);
      element.text += byte;
      if (byte == '\\') element.text += take_more(element);
    }
  }

  void skip_blanks() {
    while (kBlanks.find(peek().value_or('.')) != std::string_view::npos) take();
  }

  std::string path_, encoding_;
  TextFile file_;
  std::string chunk_;
  size_t used_ = 0;
  int64_t line_ = 1;
  int64_t elements_ = 0;  // that have been begun
  bool has_ended_ = false;
};

}  // namespace ix
