// What one request does must not reach, fail or slow another.
#include <gtest/gtest.h>

#include "runtime/engine/engine.h"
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
      TestEngine engine(*file, options, {.prefix_cache_bytes = size_t{1} << 30});
      const Request asked = request(random_tokens(300, 1), 3);
      const Answer first = collect(engine.submit(salted(asked, 1)));
      for (const auto& [salt, cached] : {std::pair{2, 0}, {0, 0}, {1, 299}, {2, 299}}) {
        const Answer answer = collect(engine.submit(salted(asked, salt)));
        EXPECT_EQ(answer.done.usage.cached_tokens, cached) << salt;
        EXPECT_EQ(answer.tokens, first.tokens);
      }
      // Nor does one wait for what the other is prefilling.
      const std::shared_ptr<EventChannel> both = engine.submit({salted(asked, 3), salted(asked, 4)});
      for (int i = 0; i < 2; ++i) EXPECT_EQ(collect(both).done.usage.cached_tokens, 0);
    }
}

TEST(Admission, DoesNotTryWaitingRequestsAgainAtEachStep) {
  constexpr int kWaiting = 20, kAnswerTokens = 50;
  LoadOptions options = with_context(512);
  const MemoryPlan plan = ModelPlan(tiny_model(), options).memory();
  options.ram = plan.weight_bytes + plan.workspace_bytes + 8 * plan.page_bytes;
  TestEngine engine(tiny_model(), options, {.has_thread = false});
  // The first takes 7 pages of the 8. The others share 4 of those, and need 3 more.
  const auto numbered = [](int i) {
    std::vector<Token> prompt = random_tokens(256, 1);
    for (const Token token : random_tokens(130, 2 + i)) prompt.push_back(token);
    return request(prompt, kAnswerTokens);
  };
  std::vector<std::shared_ptr<EventChannel>> channels;
  channels.reserve(kWaiting + 1);
  for (int i = 0; i <= kWaiting; ++i) channels.push_back(engine.submit(numbered(i)));
  EXPECT_EQ(collect(channels[0]).tokens.size(), kAnswerTokens);
  EXPECT_EQ(engine.status().waiting, kWaiting);
  EXPECT_LE(engine.status().admission_attempts, 1 + 2 * kWaiting);  // on arrival, and after the prefill
  EXPECT_EQ(collect(channels[1]).done.usage.cached_tokens, 256);
}

class Gate : public LogitsProcessor {
 public:
  bool is_ready() override { return is_open; }
  void mask(std::span<float> /*logits*/) override { EXPECT_TRUE(is_open); }
  void accept(Token /*token*/) override {}

  std::atomic<bool> is_open = false;
};

TEST(LogitsProcessor, ThatIsNotReadyHoldsUpOnlyItsOwnRequest) {
  TestEngine engine(tiny_model(), with_context(512));
  Request gated = request(random_tokens(30, 1), 10);
  const auto gate = std::make_shared<Gate>();
  gated.constraint = gate;
  const std::shared_ptr<EventChannel> waiting = engine.submit(gated);
  const Answer free = collect(engine.submit(request(gated.prompt.tokens(), 10)));
  gate->is_open = true;
  EXPECT_EQ(collect(waiting).tokens, free.tokens);
}

class Greedy : public LogitsProcessor {
 public:
  void mask(std::span<float> /*logits*/) override { throw std::bad_alloc(); }
  void accept(Token /*token*/) override {}
};

TEST(LogitsProcessor, ThatRunsOutOfMemoryFailsOnlyItsOwnRequest) {
  TestEngine engine(tiny_model(), with_context(512));
  const Request plain = request(random_tokens(30, 1), 10);
  Request failing = plain;
  failing.constraint = std::make_shared<Greedy>();
  const std::shared_ptr<EventChannel> both = engine.submit({failing, plain});
  EXPECT_EQ(collect(both).done.error, kOutOfMemory);
  EXPECT_EQ(collect(both).tokens, collect(engine.submit(plain)).tokens);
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

}  // namespace ix::testing::isolation_test
