// The flags of the chat, the server and batch runs, and what they mean together.
#pragma once

#include "runtime/cli/arguments.h"
#include "runtime/cli/batch_flags.h"
#include "runtime/cli/server_flags.h"

namespace ix::commands {

// Nothing for auto.
inline std::optional<bool> parse_on_off_or_auto(const std::string& text) {
  const std::optional<bool> is_on = parse_on_or_off(text);
  if (!is_on && CLI::detail::to_lower(text) != "auto" && text != "-1") throw UsageError("one of on, off, auto");
  return is_on;
}

inline void declare_template(Arguments& line) {
  line.flags.group("Chat template");
  line.flags.text({"--chat-template NAME", "A built-in template, or Jinja text", "LLAMA_ARG_CHAT_TEMPLATE"},
                  line.options.chat_template);
  line.flags.text({"--chat-template-file FILE", "A Jinja file", "LLAMA_ARG_CHAT_TEMPLATE_FILE"}, line.template_file);
  line.flags.text({"--chat-template-kwargs JSON", "More variables for the template",
                   "LLAMA_ARG_CHAT_TEMPLATE_KWARGS LLAMA_CHAT_TEMPLATE_KWARGS"},
                  line.options.chat_template_kwargs);
  line.flags.value({"-rea --reasoning WHEN", "Thinking: on, off or auto (default)", "LLAMA_ARG_REASONING"},
                   [&](const std::string& text) { line.options.reasoning = parse_on_off_or_auto(text); });
  line.flags.value({"--reasoning-effort LEVEL", "For templates that take one: none, low, medium, high...",
                    "LLAMA_ARG_REASONING_EFFORT"},
                   [&](const std::string& text) {
                     const std::vector<std::string_view> levels = {"default", "none", "minimal", "low",
                                                                   "medium",  "high", "xhigh",   "max"};
                     const std::string_view level = levels[parse_choice(text, levels)];
                     if (level == "none") line.options.reasoning = false;
                     if (level != "none" && level != "default") line.options.reasoning_effort = level;
                   });
  line.flags.toggle(
      {"--reasoning-preserve --no-reasoning-preserve",
       "Show the model its earlier thinking (default: as the template does)", "LLAMA_ARG_REASONING_PRESERVE"},
      line.preserve_reasoning);
  line.flags.value(
      {"--reasoning-budget N", "Most tokens of thinking (default: -1, no limit)", "LLAMA_ARG_THINK_BUDGET"},
      [&](const std::string& text) {
        line.options.reasoning_budget = parse_number(text, -1, INT32_MAX);
        if (line.options.reasoning_budget == 0) line.options.reasoning = false;
      });
  const bool serves = line.options.command == Command::Serve;
  line.flags.value(
      {"--reasoning-format FORMAT", serves ? "auto, or none to leave thinking in the text" : "", "LLAMA_ARG_THINK"},
      [&line, serves](const std::string& text) {
        std::vector<std::string_view> formats = {"auto", "deepseek", "none"};
        if (!serves) formats.pop_back();
        line.options.keep_thinking = parse_choice(text, formats) == 2;
      });
}

inline void read_instead(const std::string& file, std::string_view what, std::string& text) {
  if (!file.empty() && (text = read_text(file)).empty()) fail("the {} {} is empty; check the path", what, file);
}

inline void finish_generation(Arguments& line) {
  line.require_model();
  line.options.gives_context = line.flags.given("--ctx-size") || line.options.load.context > 0;
  line.options.gives_max_tokens = line.flags.given("--predict") || line.options.max_tokens >= 0;
  if (line.flags.is_set("--reasoning-preserve") || line.flags.given("--no-reasoning-preserve"))
    line.options.preserves_reasoning = line.preserve_reasoning;
  // As from a script's variable that was never set. The answer would be free, or in another format.
  for (const auto& [name, value] : {std::pair{"--json-schema", line.options.json_schema},
                                    {"--json-schema-file", line.schema_file},
                                    {"--grammar-file", line.grammar_file},
                                    {"--chat-template-file", line.template_file}})
    if (line.flags.given(name) && value.empty()) line.wrong(fmt::format("{} is empty", name));
  line.keep_one("--model-draft", line.options.draft.path, "--hf-repo-draft", line.options.draft.repo);
  line.options.draft.token = line.options.model.token, line.options.draft.offline = line.options.model.offline;
  line.keep_one("--chat-template", line.options.chat_template, "--chat-template-file", line.template_file);
  read_instead(line.template_file, "chat template", line.options.chat_template);
  const std::string constraints[] = {line.options.grammar, line.grammar_file, line.options.json_schema,
                                     line.schema_file};
  if (std::ranges::count(constraints, "") < 3) line.wrong("give one of -j, -jf, --grammar and --grammar-file");
  read_instead(line.grammar_file, "grammar", line.options.grammar);
  read_instead(line.schema_file, "schema", line.options.json_schema);
}

inline void declare_generation(Arguments& line) {
  line.flags.group("Answers");
  line.flags.value(
      {"-n --predict --n-predict N",
       fmt::format("Most tokens in an answer; -1: no limit (default: {})",
                   line.options.command == Command::Batch ? line.options.batch.usual_max_tokens : -1),
       "LLAMA_ARG_N_PREDICT"},
      [&](const auto& text) { line.options.max_tokens = std::max(parse_number(text, -2, INT32_MAX), -1); });
  line.flags.text({"-j --json-schema JSON", "Answer in JSON that fits this schema"}, line.options.json_schema);
  line.flags.text({"-jf --json-schema-file FILE", "The same from a file"}, line.schema_file);
  line.flags.text({"--grammar GBNF", "Answer within this grammar"}, line.options.grammar);
  line.flags.text({"--grammar-file FILE", "The same from a file"}, line.grammar_file);
  declare_template(line);
  add_sampling_flags(line.flags, line.options.sampling);
  add_load_flags(line.flags, line.options.load, "Context in tokens (default: 0, the model's own)");
  add_speculation_flags(line.flags, line.options);
  add_lossy_flags(line.flags, line.options.lossy, line.options.command == Command::Chat);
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
  line.flags.group("Prompt");
  line.flags.texts({"-p --prompt TEXT", "Answer this and exit; files and piped text are appended"}, line.prompts);
  line.flags.texts({"-f --file FILE", "The same from a file, or from several; - is standard input"}, line.files);
  line.declare_escapes();
  line.declare_encoding("-f, -sysf and piped text");
  declare_system_prompt(line);
  line.flags.toggle({"-i --interactive", "Chat, with -p or -f as the first turn"}, line.interactive);
  line.flags.toggle({"-st --single-turn", "One answer, even with -i"}, line.single_turn);
  line.flags.toggle(
      {"-cnv --conversation -no-cnv --no-conversation", "As -i; or continue the raw text, with no template"},
      line.conversation);
  line.flags.optional_value({"-co --color [WHEN]", "Dim thinking and notes on a terminal: on (default) or off"},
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
    const bool is_unread = !input_is_closed() && line.readers_of_standard_input() == 0;
    std::string piped = is_unread ? read_text("-", line.options.encoding) : "";
    if (texts.empty() && piped.empty()) line.wrong("standard input is empty: give -p TEXT or -f FILE, or -i to chat");
    texts.push_back(std::move(piped));
  }
  if (!texts.empty()) line.options.prompt = join_texts(std::move(texts));
  if (line.prompts.empty() && !line.files.empty() && line.options.prompt == "")
    fail("-f {} gives no text, so there is no prompt; check the file", line.files[0]);
}

inline void finish_chat(Arguments& line) {
  finish_generation(line);
  const bool wants_chat =
      (line.interactive || (line.conversation && line.flags.given("--conversation"))) && !line.single_turn;
  line.options.raw_completion = !line.conversation;
  if (line.options.raw_completion && wants_chat) line.wrong("-no-cnv completes one text, and cannot be used with -i");
  if (line.options.raw_completion && (line.options.system_prompt || line.system_file))
    line.wrong("-no-cnv has no system prompt");
  read_system_prompt(line, line.options.encoding);
  read_prompt(line, wants_chat);
  if (line.options.prompt ? !wants_chat : line.options.raw_completion || line.single_turn)
    line.options.command = Command::Answer;
  if (line.options.command == Command::Answer && !line.options.prompt)
    line.wrong("no prompt: give -p TEXT, -f FILE or a pipe");
}

inline void declare_serve(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  line.flags.group("Server");
  line.flags.ignore({"--serve"});
  add_server_flags(line.flags, line.options.serve);
  line.flags.texts({"--api-key-file FILE", "More keys, one on each line", "LLAMA_ARG_API_KEY_FILE"}, line.key_files);
  line.flags.text({"--embedding-model M", "A second model, for /v1/embeddings: a path, a name or a repository"},
                  line.options.embedder.path);
  add_pooling_flag(line.flags, line.options.load);
  declare_generation(line);
}

inline void finish_serve(Arguments& line) {
  ModelSource &model = line.options.model, &embedder = line.options.embedder;
  embedder.trusted = model.trusted, embedder.token = model.token, embedder.offline = model.offline,
  embedder.may_be_repo = true;
  if (model.path.empty() && model.repo.empty()) model = std::exchange(embedder, {});
  finish_generation(line);
  if (line.options.serve.host.empty()) line.wrong("--host is empty");
  for (const std::string& path : line.key_files) {
    std::vector<std::string>& keys = line.options.serve.keys;
    const size_t before = keys.size();
    std::string text = read_text(path);
    std::ranges::replace(text, '\r', '\n');
    for (std::string key : CLI::detail::split(text, '\n'))
      if (!CLI::detail::trim(key).empty() && !key.starts_with('#')) keys.push_back(key);
    if (keys.size() == before) fail("{} holds no key; put one on each line", path);
  }
}

inline void declare_batch(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  line.flags.group("Batch");
  add_batch_flags(line.flags, line.options);
  line.declare_encoding("the input");
  line.flags.text({"--prompt-template-file FILE", "The prompt's template from a file"}, line.file);
  declare_system_prompt(line);
  line.declare_escapes();
  add_parallel_flag(line.flags, line.options.serve);
  add_pooling_flag(line.flags, line.options.load);
  declare_generation(line);
}

inline void finish_batch(Arguments& line) {
  BatchFlags& batch = line.options.batch;
  finish_generation(line);
  read_system_prompt(line, std::nullopt);
  if (batch.prompt_template) batch.prompt_template = line.text_of(*batch.prompt_template, "--prompt-template");
  if (line.file && batch.prompt_template) line.wrong("give --prompt-template or --prompt-template-file, not both");
  if (line.file) batch.prompt_template = read_text(*line.file);
  if (batch.input.empty()) line.wrong("no input: give --batch FILE, which cannot be a pipe");
  if (line.options.output.empty() && !batch.limit) line.wrong("no output: give -o FILE, or --limit N for a trial");
  if (!batch.labels.empty() && !(line.options.grammar + line.options.json_schema).empty())
    line.wrong("--choices cannot be used with a schema or a grammar");
  if (!line.flags.given("--shard")) batch.shard = launchers_shard();
  if (line.options.gives_max_tokens) batch.usual_max_tokens = -1;
}

}  // namespace ix::commands
