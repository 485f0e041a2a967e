// The interactive chat: reads each line, and does what its command says or sends it as a message.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/cli/chat/slash_commands.h"
#include "runtime/cli/chat/turns.h"
#include "runtime/cli/terminal/line_editor.h"

namespace ix {

class Chat {
 public:
  Chat(const Options& options, std::optional<PastChat> past)
      : attached_{read_checked_images(options.images)},
        model_(options, screen_),
        turns_(model_, screen_),
        encoding_(options.encoding) {
    FileGuard::stop_watching();  // /save may replace the file that /load read
    turns_.saves_history = options.saves_history;
    if (past) {
      const std::string system = options.system_prompt ? model_.default_system() : past->transcript.system;
      turns_.go_on_with(std::move(*past), system);
    } else {
      turns_.start({model_.default_system(), {}});
    }
  }

  // `editor` may have been opened already, to read the first message.
  void run(std::optional<LineEditor>& editor, const std::optional<std::string>& first_message) {
    const InterruptScope interrupts;
    const bool was_typed = editor.has_value();
    if (!was_typed) editor.emplace(complete_chat_line);
    screen_.note(session().describe_model());
    screen_.note(fmt::format("Type a message. /help lists the commands, Ctrl-C {}, Ctrl-D leaves.\n",
                             is_output_relayed ? "ends the job" : "stops an answer"));
    if (!messages().empty()) reporting_errors([&] { recall("from the last chat"); });
    if (first_message && was_typed) reporting_errors([&] { handle(decoded(*first_message)); });
    if (first_message && !was_typed) reporting_errors([&] { ask(*first_message); });
    while (!is_over_) {
      const std::optional<std::string> message = editor->read_message();
      if (!message) break;
      if (!without_trailing_blanks(*message).empty()) reporting_errors([&] { handle(decoded(*message)); });
    }
    // A person has seen the error, and a script has only the exit status.
    if (turns_.has_broken_schema() && !input_is_terminal()) fail("an answer broke its schema; see the error above");
    if (!attached_.files.empty()) screen_.note("[no message followed /read, so its text was not sent]");
  }

  // --continue with a prompt.
  void run_one_turn(const std::string& message) {
    const InterruptScope interrupts;
    ask(message);
    turns_.record();
    if (turns_.was_stopped()) throw Interrupted();
    if (turns_.has_broken_schema()) fail("the answer broke its schema; see the error above");
  }

 private:
  TerminalSession& session() { return model_.session(); }
  Conversation& conversation() { return model_.conversation(); }
  const std::vector<Message>& messages() { return conversation().transcript().messages; }

  // An error ends only the message or command that caused it.
  template <class Work>
  void reporting_errors(Work work) {
    try {
      work();
    } catch (const Error& error) {
      if (!model_.is_loaded()) throw;
      screen_.error(error.what());
    }
    turns_.record();
    if (!is_over_) screen_.note("");
  }

  // --encoding is for files and pipes.
  [[nodiscard]] std::string decoded(const std::string& message) const {
    return input_is_terminal() ? message : decode_text(message, "the message", encoding_);
  }

  void handle(const std::string& line) {
    const std::optional<TypedCommand> command = parse_slash_command(line);
    if (!command) return ask(line);
    const std::string& argument = command->argument;
    switch (command->id) {
      case SlashCommand::System:
        return system(argument);
      case SlashCommand::Read:
        return read(argument);
      case SlashCommand::Image:
        return image(argument);
      case SlashCommand::Model:
        return model(argument);
      case SlashCommand::Set:
        return set(argument);
      case SlashCommand::Clear:
        return clear();
      case SlashCommand::Retry:
        return turns_.retry();
      case SlashCommand::Resume:
        return resume(argument);
      case SlashCommand::Save:
        return save(argument);
      case SlashCommand::Load:
        return load(argument);
      case SlashCommand::Stats:
        return turns_.show_stats();
      case SlashCommand::Help:
        return screen_.note(chat_help());
      case SlashCommand::Exit:
        is_over_ = true;
    }
  }

  void ask(const std::string& question) { turns_.ask(question, std::exchange(attached_, {})); }

  void system(const std::string& text) {
    Transcript transcript = conversation().transcript();
    if (text.empty())
      return screen_.quote(transcript.system.empty() ? "There is no system message; /system TEXT sets one."
                                                     : transcript.system);
    transcript.system = text == "\"\"" ? "" : text;
    screen_.note(transcript.system.empty() ? "Removed the system message." : "Set the system message.");
    conversation().restart(std::move(transcript));
  }

  void read(const std::string& name) {
    const size_t lines = attached_.add_file(name, encoding_);
    screen_.note(fmt::format("Attached {} ({}) to the next message.", name, counted(lines, "line")));
  }

  void image(const std::string& name) {
    session().require_vision();
    const ImageSize size = attached_.pictures.emplace_back(read_checked_image(typed_path(name)))->size();
    screen_.note(fmt::format("Attached {} ({} x {}) to the next message.", name, size.width, size.height));
  }

