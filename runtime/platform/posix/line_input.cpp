// Line editing by libedit.
#include "runtime/platform/line_input.h"

#include <histedit.h>

#include <clocale>
#include <optional>
#include <utility>

#include "runtime/platform/signals.h"
#include "runtime/platform/standard_streams.h"

namespace ix {
namespace {

// Unbuffered, so that it takes no input that libedit should get. Returns nothing if no byte comes in time.
std::optional<char> read_input_byte(std::chrono::milliseconds timeout) {
  char byte = 0;
  if (!os::wait_for_input(timeout) || os::read(os::kStandardInput, &byte, 1) != 1) return std::nullopt;
  return byte;
}

std::string read_paste() {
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

class Libedit : public LineInput {
 public:
  Libedit(std::FILE* display, OnPaste on_paste, OnTab on_tab)
      : display_(display), on_paste_(std::move(on_paste)), on_tab_(std::move(on_tab)) {
    // Models read UTF-8, whatever the user's locale says; in a container it often says nothing. macOS has the second.
    if (!std::setlocale(LC_CTYPE, "C.UTF-8") && !std::setlocale(LC_CTYPE, "UTF-8")) std::setlocale(LC_CTYPE, "");
    editor_.reset(el_init("inference-x", stdin, display_, stderr));
    call_history(H_SETSIZE, kHistorySize);
    call_history(H_SETUNIQUE, 1);
    configure(editor_.get());
    set_bracketed_paste(true);
  }
  Libedit(const Libedit&) = delete;
  ~Libedit() override { set_bracketed_paste(false); }

  EditedLine edit(const char* prompt) override {
    using enum EditedLine::Ending;
    prompt_ = prompt;
    el_set(editor_.get(), EL_PREP_TERM, 1);  // before the prompt shows, or the first keys meet the wrong mode
    set_bracketed_paste(true);               // a shell turns it off during Ctrl-Z
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    if (line == nullptr) std::fputs("\n", display_);
    abandoned_ |= InterruptScope::take();
    if (std::exchange(abandoned_, false)) return {Abandoned, ""};
    if (line == nullptr) return {EndOfInput, ""};
    const std::string_view text = line;
    return {Entered, std::string(text.substr(0, text.size() - (text.ends_with('\n') ? 1 : 0)))};
  }

  void remember(const std::string& message) override { call_history(H_ENTER, message.c_str()); }

 private:
  static constexpr int kHistorySize = 1000;

  static Libedit& owner(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *static_cast<Libedit*>(self);
  }

  void configure(EditLine* editor) {
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);  // follows resizing and Ctrl-Z
    el_set(editor, EL_HIST, history, history_.get());
    el_set(editor, EL_PROMPT, +[](EditLine* e) { return owner(e).prompt_; });
    el_wset(editor, EL_ADDFN, L"paste", L"Insert pasted text", +[](EditLine* e, wint_t) { return owner(e).paste(); });
    el_wset(editor, EL_ADDFN, L"abandon", L"Drop the message", +[](EditLine* e, wint_t) { return owner(e).abandon(); });
    el_wset(
        editor, EL_ADDFN, L"complete", L"Complete a word", +[](EditLine* e, wint_t) { return owner(e).complete(); });
    // At the prompt Ctrl-C is a key: as a signal it is lost if it comes between two reads.
    el_set(editor, EL_SETTY, "-d", "intr=", "-intr", nullptr);  // now, and after Ctrl-Z
    // What is typed during an answer stays out of it, and waits for the next prompt.
    el_set(editor, EL_SETTY, "-x", "-echo", "-icanon", nullptr);
    // clang-format off
    for (const auto& [keys, action] : {
             std::pair{"\\e[200~", "paste"}, {"^C", "abandon"}, {"^R", "em-inc-search-prev"}, {"^W", "ed-delete-prev-word"},
             {"\\e[3~", "ed-delete-next-char"}, {"\\e[1~", "ed-move-to-beg"}, {"\\e[4~", "ed-move-to-end"},
             {"\\e[1;5C", "em-next-word"}, {"\\e[1;5D", "ed-prev-word"}, {"^I", "complete"}})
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

  unsigned char abandon() {
    abandoned_ = true;
    el_push(editor_.get(), "\x05\n");  // Ctrl-E, Enter: libedit then leaves the cursor below the text
    return CC_NORM;
  }

  // libedit cannot draw more than a screenful.
  unsigned char paste() {
    el_insertstr(editor_.get(), on_paste_(read_paste()).c_str());
    return CC_REFRESH;
  }

  unsigned char complete() {
    const LineInfo* line = el_line(editor_.get());
    const Completion completion = on_tab_(std::string(line->buffer, line->cursor));
    if (!completion.added.empty()) el_insertstr(editor_.get(), completion.added.c_str());
    if (completion.choices.empty()) return completion.added.empty() ? CC_ERROR : CC_REFRESH;
    std::fputs(("\n" + completion.choices + "\n").c_str(), display_);
    return CC_REDISPLAY;
  }

  std::FILE* display_;
  OnPaste on_paste_;
  OnTab on_tab_;
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  const char* prompt_ = "";
  bool abandoned_ = false;
};

}  // namespace

std::unique_ptr<LineInput> LineInput::open(std::FILE* display, OnPaste on_paste, OnTab on_tab) {
  return std::make_unique<Libedit>(display, std::move(on_paste), std::move(on_tab));
}

}  // namespace ix
