// Keeps a process from writing over a file that it reads, under any name: through symbolic and hard links too.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>

#include "runtime/platform/files.h"

namespace ix {

struct OutputIsInput : UsageError {
  using UsageError::UsageError;
};

// Every file that is opened for reading counts as an input, so no list of shards, sidecars or templates can be
// incomplete. Whichever of the two uses comes second is refused.
class FileGuard {
 public:
  using Path = std::filesystem::path;

  static void start_watching() { before_reading = add_input; }
  // For a command that has all its inputs, and goes on to files that it both reads and writes.
  static void stop_watching() { before_reading = nullptr; }

  static void add_input(const Path& input) {
    const std::scoped_lock lock(mutex_);
    for (const Path& output : outputs_) refuse_if_same(input, output);
    refuse_if_same(input, kStandardOutputPath);  // as in `-f notes.txt >>notes.txt`
    inputs_.insert(input);
  }

  // Checks an output against the files that are known so far.
  static void check_output(const Path& output) {
    const std::scoped_lock lock(mutex_);
    for (const Path& input : inputs_) refuse_if_same(input, output);
    for (const Path& other : outputs_)
      if (is_same_regular_file(other, output))
        fail<OutputIsInput>("{} is named for two outputs; give each its own file", output.string());
  }

  // The same, and later inputs are checked against it too.
  static void add_output(const Path& output) {
    check_output(output);
    const std::scoped_lock lock(mutex_);
    outputs_.insert(output);
  }

 private:
  // Only regular files count: a terminal or /dev/null may well be both an input and an output.
  static bool is_same_regular_file(const Path& a, const Path& b) {
    const std::optional<os::FileStatus> first = status_of(a), second = status_of(b);
    return first && second && second->is_regular && is_same_file(*first, *second);
  }

  // Only on Linux do the streams' names lead to their files.
  static std::optional<os::FileStatus> status_of(const Path& path) {
    if (path == kStandardInputPath) return os::status(os::kStandardInput);
    return path == kStandardOutputPath ? os::status(os::kStandardOutput) : os::status(path);
  }

  static void refuse_if_same(const Path& input, const Path& output) {
    if (!is_same_regular_file(input, output)) return;
    fail<OutputIsInput>("{} is the input{}; write to another file", output.string(),
                        input == output ? "" : " " + input.string());
  }

  static inline std::mutex mutex_;
  static inline std::set<Path> inputs_, outputs_;
};

}  // namespace ix
