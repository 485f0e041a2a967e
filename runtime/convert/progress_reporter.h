// How downloads, conversions and calibrations report their progress to the user.
#pragma once

#include <cstdint>
#include <string_view>

namespace ix {

class ProgressReporter {
 public:
  virtual ~ProgressReporter() = default;

  // `done` and `total` are bytes. A task ends when they are equal.
  virtual void progress(std::string_view task, uint64_t done, uint64_t total) = 0;
  // For a task that has no bytes to count. It ends when `fraction` is 1.
  virtual void progress_fraction(std::string_view task, double fraction) = 0;
  virtual void note(std::string_view line) = 0;
};

}  // namespace ix
