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
  std::string thinking = {};
  double probability = 0;  // of a label
  Json reply = {};         // to an OpenAI request
  Json vector = {};        // an embedding model's answer
};

class RowWork {
 public:
  virtual ~RowWork() = default;
  // Nothing while it goes on. Throws ApiError with 500 if the fault is the engine's, and another Error if the row's.
  virtual std::optional<Outcome> poll(std::chrono::milliseconds patience) = 0;
};

}  // namespace ix
