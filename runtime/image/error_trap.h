// libjpeg and libpng report an error to a function that must not return, and an exception may not pass through C.
#pragma once

#include <csetjmp>
#include <cstdio>

#include "runtime/image/decoder.h"

namespace ix {

class ErrorTrap {
 public:
  // `calls` may be left by a jump, so it must hold nothing that has a destructor.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(return_point_) != 0) throw ImageDecoder::Failure(reason_);
    calls();
  }

  // Only inside run().
  [[noreturn]] void raise(const char* reason) {
    std::snprintf(reason_, sizeof reason_, "%s", reason);
    std::longjmp(return_point_, 1);
  }

 private:
  std::jmp_buf return_point_;
  char reason_[200] = "";
};

}  // namespace ix
