// From arguments and environment variables to Options: which flags each command has, and what they mean together.
#pragma once

#include "core/version.h"
#include "runtime/cli/batch_flags.h"
#include "runtime/cli/flags.h"
#include "runtime/cli/prompt_input.h"
#include "runtime/kernel_dispatch.h"

namespace ix {

class CommandLine {
 public:
  explicit CommandLine(std::span<const std::string> arguments)
      : spec_(find_command(arguments)),
        arguments_(arguments.subspan(is_default() || spec_.name.starts_with('-') ? 0 : 1)),
        flags_(is_default() ? "inference-x" : "inference-x " + spec_.name, spec_.usage, spec_.summary, footer()) {
    options_.command = spec_.command;
    (this->*spec_.declare)();
    flags_.group("General");
    flags_.toggle({"-v --verbose --log-verbose", "Say more on standard error"}, options_.verbose);
    flags_.toggle({"--version", "Print the version"}, version_);
    flags_.toggle({"-h --help --usage", "Print this help"}, help_);
    add_harmless_flags(flags_);
  }

  // Nothing if --help or --version was answered.
  std::optional<Options> parse() {
    operands_ = flags_.parse(arguments_, [&](const std::string& name) {
      if (is_unimplemented_flag(name)) return fmt::format("{} is not implemented; run without it", name);
      if (name == "--host" || name == "--port" || name.starts_with("--api-key") || name == "--embedding-model")
        return fmt::format("{} needs --serve", name);
      if (name == "--prompt-template" || name == "--choices" || name == "--shard" || name == "--limit")
        return fmt::format("{} needs --batch FILE", name);
      return fmt::format("unknown flag {}; {}", name, flags_.see_help());
    });
    if (help_ || version_) {
      fmt::print("{}", help_ ? flags_.help() : version_text());
      return std::nullopt;
    }
    if (operands_.size() > spec_.operands) wrong(fmt::format("unexpected argument '{}'", operands_[spec_.operands]));
    (this->*spec_.finish)();
    return std::move(options_);
  }

 private:
  struct Spec {
    Command command;
    std::string name, usage, summary;
    void (CommandLine::*declare)(), (CommandLine::*finish)();
    size_t operands = 0;
  };

  static const std::vector<Spec>& commands() {
    using C = CommandLine;
    // clang-format off
    static const std::vector<Spec> all = {
        {Command::Chat, "", "(-m PATH | -hf REPO) [-p TEXT] [FLAGS]",
         "Chat with a language model. With -p, -f or a pipe, print one answer.", &C::declare_chat, &C::finish_chat},
        {Command::Serve, "--serve", "(-m PATH | -hf REPO) [FLAGS]",
         "Serve the OpenAI and Anthropic APIs, and a chat page.", &C::declare_serve, &C::finish_serve},
        {Command::Batch, "--batch", "IN -o OUT (-m PATH | -hf REPO) [FLAGS]",
         "Answer every row of a file. After any interruption, the same command resumes.", &C::declare_batch, &C::finish_batch},
        {Command::Merge, "merge", "(OUT | -o OUT PART...)",
         "Join the outputs of a batch's shards.", &C::declare_merge, &C::finish_merge, SIZE_MAX},
        {Command::Pull, "pull", "REPO[:QUANT] [FLAGS]",
         "Download a model from Hugging Face and print its path.", &C::declare_pull, &C::finish_pull, 1},
        {Command::List, "list", "",
         "Show the models of the Hugging Face cache, Ollama and LM Studio. -m takes their names.", &C::nothing, &C::nothing},
        {Command::Remove, "rm", "NAME",
         "Remove a model that inference-x downloaded.", &C::nothing, &C::finish_remove, 1},
        {Command::Convert, "convert", "IN OUT [--type TYPE]",
         "Write a model as a GGUF file.", &C::declare_convert, &C::finish_convert, 2},
        {Command::Inspect, "inspect", "-m PATH [FLAGS]",
         "Show a model's metadata, tensors and memory plan.", &C::declare_inspect, &C::require_model},
        {Command::Tokenize, "tokenize", "-m PATH (-p TEXT | -f FILE) [FLAGS]",
         "Print the tokens of a text.", &C::declare_tokenize, &C::finish_tokenize},
        {Command::Perplexity, "perplexity", "-m PATH -f FILE [FLAGS]",
         "Measure perplexity, or KL divergence from saved logits.", &C::declare_perplexity, &C::finish_perplexity},
        {Command::Bench, "bench", "-m PATH [FLAGS]",
         "Measure prompt and generation speed.", &C::declare_bench, &C::require_model},
        {Command::Calibrate, "calibrate", "-m PATH [-f TEXT] [FLAGS]",
         "Prepare a model for --sparsity and --fractal, and measure their cost.", &C::declare_calibrate, &C::finish_calibrate},
        {Command::Sign, "sign", "FILE --key PRIVATE_KEY",
         "Sign a model or a sidecar, as FILE.sig.", &C::declare_sign, &C::finish_sign, 1},
        {Command::Verify, "verify", "FILE --trust KEY",
         "Check that a model or a sidecar is as it was signed.", &C::declare_verify, &C::finish_verify, 1},
    };
    // clang-format on
    return all;
  }

