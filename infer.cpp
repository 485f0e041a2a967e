// inference-x: runs the command that the arguments name, and turns a failure into one line and an exit status.
#include <cstdio>
#include <new>
#include <system_error>

#include "core/error.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/terminal/controls.h"
#include "runtime/cli/terminal/log.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/signals.h"
#ifdef IX_MPI
#include "runtime/cli/ranks.h"
#endif

namespace {

enum Status : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2, kInterrupted = 130 };

void run(const ix::Options& options) {
  using enum ix::Command;
  // clang-format off
  switch (options.command) {
    case Chat:       return ix::run_chat(options);
    case Answer:     return ix::run_answer(ix::prepare_model(ix::apply_modelfile(options)));
    case Serve:      return ix::run_serve(options);
    case Batch:      return ix::run_batch(ix::apply_modelfile(options));
    case Merge:      return ix::run_merge(options);
    case Pull:       return ix::run_pull(options);
    case List:       return ix::run_list();
    case Welcome:    return ix::run_welcome();
    case Running:    return ix::run_ps(options);
    case Stop:       return ix::run_stop(options);
    case Remove:     return ix::run_remove(options);
    case Convert:    return ix::run_convert(options);
    case Inspect:    return ix::run_inspect(ix::prepare_model(options));
    case Tokenize:   return ix::run_tokenize(options);
    case Perplexity: return ix::run_perplexity(ix::prepare_model(options));
    case Bench:      return ix::run_bench(ix::prepare_model(options));
    case Calibrate:  return ix::run_calibrate(options);
    case Sign:       return ix::run_sign(options);
    case Verify:     return ix::run_verify(options);
  }
  // clang-format on
}

// On one line, whatever the message quotes.
Status report(Status status, std::string_view message) {
  ix::print_message("error: {}\n", ix::without_controls(std::string(message), ""));
  return status;
}

// A reader that has left, as `head` does, is no failure.
Status report_lost_output(std::error_code why) {
  if (ix::os::is_broken_pipe(why)) return kDone;
  return report(kFailed, fmt::format("cannot write the output: {}; check where it goes", why.message()));
}

}  // namespace

int main(int argc, char** argv) try {
  ix::os::prepare_standard_streams();
  ix::exit_on_interrupt<kInterrupted>();
  ix::exit_on_lost_page<kFailed>();
#ifdef IX_MPI
  ix::run_on_ranks(argc, argv, run);
#else
  if (const std::optional<ix::Options> options = ix::parse_command_line(argc, argv)) run(*options);
#endif
  ix::flush_standard_output();
  return kDone;
} catch (const ix::Interrupted&) {
  return kInterrupted;
} catch (const ix::OutputIsInput& error) {
  ix::Log::close_file();  // it may be that very file
  return report(kWrongUsage, error.what());
} catch (const ix::UsageError& error) {
  return report(kWrongUsage, error.what());
} catch (const std::bad_alloc&) {
  return report(kFailed, "out of memory; use a smaller model, a smaller -c or a shorter input");
} catch (const std::system_error& error) {
  return std::ferror(stdout) != 0 ? report_lost_output(error.code()) : report(kFailed, error.what());
} catch (const std::exception& error) {
  return report(kFailed, error.what());
}
