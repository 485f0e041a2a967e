// A failure as clients see it.
#pragma once

#include <string>

#include "runtime/text/json.h"

namespace ix {

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Any other Error that a request causes is a 400.
struct ApiError : Error {
  ApiError(int http_status, const std::string& message, std::string error_code = {}, std::string field = {})
      : Error(message), status(http_status), code(std::move(error_code)), param(std::move(field)) {}

  int status;
  std::string code, param;

  // One shape serves the clients of OpenAI, which read `error`, and those of Anthropic, which read `type` too.
  [[nodiscard]] Json body() const {
    const char* type = status == 401   ? "authentication_error"
                       : status == 403 ? "permission_error"
                       : status == 404 ? "not_found_error"
                       : status == 413 ? "request_too_large"
                       : status == 429 ? "rate_limit_error"
                       : status >= 500 ? "api_error"
                                       : "invalid_request_error";
    return {
        {"type", "error"},
        {"error", {{"message", what()}, {"type", type}, {"param", text_or_null(param)}, {"code", text_or_null(code)}}}};
  }
};

}  // namespace ix
