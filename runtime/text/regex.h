// Unicode regular expressions, from PCRE2.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string_view>

#include "core/error.h"

namespace ix {

// Threads may share a Regex; each needs its own Matcher.
class Regex {
 public:
  explicit Regex(std::string_view pattern) {
    int status = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(bytes(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &status, &offset, nullptr));
    if (!code_) fail_with(status);
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // if the system forbids JIT, pcre2_match interprets instead
  }

  class Matcher {
   public:
    Matcher() {
      if (!data_) throw std::bad_alloc();
    }

    // The first match that starts at or after `from`, or an empty view at the end of `text` if there is none.
    // `text` must be valid UTF-8: checking it at every match would take quadratic time.
    std::string_view find(const Regex& regex, std::string_view text, size_t from) {
      const int status =
          pcre2_match(regex.code_.get(), bytes(text), text.size(), from, PCRE2_NO_UTF_CHECK, data_.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
      if (status < 0) fail_with(status);
      const size_t* bounds = pcre2_get_ovector_pointer(data_.get());
      return text.substr(bounds[0], bounds[1] - bounds[0]);
    }

   private:
    std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{pcre2_match_data_create(1, nullptr),
                                                                         pcre2_match_data_free};
  };

 private:
  static PCRE2_SPTR bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  [[noreturn]] static void fail_with(int status) {
    char message[128] = {};
    pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(message), sizeof message);
    fail("a regular expression failed: {}; try a shorter text", message);
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
};

}  // namespace ix
