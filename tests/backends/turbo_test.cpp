// The turbo KV caches against a plain implementation of TurboQuant.
#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "core/half.h"
#include "tests/support/attend.h"
#include "tests/support/each_isa.h"

namespace ix::testing::turbo_test {

using Row = std::vector<float>;

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

float in_half(float value) { return half_to_float(float_to_half(value)); }

// Quantizes as the q8_0 cache does. Keys' scales are stored as F16.
void round_to_bytes(Row& row, size_t group, bool is_key) {
  for (size_t first = 0; first < row.size(); first += group) {
    const auto part = std::span(row).subspan(first, std::min(group, row.size() - first));
    const float step = std::abs(*std::ranges::max_element(part, {}, [](float x) { return std::abs(x); })) / 127;
    for (float& value : part) value = std::round(value / step) * (is_key ? in_half(step) : step);
  }
}

// TurboQuant as published, with Max's levels for a normal distribution.
void round_to_levels(Row& row, CacheType type) {
  const Row levels = type == CacheType::Turbo3 ? Row{0.245, 0.756, 1.344, 2.152}
                                               : Row{0.128, 0.388, 0.657, 0.942, 1.256, 1.618, 2.069, 2.733};
  const double norm = std::sqrt(dot(row, row)), deviation = norm / std::sqrt(row.size());
  const auto in_bytes = [&](float level) { return std::round(level / levels.back() * 127) * levels.back() / 127; };
  for (float& value : row)
    value =
        std::copysign(in_bytes(std::ranges::min(
                          levels, {}, [&](float l) { return std::abs(in_bytes(l) - std::abs(value) / deviation); })),
                      value);
  const double scale = norm / std::sqrt(dot(row, row));
  for (float& value : row) value *= scale;
}

// One KV head: two sealed blocks and an open one, beside the same as plain numbers.
struct TurboHead {
  static constexpr int kSealed = 2 * kTurboBlockTokens, kLength = kSealed + 100, kHeads = 3, kMeanTokens = 128;
  const KernelTable& kernels;
  HeadLayout layout;
  std::vector<Row> keys, values, plain_values;  // the first two as the cache should hold them
  Row queries;
  std::vector<AlignedBytes> memory;
  std::vector<uint8_t*> pages, blocks;

  TurboHead(const KernelTable& table, std::mt19937& random, HeadLayout head)
      : kernels(table), layout(head), queries(normal_floats(random, size_t{kLength} * kHeads * head.key_dim, 1.5)) {
    for (int i = 0; i < kTurboBlockPages; ++i)
      pages.push_back(memory.emplace_back(kernels.head_bytes(layout.open()), 0).data());
    AlignedBytes scratch(kernels.attention_scratch_bytes(layout, 0));
    const Row constant = normal_floats(random, layout.key_dim);
    for (int t = 0; t < kLength; ++t) {
      Row& key = keys.emplace_back(normal_floats(random, layout.key_dim));
      std::ranges::transform(key, constant, key.begin(), std::plus());
      Row& value = values.emplace_back(plain_values.emplace_back(normal_floats(random, layout.value_dim, 0.01)));
      if (is_turbo(layout.value_type)) kernels.hadamard(value.data(), layout.value_dim, nullptr, nullptr);
      kernels.store_head(layout.open(), key.data(), value.data(), t % kPageTokens,
                         pages[t % kTurboBlockTokens / kPageTokens]);
      if (layout.key_type != CacheType::F16) round_to_bytes(key, 32, true);
      if (layout.value_type != CacheType::F16) round_to_bytes(value, value.size(), false);
      if (t < kSealed && is_turbo(layout.value_type)) round_to_levels(value, layout.value_type);
      if ((t + 1) % kTurboBlockTokens != 0) continue;
      blocks.push_back(memory.emplace_back(kernels.sealed_head_bytes(layout)).data());
      kernels.seal(layout, pages.data(), 0, blocks.back(), scratch.data());
    }
    for (int first = 0; first < kSealed && is_turbo(layout.key_type); first += kMeanTokens) round_keys(first);
  }

  void round_keys(int first) {
    Row mean(layout.key_dim);
    for (int t = first; t < first + kMeanTokens; ++t)
      for (size_t i = 0; i < mean.size(); ++i) mean[i] += keys[t][i] / kMeanTokens;
    std::ranges::transform(mean, mean.begin(), in_half);
    for (int t = std::max(first, 1); t < first + kMeanTokens; ++t) {
      std::ranges::transform(keys[t], mean, keys[t].begin(), std::minus());
      round_to_levels(keys[t], layout.key_type);
      std::ranges::transform(keys[t], mean, keys[t].begin(), std::plus());
    }
  }

