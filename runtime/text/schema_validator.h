// Checks a finished answer against its JSON schema, which a grammar may enforce only in part.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/json.h"

#ifdef __EMSCRIPTEN__
#include "runtime/text/grammar/schema.h"
#endif

namespace ix {

// Copies share one compiled schema, and several threads may use it at once.
class SchemaValidator {
 public:
  // Throws Error, with only the cause, if answers could not be checked against the schema.
  explicit SchemaValidator(const Json& schema);

  // One line that says which keyword the answer breaks, and where; nothing if the answer is valid.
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
