// The engine with tiny models: caching, preemption and speculation never change an answer. Also run under
// ThreadSanitizer.
#include "runtime/engine/engine.h"

#include <gtest/gtest.h>

#include "runtime/platform/threads.h"
#include "tests/support/engine.h"
#include "tests/support/tiny_mixers.h"

namespace ix::testing::engine_test {

Answer alone(const Request& asked) {
  TestEngine engine(tiny_model(), with_context(512));
  return collect(engine.submit(asked));
}

TEST(Engine, PrefillsNoPrefixTwiceAndAnswersTheSame) {
  TestEngine engine(tiny_model(), with_context(512));
  const std::vector<Token> first = random_tokens(100, 1);
  const Answer answer = collect(engine.submit(request(first, 40)));
  EXPECT_EQ(answer.done.usage.cached_tokens, 0);
  EXPECT_EQ(answer.done.finish, Finish::MaxTokens);
  std::vector<Token> history = first;
  history.insert(history.end(), answer.tokens.begin(), answer.tokens.end());

  // The last generated token was never computed. Diverging inside a page must leave that page as it was.
  for (const auto& [kept, cached] : {std::pair{140, 139}, {70, 70}, {128, 128}, {64, 64}, {1, 1}, {135, 135}}) {
    std::vector<Token> prompt(history.begin(), history.begin() + kept);
    prompt.push_back(kept < 140 ? (history[kept] + 1) % kTinyVocabulary : 0);
    const Answer next = collect(engine.submit(request(prompt, 10)));
    EXPECT_EQ(next.done.usage.cached_tokens, cached);
    EXPECT_EQ(next.tokens, alone(request(prompt, 10)).tokens) << kept;
  }
  const Answer again = collect(engine.submit(request(first, 40)));
  EXPECT_EQ(again.done.usage.cached_tokens, 99);
  EXPECT_EQ(again.tokens, answer.tokens);
}

TEST(Engine, RequestsThatOutgrowTheMemoryArePreemptedAndAnswerTheSame) {
  LoadOptions options = with_context(256);
  const MemoryPlan plan = ModelPlan(tiny_model(), options).memory();
  options.ram = plan.weight_bytes + plan.workspace_bytes + 4 * plan.page_bytes;
  TestEngine engine(tiny_model(), options);
  const auto numbered = [](int i) { return request(random_tokens(30 + 20 * i, i % 3), 90); };
  std::shared_ptr<EventChannel> channels[6];
  for (int i = 0; i < 6; ++i) channels[i] = engine.submit(numbered(i));
  for (int i = 0; i < 6; ++i) EXPECT_EQ(collect(channels[i]).tokens, alone(numbered(i)).tokens) << i;
}

TEST(Engine, ATurboCacheGoesOnFromItsBlocksAndAnswersTheSame) {
  LoadOptions options = with_context(1024);
  options.key_type = options.value_type = CacheType::Turbo3;
  const std::vector<Token> text = random_tokens(700, 1);
  const auto part = [&](int length) { return request({text.begin(), text.begin() + length}, 20); };
  TestEngine engine(tiny_model(), options);
  // A block's open pages go soon after it is sealed, so a prompt that ends inside an old one may start at that block.
  for (const auto& [length, cached] : {std::pair{600, 0}, {610, 600}, {513, 512}, {512, 256}, {250, 0}}) {
    const Answer answer = collect(engine.submit(part(length)));
    EXPECT_GE(answer.done.usage.cached_tokens, cached) << length;
    EXPECT_EQ(answer.tokens, collect(TestEngine(tiny_model(), options).submit(part(length))).tokens) << length;
  }
}

TEST(Engine, DraftTokensChangeNoAnswer) {
  const auto numbered = [](int i) {
    Request made = request(random_tokens(200 + 20 * i, i), 150 + i);
    made.sampling.frequency_penalty = 0.1f;
    made.top_logprobs = i - 1;
    if (i < 2) made.constraint = std::make_shared<Cycle>();
    return made;
  };
  for (const CacheType cache : {CacheType::F16, CacheType::Turbo3}) {
    LoadOptions options = with_context(400);
    options.key_type = options.value_type = cache;
    options.threads = 1;
    std::vector<Token> expected[3];
    TestEngine plain(tiny_model(), options);
    for (int i = 0; i < 3; ++i) expected[i] = collect(plain.submit(numbered(i))).tokens;
    // A model is its own best draft, and another one is nearly always wrong.
    for (ModelFile (*draft)() : {static_cast<ModelFile (*)()>(nullptr), write_tiny_model, write_tiny_mixture}) {
      const auto draft_file = draft != nullptr ? std::make_unique<ModelFile>(draft()) : nullptr;
      TestEngine engine(tiny_model(), options, {.speculation = {15, false}}, draft_file.get());
      std::shared_ptr<EventChannel> channels[3];
      for (int i = 0; i < 3; ++i) channels[i] = engine.submit(numbered(i));
      std::vector<Usage> usage;
      for (int i = 0; i < 3; ++i) {
        const Answer answer = collect(channels[i]);
        EXPECT_EQ(answer.tokens, expected[i]) << i;
        usage.push_back(answer.done.usage);
      }
      EXPECT_GT(usage[0].accepted_tokens, 30);
      EXPECT_GT(usage[0].draft_tokens, usage[0].accepted_tokens);
      const bool is_its_own_draft = draft == write_tiny_model && cache == CacheType::F16;  // a draft has no turbo cache
      EXPECT_TRUE(!is_its_own_draft || usage[2].accepted_tokens > std::ssize(expected[2]) / 2);
      // The pages that held rejected draft tokens serve a later prompt.
      Request next = numbered(0);
      next.prompt.segments.push_back({expected[0]});
      next.constraint = nullptr;
      EXPECT_EQ(collect(engine.submit(next)).tokens, collect(plain.submit(next)).tokens);
    }
  }
}

TEST(Engine, SaysWhyAnAnswerEnded) {
  TestEngine engine(tiny_model(), with_context(40));
  Request asked = request(random_tokens(30, 1), -1);
  const Answer full = collect(engine.submit(asked));
  EXPECT_EQ(full.done.finish, Finish::ContextFull);
  ASSERT_EQ(full.tokens.size(), 10);
  asked.end_tokens = {full.tokens[0]};
  const Answer ended = collect(engine.submit(asked));
  EXPECT_EQ(ended.done.finish, Finish::EndToken);
  EXPECT_EQ(ended.done.token, full.tokens[0]);
  EXPECT_TRUE(ended.tokens.empty());
  EXPECT_TRUE(collect(engine.submit(request({1}, 0))).tokens.empty());
  EXPECT_THROW(engine.submit(request(random_tokens(40, 1), 1)), Error);
  EXPECT_THROW(engine.submit(request({}, 1)), Error);
  EXPECT_THROW(engine.submit(request({kTinyVocabulary}, 1)), Error);
}

TEST(Engine, GivesTheLogitsThatAGreedyAnswerIsChosenFrom) {
  TestEngine engine(tiny_model(), with_context(512));
  Request greedy = request(random_tokens(100, 1), 1);
  greedy.sampling.temperature = 0;
  const Answer all = collect(engine.submit(Request{.prompt = greedy.prompt, .output_kind = OutputKind::Logits}));
  const std::vector<float>& logits = all.done.logits;
  ASSERT_EQ(logits.size(), kTinyVocabulary);
  EXPECT_TRUE(all.tokens.empty());
  EXPECT_EQ(collect(engine.submit(greedy)).tokens.at(0), std::ranges::max_element(logits) - logits.begin());

  Request some{.prompt = greedy.prompt, .output_kind = OutputKind::Logits, .logit_tokens = {7, 2}};
  const Event done = collect(engine.submit(some)).done;
  EXPECT_EQ(done.logits, (std::vector{logits[7], logits[2]}));
  EXPECT_EQ(done.usage.cached_tokens, 99);
  some.logit_tokens = {kTinyVocabulary};
  EXPECT_THROW(engine.submit(some), Error);
}

TEST(Engine, CancellingOrLeavingEndsAnAnswer) {
  std::shared_ptr<EventChannel> abandoned;
  {
    TestEngine engine(tiny_model(), with_context(1 << 20));
    const std::shared_ptr<EventChannel> channel = engine.submit(request({1}, -1));
    channel->cancel();
    EXPECT_EQ(collect(channel).done.finish, Finish::Cancelled);
    abandoned = engine.submit(request({1}, -1));
  }
  EXPECT_EQ(collect(abandoned).done.finish, Finish::Cancelled);
}

TEST(Engine, RequestsFromManyThreadsGetTheirAnswersAndLeaveNoPageHeld) {
  const auto numbered = [](int i) {
    Request made = request(random_tokens(i % 3 == 0 ? 1030 : 50, i % 2), 40);
    made.prompt.segments.push_back({{i}});
    made.top_logprobs = i % 4 - 1;
    return made;
  };
  LoadOptions options = with_context(1152);
  std::vector<std::vector<Token>> expected;
  {
    TestEngine roomy(tiny_model(), options);
    for (int i = 0; i < 12; ++i) expected.push_back(collect(roomy.submit(numbered(i))).tokens);
  }
  const MemoryPlan plan = ModelPlan(tiny_model(), options).memory();
  options.ram = plan.weight_bytes + plan.workspace_bytes + 19 * plan.page_bytes;
  MemoryStore::Pages stored;
  TestEngine engine(tiny_model(), options, {.max_running = 8, .max_waiting = 100}, nullptr,
                    std::make_unique<MemoryStore>(stored));
  std::vector<std::future<void>> clients;
  clients.reserve(6);
  for (int client = 0; client < 6; ++client)
    clients.push_back(std::async(std::launch::async, [&, client] {
      std::mt19937 random(client);
      for (int round = 0; round < 6; ++round) {
        const int i = int(random() % expected.size());
        const std::shared_ptr<EventChannel> channel = engine.submit(numbered(i));
        EXPECT_LE(engine.status().running, 8);
        if (random() % 4 != 0) {
          EXPECT_EQ(collect(channel).tokens, expected[i]);
        } else {
          channel->next(std::chrono::minutes(2));
          channel->cancel();
        }
      }
    }));
  for (std::future<void>& client : clients) client.get();
  for (int waits = 0; engine.status().pages_in_use > 0; ++waits) {
    ASSERT_LT(waits, 6000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  // Both long prefixes do not fit in the memory, so only the store can have kept them from being prefilled again.
  for (const int i : {0, 3}) collect(engine.submit(numbered(i)));
  for (const int i : {0, 3}) EXPECT_GE(collect(engine.submit(numbered(i))).done.usage.cached_tokens, 1024);
}

// For a DeltaNet hybrid, a windowed model, a Mamba hybrid and compressed attention, with a plain and a turbo cache.
class Checkpoints : public ::testing::TestWithParam<std::tuple<int, CacheType>> {
 protected:
  const int kind = std::get<0>(GetParam());
  const ModelFile& file =
      *std::array{&tiny_stateful()[0], &tiny_stateful()[1], &tiny_mamba(), &tiny_compressed()}[kind];
  const bool is_hybrid = kind % 2 == 0, is_plain = std::get<1>(GetParam()) == CacheType::F16;
  LoadOptions options = with_context(1400);
  const EngineOptions server = {.prefix_cache_bytes = size_t{1} << 30};

  Checkpoints() {
    options.key_type = options.value_type = std::get<1>(GetParam());
    options.threads = 1;
    options.max_step_tokens = 100;
  }

  // How much of the prompt came from the cache, if the answer is that of a new engine.
  int cached(Engine& engine, const Request& asked, std::vector<Token>* answer = nullptr) const {
    const Answer got = collect(engine.submit(asked));
    EXPECT_EQ(got.tokens, fresh(asked));
    if (answer != nullptr) *answer = got.tokens;
    return got.done.usage.cached_tokens;
  }

  [[nodiscard]] std::vector<Token> fresh(const Request& asked) const {
    LoadOptions roomy = options;
    roomy.ram = 0;
    return collect(TestEngine(file, roomy).submit(asked)).tokens;
  }
};

TEST_P(Checkpoints, LetAChatPrefillOnlyWhatChanged) {
  TestEngine engine(file, options);
  std::vector<Token> history, answer;
  for (int turn = 0, expected = 0; turn < 6; ++turn) {
    history = joined(history, random_tokens(40, turn));
    // In the even turns the template opens the reasoning, and later drops it.
    Request asked = request(joined(history, std::vector<Token>(turn % 2 == 0 ? 2 : 0, 0)), 90);
    if (turn % 2 == 0) asked.reusable_prefix = static_cast<int>(history.size());
    const int found = cached(engine, asked, &answer);
    EXPECT_TRUE(found == expected || (!is_plain && found >= expected / kTurboBlockTokens * kTurboBlockTokens))
        << turn << ": " << found;
    if (turn % 2 == 0) answer = {1, 2, 3};
    expected = static_cast<int>(history.size() + (turn % 2 == 0 ? 0 : answer.size() - 1));
    history = joined(history, answer);
  }
}

TEST_P(Checkpoints, LieAtDoublingDistancesAndWherePromptsHaveDiverged) {
  TestEngine engine(file, options, server);
  const std::vector<Token> text = random_tokens(1300, 1);
  const auto diverging_at = [&](int place, Token next) {
    return request(joined(std::span(text).first(place), std::vector<Token>(30, next)), 5);
  };
  cached(engine, request(text, 5));
  for (const int place : {1297, 1000, 700}) {
    EXPECT_GE(cached(engine, diverging_at(place, 0)), place - (1300 - place) - kTurboBlockTokens) << place;
    EXPECT_EQ(cached(engine, diverging_at(place, 1)), place);
  }
}

TEST_P(Checkpoints, LetRequestsThatShareAPrefixPrefillItOnce) {
  TestEngine engine(file, options, server);
  std::vector<Request> requests;
  for (int i = 0; i < 6; ++i)
    requests.push_back(request(joined(random_tokens(600, 1), random_tokens(10 + i, 2 + i)), 5));  // NOLINT
  const std::shared_ptr<EventChannel> channel = engine.submit(requests);
  std::vector<std::vector<Token>> answers(requests.size());
  int computed = 0;
  for (size_t done = 0; done < requests.size();) {
    const Event event = channel->next(std::chrono::minutes(2)).value();
    if (event.kind == Event::Kind::Token) answers[event.request].push_back(event.token);
    if (event.kind != Event::Kind::Done) continue;
    ++done;
    computed += event.usage.prompt_tokens - event.usage.cached_tokens;
  }
  EXPECT_LT(computed, 600 + 6 * kPageTokens);
  for (const int i : {0, 5}) EXPECT_EQ(answers[i], fresh(requests[i]));
}

TEST_P(Checkpoints, ServeRequestsThatOutgrowTheMemory) {
  options.context = 600;
  options.ram = SIZE_MAX;
  const MemoryPlan plan = ModelPlan(file, with_key_tunings(file, options)).memory();
  for (const double room : {1.0, 1.6, 3.0}) {
    options.ram = plan.fixed_bytes() + size_t(room * double(plan.kv_bytes(600)));
    TestEngine engine(file, options, server);
    const auto numbered = [](int i) { return request(random_tokens(30 + 90 * i, i % 2), 200); };
    std::shared_ptr<EventChannel> channels[5];
    for (int i = 0; i < 5; ++i) channels[i] = engine.submit(numbered(i));
    for (int i = 0; i < 5; ++i) EXPECT_EQ(collect(channels[i]).tokens, fresh(numbered(i))) << room << " " << i;
  }
}

TEST_P(Checkpoints, RollBackRejectedDraftTokens) {
  const auto cyclic = [](std::vector<Token> prompt) {
    Request made = request(std::move(prompt), 150);
    made.constraint = std::make_shared<Cycle>();
    made.top_logprobs = 0;
    return made;
  };
  const std::vector<Token> prompt = random_tokens(200, 1), expected = fresh(cyclic(prompt));
  for (ModelFile (*draft)() :
       {static_cast<ModelFile (*)()>(nullptr),
        std::array{write_tiny_hybrid, write_tiny_windowed, write_tiny_mamba, write_tiny_compressed}[kind]}) {
    const auto draft_file = draft != nullptr ? std::make_unique<ModelFile>(draft()) : nullptr;
    TestEngine engine(file, options, {.speculation = {15, false}}, draft_file.get());
    const Answer answer = collect(engine.submit(cyclic(prompt)));
    EXPECT_EQ(answer.tokens, expected);
    EXPECT_GT(answer.done.usage.accepted_tokens, 30);
    EXPECT_GT(answer.done.usage.draft_tokens, answer.done.usage.accepted_tokens);
    Request next = request(joined(prompt, expected), 40);
    next.sampling.presence_penalty = 100;  // repeats would invite prompt lookup, whose tokens may be rejected
    const Answer free = collect(engine.submit(next));
    EXPECT_EQ(free.tokens, fresh(next));
    EXPECT_EQ(free.done.usage.cached_tokens, 349);
    // Only a draft whose own state is right keeps being accepted.
    EXPECT_TRUE(
        draft == nullptr || !is_plain ||
        (free.done.usage.accepted_tokens > 20 && free.done.usage.accepted_tokens == free.done.usage.draft_tokens));
  }
}

TEST_P(Checkpoints, OutliveTheEngineInAStore) {
  MemoryStore::Pages stored;
  const std::vector<Token> text = random_tokens(1300, 1);
  collect(TestEngine(file, options, server, nullptr, std::make_unique<MemoryStore>(stored)).submit(request(text, 5)));
  for (const auto& [length, expected] : {std::pair{1300, 1280}, {1100, 1024}}) {
    TestEngine restarted(file, options, server, nullptr, std::make_unique<MemoryStore>(stored));
    EXPECT_EQ(cached(restarted, request({text.begin(), text.begin() + length}, 5)), expected);
  }
}

INSTANTIATE_TEST_SUITE_P(, Checkpoints,
                         ::testing::Combine(::testing::Values(0, 1, 2),
                                            ::testing::Values(CacheType::F16, CacheType::Turbo3)));
INSTANTIATE_TEST_SUITE_P(Compressed, Checkpoints, ::testing::Values(std::tuple{3, CacheType::F16}));

TEST(Engine, SparseAttentionReusesAPrefixAndVerifiesDrafts) {
  const LoadOptions options = with_context(600);
  const std::vector<Token> first = random_tokens(230, 1),
                           second = joined({first.begin(), first.begin() + 200}, random_tokens(30, 2));
  const ModelFile draft = write_tiny_sparse();
  TestEngine engine(tiny_sparse(), options, {.prefix_cache_bytes = size_t{1} << 30, .speculation = {7, false}}, &draft);
  collect(engine.submit(request(first, 5)));
  const Answer answer = collect(engine.submit(request(second, 30)));
  EXPECT_EQ(answer.done.usage.cached_tokens, 200);
  EXPECT_GT(answer.done.usage.accepted_tokens, 0);
  EXPECT_EQ(answer.tokens, collect(TestEngine(tiny_sparse(), options, {}).submit(request(second, 30))).tokens);
}

TEST(Engine, ACancelledPromptStopsWithinAChunk) {
  LoadOptions options = with_context(1 << 17);
  options.max_step_tokens = 64;
  TestEngine engine(tiny_model(), options);
  const std::shared_ptr<EventChannel> channel = engine.submit(request(random_tokens(100000, 1), 1));
  channel->next(std::chrono::minutes(2));
  channel->cancel();
  const int64_t computed = engine.status().computed_tokens;
  EXPECT_LE(collect(channel).done.usage.prefilled_tokens, computed + options.max_step_tokens);
}

TEST(Engine, RefusesWhatTheQueueCannotHold) {
  TestEngine engine(tiny_model(), with_context(1 << 20), {.max_running = 1, .max_waiting = 1});
  const std::shared_ptr<EventChannel> both = engine.submit({request({1}, -1), request({2}, -1)});
  EXPECT_THROW(engine.submit(request({3}, 1)), Busy);
}

}  // namespace ix::testing::engine_test
