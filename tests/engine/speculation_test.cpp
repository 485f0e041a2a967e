// Drafters, and the estimates that decide how much they draft. Also run under ThreadSanitizer.
#include <gtest/gtest.h>

#include "tests/support/engine.h"

namespace ix::testing::speculation_test {

// Steps of 0 to 4 draft tokens on a machine whose speed wanders, where each draft token costs `each`.
void measure_steps(VerifyCost& cost, int steps, double each) {
  std::mt19937 random(1);
  for (int step = 0; step < steps; ++step) {
    const int drafts = cost.needs_plain_step(1) ? 0 : static_cast<int>(random() % 5);
    const double slowness = 1.5 + 0.5 * std::sin(step / 30.0) + 0.001 * double(random() % 100);
    cost.measure(1, drafts, 0.02 * slowness * (1 + drafts * each));
  }
}

TEST(VerifyCost, FollowsWhatDraftTokensAddToAStepAndForgetsASlowMoment) {
  for (const double each : {0.02, 0.9}) {
    VerifyCost cost;
    EXPECT_TRUE(cost.needs_plain_step(1));
    measure_steps(cost, 200, each);
    EXPECT_NEAR(cost.total(4), 4 * each, 0.05 + 0.2 * each);
    EXPECT_NEAR(cost.of_token(0), each, 0.03 + 0.1 * each);
    EXPECT_TRUE(cost.needs_plain_step(2));
    for (int step = 0; step < 3000; ++step) cost.measure(1, 0, 0.02);
    EXPECT_FALSE(cost.needs_plain_step(1));
    EXPECT_LT(cost.total(4), 1);
  }
}

TEST(VerifyCost, ComesToTryDraftTokensInALargeBatch) {
  VerifyCost cost;
  cost.measure(32, 0, 0.1);
  EXPECT_GT(cost.of_token(0), 0.8);
  for (int step = 0; step < 1000; ++step) cost.measure(32, 0, 0.1);
  EXPECT_LT(cost.of_token(0), 0.5);
}

TEST(AcceptanceModel, LearnsToDistrustADrafterThatIsSureAndWrong) {
  AcceptanceModel model;
  EXPECT_GT(model.predict(6), 0.8);
  EXPECT_LT(model.predict(-1), 0.4);
  for (int i = 0; i < 100; ++i) model.learn(i % 7, false);
  EXPECT_LT(model.predict(6), 0.25);
  model.decay_to_prior(1);
  EXPECT_GT(model.predict(6), 0.8);
}

TEST(PromptLookup, CopiesFromTheLongestMatchAndLearnsItsAcceptanceRate) {
  std::vector<Token> tokens = {1, 2, 3, 4, 9, 2, 3, 5, 1, 2, 3};
  NgramIndex lookup;
  lookup.update(tokens);
  EXPECT_EQ(tokens[lookup.source()], 4);
  for (Token odd = 100; odd < 140; ++odd)
    for (const Token token : {odd, 2, 3}) {
      tokens.push_back(token);
      lookup.update(tokens);
    }
  EXPECT_LT(lookup.acceptance(0), 0.01);
  tokens.push_back(77);
  lookup.update(tokens);
  EXPECT_EQ(lookup.acceptance(0), 0);
}

TEST(Shortlist, GivesTheWholeHeadsLogitsToTheCommonTokensAndTheNewestRareOnes) {
  constexpr int kVocabulary = 9000, kAdded = Shortlist::kCapacity + 100;
  const ModelFile file = write_hybrid(kVocabulary, /*logit_softcap=*/30);
  for (const bool repack : {true, false}) {
    LoadOptions options = with_context(64);
    options.repack = repack;
    Model model(file, options);
    model.load();
    ModelRunner runner(model);
    const ScratchSequence sequence(model, 64);
    const std::vector<Token> tokens = random_tokens(5, 1);
    const auto logits_with = [&](Shortlist* shortlist) {
      Span span = sequence.span(tokens, 0, 1);
      span.shortlist = shortlist;
      std::vector<float> found;
      runner.forward({&span, 1},
                     [&](int, int, std::span<float> logits) { found.assign(logits.begin(), logits.end()); });
      return found;
    };
    const std::vector<float> whole = logits_with(nullptr);
    Shortlist shortlist(kVocabulary);
    int added = 0;
    for (const int count : {0, 70, kAdded}) {
      for (; added < count; ++added) shortlist.add(kVocabulary - 1 - added);
      std::vector<float> expected = whole;
      std::fill(expected.begin() + common_tokens(kVocabulary), expected.end() - count, kBannedLogit);
      std::fill(expected.end() - std::max(0, count - Shortlist::kCapacity), expected.end(), kBannedLogit);
      EXPECT_EQ(logits_with(&shortlist), expected) << count;
    }
  }
}

TEST(DraftModel, ProposesTheRareTokensThatTheTargetFindsLikely) {
  const ModelFile file = write_hybrid(9000), same = write_hybrid(9000);
  TestEngine engine(file, with_context(256), {.speculation = {15, false}}, &same);
  Request asked = request(random_tokens(20, 1), 100);
  for (Token token = 0; token < common_tokens(9000); ++token) asked.sampling.banned.push_back(token);
  asked.sampling.presence_penalty = 100;  // so that no token comes twice, and prompt lookup has nothing to copy
  EXPECT_GT(collect(engine.submit(asked)).done.usage.accepted_tokens, 30);
}

TEST(DraftHead, TakesAnAssistantsClustersInEitherOrder) {
  constexpr int kHidden = 32, kClusters = 3;
  const Config config(write_tiny_assistant().metadata(), {}, Config(tiny_stateful()[1].metadata(), {}));
  const std::vector<uint8_t> zeros(1 << 15);
  const auto clustered = [&](const std::vector<int32_t>& stored) {
    Gguf file;
    file.metadata.set("general.architecture", "gemma4-assistant");
    const auto count = std::ssize(stored);
    file.tensors = {{"nextn.pre_projection.weight", TensorType::F32, {2, kHidden}, zeros},
                    {"nextn.post_projection.weight", TensorType::F32, {kHidden, 1}, zeros},
                    {"token_embd.weight", TensorType::F32, {kHidden, count}, zeros},
                    {"masked_embd_centroids.weight", TensorType::F32, {kHidden, kClusters}, zeros},
                    {"masked_embd_ordering",
                     TensorType::I32,
                     {count},
                     {reinterpret_cast<const uint8_t*>(stored.data()), 4 * stored.size()}}};
    const ModelHeader header(file);
    TensorBinder tensors(header.tensors, pick_kernels(""));
    return *DraftHeadWeights::of_assistant(tensors, header, config, 1, static_cast<int>(count)).clustered_tokens;
  };
  const std::vector<Token> expected = {1, 4, 0, 5, 2, 3};
  EXPECT_EQ(clustered(expected), expected);
  EXPECT_EQ(clustered({1, 0, 2, 2, 0, 1}), expected);
  for (const std::vector<int32_t>& damaged :
       {std::vector{1, 4, 0, 5, 2, 6}, {1, 4, 0, 5, 2, -1}, {1, 4, 0, 5, 2, 2}, {1, 3, 0, 2}})
    EXPECT_THROW(clustered(damaged), Error);
}

// MTP heads of a hybrid and of a model with MLA and experts, and an assistant. Each with a plain and a turbo cache.
class DraftHeads : public ::testing::TestWithParam<std::tuple<int, CacheType>> {
 protected:
  const int kind = std::get<0>(GetParam());
  const ModelFile& file = kind == 2 ? tiny_mixture() : tiny_stateful()[kind];
  const ModelFile assistant = write_tiny_assistant();
  LoadOptions plain = with_context(1200), with_head;
  const EngineOptions speculating = {.prefix_cache_bytes = size_t{1} << 30, .speculation = {15, false}};

