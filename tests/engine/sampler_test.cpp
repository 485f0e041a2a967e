#include "runtime/engine/sampling/sampler.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "runtime/kernel_dispatch.h"

namespace ix::sampler_test {

SamplingOptions unfiltered() {
  SamplingOptions options;
  options.temperature = 1;
  options.top_k = 0;
  options.top_p = 1;
  options.min_p = 0;
  return options;
}

// The model gives the tokens the probabilities 0.1, 0.4, 0.2 and 0.3.
void expect_frequencies(SamplingOptions options, const std::vector<double>& weights,
                        const std::vector<Token>& history = {}) {
  constexpr int kDraws = 4000;
  std::vector<double> frequencies(4);
  for (options.seed = 0; options.seed < kDraws; ++options.seed) {
    std::vector<float> logits = {std::log(1.0f), std::log(4.0f), std::log(2.0f), std::log(3.0f)};
    frequencies.at(Sampler(options, pick_kernels("")).sample(logits, history).value_or(-1)) += 1.0 / kDraws;
  }
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (int token = 0; token < 4; ++token)
    EXPECT_NEAR(frequencies[token], weights[token] / total, weights[token] == 0 ? 0 : 0.025) << token;
}

TEST(Sampler, FollowsTheModelAtItsTemperature) {
  SamplingOptions options = unfiltered();
  expect_frequencies(options, {1, 4, 2, 3});
  options.temperature = 0.5f;
  expect_frequencies(options, {1, 16, 4, 9});
  options.temperature = 0;
  expect_frequencies(options, {0, 1, 0, 0});
}

TEST(Sampler, DraftsFromALikeDistributionMostlyAgreeAndKnowWhenTheyWill) {
  constexpr int kDraws = 2000, kTokens = 30;
  SamplingOptions options = unfiltered();
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  double agreed[2] = {}, drawn[2] = {};  // unsure drafts, and sure ones
  for (options.seed = 0; options.seed < kDraws; ++options.seed) {
    std::vector<float> target, draft;
    for (int token = 0; token < kTokens; ++token) {
      target.push_back(normal(random));
      draft.push_back(target.back() + 0.3f * normal(random));
    }
    Sampler sampler(options, pick_kernels(""));
    const DraftToken drafted = sampler.sample_draft(draft, {}).value_or(DraftToken{-1, 0});
    const int is_sure = drafted.confidence > 0 ? 1 : 0;
    ++drawn[is_sure];
    if (sampler.sample(target, {}) == drafted.token) ++agreed[is_sure];
  }
  // One random number for all the tokens would agree about half of the time.
  EXPECT_GT((agreed[0] + agreed[1]) / kDraws, 0.8);
  EXPECT_GT(agreed[1] / drawn[1], 0.98);
  EXPECT_LT(agreed[0] / drawn[0], 0.85);
}

TEST(Sampler, FiltersBeforeTheTemperature) {
  SamplingOptions options = unfiltered();
  options.temperature = 0.5f;
  options.top_k = 2;
  expect_frequencies(options, {0, 16, 0, 9});
  options.top_k = 0;
  options.top_p = 0.75f;
  expect_frequencies(options, {0, 16, 4, 9});
  options.top_p = 1;
  options.min_p = 0.4f;
  expect_frequencies(options, {0, 16, 4, 9});
  options.banned = {1};
  expect_frequencies(options, {0, 0, 4, 9});
}

std::set<Token> typical_tokens(const std::vector<float>& probabilities, float typical_p) {
  SamplingOptions options = unfiltered();
  options.typical_p = typical_p;
  options.temperature = 100;  // so that even an unlikely token is drawn if it is kept
  std::set<Token> drawn;
  for (options.seed = 0; options.seed < 200; ++options.seed) {
    std::vector<float> logits = probabilities;
    for (float& logit : logits) logit = std::log(logit);
    drawn.insert(Sampler(options, pick_kernels("")).sample(logits, {}).value_or(-1));
  }
  return drawn;
}

TEST(Sampler, TypicalPKeepsTheTokensNearestToTheEntropy) {
  // The figures of llama.cpp's tests/test-sampling.cpp.
  EXPECT_EQ(typical_tokens({0.97f, 0.01f, 0.01f, 0.01f}, 0.5f), std::set({0}));
  EXPECT_EQ(typical_tokens({0.4f, 0.2f, 0.2f, 0.2f}, 0.5f), std::set({1, 2, 3}));
  // The entropy is 1.280, and -log p is 2.303, 0.916, 1.609 and 1.204. So the tokens are taken in the order 3, 2, 1, 0.
  const std::vector<float> probabilities = {0.1f, 0.4f, 0.2f, 0.3f};
  EXPECT_EQ(typical_tokens(probabilities, 0), std::set({3}));
  EXPECT_EQ(typical_tokens(probabilities, 0.45f), std::set({2, 3}));
  EXPECT_EQ(typical_tokens(probabilities, 0.55f), std::set({1, 2, 3}));
  EXPECT_EQ(typical_tokens(probabilities, 0.95f), std::set({0, 1, 2, 3}));
  // A probability that underflows must not make the entropy NaN.
  EXPECT_EQ(typical_tokens({0.4f, 0.2f, 0.2f, 0.2f, 1e-44f, 0}, 0.5f), std::set({1, 2, 3}));
}

TEST(Sampler, TypicalPComesAfterTopKAndBeforeTheOtherStages) {
  SamplingOptions typical = unfiltered();
  typical.typical_p = 0.45f;
  expect_frequencies(typical, {0, 0, 2, 3});
  SamplingOptions options = typical;
  options.top_k = 3;  // the entropy falls to 1.061, and the order becomes 3, 1, 2
  expect_frequencies(options, {0, 4, 0, 3});
  options = typical;
  options.top_p = 0.55f;
  expect_frequencies(options, {0, 0, 0, 1});
  options = typical;
  options.min_p = 0.6f;  // times 0.3, which is the likeliest that is left
  expect_frequencies(options, {0, 0, 2, 3});
  options = typical;
  options.temperature = 0;
  expect_frequencies(options, {0, 0, 0, 1});
}

TEST(Sampler, PenalizesRecentTokens) {
  SamplingOptions options = unfiltered();
  options.repeat_last_n = 3;
  options.repeat_penalty = 2;
  expect_frequencies(options, {1, 2, std::sqrt(2), 3}, {3, 1, 1, 2});
  options.repeat_penalty = 1;
  options.frequency_penalty = std::log(2.0f);
  options.presence_penalty = std::log(2.0f);
  expect_frequencies(options, {1, 0.5, 0.5, 3}, {3, 1, 1, 2});
}

TEST(Sampler, CanPenalizeAllOfTheAnswerAndNoneOfThePrompt) {
  SamplingOptions options = unfiltered();
  options.repeat_last_n = 1;
  options.presence_penalty = 1;
  options.frequency_penalty = 10;
  options.penalizes_answer_only = true;
  std::vector<float> logits(4);
  Sampler(options, pick_kernels(""), 2).sample(logits, std::vector{0, 1, 2, 2, 1});
  EXPECT_EQ(logits, (std::vector<float>{0, -11, -21, 0}));
}

// A draft model's logits may end before the large model's tokens do.
TEST(Sampler, PenalizesOnlyTokensThatHaveLogits) {
  SamplingOptions options = unfiltered();
  options.frequency_penalty = 1;
  Sampler sampler(options, pick_kernels(""));
  const std::vector<Token> history = {1, 3, 1, 0};
  for (int call = 0; call < 2; ++call) {
    std::vector<float> logits(4, 5.0f);
    sampler.sample(std::span(logits).first(3), history);
    EXPECT_EQ(logits, (std::vector<float>{4, 3, 5, 5}));
  }
}

TEST(Sampler, FindsTheTopOfALargeVocabulary) {
  std::vector<float> logits(5000);
  for (size_t token = 0; token < logits.size(); ++token) logits[token] = float(token * 7919 % 5000) / 1000;
  SamplingOptions options = unfiltered();
  options.top_k = 5;
  std::set<int> ranks;
  for (options.seed = 0; options.seed < 100; ++options.seed)
    ranks.insert(Sampler(options, pick_kernels("")).sample(logits, {}).value_or(0) * 7919 % 5000);
  EXPECT_EQ(ranks, std::set({4995, 4996, 4997, 4998, 4999}));
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  std::vector<float> logits(10, NAN);
  EXPECT_FALSE(Sampler({}, pick_kernels("")).sample(logits, {}));
}

}  // namespace ix::sampler_test
