// The kernels over rows of floats, and the delta rule, against their formulas in double precision.
#include <complex>

#include "tests/support/each_isa.h"
#include "tests/support/random_weights.h"

namespace ix::testing::elementwise_test {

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
      const auto in = normal_floats(random, width + 1), cos_sin = normal_floats(random, width);
      std::vector<float> out = in;
      kernels.rope(out.data(), cos_sin.data(), width, pairs);
      for (int i = 0; i < width / 2; ++i) {
        const int a = pairs == RopePairs::Adjacent ? 2 * i : i;
        const int b = pairs == RopePairs::Adjacent ? a + 1 : i + width / 2;
        const std::complex<double> rotated =
            std::complex<double>(in[a], in[b]) * std::complex<double>(cos_sin[i], cos_sin[width / 2 + i]);
        ASSERT_NEAR(out[a], rotated.real(), 1e-5);
        ASSERT_NEAR(out[b], rotated.imag(), 1e-5);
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

TEST_P(Elementwise, LayerNormAndExactGelu) {
  constexpr int kCount = 333;
  std::vector<float> in = normal_floats(random, kCount, 3), out(kCount), ones(kCount, 1);
  const auto weights = normal_floats(random, 2 * kCount);
  in[0] = -1e4f;
  in[1] = 1e4f;
  kernels.gate(ones.data(), in.data(), Gating::GeluErf, kCount, out.data());
  for (int i = 0; i < kCount; ++i) ASSERT_NEAR(out[i], in[i] * std::erfc(-in[i] / std::sqrt(2.0)) / 2, 6e-6);
  in[0] = in[1] = 100;
  kernels.layer_norm(in.data(), weights.data(), 1e-5f, kCount, out.data());
  double mean = 0, variance = 1e-5;
  for (const double value : in) mean += value / kCount;
  for (const double value : in) variance += (value - mean) * (value - mean) / kCount;
  for (int i = 0; i < kCount; ++i)
    ASSERT_NEAR(out[i], (in[i] - mean) / std::sqrt(variance) * weights[i] + weights[kCount + i], 2e-5);
}

TEST_P(Elementwise, DeltaRuleInAnyRunsOfTokens) {
  constexpr int kTokens = 9, kKey = 21, kValue = 40, kPadded = 64, kStride = 2 * kKey + kPadded;
  const auto in = normal_floats(random, kTokens * kStride, 0.2f);  // [token][query, key, value]
  const std::vector<float> decays = {0.9f, 1, 0.5f, 0, 0.99f, 0.7f, 1, 0.9f, 0.8f},
                           betas(decays.rbegin(), decays.rend());
  const auto run = [&](int count) {
    alignas(64) float state[kKey * kPadded] = {};
    std::vector<float> out(in.size());
    for (int t = 0; t < kTokens; t += count) {
      const float* row = &in[size_t(t) * kStride];
      kernels.delta_rule({state, kKey, kValue, count, row, row + kKey, row + 2 * kKey, &out[size_t(t) * kStride],
                          kStride, &decays[t], &betas[t]});
    }
    return out;
  };
  const std::vector<float> out = run(kTokens);
  EXPECT_EQ(out, run(1));
  for (int column = 0; column < kValue; ++column) {
    double state[kKey] = {};
    for (int t = 0; t < kTokens; ++t) {
      const float *query = &in[size_t(t) * kStride], *key = query + kKey;
      double change = key[kKey + column], expected = 0;
      for (int i = 0; i < kKey; ++i) {
        state[i] *= decays[t];
        change -= state[i] * key[i];
      }
      for (int i = 0; i < kKey; ++i) {
        state[i] += key[i] * change * betas[t];
        expected += state[i] * query[i];
      }
      ASSERT_NEAR(out[t * kStride + column], expected, 1e-6);
    }
  }
}

TEST_ON_EACH_ISA(Elementwise);

}  // namespace ix::testing::elementwise_test
