// The flags of the chat and of batch runs, and what they mean together.
#pragma once

#include "runtime/cli/options/arguments.h"
#include "runtime/cli/options/batch_flags.h"

namespace ix::commands {

inline void declare_template(Arguments& line) {
  line.flags.group("Chat template");
  add_options(line.flags, line.options, Option::Template);
  line.flags.text({"--chat-template-file FILE", "--chat-template from a Jinja file", "LLAMA_ARG_CHAT_TEMPLATE_FILE"},
                  line.template_file);
  // Only the server can leave reasoning in the text. The other commands accept the formats that ask for nothing.
  const bool serves = line.options.command == Command::Serve;
  FlagParser::Flag format = flag_of(option_named("--reasoning-format"));
  if (!serves) format.help.clear();
  line.flags.value(format, [&line, serves](const std::string& text) {
    constexpr std::string_view kFormats[] = {"auto", "deepseek", "none"};
    const size_t chosen = parse_choice(text, {kFormats, serves ? 3U : 2U});
    line.options.keep_thinking = kFormats[chosen] == "none";
  });
}

inline void declare_generation(Arguments& line) {
  FlagParser& flags = line.flags;
  Options& options = line.options;
  flags.group("Answers");
  if (options.command == Command::Batch)
    add_option(flags, options, "-n",
               replaced(option_named("-n").help, "{}", fmt::to_string(options.batch.fallback_max_tokens)));
  add_options(flags, options, Option::Answers);
  flags.text({"-jf --json-schema-file FILE", "-j from a file"}, line.schema_file);
  flags.text({"--grammar-file FILE", "--grammar from a file"}, line.grammar_file);
  declare_template(line);
  flags.group("Sampling (default: the model's own, else as shown)");
  add_options(flags, options, Option::Sampling);
  add_load_flags(flags, options);
  flags.group("Images");
  add_options(flags, options, Option::Images);
  add_speculation_flags(flags, options);
  add_lossy_flags(flags, options, options.command == Command::Chat);
}

inline void read_instead(const std::string& file, std::string_view what, std::string& text) {
  if (file.empty()) return;
  text = read_text(file);
  if (text.empty()) fail("the {} {} is empty; check the path", what, file);
}

// llama.cpp has three ways to turn reasoning off.
inline void finish_reasoning(Settings& settings) {
  if (settings.reasoning_effort == "none" || settings.reasoning_budget == 0) settings.reasoning = false;
  if (settings.reasoning_effort == "none" || settings.reasoning_effort == "default") settings.reasoning_effort.clear();
}

inline void finish_generation(Arguments& line) {
  Options& options = line.options;
  if (!options.continues_chat || options.model.is_given()) line.require_model();
  options.gives_context = line.flags.given("--ctx-size") || options.load.context > 0;
  options.gives_max_tokens = line.flags.given("--predict") || options.max_tokens >= 0;
  finish_reasoning(options);
  // An empty value most likely comes from a script's unset variable. The answer would silently be unconstrained, or
  // in another format.
  for (const auto& [name, value] : {std::pair{"--json-schema", options.json_schema},
                                    {"--json-schema-file", line.schema_file},
                                    {"--grammar-file", line.grammar_file},
                                    {"--chat-template-file", line.template_file}})
    if (line.flags.given(name) && value.empty()) line.wrong(fmt::format("{} is empty", name));
  line.finish_drafter();
  line.keep_one("--chat-template", options.chat_template, "--chat-template-file", line.template_file);
  read_instead(line.template_file, "chat template", options.chat_template);
  const std::string constraints[] = {options.grammar, line.grammar_file, options.json_schema, line.schema_file};
  if (std::ssize(constraints) - std::ranges::count(constraints, "") > 1)
    line.wrong("give one of -j, -jf, --grammar and --grammar-file");
  read_instead(line.grammar_file, "grammar", options.grammar);
  read_instead(line.schema_file, "schema", options.json_schema);
}

inline void declare_system_prompt(Arguments& line) {
  line.flags.text({"-sys --system-prompt TEXT", "The system prompt"}, line.options.system_prompt);
  line.flags.text({"-sysf --system-prompt-file FILE", "The same from a file"}, line.system_file);
}

inline void read_system_prompt(Arguments& line, const Encoding& encoding) {
  if (line.options.system_prompt && line.system_file) line.wrong("give -sys or -sysf, not both");
  if (line.options.system_prompt) line.options.system_prompt = line.text_of(*line.options.system_prompt, "-sys");
  if (line.system_file) line.options.system_prompt = read_text(*line.system_file, encoding);
}

inline void declare_chat(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  add_lora_flags(line.flags, line.options);
  line.flags.group("Prompt");
  line.flags.texts({"-p --prompt TEXT", "Answer this and exit; files and piped text are appended"}, line.prompts);
  line.flags.texts({"-f --file FILE", "The same from a file, or from several; - is standard input"}, line.files);
  line.flags.texts(
      {"--image FILE", "A picture for the prompt or the first message; give several, or a list with commas"},
      line.options.images);
  line.declare_escapes();
  line.declare_encoding("-f, -sysf and piped text");
  declare_system_prompt(line);
  line.flags.toggle({"-i --interactive", "Chat, with -p or -f as the first turn"}, line.interactive);
  line.flags.toggle({"--continue", "Go on with the last chat, and with its model unless one is given"},
                    line.options.continues_chat);
  line.flags.toggle({"--history --no-history", "Save chats as they go (default)"}, line.options.saves_history);
  line.flags.toggle({"--markdown --no-markdown", "Render Markdown on a terminal (default)"}, line.options.markdown);
  line.flags.toggle({"-st --single-turn", "One answer, even with -i"}, line.single_turn);
  line.flags.toggle(
      {"-cnv --conversation -no-cnv --no-conversation", "As -i; or continue the raw text, with no template"},
      line.conversation);
  line.flags.optional_value({"-co --color [WHEN]", "Dim reasoning and notes on a terminal: on (default) or off"},
                            [&](const std::string& text) {
                              line.options.colors =
                                  text == FlagParser::kNoValue || parse_on_off_or_auto(text).value_or(true);
                            });
  declare_generation(line);
}

// Each -p, then each -f, then what is piped in. A chat keeps standard input for its turns.
inline void read_prompt(Arguments& line, bool wants_chat) {
  std::vector<std::string> texts;
  texts.reserve(line.prompts.size() + line.files.size() + 1);
  for (const std::string& prompt : line.prompts) texts.push_back(line.text_of(prompt, "-p"));
  for (const std::string& path : line.files) texts.push_back(read_text(path, line.options.encoding));
  if (!wants_chat && !input_is_terminal()) {
    const bool is_unread = !os::input_is_closed() && line.readers_of_standard_input() == 0;
    std::string piped = is_unread ? read_text("-", line.options.encoding) : "";
    if (texts.empty() && piped.empty()) line.wrong("standard input is empty: give -p TEXT or -f FILE, or -i to chat");
    texts.push_back(std::move(piped));
  }
  if (!texts.empty()) line.options.prompt = join_texts(std::move(texts));
  if (line.prompts.empty() && !line.files.empty() && line.options.prompt == "")
    fail("-f {} gives no text, so there is no prompt; check the file", line.files[0]);
}

// A comma separates two files, unless a file has that very name.
inline void split_image_lists(Arguments& line) {
  std::vector<std::string> paths;
  for (const std::string& list : line.options.images) {
    std::error_code absent;
    const bool is_one = list.empty() || std::filesystem::exists(list, absent);
    for (const std::string& path : is_one ? std::vector{list} : CLI::detail::split(list, ',')) paths.push_back(path);
  }
  if (std::ranges::count(paths, "") > 0) line.wrong("--image has an empty name");
  line.options.images = std::move(paths);
}

inline void finish_chat(Arguments& line) {
  finish_generation(line);
  split_image_lists(line);
  const bool wants_chat =
      (line.interactive || (line.conversation && line.flags.given("--conversation"))) && !line.single_turn;
  line.options.raw_completion = !line.conversation;
  if (line.options.raw_completion && wants_chat) line.wrong("-no-cnv completes one text, and cannot be used with -i");
  if (line.options.raw_completion && (line.options.system_prompt || line.system_file))
    line.wrong("-no-cnv has no system prompt");
  read_system_prompt(line, line.options.encoding);
  read_prompt(line, wants_chat);
  const bool answers_once = line.options.prompt ? !wants_chat : line.options.raw_completion || line.single_turn;
  if (answers_once && !line.options.prompt) line.wrong("no prompt: give -p TEXT, -f FILE or a pipe");
  if (line.options.raw_completion && line.options.continues_chat) line.wrong("-no-cnv has no chat to continue");
  if (answers_once && !line.options.continues_chat) line.options.command = Command::Answer;
  line.options.is_single_turn = answers_once;
  if (environment({"OLLAMA_NOHISTORY"}) && !line.flags.given("--history")) line.options.saves_history = false;
}

inline void declare_run(Arguments& line) {
  declare_chat(line);
  line.escape = false;  // as in Ollama
}

inline void finish_run(Arguments& line) {
  ModelSource& model = line.options.model;
  if (line.operands.empty() && line.options.continues_chat) return finish_chat(line);
  if (line.operands.empty()) line.wrong("no model: give a name from `inference-x list`, or one to pull");
  if (line.flags.given("--model") || line.flags.given("--hf-repo")) line.wrong("give the model by its name alone");
  model.path = line.operands[0];
  model.repo.clear();  // from a variable
  model.may_be_pulled = true;
  if (line.operands.size() > 1)
    line.prompts.insert(line.prompts.begin(), fmt::to_string(fmt::join(std::span(line.operands).subspan(1), " ")));
  finish_chat(line);
}

inline void declare_batch(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  add_lora_flags(line.flags, line.options);
  line.flags.group("Batch");
  add_batch_flags(line.flags, line.options);
  line.declare_encoding("the input");
  line.flags.text({"--prompt-template-file FILE", "The prompt's template from a file"}, line.file);
  declare_system_prompt(line);
  line.declare_escapes();
  add_option(line.flags, line.options, "-np");
  add_option(line.flags, line.options, "--pooling");
  declare_generation(line);
}

inline void finish_batch(Arguments& line) {
  BatchFlags& batch = line.options.batch;
  finish_generation(line);
  read_system_prompt(line, std::nullopt);
  if (batch.prompt_template) batch.prompt_template = line.text_of(*batch.prompt_template, "--prompt-template");
  if (line.file && batch.prompt_template) line.wrong("give --prompt-template or --prompt-template-file, not both");
  if (line.file) batch.prompt_template = read_text(*line.file);
  if (std::ranges::count(line.options.images, "") > 0) line.wrong("--image has an empty name");
  if (batch.input.empty()) line.wrong("no input: give --batch FILE, which cannot be a pipe");
  if (line.options.output.empty() && !batch.limit) line.wrong("no output: give -o FILE, or --limit N for a trial");
  if (!batch.labels.empty() && !(line.options.grammar + line.options.json_schema).empty())
    line.wrong("--choices cannot be used with a schema or a grammar");
  batch.gives_shard = line.flags.given("--shard");
  if (!batch.gives_shard) batch.shard = launchers_shard();
  if (line.options.gives_max_tokens) batch.fallback_max_tokens = -1;
}

}  // namespace ix::commands
