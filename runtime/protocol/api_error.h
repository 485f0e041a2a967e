// A failure as the APIs' clients see it: an HTTP status and a JSON body.
#pragma once

#include <string>

#include "runtime/session/request_error.h"
#include "runtime/text/json.h"

namespace ix {

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

struct ApiError : Error {
  ApiError(int http_status, const std::string& message, std::string error_code = {}, std::string field = {})
      : Error(message), status(http_status), code(std::move(error_code)), param(std::move(field)) {}

  explicit ApiError(const RequestError& error) : ApiError(400, error.what(), {}, error.param) {
    using Kind = RequestError::Kind;
    if (error.kind == Kind::PromptTooLong) code = "context_length_exceeded";
    if (error.kind == Kind::OutOfMemory) status = 503;
    if (error.kind == Kind::Engine) status = 500;
    // Not a 5xx: clients would repeat the request unasked, and the log would quote the answer.
    if (error.kind == Kind::SchemaViolation) {
      status = 422;
      code = "schema_violation";
    }
  }

  int status;
  std::string code, param;

  // One shape serves the clients of OpenAI, which read `error`, and those of Anthropic, which read `type` too.
  [[nodiscard]] Json body() const {
    return {{"type", "error"},
            {"error",
             {{"message", what()}, {"type", type()}, {"param", text_or_null(param)}, {"code", text_or_null(code)}}}};
  }

 private:
  [[nodiscard]] const char* type() const {
    if (status == 401) return "authentication_error";
    if (status == 403) return "permission_error";
    if (status == 404) return "not_found_error";
    if (status == 413) return "request_too_large";
    if (status == 429) return "rate_limit_error";
    return status >= 500 ? "api_error" : "invalid_request_error";
  }
};

}  // namespace ix