  static const Spec& find_command(std::span<const std::string> arguments) {
    if (arguments.empty() || arguments[0].empty() || arguments[0].starts_with('-')) return find_mode(arguments);
    for (const Spec& spec : commands())
      if (spec.name == arguments[0]) return spec;
    fail<UsageError>("unknown command '{}'; see `inference-x --help`", arguments[0]);
  }

  // After these flags, the word is only text.
  static const Spec& find_mode(std::span<const std::string> arguments) {
    const std::set<std::string> texts = {"-p", "--prompt", "-sys", "--system-prompt", "--system_prompt"};
    for (size_t i = 0; i < arguments.size(); i += texts.contains(arguments[i]) ? 2 : 1)
      for (const Spec& spec : commands())
        if (spec.name.starts_with('-') && spec.name == arguments[i].substr(0, arguments[i].find('='))) return spec;
    return commands()[0];
  }

  static std::string version_text() {
    std::string kernels;
    for (const KernelTable* table : usable_kernels()) kernels += fmt::format(" {}", table->name);
    return fmt::format("inference-x {}\nauthors: The inference-x authors\ncommit: {}\nkernels:{}\n", kVersion, kCommit,
                       kernels);
  }

  [[nodiscard]] bool is_default() const { return spec_.name.empty(); }

  [[nodiscard]] std::string footer() const {
    if (!is_default()) return {};
    std::string text = "Commands (each has its own --help):\n";
    for (const Spec& spec : std::span(commands()).subspan(1))
      text += fmt::format("  {:12}{}\n", spec.name, spec.summary);
    return text + "\nTo start: inference-x -hf HuggingFaceTB/SmolLM2-360M-Instruct";
  }

  [[noreturn]] void wrong(const std::string& why) const { fail<UsageError>("{}; {}", why, flags_.see_help()); }

  // Of two flags that exclude each other, an argument overrides a variable.
  void keep_one(const std::string& first_name, std::string& first, const std::string& second_name,
                std::string& second) {
    if (first.empty() || second.empty()) return;
    if (flags_.given(first_name) == flags_.given(second_name))
      fail<UsageError>("{} and {} are both set; keep one", first_name, second_name);
    (flags_.given(first_name) ? second : first).clear();
  }

  void require_model() {
    ModelSource& model = options_.model;
    keep_one("--model", model.path, "--hf-repo", model.repo);
    if (model.path.empty() && model.repo.empty()) wrong("no model: give -m PATH or -hf REPO");
    if (model.repo.empty() && flags_.given("--hf-file")) wrong("-hff needs -hf REPO");
    options_.draft.trusted = options_.embedder.trusted = model.trusted;
    if (!model.trusted.empty() && options_.lossy.fractal && spec_.command != Command::Calibrate)
      wrong("--fractal would run a copy that nobody signed; make one with `convert --type fractal`, and sign it");
  }

  void declare_text(const std::string& prompt_help, const std::string& file_help) {
    flags_.text({"-p --prompt TEXT", prompt_help}, options_.prompt);
    flags_.text({"-f --file FILE", file_help + "; - is standard input"}, file_);
    declare_escapes();
  }

  void declare_escapes() {
    flags_.toggle({"-e --escape --no-escape", R"(Expand \n, \t, \xHH and the like in arguments (default))"}, escape_);
  }

  void expand(std::optional<std::string>& argument) const {
    if (argument && escape_) argument = expand_escapes(*argument);
  }

