// The global functions of a chat template: Jinja2's dict and range, and the two that Transformers adds.
#pragma once

#include <ctime>
#include <string>

#include "runtime/text/jinja/printing.h"

namespace ix::jinja {

// The template called raise_exception: it is not broken, but it does not accept these messages.
struct RaisedException : Error {
  using Error::Error;
};

[[noreturn]] inline void raise_exception(const Arguments& args) {
  fail<RaisedException>("{:.300}", to_string(args.get(0, "message")).view());
}

inline std::string formatted_time(const std::string& format, const std::tm& time) {
  char text[256];
  return {text, std::strftime(text, sizeof text, format.c_str(), &time)};
}

// Templates write %-d for a number without padding, which only some systems' strftime knows.
inline Text strftime_now(const Arguments& args, const std::tm& now) {
  constexpr size_t kMaxFormatBytes = 256;
  std::string format(args.get(0, "").as_string().view().substr(0, kMaxFormatBytes));
  size_t at = format.find('%');
  while (at != std::string::npos && at + 2 < format.size()) {
    size_t length = 2;
    if (format[at + 1] == '-') {
      std::string number = formatted_time({'%', format[at + 2]}, now);
      number.erase(0, std::min(number.find_first_not_of("0 "), number.size() - 1));
      format.replace(at, 3, number);
      length = number.size();
    }
    at = format.find('%', at + length);
  }
  return Text(formatted_time(format, now));
}

// dict(a mapping or a list of pairs, **kwargs)
inline Value make_dict(const Arguments& args) {
  const Value first = args.get(0, "");
  const Value pairs = first.is(Type::Dict) ? to_pairs(first) : to_list(first);
  Values entries;
  for (const Value& pair : pairs.items()) put_key(entries, item(pair, int64_t{0}), item(pair, int64_t{1}));
  for (const auto& [key, value] : args.named) put_key(entries, key, value);
  return {Type::Dict, std::move(entries)};
}

inline Value range(const Arguments& args) {
  constexpr size_t kMaxRange = 100'000;  // as in Jinja2's sandbox
  const bool has_start = args.positional.size() > 1;
  const int64_t stop = args.get(has_start ? 1 : 0, "").as_integer();
  const int64_t step = args.get(2, "", int64_t{1}).as_integer();
  if (step == 0) fail("a range's step is zero");
  Values numbers;
  int64_t next = has_start ? args.positional[0].as_integer() : 0;
  while (step > 0 ? next < stop : next > stop) {
    if (numbers.size() == kMaxRange) fail("a range has more than {} numbers", kMaxRange);
    numbers.emplace_back(next);
    next = integer_arithmetic("+", next, step).integer;
  }
  return {Type::List, std::move(numbers)};
}

}  // namespace ix::jinja
