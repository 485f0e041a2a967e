// Shows the Markdown on standard input as the chat would. NUL bytes cut it into the pieces in which it arrives.
#include <iostream>

#include "runtime/cli/terminal/markdown_stream.h"

int main() {
  ix::MarkdownStream stream(ix::os::terminal_size(ix::os::kStandardOutput));
  for (std::string piece; std::getline(std::cin, piece, '\0');) std::cout << stream.add(piece);
  std::cout << stream.finish();
}