  DraftHeads() {
    plain.key_type = plain.value_type = std::get<1>(GetParam());
    plain.max_step_tokens = 100;
    with_head = plain;
    with_head.draft_head_file = kind == 1 ? &assistant : &file;
  }

  // A random head agrees with its target only where the shared noise decides.
  static Request hot(std::vector<Token> prompt, int max_tokens) {
    Request made = request(std::move(prompt), max_tokens);
    made.sampling.temperature = 12;
    made.sampling.top_p = 1;
    made.sampling.min_p = 0;
    for (Token token = 40; token < kTinyVocabulary; ++token) made.sampling.banned.push_back(token);
    return made;
  }

  struct Drafts {
    std::map<int, std::vector<float>> logits;
    int cached_tokens;
  };

  static Drafts drafts_of(Engine& engine, const std::vector<Token>& prompt) {
    Request asked = request(prompt, 12);
    asked.sampling.presence_penalty = 100;
    const auto recorder = std::make_shared<DraftRecorder>();
    asked.constraint = recorder;
    const int cached_tokens = collect(engine.submit(asked)).done.usage.cached_tokens;
    return {recorder->drafts, cached_tokens};
  }

  // The engine has at least `cached` tokens of the prompt, and its head drafts as a new engine's does.
  void expect_same_drafts(Engine& engine, const std::vector<Token>& prompt, int cached) const {
    TestEngine cold(file, with_head, speculating);
    const Drafts expected = drafts_of(cold, prompt), found = drafts_of(engine, prompt);
    EXPECT_GE(found.cached_tokens, cached);
    int compared = 0;
    for (const auto& [position, logits] : found.logits) {
      if (!expected.logits.contains(position)) continue;
      EXPECT_EQ(logits, expected.logits.at(position)) << position;
      ++compared;
    }
    EXPECT_GE(compared, 2);
  }
};

TEST_P(DraftHeads, ChangeNoAnswerOfSeveralStreams) {
  const auto numbered = [](int i) {
    Request made = hot(random_tokens(190 + 20 * i, i), 90 + i);
    if (i == 0) made.constraint = std::make_shared<Cycle>();
    return made;
  };
  TestEngine without(file, plain), engine(file, with_head, speculating);
  std::shared_ptr<EventChannel> channels[3];
  for (int i = 0; i < 3; ++i) channels[i] = engine.submit(numbered(i));
  for (int i = 0; i < 3; ++i) {
    const Answer answer = collect(channels[i]);
    EXPECT_EQ(answer.tokens, collect(without.submit(numbered(i))).tokens) << i;
    EXPECT_GT(answer.done.usage.accepted_tokens, 30) << i;
    EXPECT_GT(answer.done.usage.draft_tokens, answer.done.usage.accepted_tokens) << i;
  }
}

TEST_P(DraftHeads, DraftTheSameAfterACachedPrefix) {
  // The cached answer ends within a page, at the end of one, and at the end of a turbo block.
  for (const int length : {230, 192, 256}) {
    TestEngine engine(file, with_head, speculating);
    const std::vector<Token> prompt = random_tokens(length - 39, 1);
    const std::vector<Token> history = joined(prompt, collect(engine.submit(hot(prompt, 40))).tokens);
    expect_same_drafts(engine, history, length);
    expect_same_drafts(engine, prompt, length - 40);
  }
}

TEST_P(DraftHeads, DraftTheSameAfterAPrefixFromAStore) {
  MemoryStore::Pages stored;
  const std::vector<Token> text = random_tokens(1030, 1);
  collect(TestEngine(file, with_head, speculating, nullptr, std::make_unique<MemoryStore>(stored))
              .submit(request(text, 1)));
  TestEngine restarted(file, with_head, speculating, nullptr, std::make_unique<MemoryStore>(stored));
  expect_same_drafts(restarted, text, 1024);
}

INSTANTIATE_TEST_SUITE_P(, DraftHeads,
                         ::testing::Combine(::testing::Values(0, 1, 2),
                                            ::testing::Values(CacheType::F16, CacheType::Turbo3)));

}  // namespace ix::testing::speculation_test
