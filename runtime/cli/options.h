// The command line, parsed. parse_options.h fills it in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/batch/shard.h"
#include "runtime/engine/request.h"
#include "runtime/hub/modelfile.h"
#include "runtime/lossy/goal.h"
#include "runtime/model/load_options.h"

namespace ix {

enum class Command {
  Chat,
  Answer,
  Serve,
  Batch,
  Merge,
  Pull,
  List,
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

// Unset ones come from the model's general.sampling.* keys, else from SamplingOptions.
struct SamplingFlags {
  std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
  std::optional<int> top_k, repeat_last_n;
  std::optional<uint64_t> seed;
  bool ignore_eos = false;
};

struct ModelSource {
  std::string path;       // -m: a GGUF file, a folder of safetensors or a name from `list`
  std::string repo;       // -hf, or pull's argument: REPO[:QUANT]
  std::string repo_file;  // -hff
  std::string token;      // -hft
  bool offline = false;
  bool may_be_repo = false;               // a path that names nothing on this machine is a repository
  std::string located = {};               // the GGUF file to run, once that is known
  std::vector<std::string> trusted = {};  // --trust: files of public keys
};

struct BenchFlags {  // every combination is a row
  std::vector<int> prompts{512}, generations{128}, depths{0}, streams{1};
  int repetitions = 5;
  bool json = false, profile = false;
};

struct ServeFlags {
  std::string host = "127.0.0.1", alias;
  int port = 8080;
  std::vector<std::string> keys, origins, hosts;
  int parallel = kUsualMostRunning, queue = 256;
  int timeout = 30, drain = 25, heartbeat = 15;  // seconds
  size_t cache_ram = size_t{8} << 30;
  size_t disk_cache = 0;          // bytes. Off unless asked for: a prompt can be worked out from its KV pages
  std::string disk_cache_folder;  // empty: in the user's cache
  bool serves_page = true;        // --no-webui clears it
  bool caches_prompts = true;     // the default of a request's cache_prompt
  bool continues_answers = true;  // a last message that is the assistant's; --no-prefill-assistant clears it
};

struct BatchFlags {
  std::string input;
  std::optional<std::string> prompt_template;
  std::vector<std::string> labels;  // --choices
  std::optional<int64_t> limit;
  int usual_max_tokens = 2048;  // without -n: one answer that loops must not hold up the night's output
  Shard shard;
  bool overwrite = false;
  std::vector<std::string> parts;  // merge
};

struct Options {
  Command command = Command::Chat;
  ModelSource model;
  LoadOptions load;
  LossyOptions lossy;
  SamplingFlags sampling;
  Modelfile modelfile;
  bool gives_context = false, gives_max_tokens = false;  // -c and -n then win over the Modelfile, even as 0 and -1
  bool verbose = false, log_timestamps = false, colors = true;
  std::string log_file;
  std::string encoding = "UTF-8";  // of -f, -sysf and pipes, or of a batch's input

  std::optional<std::string> prompt;         // -p with its escapes expanded, then the text of -f and of a pipe
  std::optional<std::string> system_prompt;  // -sys, -sysf
  int max_tokens = -1;
  bool raw_completion = false;       // -no-cnv
  std::string chat_template;         // --chat-template (a built-in name or Jinja text), or --chat-template-file's text
  std::string chat_template_kwargs;  // a JSON object
  std::optional<bool> reasoning;     // --reasoning on, off or auto
  int reasoning_budget = -1;
  std::string reasoning_effort;             // empty: the template's own
  std::optional<bool> preserves_reasoning;  // of earlier turns
  bool keep_thinking = false;               // --reasoning-format none
  std::string grammar, json_schema;
  bool speculate = true;
  int most_guesses = kUsualMostGuesses;
  ModelSource draft;  // neither a path nor a repository: none

  ModelSource embedder;  // --embedding-model; no path: none

  ServeFlags serve;
  BatchFlags batch;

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
