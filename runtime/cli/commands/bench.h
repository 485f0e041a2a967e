// The bench command: the speed of prefill and decode, on random tokens and with no prefix cache, as llama-bench has it.
#pragma once

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "runtime/cli/commands.h"
#include "runtime/session/loader.h"

namespace ix {

struct BenchCase {
  int prompt, generated;  // tokens to prefill and to decode; one of them is 0
  int depth;              // tokens that are in the KV cache beforehand
  int streams;            // sequences in the batch

  [[nodiscard]] int tokens() const { return prompt + generated; }
  [[nodiscard]] std::string name() const {
    return fmt::format("{}{}{}{}", prompt > 0 ? "pp" : "tg", tokens(), depth > 0 ? fmt::format(" @ d{}", depth) : "",
                       streams > 1 ? fmt::format(" x {}", streams) : "");
  }
};

struct BenchResult {
  std::vector<double> rates;                                              // tokens a second, of each repetition
  double mean = 0, deviation = 0, gigabytes = 0, giga_multiply_adds = 0;  // each a second
  Profile profile;
  ExpertTraffic experts;
};

class Bench {
 public:
  Bench(const Model& model, int repetitions) : model_(model), runner_(model), repetitions_(repetitions) {}

  BenchResult measure(const BenchCase& test) {
    std::vector<ScratchSequence> streams;
    for (int i = 0; i < test.streams; ++i) fill(streams.emplace_back(model_, test.depth + test.tokens()), test.depth);
    const BenchCase warm_up{std::min(test.prompt, model_.options.max_step_tokens), std::min(test.generated, 1),
                            test.depth, test.streams};
    run(warm_up, streams);

    BenchResult result;
    runner_.profile = &result.profile;
    const ExpertTraffic before = runner_.expert_traffic();
    for (int i = 0; i < repetitions_; ++i) {
      const auto start = std::chrono::steady_clock::now();
      run(test, streams);
      result.rates.push_back(test.tokens() * test.streams /
                             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    runner_.profile = nullptr;
    result.experts = runner_.expert_traffic().since(before);
    result.mean = std::accumulate(result.rates.begin(), result.rates.end(), 0.0) / repetitions_;
    for (const double rate : result.rates)
      result.deviation += std::pow(rate - result.mean, 2) / std::max(1, repetitions_ - 1);
    result.deviation = std::sqrt(result.deviation);
    count_work(test, result);
    return result;
  }

 private:
  static void ignore(int /*index*/, std::span<float> /*logits*/) {}

  std::vector<Token> random_tokens(int count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % model_.vocabulary());
    return tokens;
  }

  // Speed does not depend on what the cache holds, so one page is computed and the rest are copies of it.
  void fill(const ScratchSequence& stream, int depth) {
    stream.prefill(runner_, random_tokens(std::min(depth, model_.memory().page_tokens)), 0, depth, ignore);
    stream.repeat_first_page(model_.memory().pages_for(depth));
  }

  void run(const BenchCase& test, const std::vector<ScratchSequence>& streams) {
    for (const ScratchSequence& stream : streams)
      stream.prefill(runner_, random_tokens(test.prompt), test.depth, test.prompt - 1, ignore);
    for (int step = 0; step < test.generated; ++step) {
      const std::vector<Token> tokens = random_tokens(test.streams);
      std::vector<Span> spans(test.streams);
      for (int i = 0; i < test.streams; ++i) spans[i] = streams[i].span({&tokens[i], 1}, test.depth + step, 1);
      runner_.forward(spans, [](int /*span*/, int /*token*/, std::span<float> /*logits*/) {});
    }
  }

  // Turns tokens/s into bytes/s of weights and KV cache, and into multiply-adds/s with weights. A step reads the
  // weights once for all its tokens, and in a prefill only the last token goes on to the LM head.
  void count_work(const BenchCase& test, BenchResult& result) const {
    const Weights& weights = model_.weights();
    const int chunk = std::min(test.prompt, model_.options.max_step_tokens);
    const double bytes = weights.sum_for_a_step(file_bytes, test.prompt > 0 ? chunk : test.streams);
    const double all = weights.sum_for_a_step(multiply_adds);
    const double only_for_logits = weights.logits_only_multiply_adds(model_.config);
    const MemoryPlan& plan = model_.memory();
    const double depth = test.depth + test.tokens() / 2.0;
    const double kv_bytes = (double(plan.page_bytes) * depth +
                             double(plan.window_page_bytes) * std::min<double>(depth, plan.sliding_window)) /
                                plan.page_tokens +
                            double(plan.state_bytes);
    result.gigabytes =
        result.mean / 1e9 * (test.prompt > 0 ? (bytes + kv_bytes) / chunk : bytes / test.streams + kv_bytes);
    result.giga_multiply_adds =
        result.mean / 1e9 * (test.prompt > 0 ? all - only_for_logits * (1 - 1.0 / test.prompt) : all);
  }

  const Model& model_;
  ModelRunner runner_;
  int repetitions_;
  std::mt19937 random_;  // NOLINT(cert-msc51-cpp): the same tokens in every run
};

inline std::vector<BenchCase> bench_cases(const BenchFlags& flags) {
  std::vector<BenchCase> cases;
  for (const int depth : flags.depths)
    for (const int streams : flags.streams) {
      for (const int prompt : flags.prompts) cases.push_back({prompt, 0, depth, streams});
      for (const int generated : flags.generations) cases.push_back({0, generated, depth, streams});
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
  Model model(plan_model(file, load));
  if (model.memory().pages > 0 && !model.shortage().empty())
    fail("the largest case needs {} tokens of KV cache and the memory holds {}; use a smaller -p, -n, -d or -np",
         load.context, model.memory().max_tokens());
  model.load();
  print_message("{}; {}\n", cpu_name(), model.describe());

  Bench bench(model, flags.repetitions);
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  if (!flags.json)
    fmt::print("| {:<20} | {:>18} | {:>6} | {:>17} |\n|{:-<22}|{:->20}|{:->8}|{:->19}|\n", "test", "tokens/s", "GB/s",
               "G multiply-adds/s", "", ":", ":", ":");
  for (const BenchCase& test : cases) {
    const BenchResult result = bench.measure(test);
    rows.push_back({{"n_prompt", test.prompt},
                    {"n_gen", test.generated},
                    {"n_depth", test.depth},
                    {"n_parallel", test.streams},
                    {"n_threads", test.prompt > 1 ? model.options.batch_threads : model.options.threads},
                    {"isa", model.kernels.name},
                    {"avg_ts", result.mean},
                    {"stddev_ts", result.deviation},
                    {"samples_ts", result.rates},
                    {"gb_per_s", result.gigabytes},
                    {"gmacs_per_s", result.giga_multiply_adds}});
    if (!flags.json)
      fmt::print("| {:<20} | {:>9.2f} ± {:>6.2f} | {:>6.1f} | {:>17.1f} |\n", test.name(), result.mean,
                 result.deviation, result.gigabytes, result.giga_multiply_adds);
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
        fmt::print("|   {:<18} | {:>9.1f} µs {:>4.1f}% | {:>6} | {:>17} |\n", Profile::kNames[phase], microseconds,
                   100 * result.profile.seconds[phase] / total, "", "");
    }
    flush_standard_output();
  }
  if (flags.json) fmt::print("{}\n", rows.dump(2));
}

}  // namespace ix
