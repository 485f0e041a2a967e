// The 16-bit floats and the quantizers.
#include "core/quantize.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "core/dequantize.h"
#include "core/importance.h"

namespace ix::quantize_test {

using enum TensorType;

// By IEEE 754's definition.
double half_value(int bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

TEST(Half, EveryValueAndEveryRoundingBoundary) {
  for (const int sign : {0, 0x8000}) {
    for (int bits = sign; bits < sign + 0x7c00; ++bits) {
      ASSERT_EQ(half_to_float(bits), half_value(bits));
      ASSERT_EQ(float_to_half(half_to_float(bits)), bits);
      const auto middle = static_cast<float>((half_value(bits) + half_value(bits + 1)) / 2);
      ASSERT_EQ(float_to_half(std::nextafter(middle, 0.0f)), bits);
      ASSERT_EQ(float_to_half(middle), bits + bits % 2);
      ASSERT_EQ(float_to_half(std::nextafter(middle, 2 * middle)), bits + 1);
    }
  }
  EXPECT_EQ(half_to_float(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(NAN))));
}

TEST(Half, BfloatRoundsToEvenAndKeepsNan) {
  EXPECT_EQ(bfloat_to_float(0xc040), -3);
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(257)), 256);
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(257.01f)), 258);
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(259)), 260);
  EXPECT_TRUE(std::isnan(bfloat_to_float(float_to_bfloat(std::bit_cast<float>(0x7f800001)))));
}

std::vector<float> gaussian(float mean, float deviation) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> values(1 << 14);
  for (float& value : values) value = normal(random);
  return values;
}

std::vector<float> round_trip(TensorType type, const std::vector<float>& values,
                              std::span<const float> importance = {}) {
  std::vector<uint8_t> bytes(type_info(type).bytes(values.size()));
  std::vector<float> out(values.size());
  quantize(type, values, bytes.data(), importance);
  dequantize(type, bytes.data(), out.data(), out.size());
  return out;
}

double relative_error(TensorType type, const std::vector<float>& values) {
  double errors = 0, squares = 0;
  for (size_t i = 0; const double back : round_trip(type, values)) {
    errors += std::pow(back - values[i], 2);
    squares += std::pow(values[i], 2);
    ++i;
  }
  return std::sqrt(errors / squares);
}

// What llama.cpp's quantizers reach on Gaussian weights. Q8_0 is the same as theirs, so it has a margin.
constexpr std::pair<TensorType, double> kErrors[] = {{Q8_0, 0.0055}, {Q4_0, 0.0859}, {Q5_0, 0.0427},
                                                     {Q4_K, 0.0713}, {Q5_K, 0.0361}, {Q6_K, 0.0177}};

TEST(Quantize, ErrorIsLowAtAnyScaleAndOffset) {
  for (const auto& [type, bound] : kErrors) {
    SCOPED_TRACE(type_info(type).name);
    for (const float deviation : {0.02f, 1.0f, 10000.0f})
      EXPECT_LT(relative_error(type, gaussian(0, deviation)), bound);
    for (const float mean : {-5.0f, 5.0f}) EXPECT_LT(relative_error(type, gaussian(mean, 1)), bound);
  }
}

TEST(Quantize, ImportantColumnsGetLessOfTheError) {
  const std::vector<float> values = gaussian(0, 1);
  std::vector<float> importance(values.size());
  for (size_t i = 0; i < values.size(); i += 16) importance[i] = 1;
  for (const TensorType type : {Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q4_0}) {
    const auto error = [&](std::span<const float> told) {
      const std::vector<float> back = round_trip(type, values, told);
      double sum = 0;
      for (size_t i = 0; i < values.size(); ++i) sum += importance[i] * std::pow(back[i] - values[i], 2);
      return sum;
    };
    EXPECT_LT(error(importance), 0.6 * error({})) << type_info(type).name;
    EXPECT_EQ(error(std::vector<float>(values.size())), error({})) << "an unused tensor counts as unweighted";
  }
}

TEST(Quantize, AnImportanceMatrixMayHaveAnEmptyTensor) {
  const uint8_t file[] = {1, 0, 0, 0, 1, 0, 0, 0, 'w', 1, 0, 0, 0, 0, 0, 0, 0};
  EXPECT_EQ(importance_in_dat(file), (Importance{{"w", {}}}));
}

TEST(Quantize, FlatAndSpikyBlocks) {
  for (const auto& [type, bound] : kErrors) {
    SCOPED_TRACE(type_info(type).name);
    for (const float tiny : {0.0f, 1e-44f, -1e-30f})
      EXPECT_EQ(round_trip(type, std::vector(256, tiny)), std::vector(256, 0.0f));
    for (const float value : {-65504.0f, -0.3f, 0.3f, 65504.0f}) {
      std::vector<float> spike(256);
      spike[77] = value;
      EXPECT_LT(relative_error(type, std::vector(256, value)), 0.001) << value;
      EXPECT_LT(relative_error(type, spike), bound) << value;
    }
  }
}

TEST(Quantize, Q8_0NeverWritesMinus128) {
  for (const float deviation : {1e-40f, 1e-36f, 1e-6f, 1.0f}) {
    const std::vector<float> values = gaussian(-deviation, deviation);
    std::vector<BlockQ8_0> blocks(values.size() / 32);
    quantize(Q8_0, values, blocks.data());
    for (const BlockQ8_0& block : blocks) ASSERT_GE(std::ranges::min(block.qs), -127);
  }
}

TEST(Quantize, RefusesWhatATypeCannotHold) {
  for (const TensorType type : {F32, F16, BF16, Q8_0, Q4_K})
    for (const float value : {NAN, -INFINITY}) EXPECT_THROW(round_trip(type, std::vector(256, value)), Error);
  EXPECT_EQ(round_trip(F16, {65519}), std::vector{65504.0f});
  EXPECT_THROW(round_trip(F16, {65520}), Error);
  EXPECT_THROW(round_trip(BF16, {3.4e38f}), Error);
  EXPECT_THROW(round_trip(Q4_0, std::vector(32, 1e9f)), Error);
}

}  // namespace ix::quantize_test
