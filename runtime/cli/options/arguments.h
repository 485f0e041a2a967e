// What a command's flags are read into, and the flags and checks that most commands share.
#pragma once

#include "runtime/cli/options/flags.h"
#include "runtime/cli/options/prompt_input.h"

namespace ix {

struct Arguments {
  FlagParser flags;
  Options options = {};
  std::vector<std::string> operands = {};
  // Flags that a command's finish function turns into options, mostly by reading the files that they name.
  std::vector<std::string> prompts = {}, files = {}, key_files = {}, model_paths = {};
  std::optional<std::string> file = {}, system_file = {};
  std::string template_file = {}, grammar_file = {}, schema_file = {};
  bool interactive = false, single_turn = false, from_input = false, escape = true, conversation = true;
  bool reranks = false, starts_without_adapters = false;

  [[noreturn]] void wrong(const std::string& why) const { fail<UsageError>("{}; {}", why, flags.see_help()); }

  // Of two flags that exclude each other, an argument overrides a variable.
  void keep_one(const std::string& first_name, std::string& first, const std::string& second_name,
                std::string& second) {
    if (first.empty() || second.empty()) return;
    if (flags.given(first_name) == flags.given(second_name))
      fail<UsageError>("{} and {} are both set; keep one", first_name, second_name);
    std::string& from_variable = flags.given(first_name) ? second : first;
    from_variable.clear();
  }

  void require_model() {
    ModelSource& model = options.model;
    keep_one("--model", model.path, "--hf-repo", model.repo);
    if (!model.is_given() && !options.serve.has_many_models) wrong("no model: give -m PATH or -hf REPO");
    if (model.repo.empty() && options.serve.models.empty() && flags.given("--hf-file")) wrong("-hff needs -hf REPO");
    options.draft.trusted = model.trusted;
    options.embedder.trusted = model.trusted;
    if (!model.trusted.empty() && options.lossy.fractal && options.command != Command::Calibrate)
      wrong("--fractal would run a copy that nobody signed; make one with `convert --type fractal`, and sign it");
  }

  void finish_drafter() {
    keep_one("--model-draft", options.draft.path, "--hf-repo-draft", options.draft.repo);
    options.draft.token = options.model.token;
    options.draft.offline = options.model.offline;
  }

  void declare_encoding(const std::string& of_what) {
    flags.value({"--encoding NAME", fmt::format("Of {}, such as windows-1252 (default: UTF-8)", of_what)},
                [&](const std::string& text) { options.encoding = text; });
  }

  void declare_escapes() {
    flags.toggle({"-e --escape --no-escape", R"(Expand \n, \t, \xHH and the like in arguments (default))"}, escape);
  }

  void expand(std::optional<std::string>& argument) const {
    if (argument && escape) argument = expand_escapes(*argument);
  }

  // An argument that goes into a prompt. `-p "$(cat file)"` may have filled it with any bytes.
  [[nodiscard]] std::string text_of(const std::string& argument, const std::string& flag) const {
    if (replace_invalid_bytes(argument) != argument)
      fail("the text of {} is not UTF-8; convert it with iconv, or give it in a file with --encoding", flag);
    return escape ? expand_escapes(argument) : argument;
  }

  // How many of the flags' files are standard input, as "-" or by another name.
  [[nodiscard]] int readers_of_standard_input() const {
    std::vector<std::string> paths = {file.value_or(""), system_file.value_or(""), template_file, grammar_file,
                                      schema_file};
    paths.insert(paths.end(), files.begin(), files.end());
    paths.insert(paths.end(), key_files.begin(), key_files.end());
    const auto reads_it = [](const std::string& path) {
      return path == "-" || (path != "/dev/null" && is_standard_input(path));
    };
    return static_cast<int>(std::ranges::count_if(paths, reads_it));
  }
};

}  // namespace ix
