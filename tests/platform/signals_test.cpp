// A mapped file whose disk fails, on Windows. On Linux, tests/e2e/test_experts.py takes a real page away.
#include "runtime/platform/signals.h"

#include <gtest/gtest.h>

#ifdef _WIN32
// Declared here, since the macros of windows.h would reach every test that is compiled with this one.
extern "C" void RaiseException(unsigned long code, unsigned long flags, unsigned long count,
                               const uintptr_t* arguments);

namespace ix::signals_test {

constexpr unsigned long kInPageError = 0xC0000006;

void lose_a_page() {
  exit_on_lost_page<7>();
  RaiseException(kInPageError, 0, 0, nullptr);
}

TEST(LostPageDeathTest, EndsInAMessage) { EXPECT_EXIT(lose_a_page(), ::testing::ExitedWithCode(7), "its disk failed"); }

}  // namespace ix::signals_test
#endif
