// The bench command: a row for each combination of its lists.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/bench_runner.h"
#include "runtime/cli/options/drafter_options.h"

namespace ix {

inline std::vector<BenchCase> bench_cases(const BenchFlags& flags) {
  std::vector<BenchCase> cases;
  for (const int depth : flags.depths)
    for (const int streams : flags.streams) {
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
  const LoadOptions load = with_context_for(cases, file, options.load);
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
  for (const std::string& note : models.notes()) print_message("note: {}\n", note);
  if (max_drafts > 0 && models.draft_model() == nullptr && model.draft_head() == nullptr)
    print_message("There is no draft head or draft model, so draft tokens are only verified.\n");

  Bench bench(models, flags.repetitions);
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  if (!flags.json)
    fmt::print(
        "| {:<20} | {:>18} | {:>8} | {:>17} | {:>6} | {:>17} |\n|{:-<22}|{:->20}|{:->10}|{:->19}|{:->8}|{:->19}|\n",
        "test", "tokens/s", "ms/step", "weights, MB/token", "GB/s", "G multiply-adds/s", "", ":", ":", ":", ":", ":");
  for (const BenchCase& test : cases) {
    const BenchResult result = bench.measure(test);
    rows.push_back(
        {{"n_prompt", test.prompt},
         {"n_gen", test.generated},
         {"n_depth", test.depth},
         {"n_parallel", test.streams},
         {"n_draft", test.drafts},
         {"n_threads", test.prompt > 1 || test.drafts > 0 ? model.options.batch_threads : model.options.threads},
         {"isa", model.kernels.name},
         {"avg_ts", result.mean},
         {"stddev_ts", result.deviation},
         {"samples_ts", result.rates},
         {"ms_per_step", result.step_seconds * 1e3},
         {"weight_bytes_per_token", result.weight_bytes},
         {"gb_per_s", result.gigabytes},
         {"gmacs_per_s", result.giga_multiply_adds}});
    if (!flags.json)
      fmt::print("| {:<20} | {:>9.2f} ± {:>6.2f} | {:>8.2f} | {:>17.1f} | {:>6.1f} | {:>17.1f} |\n", test.name(),
                 result.mean, result.deviation, result.step_seconds * 1e3, result.weight_bytes / 1e6, result.gigabytes,
                 result.giga_multiply_adds);
    if (model.memory().experts.on_disk()) {
      rows.back()["expert_hit_rate"] = result.experts.hit_rate();
      rows.back()["expert_prediction_accuracy"] = result.experts.accuracy();
      rows.back()["disk_bytes_per_token"] = result.experts.bytes_per_token();
      if (!flags.json) print_message("{}\n", result.experts.describe());
    }
    const double total = std::accumulate(result.profile.seconds.begin(), result.profile.seconds.end(), 0.0);
    for (size_t phase = 0; flags.profile && phase < result.profile.seconds.size(); ++phase) {
      if (result.profile.seconds[phase] == 0) continue;
      const double microseconds =
          result.profile.seconds[phase] * 1e6 / flags.repetitions / test.tokens() / test.streams;
      rows.back()["us_per_token"][std::string(Profile::kNames[phase])] = microseconds;
      if (!flags.json)
        fmt::print("|   {:<18} | {:>9.1f} µs {:>4.1f}% | {:>8} | {:>17} | {:>6} | {:>17} |\n", Profile::kNames[phase],
                   microseconds, 100 * result.profile.seconds[phase] / total, "", "", "", "");
    }
    flush_standard_output();
  }
  if (flags.json) fmt::print("{}\n", rows.dump(2));
}

}  // namespace ix
