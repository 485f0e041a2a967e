// The grammars that JSON schemas compile to.
#include <gtest/gtest.h>

#include <random>

#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"
#include "runtime/text/schema_validator.h"
#include "tests/support/grammars.h"

namespace ix::json_schema_test {

using namespace grammars;

void expect_values(const std::string& schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema);
  expect_language(strict(schema), good, bad);
}

void expect_strings(Json schema, Texts good, Texts bad) {
  schema["type"] = "string";
  for (Texts* texts : {&good, &bad})
    for (std::string& text : *texts) text = Json(text).dump();
  expect_values(schema.dump(), good, bad);
}

TEST(Schema, Objects) {
  expect_values(
      R"({"properties": {"a": {"type": "null"}, "b": true, "c": {"type": "boolean"}, "d": false}, "required": ["b"]})",
      {R"({"b":1})", R"({"a": null, "b": [{}], "c": true})", "{\n  \"b\": \"\"\n}"},
      {"{}", R"({"a":null})", R"({"b":1,})", R"({"b":1,"b":1})", R"({"b":1,"d":1})", R"({"b":1,"e":1})", R"({"b":1} )",
       "{\n\n\"b\":1}"});
  expect_values(R"({"properties": {"ab": {"const": 1}}, "additionalProperties": {"type": "null"}})",
                {"{}", R"({"ab":1,"a":null,"abc":null})", R"({"":null})"},
                {R"({"ab":null})", R"({"ab":1,"ab":null})", R"({"a\u0062":null})"});
  expect_values(R"({"type": "object", "properties": {}})", {"{}"}, {R"({"a":1})"});
  expect_values(R"({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1, "maxProperties": 1})", {R"({"b":1})"},
                {"{}", R"({"c":1})", R"({"a":1,"b":1})"});
}

TEST(Schema, ASkippedPropertyMayComeLaterButNoneBeforeARequiredOne) {
  expect_values(R"({"properties": {"why": {}, "start": {}, "lines": {}}, "required": ["why"]})",
                {R"({"why":1,"lines":2,"start":3})"}, {R"({"start":3,"why":1})", R"({"why":1,"lines":2,"lines":2})"});
}

TEST(Schema, PatternProperties) {
  expect_values(R"({"properties": {"ab": {"maximum": 5}}, "additionalProperties": {"type": "null"},
                    "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 3}}})",
                {R"({"ab":4,"a":1,"b":3.5,"acb":9,"c":null})"},
                {R"({"ab":2})", R"({"ab":6})", R"({"a":null})", R"({"acb":3.5})", R"({"acb":2})", R"({"c":1})"});
  expect_values(R"({"patternProperties": {"^\\w+$": {"const": 1}}, "additionalProperties": false})", {R"({"a":1})"},
                {R"({"a":2})", R"({"-":1})"});
}

TEST(Schema, OverlappingChoicesAndConditions) {
  expect_values(R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", {"1.5"}, {"1", "1.0"});
  expect_values(R"({"oneOf": [{"pattern": "a"}, {"pattern": "b"}], "type": "string"})", {R"("a")", R"("cb")"},
                {R"("ab")", R"("c")"});
  expect_values(R"({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
  expect_values(R"({"oneOf": [{"items": {"type": "null"}}, {"items": {"const": 1}}]})", {"[null]", "[1,1]"}, {"[]"});
  expect_values(R"({"not": {"enum": [1, "a", null]}})", {"2", R"("b")", "true"}, {"1", "1.0", R"("a")", "null"});
  expect_values(R"({"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}})",
                {"{}", R"({"b":1})", R"({"a":1,"b":1})"}, {R"({"a":1})"});
  expect_values(R"({"type": "integer", "if": {"minimum": 5}, "then": {"multipleOf": 2}, "else": {"const": 3}})",
                {"3", "6"}, {"4", "7"});
  expect_values(R"({"items": {"enum": [1, 12, "a"]}, "uniqueItems": true})", {"[]", R"([12,"a",1])"}, {"[1,12,1]"});
}

