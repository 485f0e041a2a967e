// The commands. Each is written in a header of its own, and compiled by a thin file in units/ to keep builds short.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/cli/options/options.h"
#include "runtime/cli/terminal/log.h"
#include "runtime/serve/model_entry.h"

namespace ix {

// Nothing if the arguments were answered already, as --help and --version are. The MPI program's ranks share a model,
// and any other's share a batch's rows.
std::optional<Options> parse_command_line(int argc, char** argv, bool ranks_are_shards = true);

// For the chat's /set.
void set_option(Options& options, const std::string& name, const std::string& value);
std::vector<std::string> settable_options();

// The GGUF file to run, downloaded and converted first if need be. Its draft head is downloaded too, if it may be used.
std::filesystem::path locate_model(const Options& options);
// That file, if it is signed as --trust asks.
class ModelFile;
ModelFile open_model(const Options& options);
// The same for a draft or an embedding model, which comes alone. Of a repository that has only draft heads, it takes
// one.
ModelFile open_model(const ModelSource& source);

// Whether `inference-x list` has that name for a model other than `file`, which was loaded for `source`.
bool names_another_model(const std::string& name, const ModelSource& source, const std::filesystem::path& file);

// For a server. The models in a folder, or with an empty path all that `list` shows.
std::vector<ModelEntry> list_entries(const std::filesystem::path& folder);
// Of -m or -hf, downloaded if need be. It has a name only if `list` gives it one.
ModelEntry locate_entry(const ModelSource& source, const Options& options);
// With the size, the time and the digest that its file has now.
ModelEntry refresh_entry(const ModelEntry& entry);
// Of a folder of safetensors, without converting it.
struct ModelOutline;
ModelOutline outline_folder(const std::filesystem::path& folder);
// `flags` has the hub's token and --offline.
void pull_for_server(const std::string& name, const ModelSource& flags, const PullProgress& progress);
// Returns the model's whole name; nothing if there is no such model.
std::optional<std::string> remove_for_server(const std::string& name);

// The options with the defaults of the Ollama model that they name, if they name one. For `run`, it is pulled first.
Options apply_modelfile(const Options& options);

// The options with the masks of --sparsity, and with the requantized file of --fractal as their model.
Options prepare_lossy(const Options& options);
// The same with the adapters of --lora too: all that loading takes besides the model's file.
Options prepare_model(const Options& options);

// For --fractal: each tensor's type, and a copy of the model with those types.
struct QuantRecipe;
QuantRecipe fractal_recipe(const Options& options, const std::filesystem::path& model_path);
void requantize(const ModelFile& file, const QuantRecipe& recipe, const std::filesystem::path& output, int threads);

void run_chat(const Options& options);
void run_answer(const Options& options);
void run_serve(const Options& options);
void run_batch(const Options& options);
void run_merge(const Options& options);
void run_pull(const Options& options);
void run_list();
void run_welcome();
void run_ps(const Options& options);
void run_stop(const Options& options);
void run_remove(const Options& options);
void run_convert(const Options& options);
void run_inspect(const Options& options);
void run_tokenize(const Options& options);
void run_perplexity(const Options& options);
void run_bench(const Options& options);
void run_calibrate(const Options& options);
void run_sign(const Options& options);
void run_verify(const Options& options);

}  // namespace ix
