// What one request does must not reach, fail or slow another.
#include <gtest/gtest.h>

#include "runtime/engine/scheduler.h"
#include "tests/support/engine.h"

namespace ix::testing::isolation_test {

Request salted(Request asked, uint64_t salt) {
  asked.cache_salt = salt;
  return asked;
}

TEST(CacheSalt, KeepsPrefixesApartInEveryKindOfCache) {
  for (const ModelFile* file : {&tiny_model(), &tiny_stateful().front(), &tiny_stateful().back()})
    for (const CacheType cache : {CacheType::F16, CacheType::Turbo3}) {
      LoadOptions options = with_context(512);
      options.key_type = options.value_type = cache;
      Scheduler scheduler(*file, options, {.kept_bytes = size_t{1} << 30, .open_store = nullptr});
      const Request asked = request(random_tokens(300, 1), 3);
      const Answer first = collect(scheduler.submit(salted(asked, 1)));
      for (const auto& [salt, cached] : {std::pair{2, 0}, {0, 0}, {1, 299}, {2, 299}}) {
        const Answer answer = collect(scheduler.submit(salted(asked, salt)));
        EXPECT_EQ(answer.done.usage.cached_tokens, cached) << salt;
        EXPECT_EQ(answer.tokens, first.tokens);
      }
      // Nor does one wait for what the other is reading.
      const std::shared_ptr<Generation> both = scheduler.submit({salted(asked, 3), salted(asked, 4)});
      for (int i = 0; i < 2; ++i) EXPECT_EQ(collect(both).done.usage.cached_tokens, 0);
    }
}

TEST(Admission, DoesNotTryWaitingRequestsAgainAtEachStep) {
  constexpr int kWaiting = 20, kAnswerTokens = 50;
  LoadOptions options = with_context(512);
  const MemoryPlan plan = Model(tiny_model(), options).plan();
  options.ram = plan.weights + plan.workspace + 8 * plan.page;
  Scheduler scheduler(tiny_model(), options, {.kept_bytes = {}, .open_store = nullptr, .has_thread = false});
  // The first takes 7 pages of the 8. The others share 4 of those, and need 3 more.
  const auto numbered = [](int i) {
    std::vector<Token> prompt = random_tokens(256, 1);
    for (const Token token : random_tokens(130, 2 + i)) prompt.push_back(token);
    return request(prompt, kAnswerTokens);
  };
  std::vector<std::shared_ptr<Generation>> generations;
  generations.reserve(kWaiting + 1);
  for (int i = 0; i <= kWaiting; ++i) generations.push_back(scheduler.submit(numbered(i)));
  EXPECT_EQ(collect(generations[0]).tokens.size(), kAnswerTokens);
  EXPECT_EQ(scheduler.status().waiting, kWaiting);
  EXPECT_LE(scheduler.status().admission_attempts, 1 + 2 * kWaiting);  // on arrival, and after the prefill
  EXPECT_EQ(collect(generations[1]).done.usage.cached_tokens, 256);
}

class Gate : public Constraint {
 public:
  bool is_ready() override { return is_open; }
  void mask(std::span<float> /*logits*/) override { EXPECT_TRUE(is_open); }
  void accept(Token /*token*/) override {}

  std::atomic<bool> is_open = false;
};

TEST(Constraint, ThatIsNotReadyHoldsUpOnlyItsOwnRequest) {
  Scheduler scheduler(tiny_model(), with_context(512));
  Request gated = request(random_tokens(30, 1), 10);
  const auto gate = std::make_shared<Gate>();
  gated.constraint = gate;
  const std::shared_ptr<Generation> waiting = scheduler.submit(gated);
  const Answer free = collect(scheduler.submit(request(gated.prompt, 10)));
  gate->is_open = true;
  EXPECT_EQ(collect(waiting).tokens, free.tokens);
}

class Greedy : public Constraint {
 public:
  void mask(std::span<float> /*logits*/) override { throw std::bad_alloc(); }
  void accept(Token /*token*/) override {}
};

TEST(Constraint, ThatRunsOutOfMemoryFailsOnlyItsOwnRequest) {
  Scheduler scheduler(tiny_model(), with_context(512));
  const Request plain = request(random_tokens(30, 1), 10);
  Request failing = plain;
  failing.constraint = std::make_shared<Greedy>();
  const std::shared_ptr<Generation> both = scheduler.submit({failing, plain});
  EXPECT_EQ(collect(both).done.error, kOutOfMemory);
  EXPECT_EQ(collect(both).tokens, collect(scheduler.submit(plain)).tokens);
}

TEST(AreFinite, FindsOneBadValueAnywhere) {
  std::vector<float> values(150, -std::numeric_limits<float>::max());
  EXPECT_TRUE(are_finite(values));
  for (float& value : values)
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      const float good = std::exchange(value, bad);
      EXPECT_FALSE(are_finite(values));
      value = good;
    }
}

TEST(Companion, HasItsWeightsCountedOnce) {
  const Model companion(tiny_model(), companion_options(tiny_model(), {}, CacheType::F16, 0));
  const MemoryPlan& plan = companion.plan();
  EXPECT_EQ(ram_taken_by_loaded(plan, size_t{1} << 30), plan.budget);
  EXPECT_LE(ram_taken_by_loaded(plan, 0), plan.workspace + plan.kv_bytes(MemoryPlan::kUsefulContext));
}

}  // namespace ix::testing::isolation_test
