// Why a request was refused or failed. Each front turns the kind into its own terms, such as a status or an exit code.
#pragma once

#include <string>
#include <utility>

#include "core/error.h"

namespace ix {

// Any other Error that a request causes counts as Invalid.
struct RequestError : Error {
  enum class Kind { Invalid, PromptTooLong, SchemaViolation, OutOfMemory, Engine };

  RequestError(Kind error_kind, const std::string& message) : Error(message), kind(error_kind) {}
  RequestError(const std::string& message, std::string field) : Error(message), param(std::move(field)) {}

  Kind kind = Kind::Invalid;
  std::string param;  // the path of the request's field that is at fault, if there is one

  // If so, the same request may succeed later.
  [[nodiscard]] bool is_engine_fault() const { return kind == Kind::OutOfMemory || kind == Kind::Engine; }
};

}  // namespace ix
