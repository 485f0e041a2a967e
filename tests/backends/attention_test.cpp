// The flash attention kernels against plain attention, and their invariance to tiling and split-K.
#include "tests/support/attend.h"
#include "tests/support/each_isa.h"

namespace ix::testing::attention_test {

// One KV head with random keys, values and queries for every position.
struct Head {
  const KernelTable& kernels;
  HeadLayout layout;
  int length, heads, window;
  float cap = 0;
  std::vector<float> keys, values, queries, sinks;
  std::vector<AlignedBytes> memory;
  std::vector<uint8_t*> pages;

  Head(const KernelTable& table, std::mt19937& random, HeadLayout head, int tokens, int group, int seen)
      : kernels(table),
        layout(head),
        length(tokens),
        heads(group),
        window(seen),
        keys(normal_floats(random, size_t(length) * layout.key_dim)),
        values(normal_floats(random, size_t(length) * layout.value_dim)),
        queries(normal_floats(random, size_t(length) * heads * layout.key_dim, 2)) {
    for (int t = 0; t < length; ++t) {
      if (t % kPageTokens == 0) pages.push_back(memory.emplace_back(64 + kernels.head_bytes(layout), 0).data());
      if (layout.values_in_keys)
        std::copy_n(&keys[t * layout.key_dim], layout.value_dim, &values[t * layout.value_dim]);
      store(t);
    }
  }

  void store(int t) {
    kernels.store_head(layout, &keys[t * layout.key_dim], &values[t * layout.value_dim], t % kPageTokens,
                       pages[t / kPageTokens] + 64);
  }

  [[nodiscard]] std::vector<float> attend(int first, int tokens, bool by_split = false) const {
    AttentionTask task{layout, pages.data(), 64, first, tokens, heads, window};
    task.sinks = sinks.empty() ? nullptr : sinks.data();
    task.soft_cap = cap;
    return testing::attend(kernels, task, queries, by_split);
  }

  [[nodiscard]] std::vector<double> plain_attention(int position, int head) const {
    std::vector<double> out(layout.value_dim);
    double total = sinks.empty() ? 0 : std::exp(sinks[head]);
    for (int t = window > 0 ? std::max(0, position - window + 1) : 0; t <= position; ++t) {
      double score = 0;
      for (int i = 0; i < layout.key_dim; ++i)
        score += queries[(position * heads + head) * layout.key_dim + i] * keys[t * layout.key_dim + i];
      const double weight = std::exp(cap > 0 ? cap * std::tanh(score * scale() / cap) : score * scale());
      total += weight;
      for (int i = 0; i < layout.value_dim; ++i) out[i] += weight * values[t * layout.value_dim + i];
    }
    for (double& value : out) value /= total;
    return out;
  }

  [[nodiscard]] float scale() const { return 1 / std::sqrt(float(layout.key_dim)); }
};

std::vector<HeadLayout> layouts() {
  using enum CacheType;
  return {{F16, F16, 64, 64}, {Q8_0, Q8_0, 128, 128}, {F16, Q8_0, 80, 80},      {Q8_0, F16, 40, 24},
          {Q8_0, Q8_0, 7, 5}, {F16, F16, 7, 5},       {F16, F16, 48, 32, true}, {Q8_0, F16, 41, 35, true}};
}

using Attention = EachIsa;

TEST_P(Attention, MatchesPlainAttentionAtEveryDepth) {
  for (const HeadLayout& layout : layouts())
    for (const int window : {0, 100}) {
      Head head(kernels, random, layout, 1100, 3, window);
      if (window > 0) {
        head.sinks = {-300, 2, 7};
        head.cap = layout.key_dim > 64 ? 3 : 0;
      }
      // 8-bit keys and queries each move a score, whose deviation is 2, by about 0.6%: weights are typically 2% off.
      const double tolerance = layout.key_type == CacheType::F16 && layout.value_type == CacheType::F16 ? 0.003 : 0.06;
      for (const int position : {0, 1, 63, 64, 511, 512, 600, 1099}) {
        const std::vector<float> got = head.attend(position, 1);
        for (int h = 0; h < head.heads; ++h) {
          const std::vector<double> expected = head.plain_attention(position, h);
          double error = 0, norm = 0;
          for (int i = 0; i < layout.value_dim; ++i) {
            error += std::pow(got[h * layout.value_dim + i] - expected[i], 2);
            norm += std::pow(expected[i], 2);
          }
          ASSERT_LT(std::sqrt(error / norm), tolerance)
              << "width " << layout.key_dim << " position " << position << " window " << window;
        }
      }
    }
}

TEST_P(Attention, AQuerysResultIsTheSameInAnyTileAndBySplit) {
  for (const HeadLayout& layout : layouts())
    for (const auto& [heads, window] : {std::pair{1, 0}, {5, 0}, {2, 520}, {4, 3}}) {
      const Head head(kernels, random, layout, 1040, heads, window);
      const int first = 1013, tokens = 23;
      std::vector<float> one_by_one;
      for (int t = first; t < first + tokens; ++t)
        for (const float value : head.attend(t, 1, t % 2 == 0)) one_by_one.push_back(value);
      EXPECT_EQ(head.attend(first, tokens), one_by_one);
      EXPECT_EQ(head.attend(first, tokens, true), one_by_one);
    }
}

TEST_P(Attention, WhatLiesPastAQueryInItsPageDoesNotMatter) {
  for (const HeadLayout& layout : layouts()) {
    Head head(kernels, random, layout, 128, 2, 0);
    const std::vector<float> before = head.attend(70, 1);
    for (int t = 71; t < 128; ++t) {
      constexpr float kGarbage[] = {INFINITY, 1e30f, NAN};
      head.keys[t * layout.key_dim] = kGarbage[t % 3];
      head.values[t * layout.value_dim] = kGarbage[t % 3];
      head.store(t);
    }
    EXPECT_EQ(head.attend(70, 1), before);
    std::vector<float> together = head.attend(70, 9);
    together.resize(before.size());
    EXPECT_EQ(together, before);
  }
}

TEST_ON_EACH_ISA_AND_AMX_MODEL(Attention);

}  // namespace ix::testing::attention_test
