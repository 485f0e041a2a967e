#include "runtime/engine/scheduler.h"

#include <gtest/gtest.h>

#include "runtime/platform/threads.h"
#include "tests/support/engine.h"

namespace ix::testing::scheduler_test {

Answer alone(const Request& asked) {
  Scheduler scheduler(tiny_model(), with_context(512));
  return collect(scheduler.submit(asked));
}

TEST(Scheduler, ReadsNoPrefixTwiceAndAnswersTheSame) {
  Scheduler scheduler(tiny_model(), with_context(512));
  const std::vector<Token> first = random_tokens(100, 1);
  const Answer answer = collect(scheduler.submit(request(first, 40)));
  EXPECT_EQ(answer.done.usage.cached_tokens, 0);
  EXPECT_EQ(answer.done.finish, Finish::MaxTokens);
  std::vector<Token> history = first;
  history.insert(history.end(), answer.tokens.begin(), answer.tokens.end());

  // The last generated token was never read. Diverging inside a page must leave that page as it was.
  for (const auto& [kept, cached] : {std::pair{140, 139}, {70, 70}, {128, 128}, {64, 64}, {1, 1}, {135, 135}}) {
    std::vector<Token> prompt(history.begin(), history.begin() + kept);
    prompt.push_back(kept < 140 ? (history[kept] + 1) % kTinyVocabulary : 0);
    const Answer next = collect(scheduler.submit(request(prompt, 10)));
    EXPECT_EQ(next.done.usage.cached_tokens, cached);
    EXPECT_EQ(next.tokens, alone(request(prompt, 10)).tokens) << kept;
  }
  const Answer again = collect(scheduler.submit(request(first, 40)));
  EXPECT_EQ(again.done.usage.cached_tokens, 99);
  EXPECT_EQ(again.tokens, answer.tokens);
}

TEST(Scheduler, RequestsThatOutgrowTheMemoryTakeTurnsAndAnswerTheSame) {
  LoadOptions options = with_context(256);
  const MemoryPlan plan = Model(tiny_model(), options).plan();
  options.ram = plan.weights + plan.workspace + 4 * plan.page;
  Scheduler scheduler(tiny_model(), options);
  const auto numbered = [](int i) { return request(random_tokens(30 + 20 * i, i % 3), 90); };
  std::shared_ptr<Generation> generations[6];
  for (int i = 0; i < 6; ++i) generations[i] = scheduler.submit(numbered(i));
  for (int i = 0; i < 6; ++i) EXPECT_EQ(collect(generations[i]).tokens, alone(numbered(i)).tokens) << i;
}

TEST(Scheduler, ATurboCacheGoesOnFromItsBlocksAndAnswersTheSame) {
  LoadOptions options = with_context(1024);
  options.key_type = options.value_type = CacheType::Turbo3;
  const std::vector<Token> text = random_tokens(700, 1);
  const auto part = [&](int length) { return request({text.begin(), text.begin() + length}, 20); };
  Scheduler scheduler(tiny_model(), options);
  // A block's open pages go soon after it is sealed, so a prompt that ends inside an old one may start at that block.
  for (const auto& [length, cached] : {std::pair{600, 0}, {610, 600}, {513, 512}, {512, 256}, {250, 0}}) {
    const Answer answer = collect(scheduler.submit(part(length)));
    EXPECT_GE(answer.done.usage.cached_tokens, cached) << length;
    EXPECT_EQ(answer.tokens, collect(Scheduler(tiny_model(), options).submit(part(length))).tokens) << length;
  }
}

// Allows only what continues a cycle, but for one free token in each round.
class Cycle : public Constraint {
 public:
  void mask(std::span<float> logits) override {
    for (int token = 0; count_ % 11 != 10 && token < std::ssize(logits); ++token)
      if (token != count_ % 11) logits[token] = kBannedLogit;
  }
  void accept(Token /*token*/) override { ++count_; }

