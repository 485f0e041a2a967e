// One model over several ranks, which here are threads. tests/cluster has the real MPI.
#include <gtest/gtest.h>

#include <condition_variable>

#include "runtime/engine/pipeline/stage.h"
#include "tests/support/engine.h"
#include "tests/support/tiny_mixers.h"

namespace ix::testing::pipeline_test {

class ThreadRing : public Ring {
 public:
  ThreadRing* next = nullptr;

  void send(const Message& message) override {
    const std::lock_guard lock(next->mutex_);
    next->inbox_.push_back(message);
    next->arrived_.notify_one();
  }

  Message receive() override {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !inbox_.empty(); });
    Message message = std::move(inbox_.front());
    inbox_.pop_front();
    return message;
  }

  void leave() override {}

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Message> inbox_;
};

class Ranks {
 public:
  Ranks(const ModelFile& file, LoadOptions load, int count, const EngineOptions& options, int max_pages = INT32_MAX)
      : rings_(count) {
    load = with_key_tunings(file, load);
    load.rank_memory.assign(count, 1);
    PageCounts counts{.pages = max_pages};
    for (int rank = 0; rank < count; ++rank) {
      rings_[rank].size = count;
      rings_[rank].next = &rings_[(rank + 1) % count];
      load.ring = &rings_[rank];
      load.rank = rank;
      models_.emplace_back(file, load).load();
      models_.back().memory().constrain(counts);
      load.feeds_draft_head = models_[0].draft_head() != nullptr;
      load.draft_head_file = nullptr;
    }
    models_[0].limit_pages(counts);
    for (int rank = 1; rank < count; ++rank) threads_.emplace_back([this, rank] { serve(rank); });
    engine.emplace(models_[0], options);
  }

  ~Ranks() {
    engine.reset();
    send_around(rings_[0], MessageKind::Leave);
    for (Thread& thread : threads_) thread.join();
  }

  std::optional<Engine> engine;

 private:
  void serve(int rank) {
    Stage stage(models_[rank]);
    Ring::Message message = rings_[rank].receive();
    for (; kind_of(message) == MessageKind::Step; message = rings_[rank].receive())
      rings_[rank].send(stage.run(message));
    rings_[rank].send(message);
  }

  std::deque<ThreadRing> rings_;
  std::deque<Model> models_;
  std::vector<Thread> threads_;
};

struct Case {
  const char* name;
  const ModelFile& (*file)();
  int ranks;
  CacheType cache = CacheType::F16;
  bool has_head = false;
};

const ModelFile& delta_net() { return tiny_stateful()[0]; }

class SeveralRanks : public ::testing::TestWithParam<Case> {
 protected:
  const ModelFile& file = GetParam().file();
  LoadOptions options = with_context(700);
  const EngineOptions server = {.prefix_cache_bytes = size_t{1} << 30, .speculation = {15, false}};

  SeveralRanks() {
    options.threads = 1;
    options.max_step_tokens = 70;
    options.key_type = options.value_type = GetParam().cache;
    if (GetParam().has_head) options.draft_head_file = &file;
  }

  static Request numbered(int i) {
    // They share a prefix, and diverge within a page.
    Request made = request(joined(random_tokens(230, 1), random_tokens(9 + 20 * i, 2 + i)), 40);
    if (i == 0) made.constraint = std::make_shared<Cycle>();
    return made;
  }
};

TEST_P(SeveralRanks, AnswerAsOneDoesWithStreamsCachedPrefixesAndDrafts) {
  TestEngine one(file, options, server);
  Ranks ranks(file, options, GetParam().ranks, server);
  std::shared_ptr<EventChannel> channels[4];
  for (int i = 0; i < 4; ++i) channels[i] = ranks.engine->submit(numbered(i));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(collect(channels[i]).tokens, collect(one.submit(numbered(i))).tokens) << i;

  const Answer again = collect(ranks.engine->submit(numbered(0)));
  EXPECT_EQ(again.tokens, collect(one.submit(numbered(0))).tokens);
  EXPECT_EQ(again.done.usage.cached_tokens, 238);
  EXPECT_GT(again.done.usage.accepted_tokens, 0);

  Request for_logits = numbered(5);
  for_logits.output_kind = OutputKind::Logits;
  EXPECT_EQ(collect(ranks.engine->submit(for_logits)).done.logits, collect(one.submit(for_logits)).done.logits);
}

