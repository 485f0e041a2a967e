#include "runtime/cli/commands.h"
#include "runtime/cli/options/chat_settings.h"
#include "runtime/cli/options/parse_options.h"
#include "runtime/cli/outputs.h"

namespace ix {

std::optional<Options> parse_command_line(int argc, char** argv, bool ranks_are_shards) {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  FileGuard::start_watching();
  std::optional<Options> options = CommandLine(arguments).parse();
  if (!options) return options;
  if (!ranks_are_shards && !options->batch.gives_shard) options->batch.shard = {};
  Log::has_timestamps = options->log_timestamps;
  Log::has_colors = options->colors;
  prepare_outputs(*options);
  return options;
}

void set_option(Options& options, const std::string& name, const std::string& value) {
  set_in_chat(options, name, value);
}

std::vector<std::string> settable_options() {
  std::vector<std::string> names;
  for (const Option& option : kOptions)
    if (may_change_in_chat(option)) names.push_back(setting_names_of(option)[0]);
  return names;
}

}  // namespace ix
