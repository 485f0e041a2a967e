// From arguments and environment variables to Options: the table of commands.
#pragma once

#include "core/version.h"
#include "runtime/cli/options/harmless_flags.h"
#include "runtime/cli/options/presets.h"
#include "runtime/cli/options/refused_flags.h"
#include "runtime/cli/options/server_commands.h"
#include "runtime/cli/options/short_help.h"
#include "runtime/cli/options/tool_commands.h"
#include "runtime/kernel_dispatch.h"

namespace ix {

class CommandLine {
 public:
  explicit CommandLine(std::span<const std::string> arguments) : CommandLine(find_command(arguments)) {
    const bool has_command_word = !is_default() && !spec_.name.starts_with('-');
    arguments_ = arguments.subspan(has_command_word ? 1 : 0);
  }

  // Nothing if --help or --version was answered.
  std::optional<Options> parse() {
    if (is_default() && arguments_.empty() && !environment({"LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO"})) {
      line_.options.command = Command::Welcome;
      return std::move(line_.options);
    }
    if (spec_.name == "help") {
      fmt::print("{}", CommandLine(find_command(arguments_)).help());
      return std::nullopt;
    }
    parse_flags();
    if (help_ || full_help_ || version_) {
      fmt::print("{}", help_ || full_help_ ? help() : version_text());
      return std::nullopt;
    }
    finish();
    if (line_.options.serve.has_many_models) refuse_flags_of_one_model();
    if (line_.options.serve.presets_file.empty()) return std::move(line_.options);
    return PresetReader(line_, [&](const std::vector<std::string>& more) { return parse_after(more); }).read();
  }

 private:
  void parse_flags() {
    line_.operands = line_.flags.parse(arguments_, [&](const std::string& name) { return why_unknown(name); });
  }

  void finish() {
    if (line_.operands.size() > spec_.operands) {
      const bool may_be_model = spec_.operands == 0 && line_.flags.knows("--model") && !line_.flags.given("--model");
      line_.wrong(fmt::format("unexpected argument '{}'{}", line_.operands[spec_.operands],
                              may_be_model ? " (a model needs -m before it)" : ""));
    }
    check_variables();
    if (line_.readers_of_standard_input() > 1) line_.wrong("standard input can be read only once");
    if (line_.flags.given("--calibration") && !line_.flags.given("--sparsity") && !line_.options.lossy.fractal)
      line_.wrong("--calibration is only used for sparsity or fractal precision; ask for one, or leave it out");
    if (line_.options.lossy.masks_follow_fractal && !line_.options.lossy.fractal)
      line_.wrong("--sparsity auto shares the goal of --fractal; give one, or a number such as 0.3");
    spec_.finish(line_);
  }

  [[nodiscard]] Options parse_after(std::vector<std::string> arguments) const {
    arguments.insert(arguments.end(), arguments_.begin(), arguments_.end());
    CommandLine again(spec_);
    again.arguments_ = arguments;
    again.parse_flags();
    again.finish();
    return std::move(again.line_.options);
  }

  void refuse_flags_of_one_model() const {
    for (const char* name : {"--alias", "--lora", "--model-draft", "--hf-repo-draft", "--calibration", "--pooling",
                             "--rerank", "--mmproj"})
      if (line_.flags.is_set(name))
        line_.wrong(fmt::format("{} is for one model; give one -m, or put it in a --models-preset file", name));
  }

  [[nodiscard]] std::string help() const {
    const ShortHelp& brief = spec_.short_help;
    if (full_help_ || brief.flags.empty()) return line_.flags.help();
    return fmt::format("Examples:\n{}\n{}\nUsage: {} {}\n\nCommon flags (--help-all lists all):\n{}{}", brief.examples,
                       spec_.summary, command_line(), spec_.usage, line_.flags.help_for(brief.flags),
                       is_default() ? "\n" + footer() : "");
  }

  [[nodiscard]] std::string command_line() const { return is_default() ? "inference-x" : "inference-x " + spec_.name; }

  struct Spec {
    Command command;
    std::string name, usage, summary;
    void (*declare)(Arguments&);  // adds the command's flags to the parser
    void (*finish)(Arguments&);   // checks them together, and reads the files that they name
    size_t operands = 0;          // the most arguments that are not flags
    ShortHelp short_help = {};
  };

