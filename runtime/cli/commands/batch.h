// --batch and merge: sets up a batch run, shows its progress, and prints its summary.
#pragma once

#include "runtime/batch/merge.h"
#include "runtime/batch/runner.h"
#include "runtime/cli/commands/batch_settings.h"
#include "runtime/cli/options/served_options.h"
#include "runtime/cli/terminal/controls.h"
#include "runtime/cli/terminal/counted.h"
#include "runtime/cli/terminal/transfer_progress.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/signals.h"

namespace ix {

inline std::string readable_time(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 3600) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} hours", seconds / 3600);
}

inline void print_tally(const Tally& tally, const std::string& output) {
  std::vector<std::string> counts;
  for (size_t i = 0; i < tally.statuses.size(); ++i)
    if (tally.statuses[i] > 0) counts.push_back(fmt::format("{} {}", tally.statuses[i], Outcome::kNames[i]));
  std::string text = fmt::format("{}{}: {}\n", counted(tally.rows(), "row"), output.empty() ? "" : " in " + output,
                                 fmt::join(counts, ", "));
  for (const auto& [label, count] : tally.labels) text += fmt::format("  {}: {}\n", label, count);
  for (const auto& [number, why] : tally.failures)
    text += fmt::format("  {} {}: {}\n", tally.is_by_element ? "element" : "line", number, why);
  if (const int64_t more = tally.statuses.back() - std::ssize(tally.failures); more > 0)
    text += fmt::format("  and {}\n", counted(more, "more error"));
  if (tally.statuses[static_cast<size_t>(Outcome::Status::CutShort)] > 0)
    text += "  answers are cut short by -n, a row's own limit or the end of the context\n";
  print_message("{}", without_controls(text));
}

class BatchCommand {
 public:
  // What is wrong with the input is said before a model is fetched, and what is wrong with the output before it loads.
  explicit BatchCommand(const Options& options)
      : options_(options),
        flags_(options.batch),
        output_(options.output.empty() ? "" : flags_.shard.file_for(options.output)),
        input_(flags_.input, options.encoding, flags_.prompt_template, options.images, flags_.sheet),
        grammar_(choose_grammar(options)),
        schema_(options.json_schema.empty() ? Json() : parse_json(options.json_schema)),
        layout_(input_, options.output, schema_, !flags_.labels.empty(),
                input_.has_byte_order_mark() || input_.is_workbook() || ascii_lowercase(options.encoding) != "utf-8"),
        end_(std::min(flags_.limit.value_or(INT64_MAX), flags_.shard.rows_of(input_.rows()))) {
    if (has_requests() && (options.system_prompt || !flags_.labels.empty()))
      fail<UsageError>("OpenAI batch lines hold their whole request; leave out -sys and --choices");
  }