// Small random schemas, and every value of a small world. The validator is jsoncons, which we did not write.
TEST(Schema, WhatAStrictGrammarTakesIsValid) {
  std::mt19937 random(7);
  const Json leaves = parse_json(R"([{"type": "integer"}, {"type": "string"}, {"type": "object"}, {"minimum": 2},
    {"enum": [1, "a"]}, {"const": 2}, {"maxLength": 1}, {"pattern": "b"}, {"required": ["a"]}, {"required": ["b"]},
    {"minItems": 1}, {"dependentRequired": {"a": ["b"]}}, {"maxProperties": 1}, true])");
  const auto generate = [&](const auto& self, int depth) -> Json {
    const auto inner = [&] { return self(self, depth - 1); };
    switch (depth == 0 ? 9 : random() % 10) {
      case 0:
      case 1:
        return {{"oneOf", Json::array({inner(), inner()})}};
      case 2:
        return {{random() % 2 ? "anyOf" : "allOf", Json::array({inner(), inner()})}};
      case 3:
        return {{"not", inner()}};
      case 4:
        return {{"if", inner()}, {"then", inner()}, {"else", inner()}};
      case 5:
        return {{"properties", {{"a", inner()}, {"b", inner()}}}};
      case 6:
        return {{"patternProperties", {{"a", inner()}}}, {"additionalProperties", inner()}};
      case 7:
        return {{"items", inner()}};
      default:
        return leaves[random() % leaves.size()];
    }
  };
  Texts values{"null", "1", "2", "2.5", R"("a")", R"("ab")", "[]", "{}"};
  for (const std::string& inner : Texts(values))
    for (const char* form : {"[{}]", "[1,{}]", R"({{"a":{}}})", R"({{"b":{}}})", R"({{"a":2,"b":{}}})"})
      values.push_back(fmt::format(fmt::runtime(form), inner));
  int taken = 0;
  for (int round = 0; round < 200; ++round) {
    const Json schema = generate(generate, 2 + round % 2);
    std::shared_ptr<const Grammar> grammar;
    try {
      grammar = tiny().compile(schema_to_gbnf(schema, true));
    } catch (const Error&) {
      continue;
    }
    const SchemaValidator validator(schema);
    for (const std::string& value : values) {
      if (!accepts(grammar, value)) continue;
      ++taken;
      ASSERT_EQ(validator.find_violation(value), std::nullopt) << schema.dump() << " takes " << value;
    }
  }
  EXPECT_GT(taken, 1000);
}

TEST(Schema, Arrays) {
  expect_values(R"({"items": {"type": "integer"}, "minItems": 2, "maxItems": 3})", {"[1,2]", "[1, 2, 3]"},
                {"[]", "[1]", "[1,2,3,4]", "[1,2.5]"});
  expect_values(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})", {"[]", "[1]", "[1,2]"},
                {"[2]", "[1,2,3]"});
  expect_values(R"({"items": [{"const": 1}], "additionalItems": {"const": 2}, "maxItems": 1e12})", {"[1,2,2]"},
                {"[1,1]"});
}

TEST(Schema, ChoicesAndReferences) {
  expect_values(R"({"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]})",
                {R"({"next":{"next":null}})"}, {R"({"next":{}})"});
  expect_values(
      R"({"$ref": "#/definitions/a~1b%20c", "maximum": 5, "definitions": {"a/b c": {"allOf": [{"type": "integer"}, {"minimum": 4}]}}})",
      {"4", "5"}, {"3", "6", "4.5"});
  expect_values(R"({"enum": ["a", "abc", 1, 9, null], "type": ["string", "integer"], "maxLength": 2, "minimum": 2})",
                {"\"a\"", "9"}, {"\"abc\"", "1", "null"});
  expect_values(R"({"const": {"a": [1, "\n"]}})", {R"({"a": [1, "\n"]})"}, {"{}"});
  expect_values(
      R"({"type": "object", "required": ["k"], "oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}, "x": {}}}]})",
      {R"({"k":1})", R"({"k":2,"x":0})"}, {R"({"k":3})"});
  expect_values(R"({"not": {"type": ["null", "number"]}})", {"true"}, {"null", "1"});
}

