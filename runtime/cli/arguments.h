// What a command's flags are read into, and the flags and checks that most commands share.
#pragma once

#include "runtime/cli/flags.h"
#include "runtime/cli/prompt_input.h"

namespace ix {

struct Arguments {
  FlagParser flags;
  Options options = {};
  std::vector<std::string> operands = {};
  // What is needed only to work the options out.
  std::optional<std::string> file = {}, system_file = {}, key_file = {};
  std::string template_file = {}, grammar_file = {}, schema_file = {};
  bool interactive = false, single_turn = false, from_input = false, escape = true, conversation = true;

  [[noreturn]] void wrong(const std::string& why) const { fail<UsageError>("{}; {}", why, flags.see_help()); }

  // Of two flags that exclude each other, an argument overrides a variable.
  void keep_one(const std::string& first_name, std::string& first, const std::string& second_name,
                std::string& second) {
    if (first.empty() || second.empty()) return;
    if (flags.given(first_name) == flags.given(second_name))
      fail<UsageError>("{} and {} are both set; keep one", first_name, second_name);
    (flags.given(first_name) ? second : first).clear();
  }

  void require_model() {
    ModelSource& model = options.model;
    keep_one("--model", model.path, "--hf-repo", model.repo);
    if (model.path.empty() && model.repo.empty()) wrong("no model: give -m PATH or -hf REPO");
    if (model.repo.empty() && flags.given("--hf-file")) wrong("-hff needs -hf REPO");
    options.draft.trusted = options.embedder.trusted = model.trusted;
    if (!model.trusted.empty() && options.lossy.fractal && options.command != Command::Calibrate)
      wrong("--fractal would run a copy that nobody signed; make one with `convert --type fractal`, and sign it");
  }

  void declare_text(const std::string& prompt_help, const std::string& file_help) {
    flags.text({"-p --prompt TEXT", prompt_help}, options.prompt);
    flags.text({"-f --file FILE", file_help + "; - is standard input"}, file);
    declare_escapes();
  }

  void declare_escapes() {
    flags.toggle({"-e --escape --no-escape", R"(Expand \n, \t, \xHH and the like in arguments (default))"}, escape);
  }

  void expand(std::optional<std::string>& argument) const {
    if (argument && escape) argument = expand_escapes(*argument);
  }
};

}  // namespace ix
