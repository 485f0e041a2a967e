// Validates a finished output against its JSON Schema, which constrained decoding may enforce only in part.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/json.h"

#ifdef __EMSCRIPTEN__
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"
#endif

namespace ix {

// Copies share one compiled schema, and several threads may use it at once.
class SchemaValidator {
 public:
  // Throws Error if the schema cannot be used. The message holds only the cause, for the caller to put in context.
  explicit SchemaValidator(const Json& schema);

  // One line that says which keyword `answer` violates, and where; nullopt if it is valid.
  [[nodiscard]] std::optional<std::string> find_violation(std::string_view answer) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

#ifdef __EMSCRIPTEN__
// The WebAssembly package has no room for a validator, so it takes only schemas that their grammar enforces in full.
inline SchemaValidator::SchemaValidator(const Json& schema) { schema_to_gbnf(schema, true); }

inline std::optional<std::string> SchemaValidator::find_violation(std::string_view answer) const try {
  parse_json(std::string(answer));
  return {};
} catch (const Error& error) {
  return error.what();
}
#endif

}  // namespace ix