  void model(const std::string& name) {
    if (name.empty()) {
      for (const std::string& each : listed_model_names()) screen_.note("  " + each);
      screen_.note("/model takes a name from `inference-x list`, a file or a repository. The model now is:");
    } else {
      turns_.change_model(typed_path(name).string());
    }
    screen_.note(session().describe_model());
  }

  // Ollama's `parameter`, `system`, `think`, `verbose` and `history` work too.
  void set(const std::string& argument) {
    const size_t blank = std::min(argument.find_first_of(kBlanks), argument.size());
    const std::string name = argument.substr(0, blank);
    const std::string value = trimmed(argument.substr(blank));
    refuse_ollama_setting(name, value);
    if (name == "parameter") return set(value);
    if (name == "system") return system(value);
    if (name == "think") return set("reasoning " + (value.empty() ? "on" : value));
    if (argument == "nothink") return set("reasoning off");
    if (argument == "history" || argument == "nohistory") {
      turns_.saves_history = argument == "history";
      return screen_.note(turns_.saves_history ? "Saving the chat." : "Saving no more of the chat.");
    }
    if (argument == "verbose" || argument == "quiet") {
      turns_.shows_speed = argument == "verbose";
      return screen_.note(turns_.shows_speed ? "Showing each answer's speed." : "Showing no speeds.");
    }
    if (name.empty()) {
      screen_.note(fmt::format("These can be set: {}", fmt::join(settable_options(), ", ")));
      return screen_.note(session().describe_settings());
    }
    if (value.empty()) fail("/set needs a name and a value; type /set temp 0.2, say");
    model_.set(name, value);
    screen_.note(fmt::format("Set {} to {}.", name, value));
  }

  void clear() {
    turns_.start({conversation().transcript().system, {}});
    screen_.note("Cleared the chat.");
    for (const std::string& note : attached_.notes_of_loss("of the new chat")) screen_.note(note);
    attached_ = {};
  }

  void save(const std::string& name) {
    FileGuard::check_output(typed_path(name));
    save_chat(conversation().transcript(), typed_path(name));
    screen_.note(fmt::format("Saved {} to {}.", counted(conversation().transcript().messages.size(), "message"), name));
  }

  void load(const std::string& name) {
    turns_.start(load_chat(typed_path(name)));
    recall("from " + name);
  }

  void resume(const std::string& number) {
    if (number.empty() || listed_chats_.empty()) listed_chats_ = past_chats();
    if (listed_chats_.empty()) fail("there is no earlier chat in {}", chats_folder().string());
    if (number.empty()) return list_past_chats();
    size_t chosen = 0;
    const char* end = number.data() + number.size();
    if (std::from_chars(number.data(), end, chosen).ptr != end || chosen < 1 || chosen > listed_chats_.size())
      fail("/resume takes a number from 1 to {}; alone, it lists the chats", listed_chats_.size());
    const PastChat past = PastChat::load(listed_chats_[chosen - 1]);
    turns_.go_on_with(past, past.transcript.system);
    recall("from chat " + number);
  }

  void list_past_chats() {
    constexpr size_t kMaxListed = 20;
    for (size_t i = 0; i < std::min(listed_chats_.size(), kMaxListed); ++i)
      screen_.quote(fmt::format("{:3}  {}", i + 1, describe_past_chat(listed_chats_[i])));
    screen_.note(fmt::format("{} in all. /resume NUMBER goes on with one.", counted(listed_chats_.size(), "chat")));
  }

  void recall(const std::string& from_where) {
    screen_.note(fmt::format("Loaded {} {}.", counted(messages().size(), "message"), from_where));
    for (const Message& message : std::span(messages()).last(std::min<size_t>(messages().size(), 2))) {
      const std::string pictures = message.images.empty() ? "" : "[" + counted(message.images.size(), "picture") + "] ";
      if (message.role == Message::Role::User) {
        screen_.quote("> " + pictures + message.content);
      } else {
        screen_.quote_answer(message.content);
      }
    }
  }

  Attachments attached_;
  Screen screen_;
  ChatModel model_;
  ChatTurns turns_;
  std::vector<std::filesystem::path> listed_chats_;  // as /resume last numbered them
  std::string encoding_;
  bool is_over_ = false;
};

inline void chat(Options options) {
  std::optional<PastChat> past;
  if (options.continues_chat) past = last_chat(options.model);
  std::optional<LineEditor> editor;
  if (options.lossy.fractal && options.lossy.fractal->follows_query && !options.prompt) {
    const InterruptScope interrupts;
    Screen().note("Type a message. The first one decides the model's precision.\n");
    editor.emplace(complete_chat_line);
    do {
      options.prompt = editor->read_message();
      if (!options.prompt) return;
    } while (without_trailing_blanks(*options.prompt).empty());
  }
  Chat chat(options, std::move(past));
  if (options.is_single_turn) return chat.run_one_turn(options.prompt.value_or(""));
  chat.run(editor, options.prompt);
}

}  // namespace ix
