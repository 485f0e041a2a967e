// One row in the engine, and what came of it.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "runtime/text/json.h"

namespace ix {

struct Outcome {
  enum class Status { Ok, Empty, CutShort, Failed };
  static constexpr const char* kNames[] = {"ok", "empty", "cut short", "error"};

  Status status = Status::Ok;
  std::string text = {};  // the answer, or why there is none
  std::string reasoning = {};
  double probability = 0;  // of a label
  Json reply = {};         // to an OpenAI request
  Json vector = {};        // an embedding model's answer
};

class RowWork {
 public:
  virtual ~RowWork() = default;
  // Empty until the row is done. Throws Error, which is the row's fault unless RequestError::is_engine_fault().
  virtual std::optional<Outcome> poll(std::chrono::milliseconds timeout) = 0;
};

}  // namespace ix
