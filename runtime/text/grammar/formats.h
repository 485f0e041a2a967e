// The values of a schema's `format`, as patterns.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>

#include "runtime/text/grammar/code_set.h"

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

inline const std::map<std::string, Format>& formats() {
  static const std::map<std::string, Format> table = [] {
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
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
    const std::string labels = "([A-Za-z0-9]" + label_end + R"(\.))", last_label = "[A-Za-z]" + label_end;
    const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))", ipv4 = "(" + octet + R"(\.){3})" + octet;
    const auto uuid = [](std::string_view version, std::string_view variant) {
      return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
    };
    const std::string uri =
        fmt::format(R"([A-Za-z][A-Za-z0-9+.-]*:(//[\w.-]*(:\d{{1,5}})?|{0}+)(/{0}*)*(\?({0}|[/?])*)?(#({0}|[/?])*)?)",
                    R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))");
    return std::map<std::string, Format>{
        {"date", {date}},
        {"time", {time}},
        {"date-time", {date + "T" + time}},
        {"duration", {R"(P(\d{1,9}W|)" + units('Y', 'M', 'D') + "(" + hours + ")?|" + hours + ")"}},
        {"email", {atom + R"((\.)" + atom + ")*@" + labels + "+" + last_label, 254}},
        {"hostname", {labels + "*" + last_label, 253}},
        {"ipv4", {ipv4}},
        {"ipv6", {ipv6_pattern(ipv4)}},
        {"uri", {uri}},
        {"uuid", {uuid("[0-9a-fA-F]", "[0-9a-fA-F]")}},
        {"uuid4", {uuid("4", "[89abAB]")}},
        // Hints that any string satisfies.
        {"binary", {}},
        {"password", {}},
        {"path", {}},
    };
  }();
  return table;
}

}  // namespace ix::gbnf