  explicit CommandLine(const Spec& spec)
      : spec_(spec), line_{FlagParser(command_line(), spec_.usage, spec_.summary, footer())} {
    Options& options = line_.options;
    FlagParser& flags = line_.flags;
    options.command = spec_.command;
    spec_.declare(line_);
    flags.group("General");
    flags.toggle({"-v --verbose --log-verbose", "Say more on standard error"}, options.verbose);
    flags.text({"--log-file FILE", "Append messages to this file too", "LLAMA_ARG_LOG_FILE LLAMA_LOG_FILE"},
               options.log_file);
    flags.toggle({"--log-timestamps --no-log-timestamps", "Start each line of the log with the time",
                  "LLAMA_ARG_LOG_TIMESTAMPS LLAMA_LOG_TIMESTAMPS"},
                 options.log_timestamps);
    flags.toggle({"--version", "Print the version"}, version_);
    flags.toggle({"-h --help --usage", "Print help"}, help_);
    flags.toggle({"--help-all", "Print help with every flag"}, full_help_);
    for (const ForeignFlag& flag : harmless_flags()) flags.ignore(flag);
    for (const RefusedFlags& group : refused_flags())
      for (const ForeignFlag& flag : group.flags) flags.refuse(flag, group.reason);
  }

  [[nodiscard]] std::string why_unknown(const std::string& name) const {
    std::vector<std::string> owners;
    for (const Spec& spec : specs())
      if (!is_among(spec.name, "run serve") && CommandLine(spec).line_.flags.knows(name)) owners.push_back(spec.name);
    if (owners.empty())
      return fmt::format("unknown flag {}{}; {}", name, line_.flags.suggestion(name), line_.flags.see_help());
    if (is_default() && owners[0].starts_with('-'))
      return fmt::format("{} needs {}", name, owners[0] == "--batch" ? "--batch FILE" : owners[0]);
    if (owners[0].empty()) owners[0] = "chat";
    return fmt::format("{} is only for {}; {}", name, fmt::join(owners, ", "), line_.flags.see_help());
  }

  [[nodiscard]] bool is_in(RefusedFlags::Scope scope) const {
    if (scope == RefusedFlags::Scope::Server) return spec_.command == Command::Serve;
    // A command generates if it has sampling flags, and takes a model if it has -hf.
    return line_.flags.knows(scope == RefusedFlags::Scope::Answers ? "--temp" : "--hf-repo");
  }

  // A variable is refused as its flag would be. That of another command's flag is left for that command.
  void check_variables() const {
    for (const RefusedFlags& group : refused_flags())
      for (const ForeignFlag& flag : group.flags)
        if (is_in(group.scope)) FlagParser::refuse_variables(flag, group.reason);
    if (!is_in(RefusedFlags::Scope::Model)) return;
    for (const std::string& name : variables_starting_with("LLAMA_ARG_")) {
      const auto knows_it = [&](const Spec& spec) { return CommandLine(spec).line_.flags.knows_variable(name); };
      if (!line_.flags.knows_variable(name) && std::ranges::none_of(specs(), knows_it))
        fail<UsageError>("unknown variable {}; correct its name, or unset it", name);
    }
  }

