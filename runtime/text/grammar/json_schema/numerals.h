// JSON Schema's numeric keywords (`minimum`, `maximum`, `multipleOf`) as regex terms over decimal numerals.
#pragma once

#include <charconv>

#include "runtime/text/grammar/json_schema/regex_terms.h"
#include "runtime/text/json.h"

namespace ix::gbnf {

// The shortest decimal form, without an exponent, that round-trips to `number`.
struct Decimal {
  bool negative;
  std::string whole;
  std::string fraction;

  // std::to_chars could place the point, but would add 110 KB of tables to the WebAssembly module.
  explicit Decimal(const Json& number) : negative(number.get<double>() < 0) {
    const std::string text = number.is_number_float() ? fmt::to_string(number.get<double>()) : number.dump();
    const size_t exponent_at = text.find('e');
    std::string digits = text.substr(0, exponent_at);
    std::erase(digits, '-');
    int point = static_cast<int>(std::min(digits.find('.'), digits.size()));
    std::erase(digits, '.');
    if (exponent_at != std::string::npos) point += std::stoi(text.substr(exponent_at + 1));
    if (point < 1) {
      digits.insert(0, 1 - point, '0');
      point = 1;
    }
    if (std::ssize(digits) < point) digits.resize(point, '0');
    whole = digits.substr(0, point);
    fraction = digits.substr(point);
  }

  // Negative, zero or positive. No floating-point type holds every 64-bit integer on every system.
  [[nodiscard]] int compare(const Decimal& other) const {
    if (negative != other.negative) return negative ? -1 : 1;
    const size_t before = std::max(whole.size(), other.whole.size());
    const size_t after = std::max(fraction.size(), other.fraction.size());
    const auto aligned = [&](const Decimal& number) {
      return std::string(before - number.whole.size(), '0') + number.whole + number.fraction +
             std::string(after - number.fraction.size(), '0');
    };
    return negative ? aligned(other).compare(aligned(*this)) : aligned(*this).compare(aligned(other));
  }

  // In decimal, as JSON Schema means it: 0.07 is a multiple of 0.01, although the doubles are not. `step` is positive.
  [[nodiscard]] bool is_multiple_of(const Decimal& step) const {
    const size_t places = std::max(fraction.size(), step.fraction.size());
    std::string digits = whole + fraction + std::string(places - fraction.size(), '0');
    std::string step_digits = step.whole + step.fraction + std::string(places - step.fraction.size(), '0');
    if (digits.find_first_not_of('0') == std::string::npos) return true;
    for (; step_digits.ends_with('0'); step_digits.pop_back()) {
      if (!digits.ends_with('0')) return false;
      digits.pop_back();
    }
    uint64_t divisor = 1;
    std::from_chars(step_digits.data(), step_digits.data() + step_digits.size(), divisor);
    __uint128_t remainder = 0;
    for (const char digit : digits) remainder = (remainder * 10 + digit - '0') % divisor;
    return remainder == 0;
  }
};

class Numerals {
 public:
  explicit Numerals(Terms& terms) : terms_(terms), digit_(terms.range('0', '9')), zero_(terms.literal("0")) {}

  // All numerals without an exponent, except negative zero.
  Term any(bool fractions) {
    const Term whole = terms_.union_of({zero_, terms_.sequence({terms_.range('1', '9'), many(digit_)})});
    const Term fraction = terms_.sequence({terms_.literal("."), digit_, many(digit_)});
    const Term size = terms_.sequence({whole, terms_.repeat(fraction, 0, int(fractions))});
    const Term not_zero = terms_.sequence({Terms::kAnything, terms_.range('1', '9'), Terms::kAnything});
    return terms_.union_of({size, terms_.sequence({terms_.literal("-"), terms_.intersect({size, not_zero})})});
  }

  // The terms below are meaningful only when intersected with any().
  Term above(const Decimal& bound, bool or_equal) {
    if (!bound.negative) return larger(bound, or_equal);
    return terms_.complement(terms_.sequence({terms_.literal("-"), larger(bound, !or_equal)}));
  }

  Term not_whole() {
    return terms_.sequence({Terms::kAnything, terms_.literal("."), many(zero_), terms_.range('1', '9'), many(digit_)});
  }

  Term below(const Decimal& bound, bool or_equal) { return terms_.complement(above(bound, !or_equal)); }

  // If the step is an integer, only numerals without a point match.
  Term multiples(const Decimal& step) {
    const std::string digits = step.whole + step.fraction;
    const size_t end = digits.find_last_not_of('0') + 1;  // trailing zeros need no remainders
    int divisor = 0;
    std::from_chars(digits.data(), digits.data() + end, divisor);
    if (divisor == 0) fail<Unsupported>("it has too many digits");
    const Term multiple = terms_.multiple(divisor, int(step.fraction.size()));
    if (!step.fraction.empty()) return multiple;
    return terms_.intersect(
        {any(false), terms_.union_of({zero_, terms_.sequence({multiple, terms_.literal(digits.substr(end))})})});
  }

 private:
  static constexpr size_t kMaxDigits = 20;  // more than any generated numeral has

  Term many(Term term) { return terms_.repeat(term, 0, kUnbounded); }

  // Unsigned numerals above the bound's magnitude: they have more digits, or a larger digit after a common prefix.
  Term larger(Decimal bound, bool or_equal) {
    if (bound.whole.size() > kMaxDigits) return Terms::kNothing;
    if (bound.fraction.size() > kMaxDigits) bound.fraction = bound.fraction.substr(0, kMaxDigits) + "1";
    const std::string text = bound.whole + "." + bound.fraction;
    const int point = int(bound.whole.size());
    const auto digits = [&](int count) { return terms_.repeat(digit_, count, count); };
    TermList starts{digits(point + 1), terms_.sequence({terms_.literal(text), many(zero_), terms_.range('1', '9')})};
    for (int at = 0; at < std::ssize(text); ++at)
      if (at != point)
        starts.push_back(terms_.sequence({terms_.literal(text.substr(0, at)), terms_.range(text[at] + 1, '9'),
                                          digits(std::max(point - at - 1, 0))}));
    TermList options{terms_.sequence({terms_.union_of(starts), Terms::kAnything})};
    if (or_equal) options.push_back(terms_.sequence({terms_.literal(text), many(zero_)}));
    if (or_equal && bound.fraction.empty()) options.push_back(terms_.literal(bound.whole));
    return terms_.union_of(options);
  }

  Terms& terms_;
  Term digit_;
  Term zero_;
};

}  // namespace ix::gbnf