  void declare_system_prompt() {
    flags_.text({"-sys --system-prompt TEXT", "The system prompt"}, options_.system_prompt);
    flags_.text({"-sysf --system-prompt-file FILE", "The same from a file"}, system_file_);
  }

  void read_system_prompt() {
    if (options_.system_prompt && system_file_) wrong("give -sys or -sysf, not both");
    expand(options_.system_prompt);
    if (system_file_) options_.system_prompt = read_text(*system_file_);
  }

  void declare_chat() {
    add_model_flags(flags_, options_.model);
    flags_.group("Prompt");
    declare_text("Answer this and exit; piped text is appended", "The same from a file");
    declare_system_prompt();
    flags_.toggle({"-i --interactive", "Chat, with -p or -f as the first turn"}, interactive_);
    flags_.toggle({"-st --single-turn", "One answer, even with -i"}, single_turn_);
    flags_.toggle(
        {"-cnv --conversation -no-cnv --no-conversation", "As -i; or continue the raw text, with no template"},
        conversation_);
    declare_generation();
  }

  void declare_serve() {
    add_model_flags(flags_, options_.model);
    flags_.group("Server");
    flags_.ignore("--serve", false);
    add_server_flags(flags_, options_.serve);
    flags_.text({"--api-key-file FILE", "More keys, one on each line"}, key_file_);
    flags_.text({"--embedding-model M", "A second model, for /v1/embeddings: a path, a name or a repository"},
                options_.embedder.path);
    add_pooling_flag(flags_, options_.load);
    declare_generation();
  }

  void declare_batch() {
    add_model_flags(flags_, options_.model);
    flags_.group("Batch");
    add_batch_flags(flags_, options_);
    flags_.text({"--prompt-template-file FILE", "The prompt's template from a file"}, file_);
    declare_system_prompt(), declare_escapes(), add_parallel_flag(flags_, options_.serve);
    add_pooling_flag(flags_, options_.load);
    declare_generation();
  }

  void finish_batch() {
    BatchFlags& batch = options_.batch;
    finish_generation(), read_system_prompt(), expand(batch.prompt_template);
    if (file_ && batch.prompt_template) wrong("give --prompt-template or --prompt-template-file, not both");
    if (file_) batch.prompt_template = read_text(*file_);
    if (batch.input.empty()) wrong("no input: give --batch FILE, which cannot be a pipe");
    if (options_.output.empty() && !batch.limit) wrong("no output: give -o FILE, or --limit N for a trial");
    if (!batch.labels.empty() && !(options_.grammar + options_.json_schema).empty())
      wrong("--choices cannot be used with a schema or a grammar");
    if (!flags_.given("--shard")) batch.shard = launchers_shard();
    if (flags_.given("--predict") || options_.max_tokens >= 0) batch.usual_max_tokens = -1;
  }

  void declare_merge() {
    flags_.group("Output");
    flags_.text({"-o --output FILE", "The file to write (its parts are found beside it unless they are named)"},
                options_.output);
    add_overwrite_flag(flags_, options_.batch);
  }

  void finish_merge() {
    if (options_.output.empty() && operands_.size() != 1) wrong("give the -o of the runs, or -o OUT and the parts");
    options_.output.empty() ? void(options_.output = operands_[0]) : void(options_.batch.parts = operands_);
  }

  void declare_generation() {
    flags_.group("Answers");
    flags_.value({"-n --predict --n-predict N",
                  fmt::format("Most tokens in an answer; -1: no limit (default: {})",
                              spec_.command == Command::Batch ? options_.batch.usual_max_tokens : -1),
                  "LLAMA_ARG_N_PREDICT"},
                 [&](const auto& text) { options_.max_tokens = std::max(parse_number(text, -2, INT32_MAX), -1); });
    flags_.text({"-j --json-schema JSON", "Answer in JSON that fits this schema"}, options_.json_schema);
    flags_.text({"-jf --json-schema-file FILE", "The same from a file"}, schema_file_);
    flags_.text({"--grammar GBNF", "Answer within this grammar"}, options_.grammar);
    flags_.text({"--grammar-file FILE", "The same from a file"}, grammar_file_);
    declare_template();
    add_sampling_flags(flags_, options_.sampling);
    add_load_flags(flags_, options_.load, "Context in tokens (default: 0, the model's own)");
    add_speculation_flags(flags_, options_);
    add_lossy_flags(flags_, options_.lossy, spec_.command == Command::Chat);
  }

