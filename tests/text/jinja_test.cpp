// The Jinja engine against Jinja2, its trust bits, and its sandbox.
#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <string>

#include "runtime/text/jinja/template.h"

namespace ix::jinja_test {

// Variables are untrusted. With `marked`, such text is shown «so».
std::string render(const std::string& source, const Json& variables = Json::object(), bool marked = false) {
  std::tm noon{};  // of Thursday, 15 January 2026
  noon.tm_year = 126;
  noon.tm_mday = 15;
  noon.tm_hour = 12;
  noon.tm_wday = 4;
  noon.tm_yday = 14;
  std::string text;
  for (const TextRun& run : jinja::Template(source).render(variables, [](auto...) { return false; }, noon))
    text += marked && !run.trusted ? "«" + run.text + "»" : run.text;
  return text;
}

std::string error_of(const std::string& source, const Json& variables = Json::object()) {
  try {
    return "no error: " + render(source, variables).substr(0, 100);
  } catch (const Error& error) {
    return error.what();
  }
}

std::string repeated(const std::string& text, int times) {
  std::string out;
  for (int i = 0; i < times; ++i) out += text;
  return out;
}

TEST(Jinja, RendersPublishedTemplatesAsJinja2Does) {
  std::ifstream lines("../shared/data/chat-templates.jsonl");
  if (!lines) GTEST_SKIP() << "../shared/data/chat-templates.jsonl is absent";
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    const Json model = Json::parse(line);
    for (const Json& each : model["cases"]) {
      const bool raises = each.contains("raises");
      EXPECT_EQ((raises ? error_of(model["chat_template"], each["variables"])
                        : render(model["chat_template"], each["variables"])),
                each[raises ? "raises" : "expected"].get<std::string>())
          << model["model"] << each["name"];
      ++count;
    }
  }
  EXPECT_EQ(count, 99);
}

TEST(Jinja, RendersEachConstructAsJinja2Does) {
  const Json file = Json::parse(std::ifstream("tests/text/jinja_cases.json"));
  for (const Json& each : file["cases"]) {
    if (each[1].is_null()) {
      EXPECT_THROW(render(each[0], file["variables"]), Error) << each[0];
    } else {
      EXPECT_EQ(render(each[0], file["variables"]), each[1].get<std::string>()) << each[0];
    }
  }
}

TEST(Jinja, TextKeepsItsTrustThroughEveryOperation) {
  const Json variables{{"u", " x,y "}, {"d", {{"k", "v"}}}};
  for (const auto& [source, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"a{{ u }}b", "a« x,y »b"},
           {"{{ 'a' + u ~ 'b' }}", "a« x,y »b"},
           {"{{ ('ab' + u)[1:4] }}", "b« x»"},
           {"{{ ('a' + u[1])[::-1] * 2 }}", "«x»a«x»a"},
           {"{{ (u + 'a ') | trim }}", "«x,y »a"},
           {"{{ ('a' + u + 'b').split(',') | join('|') }}", "a« x»|«y »b"},
           {"{{ ('a' + u + 'b').rsplit(',', 1)[1] }}{{ u.split()[0] }}{{ u.splitlines()[0] }}", "«y »b«x,y x,y »"},
           {"{{ u.replace(',', 'a') }}{{ 'bcd' | replace('c', u) }}", "« x»a«y »b« x,y »d"},
           {"{{ u.join(['a', 'b']) }}", "a« x,y »b"},
           {"{{ ('a' + u) | upper | indent(1, true) }}", "« »A« X,Y »"},
           {"{{ 'a{}b'.format(u) }}{{ u.format() }}", "a« x,y »b« x,y »"},
           {"{{ d | tojson }}{{ d }}{{ ['a'] | tojson }}", R"(«{"k": "v"}{'k': 'v'}["»a«"]»)"},
           {"{% for k, v in d | dictsort %}{{ k }}={{ v | string | safe }}{% endfor %}", "«k»=«v»"},
           {"{% for c in 'a' + u[1] %}{{ c }}{% endfor %}", "a«x»"},
           {"{% macro m(x) %}a{{ x }}{% endmacro %}{% set s %}{{ m(u) }}b{% endset %}{{ s }}", "a« x,y »b"},
           {"{% set n = namespace(s='a') %}{% set n.s = n.s + u %}{{ n.s | default('b') }}", "a« x,y »"},
           {"{{ strftime_now(u) }}", "« x,y »"}})
    EXPECT_EQ(render(source, variables, true), expected) << source;
}

TEST(Jinja, AListInANamespaceCanChange) {
  const std::string start = "{% set n = namespace(l=[1]) %}";
  EXPECT_EQ(render(start + "{% for i in [2, 3] %}{% set _ = n.l.append(i) %}{% endfor %}"
                           "{{ n.l.pop(0) }}{{ n.l.pop() }}{{ n.l }}"),
            "13[2]");
  EXPECT_EQ(error_of(start + "{{ n.l.pop(-2) }}"), "line 1: pop() finds no item at -2");
}

