// The chat's commands as they are typed: their names, their help, and what Tab makes of them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/cli/commands.h"
#include "runtime/cli/terminal/completion.h"

namespace ix {

struct SlashCommand {
  enum Id { System, Read, Image, Model, Set, Clear, Retry, Resume, Save, Load, Stats, Help, Exit };

  Id id;
  std::string_view name, argument, summary;
};

inline constexpr SlashCommand kSlashCommands[] = {
    {SlashCommand::System, "/system", "[TEXT]", "Show or set the system message; \"\" removes it"},
    {SlashCommand::Read, "/read", "FILE", "Send a text file with the next message"},
    {SlashCommand::Image, "/image", "FILE", "Send a picture with the next message"},
    {SlashCommand::Model, "/model", "[NAME]", "List the models, or go on with another"},
    {SlashCommand::Set, "/set", "[NAME VALUE]", "Show or change a setting, as in /set temp 0.2"},
    {SlashCommand::Clear, "/clear", "", "Start again, with the same system message"},
    {SlashCommand::Retry, "/retry", "", "Answer the last message again"},
    {SlashCommand::Resume, "/resume", "[NUMBER]", "List earlier chats, or go on with one"},
    {SlashCommand::Save, "/save", "FILE", "Write the chat to a file"},
    {SlashCommand::Load, "/load", "FILE", "Go on with a saved chat instead of this one"},
    {SlashCommand::Stats, "/stats", "", "Show tokens, speed and settings"},
    {SlashCommand::Help, "/help", "", "Show this list"},
    {SlashCommand::Exit, "/exit", "", "Leave, as Ctrl-D does"},
};

struct TypedCommand {
  SlashCommand::Id id;
  std::string argument;
};

inline const char* example_file(SlashCommand::Id command) {
  if (command == SlashCommand::Read) return "notes.txt";
  return command == SlashCommand::Image ? "photo.jpg" : "chat.json";
}

// Nothing for a message. A command is a slash and a word, so "/etc/hosts is missing" is a message.
inline std::optional<TypedCommand> parse_slash_command(std::string_view line) {
  const std::string_view name = line.substr(0, line.find_first_of(kBlanks));
  if (!name.starts_with('/') || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) != std::string_view::npos)
    return std::nullopt;
  std::string_view own_name = name;  // of those that Ollama's users type
  if (name == "/bye") own_name = "/exit";
  if (name == "/?") own_name = "/help";
  const auto command = std::ranges::find(kSlashCommands, own_name, &SlashCommand::name);
  if (command == std::end(kSlashCommands))
    fail("there is no command {}; see /help, or put a space first to send it as a message", name);
  std::string argument = trimmed(std::string(line.substr(name.size())));
  if (command->argument.empty() && !argument.empty()) fail("{0} takes nothing after it; type just {0}", name);
  if (command->argument == "FILE" && argument.empty())
    fail("{0} needs a file; type {0} {1}, say", name, example_file(command->id));
  return TypedCommand{command->id, std::move(argument)};
}

inline std::string chat_help() {
  std::string text;
  for (const SlashCommand& command : kSlashCommands)
    text += fmt::format("{:19}{}\n", fmt::format("{} {}", command.name, command.argument), command.summary);
  text += "\nPut \"\"\" around several lines, or end a line with \\";
  if (is_output_relayed) return text + ".";  // mpirun has the terminal, and so the keys
  return text +
         "; pasted lines stay together.\n"
         "Tab completes commands, models and paths.\n"
         "Up and Ctrl-R recall messages. Ctrl-C stops an answer or clears the line.";
}

// Fails, and says what to do instead, for those of Ollama's `/set NAME VALUE` that cannot be done here.
inline void refuse_ollama_setting(std::string_view name, std::string_view value) {
  if (is_among(name, "wordwrap nowordwrap")) fail("/set {} is not supported; --no-markdown turns wrapping off", name);
  if (name == "stop") fail("/set stop is not supported; Ctrl-C stops an answer");
  if (name == "num_gpu") fail("/set num_gpu is not supported; the model runs on the CPU");
  std::string_view flag;
  if (name == "num_ctx") flag = "with -c";
  if (name == "format") flag = "with -j '{}'";
  if (name == "noformat") flag = "without -j";
  if (name == "think" && is_among(value, "low medium high max")) flag = "with --reasoning-effort";
  if (!flag.empty()) fail("that cannot change during a chat; start again {}, and give --continue", flag);
}

inline std::vector<std::string> listed_model_names() {
  std::vector<std::string> names;
  if (has_home_folder())
    for (const ModelEntry& entry : list_entries({})) names.push_back(entry.name);
  return names;
}

// For Tab, which is itself in a message.
inline Completion complete_chat_line(const std::string& line) try {
  if (!line.starts_with('/')) return {"\t", ""};
  const size_t space = line.find(' ');
  std::vector<std::string> words;
  if (space == std::string::npos) {
    for (const SlashCommand& command : kSlashCommands)
      words.push_back(fmt::format("{}{}", command.name, command.argument.empty() ? "" : " "));
    return complete_word(line, words);
  }
  const std::string word = line.substr(space + 1);
  const auto command = std::ranges::find(kSlashCommands, line.substr(0, space), &SlashCommand::name);
  if (command == std::end(kSlashCommands)) return {};
  if (command->argument == "FILE" || command->id == SlashCommand::Model) words = paths_beside(word);
  if (command->id == SlashCommand::Model) {
    std::erase_if(words, [](const std::string& path) { return !path.ends_with('/') && !path.ends_with(".gguf"); });
    for (const std::string& name : listed_model_names()) words.push_back(name);
  }
  if (command->id == SlashCommand::Set)
    for (const std::string& name : settable_options()) words.push_back(name + " ");
  return complete_word(word, words);
} catch (const std::exception&) {
  return {};  // it is called from C
}

}  // namespace ix