TEST(Schema, Strings) {
  expect_values(R"({"minLength": 2, "maxLength": 2})", {R"("日😀")", R"("\n\u00e9")", R"("\ud83d\ude00\/")"},
                {R"("\ud83d\ude00")", R"("abc")", "\"a\n\"", R"("a\ud83d")", R"("a\x")"});
  expect_strings({{"pattern", R"(\d{2})"}}, {"12", "a\"12é"}, {"1a2", "dd"});
  expect_strings({{"pattern", R"(^["\\\x01]+$|z$)"}}, {"\"\\\x01", "az"}, {"", "za", "a\""});
  expect_strings({{"pattern", R"(^\W\D\S.\p{Lu}$)"}}, {"-éé日É"}, {"éaaaA", "-٣aaA", "-a aA", "-aa\nA", "-aaaa"});
  expect_strings({{"pattern", R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)"}}, {"-1.5", ".5"}, {"", "-", "+."});
  expect_strings({{"pattern", "^a+(-a+)*$"}, {"minLength", 3}, {"maxLength", 2000}}, {"a-a", times(2000, "a")},
                 {"aa", times(2001, "a")});
  EXPECT_LT(strict(R"({"pattern": "ab", "maxLength": 100000})").size(), 4000U);
}

TEST(Schema, Formats) {
  const auto expect = [](const char* format, const Texts& good, const Texts& bad) {
    expect_strings({{"format", format}}, good, bad);
  };
  expect("date", {"2024-02-29", "2000-02-29", "1999-12-31"}, {"1900-02-29", "2023-04-31", "0000-01-01"});
  expect("date-time", {"2024-01-02T03:04:05.678+01:00"}, {"2024-01-02T03:04:05", "2024-01-02T24:00:00Z"});
  expect("duration", {"P1Y2M", "PT5M", "P2W"}, {"P", "P1DT", "P1W1D"});
  expect("uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567"});
  expect("email", {"a.b+c@example.org"}, {"a..b@example.org", "a@b"});
  expect("hostname", {"a-b.example"}, {"-a", times(64, "a"), times(127, "a.") + "a"});
  expect("ipv4", {"255.0.10.199"}, {"256.0.0.1", "01.0.0.1"});
  expect("ipv6", {"::", "1::8", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"}, {"1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8"});
  expect("uri", {"https://example.org:80/a%20b?c=d#e", "urn:a:b"}, {"/a", "http://a b"});
  expect("uri-reference", {"", "../a:b#c", "//a/b", "a:b"}, {"1:b", "a b"});
  expect("iri", {"http://é.org/日本"}, {"é"});
  expect("uri-template", {"/a/{b}{?c,d*}"}, {"/{a"});
  expect("json-pointer", {"", "/a~1b/0"}, {"a", "/~"});
  expect("regex", {R"(^(a|[0-9_]{2,4})+\.b$)"}, {"(a", "*", "[z-a]"});
  expect("colour", {"any text"}, {});
}

TEST(Schema, NumbersAgreeWithArithmetic) {
  std::mt19937 random(4);
  for (int round = 0; round < 24; ++round) {
    const int low = int(random() % 1600) - 1000, high = low + 50 + int(random() % 900);  // in eighths
    const int step = std::array{0, 2, 24, 0, 20}[round % 5];
    const bool whole = round % 3 == 0, open = round % 2 == 0;
    Json schema{{"type", whole ? "integer" : "number"},
                {open ? "exclusiveMinimum" : "minimum", low / 8.0},
                {open ? "exclusiveMaximum" : "maximum", high / 8.0}};
    if (step) schema["multipleOf"] = step / 8.0;
    const auto grammar = tiny().compile(schema_to_gbnf(schema, true));
    for (const int middle : {low, high, 0, 80, -80})
      for (int value = middle - 8; value <= middle + 8; ++value) {
        const bool valid =
            value >= low + open && value <= high - open && (!whole || value % 8 == 0) && (!step || value % step == 0);
        ASSERT_EQ(accepts(grammar, fmt::format("{}", value / 8.0)), valid) << schema.dump() << value / 8.0;
      }
  }
  expect_values(R"({"type": "number"})", {"-0.5e-3", "0"}, {"01", "1.", "1e999", times(30, "1")});
  expect_values(R"({"exclusiveMinimum": 0.1})", {"0.10000000000001"}, {"0.10", "0.100000000000000000001"});
  expect_values(R"({"minimum": -1.5e-7})", {"-0.00000015", "0"}, {"-0.00000016", "-1"});
  expect_values(R"({"minimum": 2, "maximum": 1.5e17})", {"999999999999999"}, {"1.5"});
  expect_values(R"({"multipleOf": 1000000})", {"0", "-3000000"}, {"300000"});
  expect_values(R"({"multipleOf": 0.01})", {"0.07", "3"}, {"0.075"});
  expect_values(R"({"multipleOf": 0.01, "enum": [0.07, 0.075]})", {"0.07"}, {"0.075"});
}

TEST(Schema, StrictNamesWhatItCannotEnforce) {
  for (const auto& [keyword, schema] : std::vector<std::pair<std::string, std::string>>{
           {"uniqueItems", R"({"uniqueItems": true})"},
           {"contains", R"({"contains": {}})"},
           {"patternProperties", R"({"patternProperties": {"(a)\\1": {}}})"},
           {"minProperties", R"({"minProperties": 2})"},
           {"oneOf", R"({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]})"},
           {"not", R"({"not": {"const": [1]}})"},
           {"enum", R"({"enum": [[1]], "maxItems": 0})"},
           {"pattern", R"({"pattern": "(a)\\1"})"},
           {"pattern", R"({"pattern": "a.{30}$", "maxLength": 99})"},
           {"minLength", R"({"minLength": "1"})"},
           {"type", R"({"type": "str"})"},
           {"$ref", R"({"$ref": "#/$defs/absent"})"}}) {
    expect_error([&schema = schema] { return strict(schema); }, "'" + keyword + "'");
    EXPECT_NO_THROW((void)tiny().compile(schema_to_gbnf(parse_json(schema), false))) << schema;
  }
  expect_values(R"({"title": "t", "default": 1, "x-own": {"if": 1}, "type": "null"})", {"null"}, {"1"});
  expect_error([] { return strict(R"({"anyOf": [{"$ref": "#"}]})"); }, "circle");
  expect_error([] { return tiny().compile(strict(R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})")); },
               "no text fits");
}

TEST(Schema, RawStringsEndAtTheFirstTerminator) {
  const auto bare = [](const std::string& text) {
    SchemaCompiler compiler(true, {.tags = gbnf::ParameterTags{"", "", "\n</p>", ""}});
    const std::string rule = compiler.add({{"properties", {{"", parse_json(text)}}}, {"required", {""}}});
    return "root ::= " + rule + "\n" + compiler.rules();
  };
  expect_language(bare(R"({"maxLength": 100000})"), {"\n</p>", "  \"a\\\n\n</\n</p>"}, {"a", "a\n</p>\n</p>"});
  expect_language(bare(R"({"pattern": "^\\d+$", "maxLength": 2})"), {"12\n</p>"}, {"123\n</p>", "a\n</p>"});
  expect_language(bare(R"({"anyOf": [{"enum": ["a\"", "\n</p>", 1]}, {"type": "null"}]})"),
                  {"a\"\n</p>", "1\n</p>", "null\n</p>"}, {"2\n</p>", "\n</p>\n</p>", "null"});
}

}  // namespace ix::json_schema_test
