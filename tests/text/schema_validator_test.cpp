#include "runtime/text/schema_validator.h"

#include <gtest/gtest.h>

namespace ix::schema_validator_test {

std::string verdict(const std::string& schema, const std::string& answer) {
  return SchemaValidator(parse_json(schema)).find_violation(answer).value_or("valid");
}

std::string times(size_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

TEST(SchemaValidator, NamesTheKeywordAndThePlace) {
  struct Case {
    std::string schema, good, bad, violation;
  };
  for (const auto& [schema, good, bad, violation] : std::vector<Case>{
           {R"({"type":"array","items":{"const":1},"uniqueItems":true})", "[1]", "[1, 1]",
            "'uniqueItems' fails at the"},
           {R"({"properties":{"a":{"contains":{"const":1}}}})", R"({"a":[2,1]})", R"({"a":[2]})", "fails at /a"},
           {R"({"oneOf":[{"type":"number"},{"type":"integer"}]})", "1.5", "1", "'oneOf'"},
           {R"({"if":{"minimum":5},"then":{"maximum":6}})", "6", "7", "'maximum'"},
           {R"({"multipleOf":0.01})", "0.07", "0.075", "'multipleOf'"},
           {R"({"multipleOf":3})", "3e16", "1e16", "'multipleOf'"},
           {R"({"multipleOf":2})", "9007199254740994", "9007199254740993", "'multipleOf'"},
           {R"({"unevaluatedProperties":{"$ref":"#/x"},"x":{"maximum":5}})", R"({"a":1,"b":2})", R"({"a":1,"b":9})",
            "fails"},
           {R"({"type":"integer"})", "-9999999999999999999", "1.5", "'type'"},
           {R"({"format":"ipv4"})", R"("0.0.0.0")", R"("1.1..1")", "'format'"},
           {R"({"format":"uuid"})", R"("123e4567-e89b-12d3-a456-426614174000")", R"("1")", "it is no uuid"},
           {R"({"format":"date-time"})", R"("1998-12-31T23:59:60Z")", R"("1998-12-31")", "'format'"},
           {R"({"pattern":"^[\\w-.]\\u00e9(a)\\1$"})", R"("-éaa")", R"("-éab")", "'pattern'"},
           {R"({"propertyNames":{"$ref":"#/x"},"x":{"maxLength":1}})", R"({"a":1})", R"({"a":1,"bb":1})", "fails"},
           {R"({"patternProperties":{"a":{"minItems":1}},"items":{"$ref":"#"}})", "[[]]", R"([{"a":[]}])", "/0/a"},
           {R"({"$ref":"#/$defs/a","unevaluatedProperties":false,"$defs":{"a":{"properties":{"a":{}}}}})", R"({"a":1})",
            R"({"b":1})", "fails"},
           // The keywords of every draft count, whichever the schema names.
           {R"({"$schema":"http://json-schema.org/draft-07/schema","prefixItems":[{"const":1}]})", "[1]", "[2]", "/0"},
           {R"({"items":[{"const":1}],"additionalItems":{"const":2}})", "[1,2]", "[1,1]", "'const' fails at /1"},
           {R"({"minimum":1,"exclusiveMinimum":true})", "2", "1", "'exclusiveMinimum'"},
           {R"({"dependencies":{"a":["b"]}})", R"({"b":1})", R"({"a":1})", "fails"},
           {R"({"$id":"http://a/b/c","$ref":"../d#e","$defs":{"d":{"$id":"/d","$anchor":"e","const":1}}})", "1", "2",
            "'const'"},
           {"true", "1", "[1", "not valid JSON"}}) {
    EXPECT_EQ(verdict(schema, good), "valid") << schema;
    EXPECT_NE(verdict(schema, bad).find(violation), std::string::npos) << schema << verdict(schema, bad);
  }
}

TEST(SchemaValidator, RefusesASchemaThatItCannotCheck) {
  for (const auto& [keyword, schema] :
       std::vector<std::pair<std::string, std::string>>{{"'$ref'", R"({"$ref": "other.json"})"},
                                                        {"'$ref'", R"({"$ref": "#/$defs/absent"})"},
                                                        {"'pattern'", R"({"pattern": "(a"})"},
                                                        {"'type'", R"({"type": "str"})"},
                                                        {"'required'", R"({"required": true})"},
                                                        {"'minLength'", R"({"minLength": "1"})"}}) {
    try {
      verdict(schema, "1");
      ADD_FAILURE() << schema;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find(keyword), std::string_view::npos) << error.what();
    }
  }
}

TEST(SchemaValidator, LongAnswersAndHardSchemasStayWithinBounds) {
  EXPECT_EQ(verdict(R"({"pattern": "^(a|b)*$"})", '"' + times(20'000, "ab") + '"'), "valid");
  EXPECT_EQ(verdict(R"({"pattern": "^(ab){1,20000}$"})", R"("abab")"), "valid");
  const std::string backtracked = '"' + times(60, "a") + "!\"";
  EXPECT_TRUE(verdict(R"({"pattern": "^(a|aa)+$"})", backtracked).starts_with("'pattern' fails"));
  EXPECT_TRUE(verdict(R"({"pattern": "^(a|aa)+\\1$"})", backtracked).ends_with("takes too long to match"));
  EXPECT_NE(verdict(R"({"$ref": "#"})", "1").find("circle"), std::string::npos);
  // Both options descend, so there are 2^60 paths to the innermost value.
  EXPECT_EQ(verdict(R"({"oneOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}, "minItems": 2}]})",
                    times(60, "[") + times(60, "]")),
            "valid");
}

}  // namespace ix::schema_validator_test
