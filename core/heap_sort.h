// For lists whose sorting takes no time that matters. std::sort compiles to 4 KB for each type of element, and the
// WebAssembly module has a limit on its size.
#pragma once

#include <algorithm>
#include <vector>

namespace ix {

template <class T>
void heap_sort(std::vector<T>& values) {
  std::make_heap(values.begin(), values.end());
  std::sort_heap(values.begin(), values.end());
}

}  // namespace ix
