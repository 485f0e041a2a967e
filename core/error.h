// The errors that users see. A message is one line: the cause, a semicolon, then what to do about it.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>  // fmt::join, which most messages with a list use

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace ix {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The command line is wrong (exit status 2).
struct UsageError : Error {
  using Error::Error;
};

// The user pressed Ctrl-C (exit status 130).
struct Interrupted : Error {
  Interrupted() : Error("interrupted") {}
};

// An error's message without its advice, for a caller that has better advice or goes on anyway.
inline std::string_view cause_of(const std::exception& error) {
  const std::string_view message = error.what();
  return message.substr(0, message.find("; "));
}

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  std::string line = fmt::format(message, std::forward<Args>(args)...);
  std::erase(line, '\0');  // a name from a damaged file may hold one, and what() would end there
  throw Kind(line);
}

}  // namespace ix
