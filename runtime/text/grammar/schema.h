// JSON Schema to GBNF. What a strict schema's grammar generates is valid; docs/constrained-output.md has the keywords.
#pragma once

#include <memory>

#include "runtime/text/grammar/value_rules.h"

namespace ix {

// Collects rules whose names all start with "json-", so that callers can add their own.
class SchemaCompiler {
 public:
  // If `strict`, a keyword that cannot be enforced is an error that names it; otherwise it is ignored.
  explicit SchemaCompiler(bool strict, Notation notation = Notation::Json) : strict_(strict), notation_(notation) {}

  // The name of a rule for one JSON value, without white space around it. `$ref` resolves in `document`.
  std::string add(const Json& schema, const Json& document) { return rules_in(document).compile(schema, {}); }

  // The name of a rule for one of the schema's strings as raw text, and then `terminator`, which the text lacks.
  std::string add_bare_string(const Json& schema, const Json& document, std::string_view terminator) {
    return rules_in(document).compile(schema, std::string(terminator));
  }

  [[nodiscard]] std::string rules() const { return shared_->writer.text(); }

 private:
  struct Shared {
    gbnf::Effort effort;
    gbnf::Terms terms{effort};
    gbnf::RuleWriter writer{terms};
  };

  gbnf::ValueRules rules_in(const Json& document) {
    return {document, strict_, notation_, shared_->effort, shared_->terms, shared_->writer};
  }

  bool strict_;
  Notation notation_;
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();  // its parts refer to one another, so it stays put
};

// A whole grammar.
inline std::string schema_to_gbnf(const Json& schema, bool strict) {
  if (!schema.is_object() && !schema.is_boolean())
    fail("a schema must be an object, not of type {}", schema.type_name());
  SchemaCompiler compiler(strict);
  const std::string value = compiler.add(schema, schema);
  return fmt::format("root ::= {}\n{}", value, compiler.rules());
}

}  // namespace ix
