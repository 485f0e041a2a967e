#include "runtime/cli/commands.h"
#include "runtime/cli/options/parse_options.h"
#include "runtime/cli/outputs.h"

namespace ix {

std::optional<Options> parse_command_line(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  FileGuard::start_watching();
  std::optional<Options> options = CommandLine(arguments).parse();
  if (!options) return options;
  Log::has_timestamps = options->log_timestamps;
  Log::has_colors = options->colors;
  prepare_outputs(*options);
  return options;
}

}  // namespace ix
