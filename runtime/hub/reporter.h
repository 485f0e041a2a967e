// How downloads and conversions tell the user what they are doing.
#pragma once

#include <cstdint>
#include <string_view>

namespace ix {

class Reporter {
 public:
  virtual ~Reporter() = default;

  // `done` and `total` are bytes. A task ends when they are equal.
  virtual void progress(std::string_view task, uint64_t done, uint64_t total) = 0;
  // For a task that has no bytes to count. It ends at 1.
  virtual void advance(std::string_view task, double share) = 0;
  virtual void note(std::string_view line) = 0;
};

}  // namespace ix