 private:
  int count_ = 0;
};

TEST(Scheduler, GuessesChangeNoAnswer) {
  const auto numbered = [](int i) {
    Request made = request(random_tokens(200 + 20 * i, i), 150 + i);
    made.sampling.frequency_penalty = 0.1f, made.alternatives = i - 1;
    if (i < 2) made.constraint = std::make_shared<Cycle>();
    return made;
  };
  for (const CacheType cache : {CacheType::F16, CacheType::Turbo3}) {
    LoadOptions options = with_context(400);
    options.key_type = options.value_type = cache, options.threads = 1;
    std::vector<Token> expected[3];
    Scheduler plain(tiny_model(), options);
    for (int i = 0; i < 3; ++i) expected[i] = collect(plain.submit(numbered(i))).tokens;
    // A model is its own best draft, and another one is nearly always wrong.
    for (ModelFile (*draft)() : {static_cast<ModelFile (*)()>(nullptr), write_tiny_model, write_tiny_mixture}) {
      SchedulerOptions engine;
      engine.speculation = {15, draft != nullptr ? std::make_shared<ModelFile>(draft()) : nullptr, false};
      Scheduler scheduler(tiny_model(), options, engine);
      std::shared_ptr<Generation> generations[3];
      for (int i = 0; i < 3; ++i) generations[i] = scheduler.submit(numbered(i));
      std::vector<Usage> usage;
      for (int i = 0; i < 3; ++i) {
        const Answer answer = collect(generations[i]);
        EXPECT_EQ(answer.tokens, expected[i]) << i;
        usage.push_back(answer.done.usage);
      }
      EXPECT_GT(usage[0].right_guesses, 30);
      EXPECT_GT(usage[0].guesses, usage[0].right_guesses);
      const bool is_its_own_draft = draft == write_tiny_model && cache == CacheType::F16;  // a draft has no turbo cache
      EXPECT_TRUE(!is_its_own_draft || usage[2].right_guesses > std::ssize(expected[2]) / 2);
      // The pages that held wrong guesses serve a later prompt.
      Request next = numbered(0);
      next.prompt.insert(next.prompt.end(), expected[0].begin(), expected[0].end());
      next.constraint = nullptr;
      EXPECT_EQ(collect(scheduler.submit(next)).tokens, collect(plain.submit(next)).tokens);
    }
  }
}

TEST(GuessCost, FollowsWhatGuessesAddToAStepAndForgetsASlowMoment) {
  GuessCost cost;
  EXPECT_TRUE(cost.needs_plain_step(1));
  cost.learn(1, 0, 0, 0.02);
  for (int step = 0; step < 40; ++step) cost.learn(1, 1, 4, 0.02 * (1 + 4 * 0.9));
  EXPECT_NEAR(cost.of(4), 3.6, 0.05);
  EXPECT_FALSE(cost.needs_plain_step(1));
  EXPECT_TRUE(cost.needs_plain_step(2));
  for (int step = 0; step < 1000; ++step) cost.learn(1, 0, 0, 0.02);
  EXPECT_LT(cost.of(4), 1);
}

TEST(PromptLookup, CopiesFromTheLongestMatchAndLearnsItsOdds) {
  std::vector<Token> tokens = {1, 2, 3, 4, 9, 2, 3, 5, 1, 2, 3};
  PromptLookup lookup;
  lookup.follow(tokens);
  EXPECT_EQ(tokens[lookup.source()], 4);
  for (Token odd = 100; odd < 140; ++odd)
    for (const Token token : {odd, 2, 3}) tokens.push_back(token), lookup.follow(tokens);
  EXPECT_LT(lookup.odds(0), 0.01);
  tokens.push_back(77), lookup.follow(tokens);
  EXPECT_EQ(lookup.odds(0), 0);
}

TEST(Scheduler, SaysWhyAnAnswerEnded) {
  Scheduler scheduler(tiny_model(), with_context(40));
  Request asked = request(random_tokens(30, 1), -1);
  const Answer full = collect(scheduler.submit(asked));
  EXPECT_EQ(full.done.finish, Finish::ContextFull);
  ASSERT_EQ(full.tokens.size(), 10);
  asked.end_tokens = {full.tokens[0]};
  const Answer ended = collect(scheduler.submit(asked));
  EXPECT_EQ(ended.done.finish, Finish::EndToken);
  EXPECT_EQ(ended.done.token, full.tokens[0]);
  EXPECT_TRUE(ended.tokens.empty());
  EXPECT_TRUE(collect(scheduler.submit(request({1}, 0))).tokens.empty());
  EXPECT_THROW(scheduler.submit(request(random_tokens(40, 1), 1)), Error);
  EXPECT_THROW(scheduler.submit(request({}, 1)), Error);
  EXPECT_THROW(scheduler.submit(request({kTinyVocabulary}, 1)), Error);
}

TEST(Scheduler, CancellingOrLeavingEndsAnAnswer) {
  std::shared_ptr<Generation> abandoned;
  {
    Scheduler scheduler(tiny_model(), with_context(1 << 20));
    const std::shared_ptr<Generation> generation = scheduler.submit(request({1}, -1));
    generation->cancel();
    EXPECT_EQ(collect(generation).done.finish, Finish::Cancelled);
    abandoned = scheduler.submit(request({1}, -1));
  }
  EXPECT_EQ(collect(abandoned).done.finish, Finish::Cancelled);
}

// Copies pages on a thread of its own, as the store on disk does.
class MemoryStore : public PrefixStore {
 public:
  using Pages = std::map<std::string, std::vector<uint8_t>>;

