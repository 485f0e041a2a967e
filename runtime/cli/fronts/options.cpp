#include "runtime/cli/commands.h"
#include "runtime/cli/parse_options.h"

namespace ix {

std::optional<Options> parse_command_line(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  return CommandLine(arguments).parse();
}

}  // namespace ix