  void declare_template() {
    flags_.group("Chat template");
    flags_.text({"--chat-template NAME", "A built-in template, or Jinja text", "LLAMA_ARG_CHAT_TEMPLATE"},
                options_.chat_template);
    flags_.text({"--chat-template-file FILE", "A Jinja file", "LLAMA_ARG_CHAT_TEMPLATE_FILE"}, template_file_);
    flags_.text({"--chat-template-kwargs JSON", "More variables for the template", "LLAMA_CHAT_TEMPLATE_KWARGS"},
                options_.chat_template_kwargs);
    flags_.value({"-rea --reasoning WHEN", "Thinking: on, off or auto (default)", "LLAMA_ARG_REASONING"},
                 [&](const std::string& text) {
                   const size_t choice = parse_choice(text, {"auto", "off", "on", "0", "1", "false", "true"});
                   if (choice != 0) options_.reasoning = choice % 2 == 0;
                 });
    flags_.value({"--reasoning-budget N", "Most tokens of thinking (default: -1, no limit)", "LLAMA_ARG_THINK_BUDGET"},
                 [&](const std::string& text) {
                   options_.reasoning_budget = parse_number(text, -1, INT32_MAX);
                   if (options_.reasoning_budget == 0) options_.reasoning = false;
                 });
    const bool serves = spec_.command == Command::Serve;
    flags_.value(
        {"--reasoning-format FORMAT", serves ? "auto, or none to leave thinking in the text" : "", "LLAMA_ARG_THINK"},
        [this, serves](const std::string& text) {
          std::vector<std::string_view> formats = {"auto", "deepseek", "none"};
          if (!serves) formats.pop_back();
          options_.keep_thinking = parse_choice(text, formats) == 2;
        });
  }

  static void read_instead(const std::string& file, std::string_view what, std::string& text) {
    if (!file.empty() && (text = read_text(file)).empty()) fail("the {} {} is empty; check the path", what, file);
  }

  void finish_generation() {
    require_model();
    for (const char* variable : kUnimplementedVariables)
      if (const char* value = std::getenv(variable); value != nullptr && *value != '\0')
        fail<UsageError>("{} is not implemented; unset it", variable);
    keep_one("--model-draft", options_.draft.path, "--hf-repo-draft", options_.draft.repo);
    options_.draft.token = options_.model.token, options_.draft.offline = options_.model.offline;
    keep_one("--chat-template", options_.chat_template, "--chat-template-file", template_file_);
    read_instead(template_file_, "chat template", options_.chat_template);
    const std::string constraints[] = {options_.grammar, grammar_file_, options_.json_schema, schema_file_};
    if (std::ranges::count(constraints, "") < 3) wrong("give one of -j, -jf, --grammar and --grammar-file");
    read_instead(grammar_file_, "grammar", options_.grammar);
    read_instead(schema_file_, "schema", options_.json_schema);
  }

  void finish_serve() {
    ModelSource &model = options_.model, &embedder = options_.embedder;
    embedder.trusted = model.trusted, embedder.token = model.token, embedder.offline = model.offline,
    embedder.may_be_repo = true;
    if (model.path.empty() && model.repo.empty()) model = std::exchange(embedder, {});
    finish_generation();
    if (options_.serve.host.empty()) wrong("--host is empty");
    if (!key_file_) return;
    std::vector<std::string>& keys = options_.serve.keys;
    const size_t before = keys.size();
    for (std::string line : CLI::detail::split(read_text(*key_file_), '\n'))
      if (!CLI::detail::trim(line).empty() && !line.starts_with('#')) keys.push_back(line);
    if (keys.size() == before) fail("{} holds no key; put one on each line", *key_file_);
  }

  void finish_chat() {
    finish_generation();
    const bool wants_chat = (interactive_ || (conversation_ && flags_.given("--conversation"))) && !single_turn_;
    options_.raw_completion = !conversation_;
    if (options_.raw_completion && wants_chat) wrong("-no-cnv completes one text, and cannot be used with -i");
    if (options_.raw_completion && (options_.system_prompt || system_file_)) wrong("-no-cnv has no system prompt");
    read_system_prompt();
    read_prompt(wants_chat);
    if (options_.prompt ? !wants_chat : options_.raw_completion || single_turn_) options_.command = Command::Answer;
    if (options_.command == Command::Answer && !options_.prompt) wrong("no prompt: give -p TEXT, -f FILE or a pipe");
  }