INSTANTIATE_TEST_SUITE_P(
    , SeveralRanks,
    ::testing::Values(Case{"Dense", tiny_model, 2}, Case{"Turbo", tiny_model, 2, CacheType::Turbo3},
                      Case{"Mixture", tiny_mixture, 3}, Case{"MixtureWithHead", tiny_mixture, 3, CacheType::F16, true},
                      Case{"DeltaNetWithHead", delta_net, 2, CacheType::Q8_0, true}, Case{"Mamba", tiny_mamba, 2},
                      Case{"Sparse", tiny_sparse, 2}, Case{"Compressed", tiny_compressed, 3}),
    [](const auto& info) { return info.param.name; });

// A head's entries are written when a step is back, which for a prompt's chunk is after its pages count as computed.
TEST(Pipeline, ADraftHeadDraftsAsOnOneRank) {
  LoadOptions options = with_context(700);
  options.max_step_tokens = 40;
  options.draft_head_file = &delta_net();
  const EngineOptions speculating = {.prefix_cache_bytes = size_t{1} << 30, .speculation = {15, false}};
  const auto drafts_of = [](Engine& engine) {
    Request asked = request(random_tokens(300, 1), 12);
    const auto recorder = std::make_shared<DraftRecorder>();
    asked.constraint = recorder;
    collect(engine.submit(asked));
    return recorder->drafts;
  };
  TestEngine one(delta_net(), options, speculating);
  Ranks ranks(delta_net(), options, 2, speculating);
  for (int turn = 0; turn < 2; ++turn) {
    const auto expected = drafts_of(one);
    EXPECT_GE(expected.size(), 2);
    EXPECT_EQ(drafts_of(*ranks.engine), expected);
  }
}

TEST(Pipeline, RequestsThatOutgrowTheMemoryOrAreCancelledLeaveTheOthersRight) {
  const LoadOptions options = with_context(256);
  TestEngine one(tiny_model(), options);
  Ranks ranks(tiny_model(), options, 2, {}, /*max_pages=*/5);
  const auto numbered = [](int i) { return request(random_tokens(30 + 5 * i, i), 150); };
  std::shared_ptr<EventChannel> channels[6];
  for (int i = 0; i < 6; ++i) channels[i] = ranks.engine->submit(numbered(i));
  std::ignore = channels[0]->next(std::chrono::minutes(2));
  channels[0]->cancel();
  for (int i = 1; i < 6; ++i) EXPECT_EQ(collect(channels[i]).tokens, collect(one.submit(numbered(i))).tokens) << i;
  EXPECT_GT(ranks.engine->status().preemptions, 0);
  channels[0] = ranks.engine->submit(numbered(7));  // the engine ends with a step on its way
}

TEST(LayerShares, FollowTheRanksMemoryAndLeaveEachALayer) {
  const auto shares = [](const ModelFile& file, const std::vector<size_t>& memory) {
    LoadOptions load;
    load.rank_memory = memory;
    std::vector<int> ends;
    for (; load.rank < std::ssize(memory); ++load.rank) ends.push_back(ModelPlan(file, load).share.end);
    return ends;
  };
  EXPECT_EQ(shares(tiny_mixture(), {100, 1}), (std::vector{2, 3}));
  EXPECT_EQ(shares(tiny_mixture(), {1, 100}), (std::vector{1, 3}));
  EXPECT_EQ(shares(tiny_mixture(), {100, 1, 1}), (std::vector{1, 2, 3}));
  EXPECT_THROW(shares(tiny_mixture(), {1, 1, 1, 1}), Error);
  EXPECT_THROW(shares(tiny_stateful()[1], {1, 1}), Error);  // every layer has inputs from the embedding
}

TEST(Wire, AMessageThatIsCutShortIsRefused) {
  const Ring::Message whole = make_message(MessageKind::Open, std::vector<std::string>{"one", "two"}, 7);
  std::vector<std::string> texts;
  int number = 0;
  for (auto end = whole.begin() + 1; end < whole.end(); ++end)
    EXPECT_THROW(read_message({whole.begin(), end}, texts, number), Error);
  read_message(whole, texts, number);
  EXPECT_EQ(texts[1] + std::to_string(number), "two7");
}

}  // namespace ix::testing::pipeline_test
