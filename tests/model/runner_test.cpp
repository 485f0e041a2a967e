// One summation order: nothing but the ISA and the options that change the arithmetic may change a logit.
#include "runtime/model/scratch_sequence.h"
#include "tests/support/each_isa.h"
#include "tests/support/tiny_mixers.h"

namespace ix::testing::runner_test {

using Logits = std::vector<std::vector<float>>;

double relative_error(const Logits& found, const Logits& expected) {
  double error = 0, norm = 0;
  for (size_t t = 0; t < expected.size(); ++t)
    for (size_t i = 0; i < expected[t].size(); ++i) {
      error += std::pow(found[t][i] - expected[t][i], 2);
      norm += std::pow(expected[t][i], 2);
    }
  return std::sqrt(error / norm);
}

class SameLogits : public EachIsa {
 protected:
  // Long enough for two splits of attention.
  static constexpr int kLength = kSplitTokens + 20, kWanted = 60;
  const std::vector<Token> tokens = random_tokens(kLength, 1);

  [[nodiscard]] LoadOptions options(CacheType cache) const {
    LoadOptions load;
    load.isa = kernels.name;
    load.threads = 1;
    load.max_step_tokens = kLength;
    load.key_type = cache;
    load.value_type = cache;
    return load;
  }

  [[nodiscard]] Logits logits_of(const LoadOptions& load, int length = kLength,
                                 const ModelFile& file = tiny_model()) const {
    Model model(file, load);
    model.load();
    ModelRunner runner(model);
    Logits all(kWanted);
    const auto keep = [&](int token, std::span<float> logits) {
      all[token - (length - kWanted)].assign(logits.begin(), logits.end());
    };
    ScratchSequence(model, length).prefill(runner, std::span(tokens).first(length), 0, length - kWanted, keep);
    return all;
  }