  explicit MemoryStore(Pages& pages) : pages_(pages) {}

  [[nodiscard]] std::string name(const std::string& previous, std::span<const Token> tokens) const override {
    return previous + fmt::format("{} ", fmt::join(tokens, " "));
  }
  [[nodiscard]] bool has(const std::string& name) const override {
    const std::lock_guard lock(mutex_);
    return pages_.contains(name);
  }
  bool load(const Entry& entry) override {
    const std::lock_guard lock(mutex_);
    const uint8_t* bytes = pages_.at(entry.name).data();
    for (const std::span<uint8_t> piece : entry.pieces)
      std::copy_n(bytes, piece.size(), piece.data()), bytes += piece.size();
    return true;
  }
  std::future<void> save(std::vector<Entry> entries) override {
    return writer_.run([this, entries] {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));  // so that the engine wants the pages back
      const std::lock_guard lock(mutex_);
      for (const auto& [name, pieces] : entries) {
        std::vector<uint8_t>& bytes = pages_[name] = {};
        for (const std::span<uint8_t> piece : pieces) bytes.insert(bytes.end(), piece.begin(), piece.end());
      }
    });
  }

 private:
  Pages& pages_;
  mutable std::mutex mutex_;
  BackgroundQueue writer_;
};

TEST(Scheduler, RequestsFromManyThreadsGetTheirAnswersAndLeaveNoPageHeld) {
  const auto numbered = [](int i) {
    Request made = request(random_tokens(i % 3 == 0 ? 1030 : 50, i % 2), 40);
    made.prompt.push_back(i), made.alternatives = i % 4 - 1;
    return made;
  };
  LoadOptions options = with_context(1152);
  std::vector<std::vector<Token>> expected;
  {
    Scheduler roomy(tiny_model(), options);
    for (int i = 0; i < 12; ++i) expected.push_back(collect(roomy.submit(numbered(i))).tokens);
  }
  const MemoryPlan plan = Model(tiny_model(), options).plan();
  options.ram = plan.weights + plan.workspace + 19 * plan.page;
  MemoryStore::Pages stored;
  Scheduler scheduler(tiny_model(), options,
                      {8, 100, {}, [&](const Model&) { return std::make_unique<MemoryStore>(stored); }});
  std::vector<std::future<void>> clients;
  clients.reserve(6);
  for (int client = 0; client < 6; ++client)
    clients.push_back(std::async(std::launch::async, [&, client] {
      std::mt19937 random(client);
      for (int round = 0; round < 6; ++round) {
        const int i = int(random() % expected.size());
        const std::shared_ptr<Generation> generation = scheduler.submit(numbered(i));
        EXPECT_LE(scheduler.status().running, 8);
        if (random() % 4 != 0) {
          EXPECT_EQ(collect(generation).tokens, expected[i]);
        } else {
          generation->next(std::chrono::minutes(2));
          generation->cancel();
        }
      }
    }));
  for (std::future<void>& client : clients) client.get();
  for (int waits = 0; scheduler.status().pages_in_use > 0; ++waits) {
    ASSERT_LT(waits, 6000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  // Both long prefixes do not fit in the memory, so only the store can have kept them from being read again.
  for (const int i : {0, 3}) collect(scheduler.submit(numbered(i)));
  for (const int i : {0, 3}) EXPECT_GE(collect(scheduler.submit(numbered(i))).done.usage.cached_tokens, 1024);
}

std::vector<Token> joined(std::span<const Token> first, std::span<const Token> second) {
  std::vector<Token> both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

// For a hybrid and a windowed model, with a plain and a turbo cache.
class Checkpoints : public ::testing::TestWithParam<std::tuple<int, CacheType>> {
 protected:
  const ModelFile& file = tiny_stateful()[std::get<0>(GetParam())];
  const bool is_hybrid = std::get<0>(GetParam()) == 0, is_plain = std::get<1>(GetParam()) == CacheType::F16;
  LoadOptions options = with_context(1400);
  const SchedulerOptions server = {.kept_bytes = size_t{1} << 30, .open_store = nullptr};

  Checkpoints() {
    options.key_type = options.value_type = std::get<1>(GetParam()), options.threads = 1, options.chunk = 100;
  }

  // How much of the prompt came from the cache, if the answer is that of a new engine.
  int cached(Scheduler& scheduler, const Request& asked, std::vector<Token>* answer = nullptr) const {
    const Answer got = collect(scheduler.submit(asked));
    EXPECT_EQ(got.tokens, fresh(asked));
    if (answer != nullptr) *answer = got.tokens;
    return got.done.usage.cached_tokens;
  }

  [[nodiscard]] std::vector<Token> fresh(const Request& asked) const {
    LoadOptions roomy = options;
    roomy.ram = 0;
    return collect(Scheduler(file, roomy).submit(asked)).tokens;
  }
};

TEST_P(Checkpoints, LetAChatReadOnlyWhatChanged) {
  Scheduler scheduler(file, options);
  std::vector<Token> history, answer;
  for (int turn = 0, expected = 0; turn < 6; ++turn) {
    history = joined(history, random_tokens(40, turn));
    // In the even turns the template opens the thinking, and later drops it.
    Request asked = request(joined(history, std::vector<Token>(turn % 2 == 0 ? 2 : 0, 0)), 90);
    if (turn % 2 == 0) asked.fork = static_cast<int>(history.size());
    const int found = cached(scheduler, asked, &answer);
    EXPECT_TRUE(found == expected || (!is_plain && found >= expected / kBlockTokens * kBlockTokens))
        << turn << ": " << found;
    if (turn % 2 == 0) answer = {1, 2, 3};
    expected = static_cast<int>(history.size() + (turn % 2 == 0 ? 0 : answer.size() - 1));
    history = joined(history, answer);
  }
}

TEST_P(Checkpoints, LieAtDoublingDistancesAndWherePromptsHaveParted) {
  Scheduler scheduler(file, options, server);
  const std::vector<Token> text = random_tokens(1300, 1);
  const auto parting_at = [&](int place, Token next) {
    return request(joined(std::span(text).first(place), std::vector<Token>(30, next)), 5);
  };
  cached(scheduler, request(text, 5));
  for (const int place : {1297, 1000, 700}) {
    EXPECT_GE(cached(scheduler, parting_at(place, 0)), place - (1300 - place) - kBlockTokens) << place;
    EXPECT_EQ(cached(scheduler, parting_at(place, 1)), place);
  }
}

TEST_P(Checkpoints, LetRequestsThatStartAlikeReadThatOnce) {
  Scheduler scheduler(file, options, server);
  std::vector<Request> requests;
  for (int i = 0; i < 6; ++i)
    requests.push_back(request(joined(random_tokens(600, 1), random_tokens(10 + i, 2 + i)), 5));  // NOLINT
  const std::shared_ptr<Generation> generation = scheduler.submit(requests);
  std::vector<std::vector<Token>> answers(requests.size());
  int computed = 0;
  for (size_t done = 0; done < requests.size();) {
    const Event event = generation->next(std::chrono::minutes(2)).value();
    if (event.kind == Event::Kind::Token) answers[event.request].push_back(event.token);
    if (event.kind == Event::Kind::Done) ++done, computed += event.usage.prompt_tokens - event.usage.cached_tokens;
  }
  EXPECT_LT(computed, 600 + 6 * kPageTokens);
  for (const int i : {0, 5}) EXPECT_EQ(answers[i], fresh(requests[i]));
}

TEST_P(Checkpoints, ServeRequestsThatOutgrowTheMemory) {
  options.context = 600, options.ram = SIZE_MAX;
  const MemoryPlan plan = Model(file, with_key_tunings(file, options)).plan();
  for (const double room : {1.0, 1.6, 3.0}) {
    options.ram = plan.fixed_bytes() + size_t(room * double(plan.kv_bytes(600)));
    Scheduler scheduler(file, options, server);
    const auto numbered = [](int i) { return request(random_tokens(30 + 90 * i, i % 2), 200); };
    std::shared_ptr<Generation> generations[5];
    for (int i = 0; i < 5; ++i) generations[i] = scheduler.submit(numbered(i));
    for (int i = 0; i < 5; ++i) EXPECT_EQ(collect(generations[i]).tokens, fresh(numbered(i))) << room << " " << i;
  }
}

TEST_P(Checkpoints, TakeBackWrongGuesses) {
  const auto cyclic = [](std::vector<Token> prompt) {
    Request made = request(std::move(prompt), 150);
    made.constraint = std::make_shared<Cycle>(), made.alternatives = 0;
    return made;
  };
  const std::vector<Token> prompt = random_tokens(200, 1), expected = fresh(cyclic(prompt));
  for (ModelFile (*draft)() :
       {static_cast<ModelFile (*)()>(nullptr), is_hybrid ? write_tiny_hybrid : write_tiny_windowed}) {
    SchedulerOptions engine;
    engine.speculation = {15, draft != nullptr ? std::make_shared<ModelFile>(draft()) : nullptr, false};
    Scheduler scheduler(file, options, engine);
    const Answer answer = collect(scheduler.submit(cyclic(prompt)));
    EXPECT_EQ(answer.tokens, expected);
    EXPECT_GT(answer.done.usage.right_guesses, 30);
    EXPECT_GT(answer.done.usage.guesses, answer.done.usage.right_guesses);
    Request next = request(joined(prompt, expected), 40);
    next.sampling.presence_penalty = 100;  // repeats would invite copied guesses, which may be wrong
    const Answer free = collect(scheduler.submit(next));
    EXPECT_EQ(free.tokens, fresh(next));
    EXPECT_EQ(free.done.usage.cached_tokens, 349);
    // Only a draft whose own state is right keeps guessing right.
    EXPECT_TRUE(draft == nullptr || !is_plain ||
                (free.done.usage.right_guesses > 20 && free.done.usage.right_guesses == free.done.usage.guesses));
  }
}

TEST_P(Checkpoints, OutliveTheEngineInAStore) {
  MemoryStore::Pages stored;
  SchedulerOptions engine = server;
  engine.open_store = [&](const Model&) { return std::make_unique<MemoryStore>(stored); };
  const std::vector<Token> text = random_tokens(1300, 1);
  collect(Scheduler(file, options, engine).submit(request(text, 5)));
  for (const auto& [length, expected] : {std::pair{1300, 1280}, {1100, 1024}}) {
    Scheduler restarted(file, options, engine);
    EXPECT_EQ(cached(restarted, request({text.begin(), text.begin() + length}, 5)), expected);
  }
}

INSTANTIATE_TEST_SUITE_P(, Checkpoints,
                         ::testing::Combine(::testing::Values(0, 1),
                                            ::testing::Values(CacheType::F16, CacheType::Turbo3)));

TEST(KvStore, AWindowedLayerHoldsOnlyItsWindow) {
  const Model model(tiny_stateful()[1], with_context(2000));
  KvStore store(model.plan(), {});
  KvStore::Sequence sequence;
  for (const Token token : random_tokens(2000, 1)) {
    ASSERT_TRUE(store.reserve(sequence, 1));
    store.extend(sequence, {&token, 1});
    ASSERT_LE(std::ranges::count_if(sequence.carried.table, std::identity()), 3);
  }
  EXPECT_EQ(model.plan().window_page, model.plan().page);
}

TEST(Scheduler, ACancelledPromptStopsWithinAChunk) {
  LoadOptions options = with_context(1 << 17);
  options.chunk = 64;
  Scheduler scheduler(tiny_model(), options);
  const std::shared_ptr<Generation> generation = scheduler.submit(request(random_tokens(100000, 1), 1));
  generation->next(std::chrono::minutes(2));
  generation->cancel();
  const int64_t read = scheduler.status().computed_tokens;
  EXPECT_LE(collect(generation).done.usage.read_tokens, read + options.chunk);
}

TEST(Scheduler, RefusesWhatTheQueueCannotHold) {
  Scheduler scheduler(tiny_model(), with_context(1 << 20), {1, 1, {}, nullptr});
  const std::shared_ptr<Generation> both = scheduler.submit({request({1}, -1), request({2}, -1)});
  EXPECT_THROW(scheduler.submit(request({3}, 1)), Busy);
}

TEST(StepPlanner, ShortPromptsGoFirstAndTheOldestStillMoves) {
  const Model model(tiny_model(), {});
  const auto shares = [&](std::initializer_list<std::pair<int, int>> lengths_and_seeds, double seconds = 0.001) {
    std::list<Job> jobs;
    for (const auto& [length, seed] : lengths_and_seeds) {
      Job& job = jobs.emplace_back(request(random_tokens(length, seed), 1), nullptr, 0, model);
      job.running = true, job.share = length;
    }
    StepPlanner planner(model, 400, SchedulerOptions().shared_step_seconds);
    const std::vector<Token> step(400);
    planner.learn(std::vector<Span>{{step, 0, {}}}, seconds);
    planner.plan(jobs, KvStore(model.plan(), {}));
    std::vector<int> planned;
    for (const Job& job : jobs) planned.push_back(job.share);
    return planned;
  };
  EXPECT_EQ(shares({{5000, 1}, {30, 2}, {1, 3}}), (std::vector{370, 30, 1}));
  EXPECT_EQ(shares({{5000, 1}, {4000, 2}, {3000, 3}}), (std::vector{100, 0, 300}));
  EXPECT_EQ(shares({{5000, 1}, {4000, 2}}, 100), (std::vector{8, 24}));  // on a slow machine
  EXPECT_EQ(shares({{100, 1}, {100, 1}, {100, 2}}), (std::vector{100, 0, 100}));
}

// A page's bytes stand for its tokens, so any mix-up of pages shows.
TEST(KvCache, KeepsEverySequenceWholeUnderRandomUse) {
  KvCache cache(kPageTokens, kPageTokens, 12, 4);
  std::mt19937 random(1);
  std::vector<KvCache::Sequence> sequences(4);
  std::vector<std::vector<Token>> texts(sequences.size());
  int hits = 0;
  for (int round = 0; round < 3000; ++round) {
    const size_t which = random() % sequences.size();
    KvCache::Sequence& sequence = sequences[which];
    std::vector<Token>& text = texts[which];
    if (sequence.size() == std::ssize(text) || random() % 8 == 0) {
      cache.release(sequence);
      text.assign(1 + random() % 250, 7);
      text[random() % text.size()] = Token(random() % 3);
      while (cache.take_page(sequence, text)) {
      }
      cache.take_part(sequence, text);
      hits += sequence.size();
    } else if (random() % 4 == 0) {
      cache.take_page(sequence, text);
    } else if (const int count = 1 + int(random() % (text.size() - sequence.size())); cache.reserve(sequence, count)) {
      for (int at = sequence.size(); at < sequence.size() + count; ++at)
        sequence.table()[at / kPageTokens][at % kPageTokens] = text[at];
      cache.extend(sequence, std::span(text).subspan(sequence.size(), count));
    }
    for (size_t s = 0; s < sequences.size(); ++s)
      for (int at = 0; at < sequences[s].size(); ++at)
        ASSERT_EQ(sequences[s].table()[at / kPageTokens][at % kPageTokens], texts[s][at]);
  }
  EXPECT_GT(hits, 10000);
  for (KvCache::Sequence& sequence : sequences) cache.release(sequence);
  EXPECT_EQ(cache.pages_in_use(), 0);
}

}  // namespace ix::testing::scheduler_test
