#include <complex>

#include "tests/support/each_isa.h"
#include "tests/support/random_weights.h"

namespace ix::testing {
namespace {

using Elementwise = EachIsa;

TEST_P(Elementwise, RmsNorm) {
  for (const int count : {1, 7, 64, 333}) {
    const auto in = normal_floats(random, count, 0.01f), weights = normal_floats(random, count);
    std::vector<float> out(count + 1, 9);
    kernels.rms_norm(in.data(), weights.data(), 1e-5f, count, out.data());
    double squares = 0;
    for (const double value : in) squares += value * value;
    for (int i = 0; i < count; ++i) ASSERT_NEAR(out[i], in[i] * weights[i] / std::sqrt(squares / count + 1e-5), 1e-5);
    EXPECT_EQ(out[count], 9);
  }
}

TEST_P(Elementwise, Rope) {
  for (const RopePairs pairs : {RopePairs::Adjacent, RopePairs::Halves})
    for (const int width : {2, 22, 64, 80}) {
      const auto in = normal_floats(random, width + 1), turns = normal_floats(random, width);
      std::vector<float> out = in;
      kernels.rope(out.data(), turns.data(), width, pairs);
      for (int i = 0; i < width / 2; ++i) {
        const int a = pairs == RopePairs::Adjacent ? 2 * i : i,
                  b = pairs == RopePairs::Adjacent ? a + 1 : i + width / 2;
        const std::complex<double> turned =
            std::complex<double>(in[a], in[b]) * std::complex<double>(turns[i], turns[width / 2 + i]);
        ASSERT_NEAR(out[a], turned.real(), 1e-5);
        ASSERT_NEAR(out[b], turned.imag(), 1e-5);
      }
      EXPECT_EQ(out[width], in[width]);
    }
}

TEST_P(Elementwise, Softmax) {
  for (const int count : {1, 7, 64, 1001}) {
    std::vector<float> in = normal_floats(random, count, 8), out(count);
    for (float& value : in) value += 200;
    if (count > 1) in[1] = -INFINITY;
    const float log_sum = kernels.softmax(in.data(), 0.5f, count, out.data());
    double sum = 0;
    for (const double value : in) sum += std::exp(value / 2);
    EXPECT_NEAR(log_sum, std::log(sum), 2e-5);
    for (int i = 0; i < count; ++i) ASSERT_NEAR(out[i], std::exp(in[i] / 2.0) / sum, 1e-5 * out[i] + 1e-18);
  }
}

TEST_ON_EACH_ISA(Elementwise);

}  // namespace
}  // namespace ix::testing
