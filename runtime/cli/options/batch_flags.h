// The flags of --batch, and the shard that a cluster's launcher names.
#pragma once

#include "runtime/cli/options/flag_parser.h"
#include "runtime/cli/options/options.h"
#include "runtime/platform/environment.h"

namespace ix {

inline Shard parse_shard(const std::string& text) try {
  const size_t slash = text.find('/');
  const int count = parse_number(slash == std::string::npos ? "" : text.substr(slash + 1), 1, Shard::kMax);
  return {parse_number(text.substr(0, slash), 0, count - 1), count};
} catch (const UsageError&) {
  throw UsageError("I/N with I from 0 to N - 1, such as 0/4");
}

// Not SLURM_NTASKS: a batch script has that too, and there one process would do only one shard.
inline Shard launchers_shard() {
  constexpr std::pair<const char*, const char*> kVariables[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                                {"PMI_RANK", "PMI_SIZE"},
                                                                {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [index_name, count_name] : kVariables) {
    const std::optional<std::string> index = environment({index_name});
    const std::optional<std::string> count = environment({count_name});
    if (!index || !count) continue;
    try {
      return parse_shard(*index + "/" + *count);
    } catch (const UsageError&) {
      fail<UsageError>("{} and {} name no shard; give --shard I/N", index_name, count_name);
    }
  }
  return {};
}

inline std::vector<std::string> parse_labels(const std::string& text) {
  std::vector<std::string> labels = CLI::detail::split(text, ',');
  for (std::string& label : labels) CLI::detail::trim(label);
  const std::set<std::string> distinct(labels.begin(), labels.end());
  if (labels.size() < 2 || distinct.size() < labels.size() || distinct.contains(""))
    throw UsageError("two or more different labels, with commas between them");
  return labels;
}

inline void add_overwrite_flag(FlagParser& flags, BatchFlags& batch) {
  flags.toggle({"--overwrite", "Start again if the output is there and cannot be resumed"}, batch.overwrite);
}

inline void add_batch_flags(FlagParser& flags, Options& options) {
  BatchFlags& batch = options.batch;
  flags.optional_value({"--batch FILE", "CSV, TSV, .xlsx, JSON, JSON Lines, or a prompt on each line"},
                       [&](const std::string& text) { batch.input = text; });  // so that `--batch --help` works
  flags.allow_once("--batch");
  flags.text({"--sheet NAME", "Which sheet of a workbook, by its name or its number"}, batch.sheet);
  flags.text({"-o --output --output-file FILE", "Where the answers go; the same command resumes it"}, options.output);
  flags.text({"--prompt-template TEXT", R"(The prompt, with columns in braces: "Classify: {review}")"},
             batch.prompt_template);
  flags.texts({"--image FILE", R"(A row's picture, with columns in braces and from the input's folder: "{file}")"},
              options.images);
  flags.value({"--choices LIST", "Give the likeliest of these labels, and its probability"},
              [&](const std::string& text) { batch.labels = parse_labels(text); });
  flags.allow_once("--choices");
  flags.number({"--limit N", "Try the first N rows, and tell how long all would take"}, batch.limit, int64_t{1},
               INT64_MAX);
  flags.value({"--shard I/N", "Do every Nth row, from I = 0 (default: the rank under mpirun or srun)"},
              [&](const std::string& text) { batch.shard = parse_shard(text); });
  add_overwrite_flag(flags, batch);
}

}  // namespace ix