  [[nodiscard]] Row attend(int first, int tokens, int window = 0, bool by_split = false) const {
    AttentionTask task{layout, pages.data(), 0, first, tokens, kHeads, window};
    task.sealed_blocks = blocks.data();
    return testing::attend(kernels, task, queries, by_split);
  }

  // Of the first head.
  [[nodiscard]] Row plain_attention(int position, int window, const std::vector<Row>& mixed) const {
    const auto start = queries.begin() + position * kHeads * layout.key_dim;
    Row out(layout.value_dim);
    double total = 0;
    for (int t = window > 0 ? position - window + 1 : 0; t <= position; ++t) {
      const double weight = std::exp(dot({start, start + layout.key_dim}, keys[t]) / std::sqrt(layout.key_dim));
      total += weight;
      for (size_t i = 0; i < out.size(); ++i) out[i] += weight * mixed[t][i];
    }
    for (float& value : out) value /= total;
    return out;
  }
};

double relative_error(Row got, const Row& expected) {
  got.resize(expected.size());
  std::ranges::transform(got, expected, got.begin(), std::minus());
  return std::sqrt(dot(got, got) / dot(expected, expected));
}

std::vector<HeadLayout> turbo_layouts() {
  using enum CacheType;
  return {{Turbo3, Turbo3, 64, 64}, {Turbo3, Turbo3, 128, 128}, {Turbo4, Turbo4, 80, 80},
          {Q8_0, Turbo3, 96, 96},   {Turbo3, F16, 256, 24},     {F16, Turbo4, 20, 22}};
}

using Turbo = EachIsa;

TEST_P(Turbo, TheHadamardTransformIsOrthogonalAndSpreadsEveryChannel) {
  for (const int width : {2, 6, 64, 80, 96, 128}) {
    std::vector<Row> images(width, Row(width));
    for (int i = 0; i < width; ++i) {
      images[i][i] = 1;
      kernels.hadamard(images[i].data(), width, nullptr, nullptr);
      for (int j = 0; j <= i; ++j) ASSERT_NEAR(dot(images[i], images[j]), i == j, 1e-5) << width;
      for (const float value : images[i])
        ASSERT_LE(std::abs(value), (std::has_single_bit(unsigned(width)) ? 1.001 : 5) / std::sqrt(width)) << width;
    }
  }
}

// Rounding to 3 bits alone moves the result by a third, so only the right codes and scales come this near.
TEST_P(Turbo, MatchesPlainAttentionOverTheDequantizedCache) {
  for (const HeadLayout& layout : turbo_layouts()) {
    const TurboHead head(kernels, random, layout);
    for (const auto& [position, window] : {std::pair{512, 0}, {540, 0}, {611, 0}, {520, 70}}) {
      Row got = head.attend(position, 1, window);
      EXPECT_LT(relative_error(got, head.plain_attention(position, window, head.plain_values)), 0.25)
          << "the inverse Hadamard transform is missing";
      if (is_turbo(layout.value_type)) kernels.hadamard(got.data(), layout.value_dim, nullptr, nullptr);
      EXPECT_LT(relative_error(got, head.plain_attention(position, window, head.values)), 0.045)
          << layout.key_dim << " at " << position;
    }
  }
}

TEST_P(Turbo, LatentValuesAreTheDequantizedKeys) {
  const TurboHead head(kernels, random, {CacheType::Turbo3, CacheType::F16, 72, 72, true});
  for (const auto& [position, window] : {std::pair{512, 0}, {611, 0}, {520, 70}})
    EXPECT_LT(relative_error(head.attend(position, 1, window), head.plain_attention(position, window, head.keys)),
              0.02);
}

TEST_P(Turbo, AQuerysResultIsTheSameInAnyTileAndBySplit) {
  for (const HeadLayout& layout : turbo_layouts()) {
    const TurboHead head(kernels, random, layout);
    Row one_by_one;
    for (int t = 570; t < 581; ++t) std::ranges::copy(head.attend(t, 1, 0, t % 2 == 0), std::back_inserter(one_by_one));
    EXPECT_EQ(head.attend(570, 11), one_by_one);
    EXPECT_EQ(head.attend(570, 11, 0, true), one_by_one);
  }
}

TEST_P(Turbo, TakesAtMostThreeAndAHalfBitsAValue) {
  for (const int width : {64, 80, 96, 128, 256})
    EXPECT_LE(8.0 * kernels.sealed_head_bytes({CacheType::Turbo3, CacheType::Turbo3, width, width}) /
                  (2 * width * kTurboBlockTokens),
              3.35);
}

TEST_ON_EACH_ISA_AND_AMX_MODEL(Turbo);

}  // namespace ix::testing::turbo_test
