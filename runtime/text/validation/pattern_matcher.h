// Matches a JSON Schema `pattern` with PCRE2, within a budget of steps.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdlib>
#include <memory>

#include "runtime/text/grammar/json_schema/pattern_parser.h"

namespace ix::validation {

// May be used by several threads at once.
class PatternMatcher {
 public:
  // Opens the regex of a `format`, as in (?#format date), so that an error can name the format.
  static constexpr std::string_view kFormatMark = "(?#format ";

  // Throws Error if `pattern` is not a valid regex.
  explicit PatternMatcher(std::string_view pattern) : pattern_(pattern) {
    // The callouts count steps.
    constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS |
                                  PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
    // Classes are Unicode's, as in Python, but a format's digits are ASCII.
    const uint32_t options = kOptions | (pattern.starts_with(kFormatMark) ? 0 : PCRE2_UCP);
    const Owned<pcre2_compile_context> context(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
    if (!context) throw std::bad_alloc();
    pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    const std::string text = in_pcre_syntax(pattern);
    int status = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(bytes(text), text.size(), options, &status, &offset, context.get()), pcre2_code_free);
    if (code_) return;
    try {
      gbnf::WorkBudget work;
      (void)matches_by_derivatives("", work);  // it accepts larger patterns and repeat counts than PCRE2
    } catch (const Error&) {
      char cause[128] = {};
      pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(cause), sizeof cause);
      fail("the schema's 'pattern' {:.80} is not valid: {}", pattern, cause);
    }
  }

  // Shared by all the matches in one output.
  struct Budget {
    int64_t steps = 100'000'000;
    gbnf::WorkBudget derivatives;
  };

  // Whether it matches anywhere in `text`, which is valid UTF-8. Throws Error if that would take too long to tell.
  bool is_found_in(std::string_view text, Budget& budget) const {
    if (code_) {
      const int status = match(text, budget.steps);
      if (status >= 0 || status == PCRE2_ERROR_NOMATCH) return status >= 0;
    }
    try {
      return matches_by_derivatives(text, budget.derivatives);
    } catch (const Error&) {
      fail("the 'pattern' {:.80} takes too long to match", pattern_);
    }
  }

 private:
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  static constexpr int64_t kMaxStepsOfMatch = 5'000'000;
  static constexpr uint32_t kMaxHeapKib = 32 << 10;

  static PCRE2_SPTR bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  // PCRE2 reads three things unlike JavaScript: \v, a [ within a class, and a hyphen beside \w and the like.
  static std::string in_pcre_syntax(std::string_view pattern) {
    const auto is_class_escape = [](std::string_view text) {
      return text.size() >= 2 && text[0] == '\\' && std::string_view("dDsSwW").find(text[1]) != std::string_view::npos;
    };
    std::string out;
    bool in_class = false;
    for (std::string_view previous; !pattern.empty(); pattern.remove_prefix(previous.size())) {
      const std::string_view piece = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
      const bool is_plain_hyphen = piece == "-" && (is_class_escape(previous) || is_class_escape(pattern.substr(1)));
      if (in_class && (piece == "[" || is_plain_hyphen)) out += '\\';
      out += piece == "\\v" ? "\\x0B" : piece;
      in_class = piece == "[" || (in_class && piece != "]");
      previous = piece;
    }
    return out;
  }

  // Counts steps in a callout. PCRE2's own limit restarts at each position of the text, and does not count the bytes
  // that a repeat scans.
  int match(std::string_view text, int64_t& steps_left) const {
    struct Meter {
      int64_t limit;
      int64_t steps = 0;
      int64_t position = 0;
    };
    const auto count_step = [](pcre2_callout_block* block, void* data) {
      Meter& meter = *static_cast<Meter*>(data);
      const auto position = int64_t(block->current_position);
      constexpr int kScannedBytesPerStep = 8;
      meter.steps += 1 + std::abs(position - meter.position) / kScannedBytesPerStep;
      meter.position = position;
      return meter.steps > meter.limit ? PCRE2_ERROR_CALLOUT : 0;
    };
    const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!data || !context) throw std::bad_alloc();
    Meter meter{std::min(steps_left, kMaxStepsOfMatch)};
    pcre2_set_callout(context.get(), count_step, &meter);
    pcre2_set_heap_limit(context.get(), kMaxHeapKib);
    const int status = pcre2_match(code_.get(), bytes(text), text.size(), 0, 0, data.get(), context.get());
    steps_left -= meter.steps;
    return status;
  }

  // The fallback: the grammar compiler's regex engine never backtracks, but supports less syntax.
  [[nodiscard]] bool matches_by_derivatives(std::string_view text, gbnf::WorkBudget& work) const {
    gbnf::Terms terms(work);
    return terms.matches(gbnf::PatternParser(terms, pattern_).parse(), text);
  }

  std::string pattern_;
  std::shared_ptr<pcre2_code> code_;
};

}  // namespace ix::validation
