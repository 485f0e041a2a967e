// What `bench --balance` prints.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/bench/bench_runner.h"

namespace ix {

// A phase's balance is its threads' busy time over all their time. Its serial work is counted apart.
inline nlohmann::ordered_json balance_row(const BenchCase& test, int threads, const std::vector<PhaseBalance>& phases) {
  PhaseBalance step;
  for (const PhaseBalance& phase : phases) {
    step.barriers += phase.barriers;
    step.work += phase.work;
    step.makespan += phase.makespan;
    step.serial += phase.serial;
  }
  const double seconds = step.makespan + step.serial;
  nlohmann::ordered_json row = {{"n_threads", threads},
                                {"n_depth", test.depth},
                                {"n_parallel", test.streams},
                                {"barriers", step.barriers},
                                {"ms_per_step", seconds * 1e3},
                                {"serial_share_of_work", step.serial / (step.work + step.serial)},
                                {"serial_share_of_time", step.serial / seconds}};
  for (const PhaseBalance& phase : phases) {
    nlohmann::ordered_json balance;  // null for a serial phase
    if (phase.makespan > 0) balance = phase.work / threads / phase.makespan;
    row["phases"].push_back({{"name", phase.name},
                             {"barriers", phase.barriers},
                             {"tasks", phase.tasks / phase.barriers},
                             {"balance", balance},
                             {"share_of_time", (phase.makespan + phase.serial) / seconds},
                             {"serial_us", phase.serial * 1e6}});
  }
  return row;
}

inline void print_balance_table(const nlohmann::ordered_json& row) {
  const auto percent = [](const nlohmann::ordered_json& share) {
    return share.is_null() ? "serial" : fmt::format("{:.1f}%", 100 * share.get<double>());
  };
  fmt::print("Computed for {} threads at depth {}: {:.2f} ms a step, and {} barriers.\n", row["n_threads"].get<int>(),
             row["n_depth"].get<int>(), row["ms_per_step"].get<double>(), row["barriers"].get<int>());
  fmt::print("Serial work is {:.2f}% of all the work, and {} of that time.\n\n",
             100 * row["serial_share_of_work"].get<double>(), percent(row["serial_share_of_time"]));
  constexpr std::string_view kLine = "| {:<12} | {:>8} | {:>6} | {:>7} | {:>6} | {:>10} |\n";
  fmt::print(kLine, "phase", "barriers", "tasks", "balance", "time", "serial, µs");
  fmt::print("|{:-<14}|{:->10}|{:->8}|{:->9}|{:->8}|{:->12}|\n", "", ":", ":", ":", ":", ":");
  for (const nlohmann::ordered_json& phase : row["phases"])
    fmt::print(kLine, phase["name"].get<std::string>(), phase["barriers"].get<int>(), phase["tasks"].get<int>(),
               percent(phase["balance"]), percent(phase["share_of_time"]),
               std::lround(phase["serial_us"].get<double>()));
  fmt::print("\n");
}

}  // namespace ix
