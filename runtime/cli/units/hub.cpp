// Compiles the commands that need the hub or the converter, so that no other file includes those.
#include "runtime/cli/adapters.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/commands/client.h"
#include "runtime/cli/commands/convert.h"
#include "runtime/cli/commands/trust.h"
#include "runtime/cli/model_entries.h"
#include "runtime/cli/model_names.h"
#include "runtime/cli/options/modelfile_options.h"

std::filesystem::path ix::locate_model(const Options& options) {
  return obtain_model(options.model, wanted_by(options));
}
ix::ModelFile ix::open_model(const Options& options) {
  return open_trusted(locate_model(options), options.model.trusted);
}
ix::ModelFile ix::open_model(const ModelSource& source) {
  return open_trusted(obtain_model(source, {.head_as_model = true}), source.trusted);
}
ix::Options ix::apply_modelfile(const Options& options) {
  Options found = options;
  found.model = pulled_if_missing(options.model);
  return with_modelfile_options(found);
}
ix::Options ix::prepare_model(const Options& options) {
  return with_adapters(prepare_lossy(with_own_adapters(options)));
}
void ix::run_pull(const Options& options) { pull_model(options); }
void ix::run_list() { list_models(); }
void ix::run_welcome() { welcome(); }
void ix::run_ps(const Options& options) { list_running_models(options); }
void ix::run_stop(const Options& options) { stop_model(options); }
void ix::run_remove(const Options& options) {
  for (const std::string& name : options.removed_models) {
    const RemovedModel removed = remove_model(name);
    print_message("Removed {:.1f} GB of {}\n", double(removed.bytes) / 1e9, removed.name);
  }
}
void ix::run_convert(const Options& options) { convert_model(options); }
void ix::run_sign(const Options& options) { sign_model(options); }
void ix::run_verify(const Options& options) { verify_model(options); }

std::vector<ix::ModelEntry> ix::list_entries(const std::filesystem::path& folder) { return entries_in(folder); }
ix::ModelEntry ix::locate_entry(const ModelSource& source, const Options& options) {
  return entry_of(source, wanted_by(options));
}
ix::ModelEntry ix::refresh_entry(const ModelEntry& entry) { return with_version(entry); }
ix::ModelOutline ix::outline_folder(const std::filesystem::path& folder) { return outline_of(ModelFolder(folder)); }
void ix::pull_for_server(const std::string& name, const ModelSource& flags, const PullProgress& progress) {
  pull_for_client(name, flags, progress);
}
std::optional<std::string> ix::remove_for_server(const std::string& name) try {
  return remove_model(name).name;
} catch (const NoSuchModel&) {
  return std::nullopt;
}

bool ix::names_another_model(const std::string& name, const ModelSource& source, const std::filesystem::path& file) {
  return is_another_local_model(name, source, file);
}

void ix::requantize(const ModelFile& file, const QuantRecipe& recipe, const std::filesystem::path& output,
                    int threads) {
  TransferProgress progress;
  Converter(nullptr, recipe, threads, progress).convert(file, output);
}
