// JSON Schema to GBNF. What a strict schema's grammar generates is valid; docs/constrained-output.md has the keywords.
#pragma once

#include <memory>

#include "runtime/text/grammar/value_rules.h"

namespace ix {

// Collects rules whose names all start with "json-", so that callers can add their own.
class SchemaCompiler {
 public:
  // If `strict`, a keyword that the grammar cannot enforce is an error that names it. Otherwise it is left to a
  // SchemaValidator, and the grammar is the same.
  explicit SchemaCompiler(bool strict, gbnf::Style style = {}) : strict_(strict), style_(std::move(style)) {}

  // The name of a rule for one value, without white space around it.
  // See ValueRules::compile for `splits`.
  std::string add(const Json& schema, bool splits = true) {
    gbnf::ValueRules rules(schema, strict_, style_, shared_->effort, shared_->terms, shared_->writer);
    std::string name = rules.compile(splits);
    has_split_ = rules.has_split();
    return name;
  }

  // Whether the last schema's `oneOf`, `not` or conditions had to be told apart by cases.
  [[nodiscard]] bool has_split() const { return has_split_; }

  [[nodiscard]] std::string rules() const { return shared_->writer.text(); }

 private:
  struct Shared {
    explicit Shared(Notation notation) : writer(terms, notation != Notation::Python) {}

    gbnf::Effort effort;
    gbnf::Terms terms{effort};
    gbnf::RuleWriter writer;
  };

  bool strict_;
  bool has_split_ = false;
  gbnf::Style style_;
  // Its parts refer to one another, so it stays put.
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>(style_.notation);
};

// A whole grammar.
inline std::string schema_to_gbnf(const Json& schema, bool strict) {
  if (!schema.is_object() && !schema.is_boolean())
    fail("a schema must be an object, not of type {}", schema.type_name());
  // As a schema, the wrapper of OpenAI's response_format has only unknown keywords, and so allows anything.
  const size_t wrapping = schema.count("name") + schema.count("description") + schema.count("strict");
  if (schema.count("schema") + schema.count("json_schema") == 1 && schema.size() == wrapping + 1)
    fail("it only wraps a schema; give the schema itself");
  SchemaCompiler compiler(strict);
  const std::string value = compiler.add(schema);
  return fmt::format("root ::= {}\n{}", value, compiler.rules());
}

}  // namespace ix
