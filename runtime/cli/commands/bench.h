// The bench command: a row for each combination of its lists.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/bench/balance_table.h"
#include "runtime/cli/bench/bench_runner.h"
#include "runtime/cli/bench/speed_table.h"
#include "runtime/cli/options/drafter_options.h"

namespace ix {

inline std::vector<BenchCase> bench_cases(const BenchFlags& flags) {
  std::vector<BenchCase> cases;
  for (const int depth : flags.depths)
    for (const int streams : flags.streams) {
      if (flags.balance) {
        cases.push_back({0, 1, depth, streams});
        continue;
      }
      for (const int prompt : flags.prompts) cases.push_back({prompt, 0, depth, streams});
      for (const int generated : flags.generations)
        for (const int drafts : flags.drafts) cases.push_back({0, generated, depth, streams, drafts});
    }
  std::erase_if(cases, [](const BenchCase& test) { return test.tokens() == 0; });
  if (cases.empty()) fail<UsageError>("there is nothing to measure; give -p or -n a size above 0");
  return cases;
}

// All the streams of the largest case must fit in the KV cache at once.
inline LoadOptions with_context_for(const std::vector<BenchCase>& cases, const ModelFile& file, LoadOptions load) {
  for (const BenchCase& test : cases) {
    const int64_t tokens = (int64_t{test.depth} + test.tokens() + kPageTokens) * test.streams;
    load.context = std::max(load.context, static_cast<int>(std::min<int64_t>(tokens, Config::kMaxContext)));
  }
  if (find_architecture(file.metadata()).learned_positions) {
    const int positions = Config(file.metadata(), {}).trained_context;
    if (std::ranges::all_of(cases, [&](const BenchCase& test) { return test.depth + test.tokens() <= positions; }))
      load.context = std::min(load.context, positions);
  }
  return load;
}

inline void print_benchmarks(const Options& options) {
  const BenchFlags& flags = options.bench;
  const std::vector<BenchCase> cases = bench_cases(flags);
  const ModelFile file = open_model(options);
  require_decoder(file.metadata());
  std::vector<int> thread_counts = flags.threads;
  std::ranges::replace_if(thread_counts, [](int threads) { return threads <= 0; }, default_threads());
  LoadOptions load = with_context_for(cases, file, options.load);
  load.threads = flags.balance ? default_threads() : std::ranges::max(thread_counts);
  const int max_drafts = std::ranges::max(flags.drafts);
  LoaderOptions loader;
  if (max_drafts > 0) choose_drafter(options, loader);
  TargetAndDrafter models(file, load, loader, options.speculate && max_drafts > 0);
  const Model& model = models.target();
  if (max_drafts > kMaxRecurrentDrafts && model.config.is_hybrid())
    fail<UsageError>("this model can verify only {0} draft tokens at once; use --draft {0} or less",
                     kMaxRecurrentDrafts);
  if (max_drafts >= model.options.max_step_tokens)
    fail<UsageError>("a step has no room for {} draft tokens; raise -ub", max_drafts);
  if (model.memory().pages > 0 && !model.shortage().empty())
    fail("the largest case needs {} tokens of KV cache and the memory holds {}; use a smaller -p, -n, -d or -np",
         load.context, model.memory().max_tokens());
  models.load_weights();
  print_message("{}; {}\n", os::cpu_name(), model.describe());
  if (load.threads > default_threads())
    print_message("note: there are {} cores to use, so more threads than that share them\n", default_threads());
  for (const std::string& note : models.notes()) print_message("note: {}\n", note);
  if (max_drafts > 0 && models.draft_model() == nullptr && model.draft_head() == nullptr)
    print_message("There is no draft head or draft model, so draft tokens are only verified.\n");

  Bench bench(models, flags.repetitions);
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  SpeedTable table(flags, model);
  for (const BenchCase& test : cases)
    for (const int threads : thread_counts) {
      if (flags.balance) {
        rows.push_back(balance_row(test, threads, bench.survey(test, threads)));
        if (!flags.json) print_balance_table(rows.back());
      } else {
        const int batch_threads = options.load.batch_threads > 0 ? options.load.batch_threads : threads;
        bench.set_threads(threads, batch_threads);
        rows.push_back(
            table.add(test, test.prompt > 1 || test.drafts > 0 ? batch_threads : threads, bench.measure(test)));
      }
      flush_standard_output();
    }
  if (flags.json) fmt::print("{}\n", rows.dump(2));
}

}  // namespace ix
