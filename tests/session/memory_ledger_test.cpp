// How one budget is divided among the main model, small models and requests.
#include "runtime/session/memory_ledger.h"

#include <gtest/gtest.h>

#include "runtime/session/loader.h"
#include "tests/support/tiny_model.h"

namespace ix::testing::memory_ledger_test {

constexpr size_t kRam = size_t{2} << 30;

LoadOptions within(size_t ram) {
  LoadOptions load;
  load.ram = ram;
  load.threads = 1;
  return load;
}

TEST(MemoryLedger, GivesTheMainModelWhatASmallOneLeaves) {
  MemoryLedger ledger(within(kRam));
  const ModelPlan small(tiny_model(), ledger.add_small_model(tiny_model(), CacheType::F16, 0));
  ledger.note_loaded(small.memory());
  EXPECT_EQ(small.shortage(), "");
  EXPECT_EQ(ModelPlan(tiny_model(), ledger.main_options()).memory().budget + small.memory().budget, kRam);
}

TEST(MemoryLedger, DoesNotCountLoadedWeightsAgainstTheAvailableMemory) {
  MemoryLedger ledger(within(0));
  const MemoryPlan small = ModelPlan(tiny_model(), ledger.add_small_model(tiny_model(), CacheType::F16, 0)).memory();
  EXPECT_EQ(ledger.main_options().taken_ram, small.budget);
  ledger.note_loaded(small);
  EXPECT_LE(ledger.main_options().taken_ram, small.workspace_bytes + small.kv_bytes(MemoryPlan::kUsefulContext));
}

TEST(MemoryLedger, PutsRequestsOnTopOfAGivenBudgetButWithinTheAvailableMemory) {
  MemoryLedger given(within(kRam));
  EXPECT_EQ(given.add_requests(), kRam / 16);
  EXPECT_EQ(given.main_options().taken_ram, 0U);
  EXPECT_EQ(MemoryLedger(within(1 << 20)).add_requests(), size_t{64} << 20);

  MemoryLedger available(within(0));
  const size_t bytes = available.add_requests();
  EXPECT_GT(available.main_options().taken_ram, 0U);
  EXPECT_LE(available.main_options().taken_ram, bytes);
}

TEST(Loader, TakesTheDraftModelFromTheSameBudget) {
  LoaderOptions options;
  options.load = within(kRam);
  options.draft_file = {std::shared_ptr<void>(), &tiny_model()};  // not owned
  const LoadedEngine loaded(tiny_model(), options);
  const size_t draft = MemoryLedger(options.load).add_small_model(tiny_model(), CacheType::F16, 0).ram;
  EXPECT_EQ(loaded.engine().model().memory().budget, kRam - draft);
}

}  // namespace ix::testing::memory_ledger_test
