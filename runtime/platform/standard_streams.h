// The standard streams: whether they are terminals, reading the input whole, and noticing lost output.
#pragma once

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

#include "runtime/platform/files.h"

namespace ix {

inline int descriptor_of(std::FILE* output) { return output == stdout ? os::kStandardOutput : os::kStandardError; }

// mpirun gives a program a terminal of its own making, and passes on what that gets, also to a file or a pipe.
inline bool is_output_relayed = false;

// Of stdout or stderr.
inline bool is_terminal(std::FILE* output) { return !is_output_relayed && os::is_terminal(descriptor_of(output)); }
inline bool understands_escapes(std::FILE* output) {
  return !is_output_relayed && os::is_terminal_with_escapes(descriptor_of(output));
}

inline bool input_is_terminal() { return os::is_terminal(os::kStandardInput); }

// Whether `path` is another name for standard input, as /dev/stdin is.
inline bool is_standard_input(const std::string& path) {
  if (path == kStandardInputPath) return true;
  const auto input = os::status(os::kStandardInput), named = os::status(path);
  return input && named && named->inode != 0 && is_same_file(*input, *named);
}

inline std::string read_standard_input() {
  os::make_input_blocking();
  return read_all(os::kStandardInput, "standard input");
}

// Throws std::system_error if any output was lost.
inline void flush_standard_output() {
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category());
  if (std::ferror(stdout) != 0) throw std::system_error(std::make_error_code(std::errc::io_error));
}

}  // namespace ix
