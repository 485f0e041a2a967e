// The regex for each value of JSON Schema's `format`.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>

#include "runtime/text/grammar/code_point_set.h"

namespace ix::gbnf {

struct Format {
  std::string pattern;  // for the whole string
  int max_length = kUnbounded;
};

inline std::string ipv6_pattern(const std::string& ipv4) {
  std::string pattern = fmt::format("({0}:){{6}}({0}:{0}|{1})", "[0-9a-fA-F]{1,4}", ipv4);
  for (int before = 0; before <= 7; ++before) {
    const int room = 7 - before;  // :: stands for at least one group
    const std::string group = "[0-9a-fA-F]{1,4}";
    pattern += before == 0 ? "|::(" : fmt::format("|({}:){{{}}}:(", group, before);
    if (room >= 1) pattern += fmt::format("|({0}:){{0,{1}}}{0}", group, room - 1);
    if (room >= 2) pattern += fmt::format("|({}:){{0,{}}}{}", group, room - 2, ipv4);
    pattern += ")";
  }
  return pattern;
}

// `more` lists the non-ASCII characters that need no percent-encoding, in the syntax of a character class.
inline std::string uri_pattern(std::string_view more, bool may_be_relative) {
  const std::string no_colon = fmt::format(R"(([\w.~!$&'()*+,;=@{}-]|%[0-9a-fA-F]{{2}}))", more);
  const std::string letter = "(" + no_colon + "|:)";
  const std::string host = fmt::format(R"(//[\w.{}-]*(:\d{{1,5}})?)", more);
  const std::string absolute = fmt::format("[A-Za-z][A-Za-z0-9+.-]*:({0}|/?{1}+)(/{1}*)*", host, letter);
  const std::string relative = fmt::format("|({0}|{1}+|/{2}+)(/{2}*)*|/?", host, no_colon, letter);
  return fmt::format(R"(({0}{1})(\?({2}|[/?])*)?(#({2}|[/?])*)?)", absolute, may_be_relative ? relative : "", letter);
}

// For "format": "regex". It matches regexes that every dialect accepts, with groups up to two deep.
inline std::string regex_pattern() {
  const std::string escape = R"(\\[dDwWsSnrt\\^$.|?*+()\[\]{}/-])";
  const std::string set = R"(\[\^?([^\\\[\]^-]|a-[b-z]|A-[B-Z]|[01]-[1-9]|)" + escape + R"()+-?\])";
  const std::string count = R"(([?*+]\??|\{(\d{1,3},?|[01],[1-9]\d{0,2}|2,[2-9]|[2-9],[1-9]\d{1,2})\})?)";
  const std::string atom = R"([^\\^$|?*+()\[\]{}]|)" + escape + "|" + set;
  std::string group;
  std::string pattern;
  for (int depth = 0; depth <= 2; ++depth) {
    pattern = fmt::format(R"((({}{}){}|[$^|]|\\b)*)", atom, group, count);
    group = R"(|\((\?[:=!])?)" + pattern + R"(\))";
  }
  return pattern;
}

// The formats that JSON Schema defines, and Pydantic's uuid4. Any other is an annotation.
inline const std::map<std::string, Format>& formats() {
  static const std::map<std::string, Format> table = [] {
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";  // multiples of 4, for leap years
    const std::string date = R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                             R"(|(0[13578]|1[02])-31)|(\d\d)" +
                             fourth + "|" + fourth + "00)-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
    const auto units = [](char large, char middle, char small) {
      return fmt::format("({0}{1}({0}{2}({0}{3})?)?|{0}{2}({0}{3})?|{0}{3})", R"(\d{1,9})", large, middle, small);
    };
    const std::string hours = "T" + units('H', 'M', 'S');
    const std::string label_end = "([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
    const std::string labels = "([A-Za-z0-9]" + label_end + R"(\.))";
    const std::string last_label = "[A-Za-z]" + label_end;
    const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string ipv4 = "(" + octet + R"(\.){3})" + octet;
    const auto uuid = [](std::string_view version, std::string_view variant) {
      return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
    };
    const std::string email = atom + R"((\.)" + atom + ")*@" + labels + "+" + last_label;
    const std::string international = R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF)";
    const std::string pointer = "(/([^/~]|~[01])*)*";
    const std::string variable = R"(\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?)";
    const std::string uri_template =
        R"(([\w!#$&()*+,./:;=?@\[\]~-]|%[0-9a-fA-F]{2}|\{[+#./;?&]?)" + variable + "(," + variable + R"()*\})*)";
    return std::map<std::string, Format>{
        {"date", {date}},
        {"time", {time}},
        {"date-time", {date + "T" + time}},
        {"duration", {R"(P(\d{1,9}W|)" + units('Y', 'M', 'D') + "(" + hours + ")?|" + hours + ")"}},
        {"email", {email, 254}},
        {"idn-email", {email, 254}},
        {"hostname", {labels + "*" + last_label, 253}},
        {"idn-hostname", {labels + "*" + last_label, 253}},
        {"ipv4", {ipv4}},
        {"ipv6", {ipv6_pattern(ipv4)}},
        {"uri", {uri_pattern("", false)}},
        {"uri-reference", {uri_pattern("", true)}},
        {"iri", {uri_pattern(international, false)}},
        {"iri-reference", {uri_pattern(international, true)}},
        {"uri-template", {uri_template}},
        {"json-pointer", {pointer}},
        {"relative-json-pointer", {R"((0|[1-9]\d*)(#|)" + pointer + ")"}},
        {"regex", {regex_pattern()}},
        {"uuid", {uuid("[0-9a-fA-F]", "[0-9a-fA-F]")}},
        {"uuid4", {uuid("4", "[89abAB]")}},
    };
  }();
  return table;
}

}  // namespace ix::gbnf