  // A chat keeps standard input for its turns.
  void read_prompt(bool wants_chat) {
    std::optional<std::string>& prompt = options_.prompt;
    expand(prompt);
    if (prompt) {
      const std::string more = file_ ? read_text(*file_) : wants_chat ? "" : read_piped_text();
      *prompt += prompt->empty() || more.empty() ? more : "\n\n" + more;
    } else if (file_ || (!wants_chat && !input_is_terminal())) {
      prompt = read_text(file_.value_or("-"));
      if (prompt->empty() && !file_) wrong("standard input is empty: give -p TEXT or -f FILE, or -i to chat");
    }
  }

  void declare_pull() {
    flags_.group("Model");
    add_hub_flags(flags_, options_.model);
  }

  void finish_pull() {
    if (!operands_.empty()) options_.model.repo = operands_[0];
    if (options_.model.repo.empty()) wrong("no repository: give REPO[:QUANT]");
  }

  void nothing() {}

  void finish_remove() {
    if (operands_.empty()) wrong("no model: give a name from `inference-x list`");
    options_.model.path = operands_[0];
  }

  void declare_convert() {
    flags_.group("Output");
    flags_.value(
        {"--type TYPE", "F32, F16, BF16, Q8_0 (default), Q6_K, Q5_K_M, Q4_K_M, Q4_0, Q3_K_S or fractal[:GOAL]"},
        [&](const std::string& text) {
          const size_t colon = (options_.convert_type = text).find(':');
          if (CLI::detail::to_lower(text.substr(0, colon)) != "fractal") return;
          options_.lossy.fractal =
              colon == std::string::npos ? FractalGoal() : parse_fractal_goal(text.substr(colon + 1), false);
        });
    flags_.text({"--imatrix FILE", "An importance matrix, from llama-imatrix or calibrate"}, options_.imatrix);
    add_calibration_flag(flags_, options_.lossy);
  }

  void finish_convert() {
    if (operands_.size() != 2) wrong("give the model to read and the file to write");
    options_.convert_input = operands_[0];
    options_.convert_output = operands_[1];
  }

  void declare_inspect() {
    add_model_flags(flags_, options_.model);
    flags_.group("Output");
    flags_.toggle({"--json", "Print JSON"}, options_.json);
    add_load_flags(flags_, options_.load, "Context to plan for (default: 0, the model's own)");
    add_lossy_flags(flags_, options_.lossy, false);
  }

  void declare_tokenize() {
    add_model_flags(flags_, options_.model);
    flags_.group("Text");
    declare_text("The text", "A file's bytes, as they are");
    flags_.toggle({"--stdin", "As -f -"}, from_input_);
    flags_.toggle({"--ids", "Print [1, 2, 3] instead of a token on each line"}, options_.ids);
    flags_.toggle({"--no-bos", "Add no BOS or EOS token"}, options_.add_bos);
    flags_.toggle({"--no-parse-special", "Take control tokens as plain text"}, options_.parse_special);
  }

  void finish_tokenize() {
    require_model();
    if (int(options_.prompt.has_value()) + int(file_.has_value()) + int(from_input_) != 1)
      wrong("give the text with one of -p, -f and --stdin");
    expand(options_.prompt);
    if (!options_.prompt) options_.prompt = read_bytes(file_.value_or("-"));
  }

  void declare_perplexity() {
    add_model_flags(flags_, options_.model);
    flags_.group("Measurement");
    flags_.text({"-f --file FILE", "The text; - is standard input"}, file_);
    flags_.number({"--chunks N", "Most chunks to score (default: -1, all)"}, options_.chunks, -1, INT32_MAX);
    flags_.text({"--kl-divergence-base --save-all-logits FILE", "Write the logits there"}, options_.kl_base);
    flags_.toggle({"--kl-divergence", "Compare with that file instead; it has the text"}, options_.kl_divergence);
    flags_.ignore("--no-escape", false);
    add_load_flags(flags_, options_.load, "Tokens in a chunk (default: 512)");
    add_lossy_flags(flags_, options_.lossy, false);
  }

