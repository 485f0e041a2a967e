// A cell's number as text. Its format says whether it is a date or a time, and which zeros pad it (ECMA-376, 18.8.31).
#pragma once

#include <chrono>
#include <cmath>
#include <string>
#include <string_view>

#include "core/error.h"
#include "runtime/text/utf8.h"

namespace ix {

// With no exponent, and with the 15 digits that spreadsheets keep: 0.1 + 0.2 is 0.3.
inline std::string plain_number(double number) {
  constexpr int kDigits = 15;
  const std::string scientific = fmt::format("{:.{}e}", std::abs(number), kDigits - 1);
  std::string digits = scientific.substr(0, 1) + scientific.substr(2, kDigits - 1);
  const int whole_digits = std::stoi(scientific.substr(kDigits + 2)) + 1;
  if (whole_digits < 1) digits.insert(0, 1 - whole_digits, '0');
  if (whole_digits > kDigits) digits.resize(whole_digits, '0');
  digits.insert(std::max(whole_digits, 1), ".");
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  return (number < 0 ? "-" : "") + digits;
}

class NumberFormat {
 public:
  int id = 0;
  std::string code;  // empty for a built-in one

  NumberFormat() = default;
  NumberFormat(int format_id, const std::string& format_code) : id(format_id), code(format_code) {
    read(code.empty() ? built_in_code(id) : code);
  }

  [[nodiscard]] bool has_date() const { return has_date_; }

  // A date is a count of days, and the time their fraction.
  [[nodiscard]] std::string text_of(double number) const {
    constexpr double kLastDay = 2958465;  // 9999-12-31
    if ((has_date_ || has_time_) && number >= 0 && number < kLastDay + 1) return date_and_time(number);
    return padded(plain_number(number));
  }

 private:
  // Only the kind of each matters here. Those from 27 to 36 and from 50 to 58 are of East Asia.
  static std::string_view built_in_code(int id) {
    if (id == 2 || id == 4) return "0.00";
    if (id == 22) return "y h";
    if ((id >= 18 && id <= 21) || id == 32 || id == 33 || (id >= 45 && id <= 47)) return "h";
    if ((id >= 14 && id <= 17) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58)) return "y";
    return "";
  }

  // Only the first section counts. The others are for negative numbers, zero and text.
  void read(std::string_view format) {
    for (size_t at = 0; at < format.size() && format[at] != ';'; ++at) {
      const char symbol = format[at];
      if (symbol == '"' || symbol == '[') {
        const size_t end = std::min(format.find(symbol == '"' ? '"' : ']', at + 1), format.size());
        const std::string_view inside = format.substr(at + 1, end - at - 1);
        if (symbol == '"') pattern_ += inside;
        has_time_ |= symbol == '[' && !inside.empty() && inside.find_first_not_of("hmsHMS") == std::string::npos;
        at = end;
      } else if (symbol == '\\' || symbol == '_' || symbol == '*') {
        if (symbol == '\\') pattern_ += format.substr(at + 1, 1);
        ++at;
      } else {
        pattern_ += symbol == '0' ? kDigitPlace : symbol;
        symbols_ += symbol;
      }
    }
    symbols_ = ascii_lowercase(symbols_);
    has_time_ |= symbols_.find_first_of("hs") != std::string::npos;
    has_date_ = symbols_.find_first_of(has_time_ ? "yd" : "ydm") != std::string::npos;
  }

  [[nodiscard]] std::string date_and_time(double days) const {
    using namespace std::chrono;
    constexpr int64_t kSecondsOfDay = 86400, kDayOf1900February29 = 60;  // Excel counts that day, which never was
    int64_t seconds = std::llround(days * kSecondsOfDay);
    const auto time = [&] { return fmt::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60); };
    if (!has_date_) return time();
    const int64_t day = seconds / kSecondsOfDay;
    seconds %= kSecondsOfDay;
    const year_month_day date(sys_days(1899y / 12 / 30) +
                              std::chrono::days(day + (day < kDayOf1900February29 ? 1 : 0)));
    return fmt::format("{:04}-{:02}-{:02}{}", int(date.year()), unsigned(date.month()), unsigned(date.day()),
                       has_time_ || seconds > 0 ? " " + time() : "");
  }

  // For formats such as 00000, 0.00 and 000-0000. No digit is rounded away.
  [[nodiscard]] std::string padded(std::string number) const {
    if (symbols_.find_first_of("%e/?") != std::string::npos) return number;
    if (number.starts_with('-')) return "-" + padded(number.substr(1));
    const size_t format_point = std::min(symbols_.find('.'), symbols_.size());
    const size_t whole_zeros = std::ranges::count(std::string_view(symbols_).substr(0, format_point), '0');
    const size_t decimal_zeros = std::ranges::count(symbols_, '0') - whole_zeros;
    const size_t point = std::min(number.find('.'), number.size());
    const bool is_code = whole_zeros > 1 && symbols_.find_first_of(".#,") == std::string::npos;
    if (is_code && point == number.size() && number.size() <= whole_zeros) return in_pattern(number);
    if (decimal_zeros > 0 && point == number.size()) number += '.';
    if (decimal_zeros > 0) number.resize(std::max(number.size(), point + 1 + decimal_zeros), '0');
    return std::string(std::max(whole_zeros, point) - point, '0') + number;
  }

  [[nodiscard]] std::string in_pattern(std::string digits) const {
    std::string text = pattern_;
    for (size_t at = text.size(); at-- > 0;) {
      if (text[at] != kDigitPlace) continue;
      text[at] = digits.empty() ? '0' : digits.back();
      if (!digits.empty()) digits.pop_back();
    }
    return text;
  }

  static constexpr char kDigitPlace = '\0';  // XML cannot hold it

  std::string symbols_;  // the format without its literal text
  std::string pattern_;  // with it
  bool has_date_ = false, has_time_ = false;
};

}  // namespace ix
