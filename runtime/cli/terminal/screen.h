// What chat and one-answer mode show: answers on standard output; reasoning, progress and notes on standard error.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/cli/terminal/log.h"
#include "runtime/cli/terminal/markdown_stream.h"
#include "runtime/platform/standard_streams.h"
#include "runtime/text/utf8.h"

namespace ix {

// A model's text must not move the cursor or program the terminal, so control characters become their pictures (␛).
inline std::string printable(std::string_view text) {
  const std::string valid = replace_invalid_bytes(text);
  std::string shown;
  for (size_t at = 0; at < valid.size(); ++at) {
    const auto byte = static_cast<uint8_t>(valid[at]);
    if (byte == 0xC2 && static_cast<uint8_t>(valid[at + 1]) < 0xA0) {  // U+0080 to U+009F have no pictures
      shown += kReplacementCharacter;
      ++at;
    } else if ((byte >= ' ' && byte != 0x7F) || byte == '\n' || byte == '\t') {
      shown += valid[at];
    } else if (byte != '\r') {
      // In UTF-8: U+2400 + byte, or U+2421 for DEL.
      shown += {'\xE2', '\x90', static_cast<char>(byte == 0x7F ? 0xA1 : 0x80 + byte)};
    }
  }
  return shown;
}

class Screen {
 public:
  // Answers are Markdown from now on. A pipe still gets them as they are.
  void render_markdown() { renders_markdown_ = understands_escapes(stdout) && wants_color(); }

  void show_reasoning(std::string_view text) {
    if (!in_reasoning_ && !dims_) note("[thinking]");
    in_reasoning_ = true;
    write(errors_, text, true);
  }

  void show_answer(std::string_view text) {
    end_reasoning();
    if (!renders_markdown_) return write(output_, text, false);
    erase_progress();
    if (!markdown_) markdown_.emplace(os::terminal_size(os::kStandardOutput));
    write_output(markdown_->add(printable(text)));
  }

  void end_reply() {
    end_reasoning();
    end_markdown();
    end_line(output_);
    erase_progress();
  }

  // A status line, which is erased when anything else is shown.
  void progress(std::string_view line) {
    if (!can_erase_) return;
    write(errors_, line, true);
    has_progress_ = true;
  }

  void note(std::string_view line) { write_and_log(std::string(line) + "\n", true); }
  void error(std::string_view line) { write_and_log(fmt::format("error: {}\n", line), false); }

  // For a piece of the conversation, which stays out of the log.
  void quote(std::string_view text) { write(errors_, std::string(text) + "\n", true); }

  // An earlier answer looks as it did then, but stays out of a pipe.
  void quote_answer(std::string_view text) {
    if (!renders_markdown_) return quote(text);
    show_answer(text);
    end_reply();
  }

 private:
  struct Stream {
    std::FILE* file;
    bool on_terminal = is_terminal(file);
    bool within_line = false;
  };

  static bool wants_color() {
    const char* no_color = std::getenv("NO_COLOR");
    return Log::has_colors && (no_color == nullptr || *no_color == '\0');
  }

  void write_and_log(std::string_view line, bool faint) {
    write(errors_, line, faint);
    Log::record(line);
  }

  static void write_output(std::string_view bytes) {
    if (!os::write_standard_output(bytes)) throw std::system_error(errno, std::generic_category());
  }

  // Anything else that is written would move the cursor from where the stream has left it.
  void end_markdown() {
    if (markdown_) write_output(markdown_->finish());
    markdown_.reset();
  }

  void write(Stream& stream, std::string_view text, bool faint) {
    end_markdown();
    erase_progress();
    const std::string shown = stream.on_terminal ? printable(text) : std::string(text);
    const std::string styled = faint && dims_ ? "\x1B[2m" + shown + "\x1B[0m" : shown;
    if (stream.file == stderr) {
      os::write_standard_error(styled);
    } else {
      write_output(styled);
    }
    stream.within_line = !text.ends_with('\n');
  }

  void end_line(Stream& stream) {
    if (stream.within_line) write(stream, "\n", false);
  }

  void end_reasoning() {
    if (!std::exchange(in_reasoning_, false)) return;
    end_line(errors_);
    note(dims_ ? "" : "[end of thinking]");
  }

  void erase_progress() {
    if (std::exchange(has_progress_, false)) os::write_standard_error("\r\x1B[K");
  }

  Stream output_{stdout}, errors_{stderr};
  const bool can_erase_ = understands_escapes(stderr);
  const bool dims_ = can_erase_ && wants_color();
  std::optional<MarkdownStream> markdown_;  // of the answer that is being shown
  bool renders_markdown_ = false, in_reasoning_ = false, has_progress_ = false;
};

}  // namespace ix
