// madvise() for bytes that need not start a page.
#pragma once

#include <sys/mman.h>

#include "runtime/platform/os.h"

namespace ix::os {

inline void advise_pages(Bytes bytes, int advice) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % page_bytes();
  madvise(const_cast<uint8_t*>(bytes.data()) - before, before + bytes.size(), advice);
}

}  // namespace ix::os