  void finish_perplexity() {
    require_model();
    if (options_.chunks == 0) wrong("--chunks 0 would score nothing");
    if (options_.kl_divergence && options_.kl_base.empty()) wrong("--kl-divergence needs --kl-divergence-base FILE");
    if (!file_ && !options_.kl_divergence) wrong("no text: give -f FILE");
    if (file_) options_.prompt = read_bytes(*file_);
  }

  void declare_bench() {
    const auto list = [&](const FlagParser::Flag& flag, std::vector<int>& target, int least, int most) {
      const auto append = [=, &target, defaults = target.size()](const std::string& text) mutable {
        target.resize(target.size() - std::exchange(defaults, 0));
        for (const std::string& item : CLI::detail::split(text, ',')) target.push_back(parse_number(item, least, most));
      };
      flags_.value(flag, append)->take_all();
    };
    BenchFlags& bench = options_.bench;
    add_model_flags(flags_, options_.model);
    flags_.group("Measurement (a LIST such as 128,512 gives a row for each)");
    list({"-p --n-prompt LIST", "Prompt tokens; 0 skips (default: 512)"}, bench.prompts, 0, kMaxTokens / 4);
    list({"-n --n-gen LIST", "Generated tokens; 0 skips (default: 128)"}, bench.generations, 0, kMaxTokens / 4);
    list({"-d --n-depth LIST", "Tokens already in the context (default: 0)"}, bench.depths, 0, kMaxTokens / 4);
    list({"-np --parallel LIST", "Streams at once (default: 1)"}, bench.streams, 1, 4096);
    flags_.number({"-r --repetitions N", "Runs of each row (default: 5)"}, bench.repetitions, 1, 1 << 20);
    flags_.value({"-o --output FORMAT", "md (default) or json"},
                 [&](const std::string& text) { bench.json = parse_choice(text, {"md", "json"}) == 1; });
    flags_.toggle({"--profile", "Show where the time goes"}, bench.profile);
    add_load_flags(flags_, options_.load, "");
    add_lossy_flags(flags_, options_.lossy, false);
  }

  void declare_calibrate() {
    add_model_flags(flags_, options_.model);
    flags_.group("Calibration");
    flags_.text({"-f --file FILE", "A text like those that the model will see (default: a built-in one)"}, file_);
    flags_.text({"-o --output FILE", "Where to write (default: beside the model, where it is found)"}, options_.output);
    flags_.toggle({"--embed", "Write a copy of the model that holds the calibration"}, options_.embed);
    flags_.optional_value({"--fractal [GOAL]", "Also make and measure this precision map"},
                          [&](const std::string& text) { options_.lossy.fractal = parse_fractal_goal(text, false); });
    add_thread_flag(flags_, {"-t --threads N", "Threads (default: the physical cores)", "LLAMA_ARG_THREADS"},
                    options_.load.threads);
    flags_.text({"--isa NAME", "Kernels to use (default: the best for this CPU)"}, options_.load.isa);
  }

  void finish_calibrate() {
    require_model();
    if (file_) options_.prompt = read_text(*file_);
  }

  void declare_sign() {
    add_source_flags(flags_, options_.model);
    flags_.group("Signature");
    flags_.text({"--key FILE", "A private Ed25519 key in PEM"}, options_.signing_key);
  }

  void require_signed_file() {
    if (!operands_.empty() && (flags_.given("--model") || flags_.given("--hf-repo"))) wrong("give one file");
    if (!operands_.empty()) options_.model.path = operands_[0], options_.model.repo.clear();
    require_model();
  }

  void finish_sign() {
    require_signed_file();
    if (options_.signing_key.empty()) wrong("no key: give --key FILE");
  }

  void declare_verify() { add_model_flags(flags_, options_.model); }

  void finish_verify() {
    require_signed_file();
    if (options_.model.trusted.empty()) wrong("no key: give --trust FILE");
  }

  const Spec& spec_;
  std::span<const std::string> arguments_;
  FlagParser flags_;
  Options options_;
  std::vector<std::string> operands_;
  std::optional<std::string> file_, system_file_, key_file_;
  std::string template_file_, grammar_file_, schema_file_;
  bool help_ = false, version_ = false, interactive_ = false, single_turn_ = false, from_input_ = false;
  bool escape_ = true, conversation_ = true;
};

}  // namespace ix