TEST(Jinja, ATextInANamespaceGrowsInLinearTime) {
  const std::string start = "{% set n = namespace(s='a') %}";
  EXPECT_EQ(render(start + "{% for i in range(50000) %}{% set n.s = n.s + '12345' + '67890' %}{% endfor %}"
                           "{{ n.s | length }}"),
            "500001");
  EXPECT_EQ(render(start + "{% set old = n.s %}{% set n.s = n.s + 'b' + n.s %}{% set n.t = n.s + 'c' %}"
                           "{{ old }} {{ n.s }} {{ n.t }}"),
            "a aba abac");
  EXPECT_EQ(error_of(start + "{% set n.s = n.s + 1 %}"), "line 1: expected another string to add, not integer");
  EXPECT_EQ(jinja::Budget::bytes, 0U);
}

TEST(Jinja, ErrorsNameTheLine) {
  EXPECT_EQ(error_of("a\r\n\r\n{{ b.c }}"), "line 3: 'b' is undefined");
  EXPECT_EQ(error_of("{# \n #}{{ 1 +\n }}"), "line 2: expected an expression, not '}}'");
  EXPECT_EQ(error_of("\n{{ 'a\n\n"), "line 2: a string is not closed");
  EXPECT_EQ(error_of("{% for a in b %}\n"), "line 1: expected 'endfor' before the end");
  EXPECT_EQ(error_of("\n{% include 'x' %}"), "line 2: the tag 'include' is out of place or not supported");
  EXPECT_EQ(error_of("{% macro m() %}\n{{ 1 | wordwrap }}{% endmacro %}\n{{ m() }}"),
            "line 2: the filter 'wordwrap' is not supported");
  EXPECT_EQ(error_of("{{ raise_exception('a\\nb\\x1b') }}"), "a b ");
}

TEST(Jinja, BoundsWhatATemplateMayUse) {
  const std::string loop = "{% set n = namespace(x='a') %}{% for i in range(100000) %}";
  for (const auto& [source, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"{% set s = 'x' * 1000 * 10000 %}" + loop + "{{ 'y' in s }}{% endfor %}", "steps"},
           {loop + "{% set n.x = n.x + n.x %}{% endfor %}", "longer than 32 MiB"},
           {"{% set s = 'x' * 1000 * 1000 %}" + loop + "{{ s }}{% endfor %}", "longer than 32 MiB"},
           {"{% set s = 'x' * 1000 * 10000 %}{{ range(99) | map('replace', 1, s) }}", "256 MiB of memory"},
           {loop + "{% set n.x = [n.x] %}{% endfor %}", "nests more than 100"},
           {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests more than 500"},
           {"{{ " + repeated("(", 10000) + " }}", "nests more than 100"},
           {"{{ " + repeated("not ", 10000) + "1 }}", "nests more than 100"},
           {"{{ " + repeated("-", 10000) + "1 }}", "nests more than 100"},
           {"{{ 1" + repeated("+1", 10000) + " }}", "nests more than 100"},
           {repeated("{% if 1 %}", 10000), "nests more than 100"},
           {"{{ 2 ** 64 }}", "64 bits"},
           {repeated(std::string(1024, 'x'), 1025), "longer than 1 MiB"}}) {
    const std::string error = error_of(source);
    EXPECT_NE(error.find(cause), std::string::npos) << source.substr(0, 150) << "\n" << error;
    EXPECT_EQ(jinja::Budget::bytes, 0U);
  }
  EXPECT_EQ(render("{% set n = namespace() %}{% set n.n = [n] %}{{ n.n }}"), "[<namespace>]");
  EXPECT_EQ(jinja::Budget::bytes, 0U) << "a cycle leaked";
}

TEST(Jinja, ADamagedTemplateRendersOrFailsCleanly) {
  const Json file = Json::parse(std::ifstream("tests/text/jinja_cases.json"));
  std::mt19937 random(1);
  int failures = 0, total = 0;
  for (const Json& each : file["cases"]) {
    for (int round = 0; round < 20; ++round, ++total) {
      std::string source = each[0];
      const size_t at = random() % source.size();
      const size_t size = 1 + random() % 8;
      if (round % 2 == 1) {
        source.erase(at, size);
      } else {
        source.insert(at, source.substr(random() % source.size(), size));
      }
      failures += int(!error_of(source, file["variables"]).starts_with("no error"));
    }
  }
  EXPECT_GT(failures, total / 4);
  EXPECT_LT(failures, total);
  EXPECT_EQ(jinja::Budget::bytes, 0U);
}

TEST(Json, ALoneSurrogateBecomesAReplacementCharacter) {
  EXPECT_EQ(parse_json(R"(["\ud83d", "a\uDE00\ud83d\ud83d\ude00", "\\ud83d"])"),
            Json::array({"\uFFFD", "a\uFFFD\uFFFD😀", "\\ud83d"}));
  EXPECT_THROW(parse_json(repeated("[", 100) + repeated("]", 100)), Error);
  EXPECT_EQ(parse_json('"' + repeated("[", 100) + '"'), repeated("[", 100));
}

}  // namespace ix::jinja_test
