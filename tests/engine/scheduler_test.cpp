// The scheduler's decisions, with no model: a fake step writes each token into its KV slot, and checks all the others.
#include "runtime/engine/scheduler.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace ix::testing::scheduler_test {

class FakeOutput : public OutputHandler {
 public:
  void consume(Job& /*job*/, int /*index*/, std::span<float> /*row*/) override {}
  void publish(Job& job) override {
    job.append_token(job.tokens().back() + 1);
    ++job.usage.generated_tokens;
    if (job.usage.generated_tokens == job.request.max_tokens) job.finish({.finish = Finish::MaxTokens});
  }
};

// With `states`, the model is recurrent, and its state is the sum of the tokens so far.
MemoryPlan plan_of(int pages, int states = 0) {
  MemoryPlan plan;
  plan.page_bytes = kPageTokens * sizeof(Token);
  plan.pages = pages;
  plan.state_bytes = states > 0 ? sizeof(Token) : 0;
  plan.states = states;
  return plan;
}

// Prompts with the same `first` share a prefix.
std::vector<Token> counting(int length, Token first) {
  std::vector<Token> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

constexpr PrefillOptions kFastMachine = {.max_tokens = 400, .cost_per_second = 1e6};

struct Rig {
  explicit Rig(MemoryPlan memory, const PrefillOptions& prefill = kFastMachine, int max_running = 64)
      : plan(std::move(memory)), scheduler(kv, prefix_cache, max_running, prefill) {}

  Job& add(SegmentedPrompt prompt, int max_tokens = 1) {
    std::list<Job> arrival;
    Job& job = arrival.emplace_back(Request{.prompt = std::move(prompt), .max_tokens = max_tokens},
                                    std::make_unique<FakeOutput>(), std::make_shared<EventChannel>(1), 0);
    scheduler.add(arrival);
    return job;
  }

  void compute(const Job& job) const {
    const Span span = kv.span(job.sequence, job.tokens().subspan(job.sequence.size(), job.scheduled_tokens), 0, 0);
    const int end = span.cache_index + span.size();
    ASSERT_GE(std::ssize(span.pages), plan.pages_for(end));
    Token sum = 0;
    for (int at = 0; at < end; ++at) {
      Token& slot = reinterpret_cast<Token*>(span.pages[at / kPageTokens])[at % kPageTokens];
      if (at >= span.cache_index) slot = job.tokens()[at];
      ASSERT_EQ(slot, job.tokens()[at]);
      if (span.state != nullptr && at > 0 && at == span.cache_index) {
        ASSERT_EQ(*reinterpret_cast<Token*>(span.state), sum);
      }
      sum += slot;
    }
    if (span.state != nullptr) *reinterpret_cast<Token*>(span.state) = sum;
  }

  // Returns the scheduled tokens of every job, the oldest first.
  std::vector<int> step(double seconds = 1e-6) {
    scheduler.remove_done_jobs();
    last = scheduler.schedule();
    std::vector<int> tokens;
    for (const Job& job : scheduler.jobs()) tokens.push_back(job.scheduled_tokens);
    for (const Job* job : last.jobs) compute(*job);
    scheduler.postprocess(last, seconds);
    return tokens;
  }

  MemoryPlan plan;
  KvManager kv{plan, {.pages = plan.pages}};
  PrefixCache prefix_cache{kv, nullptr};
  Scheduler scheduler;
  Schedule last;
};

std::vector<int> first_step(std::initializer_list<int> lengths, const PrefillOptions& prefill = kFastMachine) {
  Rig rig(plan_of(1000), prefill);
  for (const int length : lengths) rig.add(counting(length, length));
  return rig.step();
}

TEST(ChunkedPrefill, ShortPromptsGoFirstAndTheOldestStillMoves) {
  EXPECT_EQ(first_step({5000, 30, 1}), (std::vector{370, 30, 1}));
  EXPECT_EQ(first_step({5000, 4000, 3000}), (std::vector{100, 0, 300}));
  EXPECT_EQ(first_step({5000, 4000}, {.max_tokens = 400, .cost_per_second = 4}), (std::vector{8, 24}));
}

TEST(ChunkedPrefill, NeverSplitsAnEncodersPrompt) {
  EXPECT_EQ(first_step({600, 30}, {.max_tokens = 400, .is_encoder = true}), (std::vector{600, 0}));
  EXPECT_EQ(first_step({200, 190, 30}, {.max_tokens = 400, .is_encoder = true}), (std::vector{200, 0, 30}));
}

TEST(ChunkedPrefill, FollowsTheMeasuredSpeedAndKeepsDecodingGoing) {
  Rig rig(plan_of(1000), {.max_tokens = 400, .shared_step_seconds = 0.5, .cost_per_second = 1e6});
  rig.add(counting(5000, 0));
  EXPECT_EQ(rig.step(2), std::vector{400});
  EXPECT_EQ(rig.step(1), std::vector{200});  // alone, a step lasts a second
  rig.add(counting(1, 7), 10);
  EXPECT_EQ(rig.step(), (std::vector{100, 1}));
  EXPECT_EQ(rig.step(), (std::vector{400, 1}));
}

TEST(Scheduler, ComputesASharedPrefixOnceHoweverItIsSegmented) {
  for (const int states : {0, 8}) {
    Rig rig(plan_of(1000, states));
    SegmentedPrompt split = counting(50, 0);
    split.segments.push_back({counting(78, 50)});
    split.segments.push_back({counting(20, 900)});
    rig.add(counting(140, 0));
    const Job& follower = rig.add(split, 5);
    EXPECT_EQ(rig.step(), (std::vector{states > 0 ? 128 : 140, 0}));
    EXPECT_EQ(rig.step().back(), states > 0 ? 19 : 20);  // a recurrent state stops for a checkpoint before the end
    EXPECT_EQ(follower.usage.cached_tokens, 128);
  }
}

TEST(Scheduler, AdmitsWhatFitsAndTriesTheRestOnlyWhenThatChanges) {
  Rig rig(plan_of(5), kFastMachine, 2);
  rig.add(counting(130, 0), 20);     // 3 pages
  rig.add(counting(130, 1000), 20);  // 3 pages
  rig.add(counting(10, 2000), 20);
  rig.add(counting(10, 3000), 20);  // it fits, but two are running
  EXPECT_EQ(rig.step(), (std::vector{130, 0, 10, 0}));
  const int64_t attempts = rig.scheduler.admission_attempts();
  for (int i = 1; i < 20; ++i) EXPECT_EQ(rig.step(), (std::vector{1, 0, 1, 0}));
  EXPECT_EQ(rig.scheduler.admission_attempts(), attempts);
  EXPECT_EQ(rig.step(), (std::vector{130, 10}));
}

TEST(Scheduler, PreemptsTheYoungestWhichResumesFromThePrefixCache) {
  Rig rig(plan_of(3));
  rig.add(counting(kPageTokens, 0), 2);
  Job& youngest = rig.add(counting(kPageTokens + 10, 1000), 5);
  EXPECT_EQ(rig.step(), (std::vector{kPageTokens, kPageTokens + 10}));
  EXPECT_EQ(rig.step(), (std::vector{1, 0}));
  EXPECT_EQ(rig.last.preempted, std::vector{&youngest});
  EXPECT_EQ(rig.step(), std::vector{11});  // only its last page was evicted
}

TEST(Scheduler, KeepsItsInvariantsUnderRandomLoad) {
  size_t preemptions = 0;
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const int max_tokens = 16 + below(200), max_running = 1 + below(8);
    Rig rig(plan_of(6 + below(8), seed % 2 == 0 ? 0 : 2 + below(6)), {.max_tokens = max_tokens}, max_running);
    std::list<Job>& jobs = rig.scheduler.jobs();
    for (int steps = 0; steps < 200 || !jobs.empty(); ++steps) {
      ASSERT_LT(steps, 10000) << "a job starves";
      if (steps < 200 && below(8) == 0) {
        std::vector<Token> prompt = counting(1 + below(250), below(2));
        prompt[below(static_cast<int>(prompt.size()))] = 0;
        rig.add(prompt, 1 + below(100));
      }
      if (!jobs.empty() && below(100) == 0) jobs.back().finish({.finish = Finish::Cancelled});
      rig.scheduler.remove_done_jobs();

      const Schedule step = rig.scheduler.schedule();
      preemptions += step.preempted.size();
      ASSERT_EQ(step.jobs.empty(), jobs.empty());
      ASSERT_TRUE(jobs.empty() || jobs.front().running) << "the oldest job waits";
      ASSERT_LE(std::ranges::count(jobs, true, &Job::running), max_running);
      ASSERT_LE(rig.kv.pages_in_use() + rig.kv.pages_cached(), rig.plan.pages);
      int prefill_tokens = 0;
      for (const Job& job : jobs) {
        ASSERT_FALSE(job.done()) << "a job that fits in the memory failed";
        ASSERT_EQ(std::ranges::count(step.jobs, &job), job.scheduled_tokens > 0 ? 1 : 0);
        ASSERT_TRUE(job.running || (job.scheduled_tokens == 0 && job.sequence.main.table().empty()));
        ASSERT_TRUE(!job.running || !job.is_decoding() || job.scheduled_tokens == 1) << "a decoding job stalls";
        if (job.uncomputed_tokens() > 1) prefill_tokens += job.scheduled_tokens;
      }
      ASSERT_LE(prefill_tokens, max_tokens);
      for (const Job* job : step.jobs) ASSERT_NO_FATAL_FAILURE(rig.compute(*job));
      rig.scheduler.postprocess(step, 0.001 * (1 + below(1000)));
    }
    EXPECT_EQ(rig.kv.pages_in_use(), 0);
  }
  EXPECT_GT(preemptions, 20);
}

}  // namespace ix::testing::scheduler_test
