// Reads a chat's messages: with libedit's editing and history on a terminal, else line by line.
#pragma once

#include <histedit.h>

#include <algorithm>
#include <clocale>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/cli/terminal/screen.h"
#include "runtime/platform/signals.h"

namespace ix {

class LineEditor {
 public:
  LineEditor() {
    make_input_blocking();
    if (!input_is_terminal() || !is_terminal(display_)) return;
    // Models read UTF-8, whatever the user's locale says; in a container it often says nothing.
    if (!std::setlocale(LC_CTYPE, "C.UTF-8")) std::setlocale(LC_CTYPE, "");
    editor_.reset(el_init("inference-x", stdin, display_, stderr));
    history_.reset(history_init());
    call_history(H_SETSIZE, kHistorySize);
    call_history(H_SETUNIQUE, 1);
    configure(editor_.get());
    set_bracketed_paste(true);
  }
  LineEditor(const LineEditor&) = delete;
  ~LineEditor() {
    if (editor_) set_bracketed_paste(false);
  }

  // Nothing at the end of the input. A line that ends in a backslash goes on in the next.
  std::optional<std::string> read_message() {
    std::string message;
    for (;;) {
      prompt_ = message.empty() ? "> " : ". ";
      const std::optional<std::string> line = editor_ ? edit_line() : read_plain_line();
      if (std::exchange(abandoned_, false)) {
        message.clear();
      } else if (line && line->ends_with('\\')) {
        message += line->substr(0, line->size() - 1) + "\n";
      } else if (!line && message.empty()) {
        return std::nullopt;
      } else {
        message += line.value_or("");
        if (editor_ && !message.empty()) call_history(H_ENTER, message.c_str());
        return with_pastes(std::move(message));
      }
    }
  }

 private:
  static constexpr int kHistorySize = 1000;

  struct Paste {
    std::string label, text;
  };

  static LineEditor& owner(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *static_cast<LineEditor*>(self);
  }

  void configure(EditLine* editor) {
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);  // follows resizing and Ctrl-Z
    el_set(editor, EL_HIST, history, history_.get());
    el_set(editor, EL_PROMPT, +[](EditLine* e) { return owner(e).prompt_; });
    el_wset(editor, EL_ADDFN, L"paste", L"Insert pasted text", +[](EditLine* e, wint_t) { return owner(e).paste(); });
    el_wset(editor, EL_ADDFN, L"abandon", L"Drop the message", +[](EditLine* e, wint_t) { return owner(e).abandon(); });
    // At the prompt Ctrl-C is a key: as a signal it is lost if it comes between two reads.
    el_set(editor, EL_SETTY, "-d", "intr=", "-intr", nullptr);  // now, and after Ctrl-Z
    // What is typed during an answer stays out of it, and waits for the next prompt.
    el_set(editor, EL_SETTY, "-x", "-echo", "-icanon", nullptr);
    // clang-format off
    for (const auto& [keys, action] : {
             std::pair{"\\e[200~", "paste"}, {"^C", "abandon"}, {"^R", "em-inc-search-prev"}, {"^W", "ed-delete-prev-word"},
             {"\\e[3~", "ed-delete-next-char"}, {"\\e[1~", "ed-move-to-beg"}, {"\\e[4~", "ed-move-to-end"},
             {"\\e[1;5C", "em-next-word"}, {"\\e[1;5D", "ed-prev-word"}})
      el_set(editor, EL_BIND, keys, action, nullptr);
    // clang-format on
  }

  template <class Argument>
  void call_history(int operation, Argument argument) {
    HistEvent event;
    history(history_.get(), &event, operation, argument);
  }

  // The terminal then puts pasted text between two marks, so that its newlines are not taken for Enter.
  void set_bracketed_paste(bool on) const {
    if (understands_escapes(display_)) std::fputs(on ? "\x1B[?2004h" : "\x1B[?2004l", display_);
    std::fflush(display_);
  }

  std::optional<std::string> edit_line() {
    el_set(editor_.get(), EL_PREP_TERM, 1);  // before the prompt shows, or the first keys meet the wrong mode
    set_bracketed_paste(true);               // a shell turns it off during Ctrl-Z
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    abandoned_ |= InterruptScope::take();
    if (line == nullptr) {
      std::fputs("\n", display_);
      return std::nullopt;
    }
    const std::string_view text = line;
    return std::string(text.substr(0, text.size() - (text.ends_with('\n') ? 1 : 0)));
  }

  std::optional<std::string> read_plain_line() {
    std::string line;
    int byte = std::getchar();
    for (; byte != EOF && byte != '\n'; byte = std::getchar()) line += static_cast<char>(byte);
    InterruptScope::throw_if_interrupted();
    if (byte == EOF && line.empty()) return std::nullopt;
    line = std::string(without_byte_order_mark(line));
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

  unsigned char abandon() {
    abandoned_ = true;
    el_push(editor_.get(), "\x05\n");  // Ctrl-E, Enter: libedit then leaves the cursor below the text
    return CC_NORM;
  }

  static std::string read_paste() {
    constexpr std::string_view kEndMark = "\x1B[201~";
    std::string text;
    char previous = 0;
    while (const std::optional<char> byte = read_input_byte(std::chrono::seconds(2))) {
      const bool ends_crlf = *byte == '\n' && previous == '\r';
      if (*byte != '\0' && !ends_crlf) text += *byte == '\r' ? '\n' : *byte;
      previous = *byte;
      if (text.ends_with(kEndMark)) return text.erase(text.size() - kEndMark.size());
    }
    return text;
  }

  // libedit cannot draw more than a screenful, so a long paste shows as a label.
  unsigned char paste() {
    constexpr size_t kMaxLines = 8, kMaxBytes = 600;
    std::string text = replace_invalid_bytes(read_paste());
    const size_t lines = 1 + std::ranges::count(without_trailing_blanks(text), '\n');
    if (lines > kMaxLines || text.size() > kMaxBytes) {
      const std::string size = lines > 1 ? fmt::format("{} lines", lines) : fmt::format("{} bytes", text.size());
      pastes_.push_back({fmt::format("[paste {}: {}]", pastes_.size() + 1, size), std::move(text)});
      text = pastes_.back().label;
    }
    el_insertstr(editor_.get(), text.c_str());
    return CC_REFRESH;
  }

  // Replaces the labels of long pastes by their texts.
  [[nodiscard]] std::string with_pastes(std::string message) const {
    constexpr std::string_view kLabelStart = "[paste ";
    for (size_t at = message.find(kLabelStart); at != std::string::npos; at = message.find(kLabelStart, at)) {
      const auto found = std::ranges::find_if(
          pastes_, [&](const Paste& paste) { return std::string_view(message).substr(at).starts_with(paste.label); });
      if (found != pastes_.end()) message.replace(at, found->label.size(), found->text);
      at += found != pastes_.end() ? found->text.size() : 1;
    }
    return message;
  }

  std::FILE* display_ = is_terminal(stdout) ? stdout : stderr;
  std::unique_ptr<History, decltype(&history_end)> history_{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  std::vector<Paste> pastes_;  // kept, since history recalls their labels
  const char* prompt_ = "";
  bool abandoned_ = false;
};

}  // namespace ix
