// Line editing by the console itself, which has arrows, Home, End, input methods and a history of its own.
#include "runtime/platform/line_input.h"

#include <algorithm>
#include <thread>

#include "runtime/platform/signals.h"
#include "runtime/platform/windows/win32.h"

namespace ix {
namespace {

class ConsoleEditor : public LineInput {
 public:
  explicit ConsoleEditor(std::FILE* display) : display_(display) {
    DWORD mode = 0;
    GetConsoleMode(input_, &mode);
    SetConsoleMode(input_, (mode | ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT) &
                               ~ENABLE_VIRTUAL_TERMINAL_INPUT);
  }

  // A paste arrives as keys. So if more keys are waiting when a line ends, that was not the user's Enter.
  EditedLine edit(const char* prompt) override {
    EditedLine message = edit_one_line(prompt);
    while (message.ending == EditedLine::Ending::Entered && has_waiting_keys()) {
      const EditedLine next = edit_one_line(". ");
      if (next.ending == EditedLine::Ending::Abandoned) return next;
      if (next.ending == EditedLine::Ending::EndOfInput) break;
      message.text += "\n" + next.text;
    }
    return message;
  }

  void remember(const std::string& /*message*/) override {}  // the console has done so

 private:
  static constexpr wchar_t kCtrlD = 4, kCtrlZ = 26;

  EditedLine edit_one_line(const char* prompt) {
    using enum EditedLine::Ending;
    show(prompt);
    CONSOLE_READCONSOLE_CONTROL control = {sizeof control, 0, 1U << kCtrlD, 0};
    while (true) {
      DWORD got = 0;
      if (ReadConsoleW(input_, buffer_.data(), os::kMaxConsoleLine, &got, &control) == FALSE || got == 0) {
        show("\n");
        return {takes_interrupt() ? Abandoned : EndOfInput, ""};
      }
      std::wstring_view line(buffer_.data(), got);
      if (line[0] == kCtrlD || line[0] == kCtrlZ) {
        if (!line.ends_with(L'\n')) show("\n");
        return {EndOfInput, ""};
      }
      if (const size_t stop = line.find(kCtrlD); stop != std::wstring_view::npos) {
        control.nInitialChars = static_cast<ULONG>(stop);  // it ends only an empty line, so editing goes on
        continue;
      }
      while (line.ends_with(L'\n') || line.ends_with(L'\r')) line.remove_suffix(1);
      if (InterruptScope::take()) return {Abandoned, ""};  // Wine's console goes on reading after Ctrl-C
      return {Entered, os::to_utf8(line)};
    }
  }

  // Ctrl-C's handler runs on another thread, perhaps after the read has ended. It must not stop the next answer.
  static bool takes_interrupt() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (!InterruptScope::is_pending() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return InterruptScope::take();
  }

  // A terminal sends a long paste in pieces.
  [[nodiscard]] bool has_waiting_keys() const {
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    INPUT_RECORD events[64];
    DWORD count = 0;
    PeekConsoleInputW(input_, events, std::size(events), &count);
    return std::any_of(events, events + count, [](const INPUT_RECORD& event) {
      const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
      return event.EventType == KEY_EVENT && key.bKeyDown != FALSE && key.uChar.UnicodeChar != 0;
    });
  }

  void show(const char* text) const {
    std::fputs(text, display_);
    std::fflush(display_);
  }

  std::FILE* display_;
  HANDLE input_ = os::handle_of(os::kStandardInput);
  std::wstring buffer_ = std::wstring(os::kMaxConsoleLine, L'\0');
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): libedit's keeps it
std::unique_ptr<LineInput> LineInput::open(std::FILE* display, OnPaste /*on_paste*/, OnTab /*on_tab*/) {
  return std::make_unique<ConsoleEditor>(display);
}

}  // namespace ix
