// The kernels of image encoders, in 8 bits and in floats, against their formulas in double precision.
#include <cmath>

#include "runtime/platform/memory.h"
#include "tests/support/each_isa.h"
#include "tests/support/random_weights.h"

namespace ix::testing::encoder_test {

// Floats that are aligned as the kernels need.
class Aligned {
 public:
  explicit Aligned(const std::vector<float>& values) : memory_(sizeof(float) * values.size(), false) {
    std::ranges::copy(values, data());
  }
  [[nodiscard]] float* data() const { return reinterpret_cast<float*>(memory_.data()); }

 private:
  Memory memory_;
};

// The RMS of the error, over that of what was expected.
double relative_error(const float* found, const std::vector<double>& expected) {
  double errors = 0, squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(found[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

class Encoder : public EachIsa {
 protected:
  static constexpr int kColumns = 2 * kGroupSize;

  // weights is [kGroupSize][kColumns], and input [features][kBlockTokens].
  static double product_error(const EncoderArithmetic& arithmetic, const std::vector<float>& weights,
                              const std::vector<float>& input, const Clamp* clamp = nullptr) {
    const int features = static_cast<int>(input.size()) / kBlockTokens;
    const Memory packed(arithmetic.weight_bytes(kColumns), false),
        packed_input(arithmetic.input_bytes(kColumns), false);
    arithmetic.pack_weights(Aligned(weights).data(), kColumns, packed.data());
    arithmetic.pack_input(Aligned(input).data(), features, clamp, packed_input.data());
    const std::vector<float> bias(kGroupSize, 0.5f);
    const Aligned out(std::vector<float>(size_t{kGroupSize} * kBlockTokens, 3));
    arithmetic.multiply({packed.data(), packed_input.data(), kColumns, bias.data(), nullptr, true, out.data()});

    const Clamp range = clamp != nullptr ? *clamp : Clamp();
    std::vector<double> expected(size_t{kGroupSize} * kBlockTokens, 3.5);
    for (size_t i = 0; i < expected.size(); ++i)
      for (int feature = 0; feature < features; ++feature)
        expected[i] += double{weights[i / kBlockTokens * kColumns + feature]} *
                       std::clamp(input[feature * kBlockTokens + i % kBlockTokens], range.low, range.high);
    return relative_error(out.data(), expected);
  }

  // Keys and values have large means, and later keys larger scores, so that the softmax's state is rescaled.
  double attention_error(const EncoderArithmetic& arithmetic, int head_dim, int tokens) {
    const int pages = (tokens + kBlockTokens - 1) / kBlockTokens, page_floats = head_dim * kBlockTokens;
    const std::vector<float> queries = normal_floats(random, page_floats);
    std::vector<float> keys = normal_floats(random, size_t(pages) * page_floats),
                       values = normal_floats(random, keys.size());
    const Memory stored(pages * arithmetic.page_bytes(head_dim), false);
    for (int page = 0; page < pages; ++page) {
      const size_t first = size_t(page) * page_floats;
      for (int i = 0; i < page_floats; ++i) {
        keys[first + i] += 20.0f * static_cast<float>(page);
        values[first + i] += static_cast<float>(page);
      }
      const Aligned page_keys({&keys[first], &keys[first] + page_floats});
      const Aligned page_values({&values[first], &values[first] + page_floats});
      arithmetic.store_page(page_keys.data(), page_values.data(), head_dim,
                            stored.data() + page * arithmetic.page_bytes(head_dim));
    }
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim));
    const Aligned out(queries);
    arithmetic.attend({stored.data(), tokens, head_dim, scale, out.data()});

    const auto at = [&](int token, int dim) {
      return token / kBlockTokens * page_floats + dim * kBlockTokens + token % kBlockTokens;
    };
    std::vector<double> expected(page_floats);
    for (int query = 0; query < kBlockTokens; ++query) {
      double sum = 0;
      for (int key = 0; key < tokens; ++key) {
        double score = 0;
        for (int dim = 0; dim < head_dim; ++dim) score += double{queries[at(query, dim)]} * keys[at(key, dim)];
        const double weight = std::exp(score * scale);
        sum += weight;
        for (int dim = 0; dim < head_dim; ++dim) expected[at(query, dim)] += weight * values[at(key, dim)];
      }
      for (int dim = 0; dim < head_dim; ++dim) expected[at(query, dim)] /= sum;
    }
    return relative_error(out.data(), expected);
  }
};

TEST_P(Encoder, MultipliesWithPaddingAndClamps) {
  const Clamp clamp{-0.5f, 1};
  for (const int features : {kColumns, kColumns - 21})
    for (const Clamp* range : {static_cast<const Clamp*>(nullptr), &clamp}) {
      const auto weights = normal_floats(random, size_t{kGroupSize} * kColumns);
      const auto input = normal_floats(random, size_t(features) * kBlockTokens);
      EXPECT_LT(product_error(kernels.encoder.floats, weights, input, range), 1e-6);
      EXPECT_LT(product_error(kernels.encoder.int8, weights, input, range), 0.016);
    }
}

// Sums are largest where the two operands are parallel. Each row here meets a token of its own pattern.
TEST_P(Encoder, NoSumOverflowsOrSaturates) {
  for (const float sign : {1.0f, -1.0f}) {
    std::vector<float> weights(size_t{kGroupSize} * kColumns), input(size_t{kColumns} * kBlockTokens);
    for (int row = 0; row < kGroupSize; ++row)
      for (int column = 0; column < kColumns; ++column) {
        const float value = column % kGroupSize <= row ? 1 : 0;
        weights[row * kColumns + column] = value;
        input[column * kBlockTokens + row] = sign * value;
      }
    EXPECT_LT(product_error(kernels.encoder.int8, weights, input), 0.016);
  }
}

TEST_P(Encoder, AttendsToEveryTokenAndNoOther) {
  for (const auto& [head_dim, tokens] : {std::pair{8, 1}, {64, 128}, {72, 131}, {128, 70}}) {
    EXPECT_LT(attention_error(kernels.encoder.floats, head_dim, tokens), 1e-4) << head_dim;
    EXPECT_LT(attention_error(kernels.encoder.int8, head_dim, tokens), 0.02) << head_dim;
  }
}

TEST_P(Encoder, NormalizesEachToken) {
  constexpr int kFeatures = 13;
  const auto in = normal_floats(random, size_t{kFeatures} * kBlockTokens);
  const auto weights = normal_floats(random, kFeatures), biases = normal_floats(random, kFeatures);
  for (const bool centers : {false, true}) {
    const Aligned out(in);
    kernels.encoder.normalize(out.data(), kFeatures, centers, weights.data(), biases.data(), 0.1f, out.data());
    std::vector<double> expected(in.size());
    for (int token = 0; token < kBlockTokens; ++token) {
      double mean = 0, variance = 0;
      for (int i = 0; centers && i < kFeatures; ++i) mean += in[i * kBlockTokens + token] / double{kFeatures};
      for (int i = 0; i < kFeatures; ++i) variance += std::pow(in[i * kBlockTokens + token] - mean, 2) / kFeatures;
      for (int i = 0; i < kFeatures; ++i)
        expected[i * kBlockTokens + token] =
            (in[i * kBlockTokens + token] - mean) / std::sqrt(variance + 0.1) * weights[i] + biases[i];
    }
    EXPECT_LT(relative_error(out.data(), expected), 1e-6);
  }
}

TEST_ON_EACH_ISA(Encoder);

}  // namespace ix::testing::encoder_test
