// The JSON Schema to GBNF compiler. docs/constrained-output.md lists the keywords that it enforces.
//
// ValueRules writes a rule for each value, from the keywords that SchemaReader finds. ScalarRules does strings and
// numbers, as regex terms that RuleWriter turns into GBNF. CaseSplitter turns negations into alternatives.
#pragma once

#include <memory>

#include "runtime/text/grammar/json_schema/value_rules.h"

namespace ix {

// Collects rules whose names all start with "json-", so that callers can add their own.
class SchemaCompiler {
 public:
  // If `strict`, a keyword that the grammar cannot enforce is an error that names it, so all that the grammar generates
  // is valid. Otherwise the keyword is left to a SchemaValidator. The grammar is the same either way.
  explicit SchemaCompiler(bool strict, gbnf::Style style = {}) : strict_(strict), style_(std::move(style)) {}

  // Returns the name of a rule for one value, with no whitespace around it. See ValueRules::compile for `split_cases`.
  std::string add(const Json& schema, bool split_cases = true) {
    gbnf::ValueRules rules(schema, strict_, style_, shared_->budget, shared_->terms, shared_->writer);
    std::string name = rules.compile(split_cases);
    has_split_ = rules.has_split();
    return name;
  }

  // Whether the last schema's `oneOf`, `not` or conditions were split into cases.
  [[nodiscard]] bool has_split() const { return has_split_; }

  [[nodiscard]] std::string rules() const { return shared_->writer.text(); }

 private:
  struct Shared {
    explicit Shared(Notation notation) : writer(terms, notation != Notation::Python) {}

    gbnf::WorkBudget budget;
    gbnf::Terms terms{budget};
    gbnf::RuleWriter writer;
  };

  bool strict_;
  bool has_split_ = false;
  gbnf::Style style_;
  // On the heap because its members refer to one another, so it must not move.
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>(style_.notation);
};

// A complete grammar, with a `root` rule.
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
