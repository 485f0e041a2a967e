// A regex for streamed text, over PCRE2's partial matching.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"

namespace ix {

// In a pattern, a space stands for optional whitespace, and $N for a name. Both have bounded length, because a partial
// match is scanned again when more text arrives.
class StreamPattern {
 public:
  struct Match {
    enum class Kind { None, Partial, Full };
    Kind kind;
    size_t begin;  // no match starts before `begin`, whatever text follows
    std::string_view text = {};
    std::string_view captured = {};  // the first group
  };

  explicit StreamPattern(std::string_view pattern) {
    std::string full;
    for (size_t at = 0; at < pattern.size(); ++at) {
      if (pattern.substr(at, 2) == "$N") {
        full += R"([^\s<>\[\]{}"`\\]{1,256}+)";
        ++at;
      } else {
        full += pattern[at] == ' ' ? R"(\s{0,64}+)" : pattern.substr(at, 1);
      }
    }
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(full.data()), full.size(), 0, &error, &offset, nullptr));
    if (!code_ || !data_) fail("the pattern '{}' does not compile; report this", pattern);
  }

  // `text` must not be empty. If it is `final`, no more text follows, and no match is partial.
  Match search(std::string_view text, bool final) { return run(text, final ? 0 : PCRE2_PARTIAL_HARD); }
  Match at_start(std::string_view text, bool final) {
    return run(text, PCRE2_ANCHORED | (final ? 0 : PCRE2_PARTIAL_HARD));
  }

 private:
  Match run(std::string_view text, uint32_t options) {
    const int groups = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, options,
                                   data_.get(), nullptr);
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get());
    if (groups == PCRE2_ERROR_PARTIAL) return {Match::Kind::Partial, ends[0]};
    if (groups < 0) return {Match::Kind::None, text.size()};
    const auto group = [&](int at) {
      return at < groups ? text.substr(ends[2 * at], ends[2 * at + 1] - ends[2 * at]) : "";
    };
    return {Match::Kind::Full, ends[0], group(0), group(1)};
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{pcre2_match_data_create(2, nullptr),
                                                                       pcre2_match_data_free};
};

}  // namespace ix
