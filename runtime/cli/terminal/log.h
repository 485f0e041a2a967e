// Progress, notes, warnings and errors. They go to standard error, and to --log-file.
#pragma once

#include <fmt/format.h>

#include <ctime>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/platform/files.h"
#include "runtime/platform/standard_streams.h"

namespace ix {

class Log {
 public:
  static inline bool has_timestamps = false;  // --log-timestamps
  static inline bool has_colors = true;       // on a terminal; --color off clears it

  static void open_file(const std::string& path) {
    FileDescriptor file = open_log_file(path);
    const std::scoped_lock lock(mutex_);
    file_ = std::move(file);
  }

  static void close_file() {
    const std::scoped_lock lock(mutex_);
    file_.reset();
  }

  static void print(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    const std::string stamped = with_timestamps(text);
    os::write_standard_error(stamped);
    append_to_file(stamped);
  }

  // For what the caller has shown on standard error in a style of its own.
  static void record(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    append_to_file(with_timestamps(text));
  }

 private:
  static std::string with_timestamps(std::string_view text) {
    if (!has_timestamps) return std::string(text);
    const std::time_t now = std::time(nullptr);
    std::tm utc = {};
    char stamp[32] = {};
    std::strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ ", gmtime_r(&now, &utc));
    std::string stamped;
    for (const char byte : text) {
      if (starts_line_) stamped += stamp;
      stamped += byte;
      starts_line_ = byte == '\n';
    }
    return stamped;
  }

  // A full disk must not end the work, and may have room again later.
  static void append_to_file(std::string_view text) {
    if (!file_) return;
    const bool failed = !write_all(file_->get(), text);
    if (failed && !file_is_failing_)
      os::write_standard_error(fmt::format("warning: cannot write to --log-file: {}\n", std::strerror(errno)));
    file_is_failing_ = failed;
  }

  static inline std::mutex mutex_;
  static inline std::optional<FileDescriptor> file_;
  static inline bool starts_line_ = true, file_is_failing_ = false;
};

// Use this in place of fmt::print(stderr, ...), which throws if standard error is closed or full.
template <class... Args>
void print_message(fmt::format_string<Args...> format, Args&&... args) {
  Log::print(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ix
