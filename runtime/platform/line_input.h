// Editing a line on a terminal, with history: libedit in posix/, and the console's own editor in windows/.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <string>

namespace ix {

struct EditedLine {
  enum class Ending { Entered, Abandoned, EndOfInput };  // by Enter, Ctrl-C and Ctrl-D

  Ending ending = Ending::Entered;
  std::string text;  // pasted text may bring newlines
};

struct Completion {
  std::string added;    // at the cursor
  std::string choices;  // shown below the line
};

class LineInput {
 public:
  // Is given what was pasted, and returns what to show in its place. An editor that can show any amount never calls it.
  using OnPaste = std::function<std::string(std::string)>;
  // Is given the line up to the cursor. The console of Windows never calls it.
  using OnTab = std::function<Completion(const std::string&)>;

  // Standard input and `display` must be a terminal. Use it within an InterruptScope.
  static std::unique_ptr<LineInput> open(std::FILE* display, OnPaste on_paste, OnTab on_tab);

  virtual ~LineInput() = default;
  virtual EditedLine edit(const char* prompt) = 0;
  virtual void remember(const std::string& message) = 0;
};

}  // namespace ix