  void run() {
    const Options options = prepare_model(options_);
    const ModelFile file = open_model(options);
    if (!output_.empty())
      journal_.emplace(output_,
                       Progress{describe_run(options, file, input_, layout_), flags_.shard, input_.rows(),
                                layout_.is_table(), flags_.limit.has_value(), names_json_array(output_)},
                       flags_.overwrite, end_);
    if (journal_ && tally().rows() > 0 && journal_->progress().is_complete()) {
      journal_->begin();  // records that the run is no longer a trial (--limit), if it was one
      print_message("This run has finished before.\n");
    } else {
      Session session(file, session_options(options, file));
      run_rows(session);
    }
    if (journal_) journal_->publish();
    print_tally(tally(), output_);
    if (journal_ && names_json_array(output_) && !journal_->progress().is_array)
      print_message("{} was begun as JSON Lines, and stays so; `jq -s .` makes an array of it\n", output_);
    // A shard does not fail for this, since mpirun or srun would then end the other shards.
    if (tally().statuses.back() == tally().rows() && flags_.shard.count == 1)
      fail("every row failed; see the lines above");
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kCommitPeriod{250};

  [[nodiscard]] bool has_requests() const { return input_.kind() == BatchInput::Kind::Requests; }
  [[nodiscard]] const Tally& tally() const { return journal_ ? journal_->progress().tally : printed_; }

  [[nodiscard]] SessionOptions session_options(const Options& options, const ModelFile& file) const {
    SessionOptions chosen = choose_served(options, file, grammar_);
    chosen.fixed_seed = true;
    chosen.defaults.sampling.seed = options.sampling.seed;
    chosen.engine.max_waiting = std::numeric_limits<int>::max();
    // No row comes twice, and the prefix that rows share is held by those that run, so a small prefix cache will do.
    chosen.engine.prefix_cache_tokens = 8192;
    // Nobody watches an answer stream, so prefill chunks may be long.
    chosen.engine.shared_step_seconds = 2;
    return chosen;
  }

  void run_rows(Session& session) {
    RowSubmitter submitter(session,
                           {options_.system_prompt, flags_.labels, schema_, flags_.fallback_max_tokens,
                            std::filesystem::path(flags_.input).parent_path()},
                           has_requests());
    warn_of_template(session);
    if (!options_.images.empty()) {
      if (!session.sees_images()) throw Error(kCannotSee);
      FileGuard::stop_watching();  // it would keep every picture's path, and no output is a picture
    }
    const int64_t first = tally().rows();
    if (first > 0) print_message("Resuming after {}\n", counted(first, "row"));
    if (journal_) journal_->begin();
    if (first == 0) write({layout_.header(), {}});
    commit();

    const InterruptScope interrupts;
    BatchRunner runner(input_, submitter, layout_, flags_.shard, first, end_, session.max_running());
    const Clock::time_point started = Clock::now();
    const auto seconds = [&] { return std::chrono::duration<double>(Clock::now() - started).count(); };
    double first_row_seconds = 0;  // it prefills the shared prefix, so it says nothing of the others
    const auto seconds_for = [&](int64_t rows) {
      const int64_t timed = runner.finished() - first - 1;
      return double(rows) * (timed > 0 ? (seconds() - first_row_seconds) / double(timed) : seconds());
    };
    int64_t rows_to_note = journal_ ? journal_->progress().earlier_rows : 0;
    if (rows_to_note > 0 && options_.lossy.has_masks()) note_other_masks(rows_to_note);
    for (Clock::time_point committed = started; !runner.is_done();) {
      runner.advance([&](const BatchRunner::Finished& row) { write(row); });
      // A row may set its own temperature, so only starting the rows shows whether any is sampled.
      if (rows_to_note > 0 && submitter.has_sampled()) note_other_sampler(std::exchange(rows_to_note, 0));
      if (first_row_seconds == 0 && runner.finished() > first) first_row_seconds = seconds();
      if (Clock::now() - committed > kCommitPeriod) {
        commit();
        committed = Clock::now();
      }
      if (InterruptScope::take()) stop();
      if (!journal_) continue;  // the rows themselves show the progress
      bar_.show("Rows", runner.finished(), end_, [&](double /*seconds*/) {
        const bool can_tell = runner.finished() > first + 1 && runner.finished() < end_;
        return fmt::format(
            ", {} of {}, {:.0f} tokens/s{}", runner.finished(), end_,
            double(session.engine().status().computed_tokens) / seconds(),
            can_tell ? fmt::format(", {} left", readable_time(seconds_for(end_ - runner.finished()))) : "");
      });
    }
    commit();
    if (flags_.limit)
      print_message("The first prompt, as the model sees it:\n\n{}\n\n{} would take about {} here.\n",
                    without_controls(replace_invalid_bytes(runner.first_prompt())),
                    input_.rows() == 1 ? "The only row" : fmt::format("All {} rows", input_.rows()),
                    readable_time(seconds_for(input_.rows())));
  }

  void note_other_sampler(int64_t rows) {
    bar_.note(
        fmt::format("note: an earlier version of inference-x wrote {} of the rows. The remaining rows are sampled "
                    "differently: with the same probabilities, but a seed gives another text",
                    rows));
  }

  void note_other_masks(int64_t rows) {
    bar_.note(
        fmt::format("note: an earlier version of inference-x wrote {} of the rows. For the remaining rows, "
                    "--sparsity masks other weights",
                    rows));
  }

  void write(const BatchRunner::Finished& row) {
    if (journal_) return journal_->add(row.text, row.tally);
    printed_.add(row.tally);
    fmt::print("{}", without_controls(row.text));
  }

  void commit() {
    if (journal_) return journal_->commit();
    flush_standard_output();
  }

  [[noreturn]] void stop() {
    commit();
    if (journal_) journal_->publish();
    if (journal_)
      print_message("Stopped after {}. The same command goes on from there.\n", counted(tally().rows(), "row"));
    throw Interrupted();
  }

  const Options& options_;
  const BatchFlags& flags_;
  const std::string output_;  // empty: standard output
  BatchInput input_;
  const std::string grammar_;
  const Json schema_;
  const RowLayout layout_;
  const int64_t end_;
  std::optional<Journal> journal_;
  Tally printed_;  // of a run that prints its rows, and so has no journal
  TransferProgress bar_;
};

inline void merge_shards(const Options& options) {
  print_tally(ShardMerger(options.output, options.batch.parts).write(options.batch.overwrite), options.output);
}

}  // namespace ix