  static const std::vector<Spec>& specs() {
    using namespace commands;
    // clang-format off
    static const std::vector<Spec> all = {
        {Command::Chat, "", "(-m PATH | -hf REPO) [-p TEXT] [FLAGS]",
         "Chat with a language model. With -p, -f or a pipe, print one answer.", declare_chat, finish_chat, 0, kChatHelp},
        {Command::Chat, "run", "NAME [PROMPT] [FLAGS]",
         "Chat with a model, or print one answer. It is pulled if need be.", declare_run, finish_run, SIZE_MAX, kRunHelp},
        {Command::Serve, "serve", "[-m PATH]... [FLAGS]",
         "Serve the APIs of Ollama, OpenAI, Anthropic and llama-server, and a chat page.", declare_serve,
         finish_ollama_serve, 0, kServeHelp},
        {Command::Serve, "--serve", "[-m PATH]... [FLAGS]",
         "As serve, but on port 8080 and without Ollama's variables.", declare_serve, finish_serve, 0, kServeHelp},
        {Command::Batch, "--batch", "IN -o OUT (-m PATH | -hf REPO) [FLAGS]",
         "Answer every row of a file. After any interruption, the same command resumes.", declare_batch, finish_batch, 0,
         kBatchHelp},
        {Command::Merge, "merge", "(OUT | -o OUT PART...)",
         "Join the outputs of a batch's shards.", declare_merge, finish_merge, SIZE_MAX},
        {Command::Pull, "pull", "(MODEL[:TAG] | OWNER/REPO[:QUANT]) [FLAGS]",
         "Download a model from Ollama's registry or Hugging Face, and print its path.", declare_pull, finish_pull, 1},
        {Command::List, "list", "",
         "Show the models that are here: ours, Ollama's and LM Studio's. Also as ls.", nothing, nothing},
        {Command::Running, "ps", "[FLAGS]",
         "Show the models that the server has loaded.", declare_client, read_ollama_host},
        {Command::Stop, "stop", "NAME [FLAGS]",
         "Have the server unload a model.", declare_client, finish_stop, 1},
        {Command::Remove, "rm", "NAME...",
         "Remove models that inference-x downloaded.", nothing, finish_remove, SIZE_MAX},
        {Command::Convert, "convert", "IN OUT [--type TYPE]",
         "Write a model as a GGUF file.", declare_convert, finish_convert, 2},
        {Command::Inspect, "inspect", "-m PATH [FLAGS]",
         "Show a model's metadata, tensors and memory plan.", declare_inspect, finish_inspect},
        {Command::Tokenize, "tokenize", "-m PATH (-p TEXT | -f FILE) [FLAGS]",
         "Print the tokens of a text.", declare_tokenize, finish_tokenize},
        {Command::Perplexity, "perplexity", "-m PATH -f FILE [FLAGS]",
         "Measure perplexity, or KL divergence from saved logits.", declare_perplexity, finish_perplexity},
        {Command::Bench, "bench", "-m PATH [FLAGS]",
         "Measure prefill and decode speed.", declare_bench, finish_bench},
        {Command::Calibrate, "calibrate", "-m PATH [-f TEXT] [FLAGS]",
         "Prepare a model for --sparsity and --fractal, and measure their cost.", declare_calibrate, finish_calibrate},
        {Command::Sign, "sign", "FILE --key PRIVATE_KEY",
         "Sign a model or a sidecar, as FILE.sig.", declare_sign, finish_sign, 1},
        {Command::Verify, "verify", "FILE --trust KEY",
         "Check that a model or a sidecar is as it was signed.", declare_verify, finish_verify, 1},
        {Command::Welcome, "help", "[COMMAND]",
         "Print a command's help.", nothing, nothing, 1},
    };
    // clang-format on
    return all;
  }

  static const Spec& find_command(std::span<const std::string> arguments) {
    if (arguments.empty() || arguments[0].empty() || arguments[0].starts_with('-')) return find_mode(arguments);
    const std::string name = arguments[0] == "ls" ? "list" : arguments[0];
    Suggestion nearest(name);
    for (const Spec& spec : specs()) {
      if (spec.name == name) return spec;
      nearest.consider(spec.name);
    }
    // Ollama's names.
    nearest.consider("show", "inspect -m NAME");
    nearest.consider("start", "serve");
    nearest.consider("version", "--version");
    if (is_among(name, "create cp"))
      fail<UsageError>("there is no command '{}'; name a model and its settings in a file for `serve --models-preset`",
                       name);
    fail<UsageError>("unknown command '{}'{}; see `inference-x --help`", name, nearest.question());
  }

  // --serve and --batch may stand anywhere among the flags, except as the value of a prompt.
  static const Spec& find_mode(std::span<const std::string> arguments) {
    const std::set<std::string> texts = {"-p", "--prompt", "-sys", "--system-prompt", "--system_prompt"};
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::string name = arguments[i].substr(0, arguments[i].find('='));
      for (const Spec& spec : specs())
        if (spec.name.starts_with('-') && spec.name == name) return spec;
      if (texts.contains(arguments[i])) ++i;
    }
    return specs()[0];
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
    for (const Spec& spec : std::span(specs()).subspan(1)) text += fmt::format("  {:12}{}\n", spec.name, spec.summary);
    return text;
  }

  const Spec& spec_;
  std::span<const std::string> arguments_;
  Arguments line_;
  bool help_ = false, full_help_ = false, version_ = false;
};

}  // namespace ix