  void expect_same_among_others(const ModelFile& file) const;
};

TEST_P(SameLogits, AcrossThreadsChunksAndPacking) {
  for (const CacheType cache : {CacheType::F16, CacheType::Q8_0, CacheType::Turbo3}) {
    const Logits expected = logits_of(options(cache));
    ASSERT_NE(expected[0], expected[1]);
    ASSERT_TRUE(std::isfinite(expected[0][0]));
    for (const auto& [threads, chunk, repack] :
         {std::tuple{2, 1, true}, {3, 2, false}, {64, 130, true}, {2, 67, false}}) {
      LoadOptions load = options(cache);
      load.threads = threads;
      load.max_step_tokens = chunk;
      load.repack = repack;
      EXPECT_TRUE(logits_of(load) == expected) << threads << " threads, chunks of " << chunk;
    }
  }
}

TEST_P(SameLogits, WhereverTheExpertsAre) {
  using enum Prefetch;
  for (const auto& [cache, length] : {std::pair{CacheType::F16, kWanted}, {CacheType::Turbo3, kTurboBlockTokens + 9}}) {
    const Logits expected = logits_of(options(cache), length, tiny_mixture());
    ASSERT_NE(expected[0], expected[1]);
    ASSERT_TRUE(std::isfinite(expected[0][0]));
    // Slots are beyond the one that a model needs at least; -1: resident.
    for (const auto& [threads, chunk, slots, prefetch] :
         {std::tuple{3, 1, -1, Auto}, {1, 50, 0, Auto}, {2, 1, 1, On}, {1, 2, 10, On}, {2, 3, 10, Off}}) {
      if (cache != CacheType::F16 && slots > 0) continue;
      LoadOptions load = options(cache);
      load.threads = threads;
      load.max_step_tokens = chunk;
      load.context = length;
      load.expert_prefetch = prefetch;
      load.ram = 1;
      const MemoryPlan least = ModelPlan(tiny_mixture(), load).memory();
      load.ram = slots < 0 ? 0 : least.fixed_bytes() + least.kv_bytes(length) + slots * least.experts.slot_bytes[2];
      ASSERT_EQ(ModelPlan(tiny_mixture(), load).memory().experts.on_disk(), slots >= 0);
      EXPECT_TRUE(logits_of(load, length, tiny_mixture()) == expected) << slots << " slots, chunks of " << chunk;
    }
  }
}

// A shorter chunk also makes the ring of a window's pages shorter.
TEST_P(SameLogits, WithWindowsAndRecurrence) {
  for (const ModelFile& file : tiny_stateful())
    for (const auto& [cache, length] : {std::pair{CacheType::F16, 210}, {CacheType::Turbo3, kLength}}) {
      const Logits expected = logits_of(options(cache), length, file);
      ASSERT_NE(expected[0], expected[1]);
      ASSERT_TRUE(std::isfinite(expected[0][0]));
      for (const auto& [threads, chunk] : {std::pair{1, 1}, {3, 37}}) {
        LoadOptions load = options(cache);
        load.threads = threads;
        load.max_step_tokens = chunk;
        EXPECT_TRUE(logits_of(load, length, file) == expected) << threads << " threads, chunks of " << chunk;
      }
    }
}

TEST_P(SameLogits, WithMambaAndSparseAttention) {
  constexpr int kTokens = 210;
  if (!kHasMamba || !kHasSparseAttention) {
    EXPECT_THROW(ModelPlan(tiny_mamba(), options(CacheType::F16)), Error);
    return;
  }
  for (const ModelFile* file : {&tiny_mamba(), &tiny_sparse(), &tiny_compressed()}) {
    LoadOptions load = options(CacheType::F16);
    const Logits expected = logits_of(load, kTokens, *file);
    ASSERT_NE(expected[0], expected[1]);
    ASSERT_TRUE(std::isfinite(expected[0][0]));
    for (const auto& [threads, chunk] : {std::pair{1, 1}, {3, 37}}) {
      load.threads = threads;
      load.max_step_tokens = chunk;
      EXPECT_TRUE(logits_of(load, kTokens, *file) == expected) << threads << " threads, chunks of " << chunk;
    }
  }
}

TEST_P(SameLogits, WithUngatedExpertsOnDisk) {
  if (!kHasMamba) return;
  LoadOptions load = options(CacheType::F16);
  const Logits expected = logits_of(load, kWanted, tiny_mamba());
  load.context = kWanted;
  load.max_step_tokens = 2;
  load.expert_prefetch = Prefetch::On;
  load.ram = 1;
  const MemoryPlan least = ModelPlan(tiny_mamba(), load).memory();
  load.ram = least.fixed_bytes() + least.kv_bytes(kWanted) + 5 * least.experts.slot_bytes[1];
  ASSERT_TRUE(ModelPlan(tiny_mamba(), load).memory().experts.on_disk());
  EXPECT_TRUE(logits_of(load, kWanted, tiny_mamba()) == expected);
}

// Turbo caches differ only in their sealed blocks, so this shows that the tests above do decode from those.
TEST_P(SameLogits, NearlyWhenDecodingFromSealedBlocks) {
  constexpr int kOpen = 20, kTokens = kTurboBlockTokens - kOpen + kWanted;
  for (const ModelFile* file : {&tiny_model(), &tiny_stateful().front(), &tiny_stateful().back()}) {
    const auto decode = [&](CacheType cache) {
      LoadOptions load = options(cache);
      load.max_step_tokens = 1;
      return logits_of(load, kTokens, *file);
    };
    const Logits exact = decode(CacheType::F16), fine = decode(CacheType::Turbo4), coarse = decode(CacheType::Turbo3);
    for (int t = 0; t < kWanted; ++t) EXPECT_EQ(fine[t] == coarse[t], t < kOpen) << t;
    EXPECT_LT(relative_error(fine, exact), relative_error(coarse, exact));
    EXPECT_LT(relative_error(fine, exact), 0.25);  // random weights make attention sharp; unrelated logits give 1.4
  }
}

// Every site of the wide model's first layer, and the FFN of its second, which finds each token's own threshold.
std::shared_ptr<std::vector<LayerMasks>> wide_masks(float strength) {
  auto masks = std::make_shared<std::vector<LayerMasks>>(2);
  const std::vector<float> saliency(kSliceInputs + 32, 1);
  for (const MaskSite site : kMaskSites) {
    (*masks)[0][site] = {.saliency = saliency, .threshold = strength};
    if (is_in_ffn(site)) (*masks)[1][site] = {.saliency = saliency, .quantile = strength};
  }
  return masks;
}

TEST_P(SameLogits, UnderMasksInAnyChunks) {
  constexpr int kDense = kWanted - 8, kTokens = InputMask::kDensePositions - kDense + kWanted;
  const auto masked = [&](float strength, int threads = 1, int chunk = 512) {
    LoadOptions load = options(CacheType::F16);
    load.masks = wide_masks(strength);
    load.threads = threads;
    load.max_step_tokens = chunk;
    return logits_of(load, kTokens, tiny_wide_model());
  };
  const Logits open = masked(0), expected = masked(0.5f);
  // Another order of summation flips some roundings of the activations.
  EXPECT_LT(relative_error(open, logits_of(options(CacheType::F16), kTokens, tiny_wide_model())), 0.05);
  EXPECT_EQ(expected[kDense - 1], open[kDense - 1]);
  EXPECT_NE(expected[kDense], open[kDense]);
  for (const auto& [threads, chunk] : {std::pair{1, 1}, {3, 3}, {2, 7}})
    EXPECT_TRUE(masked(0.5f, threads, chunk) == expected) << threads << " threads, chunks of " << chunk;
}

void SameLogits::expect_same_among_others(const ModelFile& file) const {
  LoadOptions load = options(CacheType::F16);
  load.threads = 2;
  const Logits expected = logits_of(load, kLength, file);
  Model model(file, load);
  model.load();
  ModelRunner runner(model);
  const ScratchSequence own(model, kLength), before(model, kLength), after(model, kLength);
  own.prefill(runner, std::span(tokens).first(kLength - kWanted), 0, kLength, [](int, std::span<float>) {});
  const std::vector<Token> others = random_tokens(8, 2);
  Logits got(kWanted);
  for (int i = 0, position = 0; i < kWanted; position += i % 8 + 1, ++i) {
    const Span batch[] = {before.span(std::span(others).first(i % 8 + 1), position, i % 2),
                          own.span({&tokens[kLength - kWanted + i], 1}, kLength - kWanted + i, 1),
                          after.span({others.data(), 1}, i, 1)};
    runner.forward(batch, [&](int span, int /*token*/, std::span<float> logits) {
      if (span == 1) got[i].assign(logits.begin(), logits.end());
    });
  }
  EXPECT_TRUE(got == expected);
}

TEST_P(SameLogits, InAnyBatch) {
  expect_same_among_others(tiny_model());
  if (kHasMamba) expect_same_among_others(tiny_mamba());
  if (kHasSparseAttention) expect_same_among_others(tiny_sparse());
  if (kHasSparseAttention) expect_same_among_others(tiny_compressed());
}

// RoPE is relative, so an offset of all positions changes only the rounding, while a gap between them changes the
// logits.
TEST_P(SameLogits, NearlyWhenPositionsDifferFromCacheIndices) {
  constexpr int kHalf = 40;
  Model model(ModelPlan(tiny_model(), options(CacheType::F16)));
  model.load();
  ModelRunner runner(model);
  const auto last_logits = [&](int first_position, int second_position) {
    const ScratchSequence sequence(model, 2 * kHalf);
    Logits found(1);
    for (const int first : {0, kHalf}) {
      Span span = sequence.span(std::span(tokens).subspan(first, kHalf), first, 1);
      span.position = first == 0 ? first_position : second_position;
      runner.forward({&span, 1},
                     [&](int, int, std::span<float> logits) { found[0].assign(logits.begin(), logits.end()); });
    }
    return found;
  };
  const Logits expected = last_logits(0, kHalf);
  EXPECT_LT(relative_error(last_logits(300, 300 + kHalf), expected), 0.1);
  EXPECT_GT(relative_error(last_logits(0, 300 + kHalf), expected), 0.2);
}

// Between ISAs only rounding differs, mostly that of the 8-bit activations.
TEST_P(SameLogits, NearlyAsTheScalarKernels) {
  LoadOptions load = options(CacheType::F16);
  const Logits own = logits_of(load, kWanted);
  load.isa = "scalar";
  EXPECT_LT(relative_error(own, logits_of(load, kWanted)), 0.05);
}

TEST_ON_EACH_ISA(SameLogits);

// A large team has other tasks: panels, batches of tokens, and fewer heads in each task of attention.
TEST(ManyThreads, GiveTheLogitsOfOne) {
  struct Unseen : TaskObserver {
    void begin_phase() override {}
    void begin_task(int /*owner*/) override {}
    void set_task_size(double /*size*/) override {}
    void begin_follow_up() override {}
    void end_phase() override {}
  } unseen;
  const std::vector<Token> tokens = random_tokens(kSplitTokens + 3, 1);
  for (const ModelFile* file : {&tiny_model(), &tiny_mixture(), &tiny_stateful()[0], &tiny_compressed()}) {
    Model model(*file, {});
    model.load();
    const auto last_logits = [&](int threads) {
      ModelRunner runner(model);
      runner.task_observer = &unseen;
      runner.set_threads(threads, threads);
      const ScratchSequence sequence(model, kSplitTokens + 3);
      Logits found;
      const auto keep = [&](int /*token*/, std::span<float> logits) {
        found.emplace_back(logits.begin(), logits.end());
      };
      sequence.prefill(runner, std::span(tokens).first(kSplitTokens), 0, kSplitTokens - 1, keep);
      for (int at = kSplitTokens; at < std::ssize(tokens); ++at)
        sequence.prefill(runner, {&tokens[at], 1}, at, 0, keep);
      return found;
    };
    const Logits expected = last_logits(1);
    for (const int threads : {5, 64}) EXPECT_TRUE(last_logits(threads) == expected) << threads;
  }
}

#if defined(__x86_64__)
class Amx : public SameLogits {};

TEST_P(Amx, GivesTheLogitsOfTheVectorKernels) {
  const bool is_over_scalar = &kernels == &kScalarAmxModelKernels;
  for (const auto& [file, cache] : {std::pair{&tiny_model(), CacheType::Turbo3}, {&tiny_mixture(), CacheType::Q8_0}}) {
    LoadOptions vectors = options(cache);
    vectors.isa = is_over_scalar ? "scalar" : "avx512-vnni";
    EXPECT_TRUE(logits_of(options(cache), 300, *file) == logits_of(vectors, 300, *file));
  }
}

std::vector<const KernelTable*> amx_tables() {
  std::vector<const KernelTable*> tables = kernels_and_amx_model();
  std::erase_if(tables, [](const KernelTable* table) { return !std::string_view(table->name).starts_with("amx"); });
  return tables;
}
INSTANTIATE_TEST_SUITE_P(Isa, Amx, ::testing::ValuesIn(amx_tables()), isa_name);
#endif

// The steps take `seconds_at(threads)`, give or take a fifth. Returns the threads of most of the later ones.
int tuned_threads(ThreadTuner& tuner, const std::function<double(int)>& seconds_at) {
  std::mt19937 random(1);
  std::map<int, int> steps;
  for (int step = 0; step < 4000; ++step) {
    if (step >= 2000) ++steps[tuner.threads()];
    tuner.record(1, seconds_at(tuner.threads()) * (1 + double(random() % 20) / 100));
  }
  const auto [threads, count] = *std::ranges::max_element(steps, {}, [](const auto& each) { return each.second; });
  return count > 1900 ? threads : 0;
}

TEST(ThreadTuner, FindsTheQuickestNumberAndFollowsAChange) {
  ThreadTuner tuner(16, true);
  const auto with_slow_cores = [](int threads) { return threads > 8 ? threads / 32.0 : 1.0 / threads; };
  const auto saturated = [](int threads) { return 1.0 + std::abs(threads - 8) / 8.0; };
  EXPECT_EQ(tuned_threads(tuner, saturated), 8);
  EXPECT_EQ(tuned_threads(tuner, [](int threads) { return 1.0 / threads; }), 16);
  EXPECT_EQ(tuned_threads(tuner, with_slow_cores), 8);
  ThreadTuner given(16, false), small(4, true);
  EXPECT_EQ(tuned_threads(given, saturated), 16);
  EXPECT_EQ(tuned_threads(small, [](int threads) { return threads; }), 4);
}

TEST(Indexer, SelectsTheHighestScoresAndTheEarliestOfEquals) {
  const std::vector<float> scores = {-2, 0, 5, -0.0f, -1, 0, 3, -INFINITY};
  std::vector<int> scratch(scores.size()), top(4);
  select_positions(scores, scratch, top);
  EXPECT_EQ(top, (std::vector{1, 2, 3, 6}));
  top.resize(6);
  select_positions(scores, scratch, top);
  EXPECT_EQ(top, (std::vector{1, 2, 3, 4, 5, 6}));
}

TEST(Architectures, AnUnknownOneIsToldItsNearest) {
  for (const auto& [name, nearest] : {std::pair{"deepseek41", "deepseek4"},
                                      {"gemma3n", "gemma3"},
                                      {"gemma", "gemma4"},
                                      {"phi2", "phi3"},
                                      {"glm", "glm4"},
                                      {"modern-bert", "bert"},
                                      {"rwkv7", "qwen35"}})
    EXPECT_EQ(nearest_architecture(name), nearest);
}

TEST(PrefetchTrial, SettlesOnTheQuickerAndNoticesAChange) {
  PrefetchTrial trial;
  for (const bool pays : {true, false, true}) {
    int right = 0;
    for (int step = 0; step < 1000; ++step) {
      right += trial.is_on() == pays ? 1 : 0;
      trial.record(trial.is_on() == pays ? 1 : 1.2);
    }
    EXPECT_GT(right, 800);
  }
}

TEST(ThreadTeam, RunsEachItemOnceWhateverTheSizes) {
  for (const int threads : {1, 2, 19}) {
    std::vector<std::atomic<int>> runs(100);
    std::atomic<int> early = 0;
    ThreadTeam(threads).run(threads, [&](Worker& worker) {
      for (int items = 100; items >= 0; --items) {
        worker.parallel_for(items, [&](int i) { ++runs[i]; });
        if (items > 0 && runs[items - 1] != 101 - items) ++early;
      }
    });
    EXPECT_EQ(early, 0);
    for (int i = 0; i < 100; ++i) ASSERT_EQ(runs[i], 100 - i);
  }
}

TEST(ThreadTeam, OthersTakeOverTheItemsOfAStalledWorker) {
  std::atomic<int> done = 0;
  ThreadTeam(2).run(2, [&](Worker& worker) {
    worker.parallel_for(50, [&](int i) {
      while (i == 0 && worker.count == 2 && done < 49) std::this_thread::yield();
      ++done;
    });
  });
  EXPECT_EQ(done, 50);
}

}  // namespace ix::testing::runner_test
