// What `bench` prints of its measurements: Markdown as they come, or JSON at the end.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/bench/bench_runner.h"
#include "runtime/cli/commands.h"

namespace ix {

class SpeedTable {
 public:
  SpeedTable(const BenchFlags& flags, const Model& model) : flags_(flags), model_(model) {}

  // A case's rows for the numbers of threads come one after the other. Returns the row for JSON.
  nlohmann::ordered_json add(const BenchCase& test, int threads, const BenchResult& result) {
    if (rows_ == 0 && !flags_.json) print_header();
    const bool shows_scaling = flags_.threads.size() > 1, starts_case = rows_++ % flags_.threads.size() == 0;
    if (starts_case) first_ = {threads, result.mean};
    nlohmann::ordered_json row = {{"n_prompt", test.prompt},
                                  {"n_gen", test.generated},
                                  {"n_depth", test.depth},
                                  {"n_parallel", test.streams},
                                  {"n_draft", test.drafts},
                                  {"n_threads", threads},
                                  {"isa", model_.kernels.name},
                                  {"avg_ts", result.mean},
                                  {"stddev_ts", result.deviation},
                                  {"samples_ts", result.rates},
                                  {"ms_per_step", result.step_seconds * 1e3},
                                  {"weight_bytes_per_token", result.weight_bytes},
                                  {"gb_per_s", result.gigabytes},
                                  {"gmacs_per_s", result.giga_multiply_adds}};
    if (!flags_.json)
      fmt::print("| {:<20} | {:>9.2f} ± {:>6.2f} | {:>8.2f} | {:>17.1f} | {:>6.1f} | {:>17.1f} |\n",
                 test.name() + (shows_scaling ? fmt::format(" -t {}", threads) : ""), result.mean, result.deviation,
                 result.step_seconds * 1e3, result.weight_bytes / 1e6, result.gigabytes, result.giga_multiply_adds);
    if (!starts_case) add_scaling(threads, result, row);
    if (model_.memory().experts.on_disk()) add_experts(result.experts, row);
    if (flags_.profile) add_profile(test, result.profile, row);
    return row;
  }

 private:
  struct Rate {
    int threads = 0;
    double tokens_per_second = 0;
  };

  static void print_header() {
    fmt::print(
        "| {:<20} | {:>18} | {:>8} | {:>17} | {:>6} | {:>17} |\n|{:-<22}|{:->20}|{:->10}|{:->19}|{:->8}|{:->19}|\n",
        "test", "tokens/s", "ms/step", "weights, MB/token", "GB/s", "G multiply-adds/s", "", ":", ":", ":", ":", ":");
  }

  void print_detail(std::string_view name, std::string_view value) const {
    if (!flags_.json)
      fmt::print("|   {:<18} | {:>18} | {:>8} | {:>17} | {:>6} | {:>17} |\n", name, value, "", "", "", "");
  }

  void add_scaling(int threads, const BenchResult& result, nlohmann::ordered_json& row) const {
    const double speedup = result.mean / first_.tokens_per_second, efficiency = speedup * first_.threads / threads;
    row["speedup"] = speedup;
    row["parallel_efficiency"] = efficiency;
    print_detail(fmt::format("against -t {}", first_.threads),
                 fmt::format("{:.2f}x, {:.0f}% a core", speedup, 100 * efficiency));
  }

  void add_experts(const ExpertTraffic& experts, nlohmann::ordered_json& row) const {
    row["expert_hit_rate"] = experts.hit_rate();
    row["expert_prediction_accuracy"] = experts.accuracy();
    row["disk_bytes_per_token"] = experts.bytes_per_token();
    if (!flags_.json) print_message("{}\n", experts.describe());
  }

  void add_profile(const BenchCase& test, const Profile& profile, nlohmann::ordered_json& row) const {
    const double total = std::accumulate(profile.seconds.begin(), profile.seconds.end(), 0.0);
    for (size_t phase = 0; phase < profile.seconds.size(); ++phase) {
      if (profile.seconds[phase] == 0) continue;
      const double microseconds = profile.seconds[phase] * 1e6 / flags_.repetitions / test.tokens() / test.streams;
      row["us_per_token"][std::string(Profile::kNames[phase])] = microseconds;
      print_detail(Profile::kNames[phase],
                   fmt::format("{:.1f} µs {:>4.1f}%", microseconds, 100 * profile.seconds[phase] / total));
    }
  }

  const BenchFlags& flags_;
  const Model& model_;
  size_t rows_ = 0;
  Rate first_;  // of this case
};

}  // namespace ix
