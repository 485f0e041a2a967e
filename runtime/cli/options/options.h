// The command line, parsed. parse_options.h fills it in.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/batch/shard.h"
#include "runtime/hub/modelfile.h"
#include "runtime/session/options/settings.h"

namespace ix {

enum class Command {
  Chat,
  Answer,
  Serve,
  Batch,
  Merge,
  Pull,
  List,
  Welcome,
  Running,
  Stop,
  Remove,
  Convert,
  Inspect,
  Tokenize,
  Perplexity,
  Bench,
  Calibrate,
  Sign,
  Verify
};

// A chat shows its system message, and can change or remove it.
inline bool owns_system_message(Command command) { return command == Command::Chat || command == Command::Answer; }

struct ModelSource {
  std::string path = {};       // -m: a GGUF file, a folder of safetensors or a name from `list`
  std::string repo = {};       // -hf, or pull's argument: REPO[:QUANT]
  std::string repo_file = {};  // -hff
  std::string token = {};      // -hft
  bool offline = false;
  bool may_be_repo = false;               // a path that names nothing on this machine is a repository
  std::string located = {};               // the GGUF file to run, once that is known
  std::vector<std::string> trusted = {};  // --trust: files of public keys
  bool may_be_pulled = false;             // a name that is not in `list` is pulled, as by Ollama's `run`

  [[nodiscard]] bool is_given() const { return !path.empty() || !repo.empty(); }
};

struct AdapterSource {
  std::string path;  // a GGUF file, or a folder that PEFT saved
  float scale = 1;
};

struct BenchFlags {  // every combination is a row
  std::vector<int> prompts{512}, generations{128}, depths{0}, streams{1}, drafts{0};
  std::vector<int> threads{0};  // 0: the default
  int repetitions = 5;
  bool json = false, profile = false, balance = false;
};

struct Options;

// A section of --models-preset.
struct Preset {
  std::string name;
  ModelSource source;  // if none is given, the section is for the listed model of that name
  std::vector<std::string> aliases;
  bool loads_at_start = false;
  std::shared_ptr<const Options> options;
};

struct ServeFlags {
  std::string host = "127.0.0.1";
  std::vector<std::string> aliases;  // the first is the model's name
  int port = 8080;
  std::vector<std::string> keys, origins, hosts;
  int queue = 256;
  int timeout = 30, drain = 25, heartbeat = 15;  // seconds
  size_t disk_cache = 0;          // bytes. Off unless asked for: a prompt can be recovered from its KV pages
  std::string disk_cache_folder;  // empty: in the user's cache
  bool serves_page = true;        // --no-webui clears it
  bool replaces_ollama = false;   // `serve`, as against --serve

  // A server of many models.
  bool has_many_models = false;
  std::vector<ModelSource> models;  // of -m, -hf and --embedding-model
  std::string models_folder, presets_file;
  std::vector<Preset> presets;
  double keep_alive = 300;  // seconds; negative: for ever
  int max_models = 0;       // 0: as many as the memory holds
  int default_context = 0;  // OLLAMA_CONTEXT_LENGTH
  bool loads_on_request = true;
};

struct BatchFlags {
  std::string input;
  std::optional<std::string> sheet, prompt_template;
  std::vector<std::string> labels;  // --choices
  std::optional<int64_t> limit;
  int fallback_max_tokens = 2048;  // without -n, so that one answer that loops cannot hold up a whole run
  Shard shard;
  bool gives_shard = false;  // otherwise it is the launcher's
  bool overwrite = false;
  std::vector<std::string> parts;  // merge
};

// Settings has the options of the option table. These are the command line's own.
struct Options : Settings {
  Command command = Command::Chat;
  ModelSource model;
  Modelfile modelfile;
  bool gives_context = false, gives_max_tokens = false;  // -c and -n then win over the Modelfile, even as 0 and -1
  bool verbose = false, log_timestamps = false, colors = true;
  std::string log_file;
  std::string encoding = "UTF-8";  // of -f, -sysf and pipes, or of a batch's input

  std::optional<std::string> prompt;         // -p with its escapes expanded, then the text of -f and of a pipe
  std::optional<std::string> system_prompt;  // -sys, -sysf
  std::vector<std::string> images;           // --image: paths, or for a batch their templates
  bool markdown = true, saves_history = true;
  bool continues_chat = false, is_single_turn = false;  // --continue, and whether it gives only one answer
  bool raw_completion = false;                          // -no-cnv

  std::vector<AdapterSource> adapters;  // --lora

  ModelSource draft;     // the draft model; neither a path nor a repository: none
  ModelSource embedder;  // --embedding-model; no path: none

  ServeFlags serve;
  BatchFlags batch;

  std::vector<std::string> removed_models;
  std::string convert_input, convert_output, convert_type = "Q8_0", imatrix;

  std::string output;  // calibrate, --batch and merge
  bool embed = false;

  bool json = false;  // inspect

  std::string signing_key;

  bool ids = false, add_bos = true, parse_special = true;  // tokenize

  int chunks = -1;  // perplexity; its -c is load.context, where 0 means 512
  std::string kl_base;
  bool kl_divergence = false;

  BenchFlags bench;
};

}  // namespace ix
