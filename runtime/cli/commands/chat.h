// The interactive chat: messages, and the commands that start with a slash.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/cli/saved_chat.h"
#include "runtime/cli/terminal/line_editor.h"
#include "runtime/cli/terminal_session.h"

namespace ix {

class Chat {
 public:
  explicit Chat(const Options& options)
      : attached_(read_checked_images(options.images)),
        session_(options, screen_),
        conversation_(session_.start_conversation()),
        encoding_(options.encoding) {
    FileGuard::stop_watching();  // /save may replace the file that /load read
    conversation_.restart({options.system_prompt.value_or(""), {}});
  }

  // `editor` may have been opened already, to read the first message.
  void run(std::optional<LineEditor>& editor, const std::optional<std::string>& first_message) {
    const InterruptScope interrupts;
    const bool was_typed = editor.has_value();
    if (!was_typed) editor.emplace();
    screen_.note(session_.describe_model());
    screen_.note("Type a message. /help lists the commands, Ctrl-C stops an answer, Ctrl-D leaves.\n");
    if (first_message && was_typed) reporting_errors([&] { handle(decoded(*first_message)); });
    if (first_message && !was_typed) reporting_errors([&] { ask(*first_message); });
    while (!is_over_) {
      const std::optional<std::string> message = editor->read_message();
      if (!message) break;
      if (!without_trailing_blanks(*message).empty()) reporting_errors([&] { handle(decoded(*message)); });
    }
    // A person has seen the error, and a script has only the exit status.
    if (has_broken_schema_ && !input_is_terminal()) fail("an answer broke its schema; see the error above");
  }

 private:
  struct SlashCommand {
    std::string_view name, argument, summary;
    void (Chat::*run)(const std::string&);
  };

  static std::span<const SlashCommand> commands() {
    static constexpr SlashCommand kCommands[] = {
        {"/system", "[TEXT]", "Show or set the system message; \"\" removes it", &Chat::system},
        {"/image", "FILE", "Send a picture with the next message", &Chat::image},
        {"/clear", "", "Start again, with the same system message", &Chat::clear},
        {"/retry", "", "Answer the last message again", &Chat::retry},
        {"/save", "FILE", "Write the chat to a file", &Chat::save},
        {"/load", "FILE", "Go on with a saved chat instead of this one", &Chat::load},
        {"/stats", "", "Show tokens, speed and settings", &Chat::stats},
        {"/help", "", "Show this list", &Chat::help},
        {"/exit", "", "Leave, as Ctrl-D does", &Chat::exit},
    };
    return kCommands;
  }

  // An error ends only the message or command that caused it.
  template <class Work>
  void reporting_errors(Work work) {
    try {
      work();
    } catch (const Error& error) {
      screen_.error(error.what());
    }
    if (!is_over_) screen_.note("");
  }

  // --encoding is for files and pipes.
  [[nodiscard]] std::string decoded(const std::string& message) const {
    return input_is_terminal() ? message : decode_text(message, "the message", encoding_);
  }

  // A command is a slash and a word, so "/etc/hosts is missing" is a message.
  void handle(std::string_view message) {
    const std::string_view name = message.substr(0, message.find_first_of(kBlanks));
    if (!name.starts_with('/') || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) != std::string_view::npos)
      return ask(std::string(message));
    std::string_view own_name = name;  // of those that Ollama's users type
    if (name == "/bye") own_name = "/exit";
    if (name == "/?") own_name = "/help";
    const auto command = std::ranges::find(commands(), own_name, &SlashCommand::name);
    if (command == commands().end())
      fail("there is no command {}; see /help, or put a space first to send it as a message", name);
    std::string argument(without_trailing_blanks(message.substr(name.size())));
    argument.erase(0, argument.find_first_not_of(kBlanks));
    if (command->argument.empty() && !argument.empty()) fail("{0} takes nothing after it; type just {0}", name);
    if (command->argument == "FILE" && argument.empty())
      fail("{0} needs a file; type {0} {1}, say", name, name == "/image" ? "photo.jpg" : "chat.json");
    (this->*command->run)(argument);
  }

  // The pictures share their message's fate. If they stayed, one that does not fit would fail every later message.
  void ask(std::string question) {
    const size_t pictures = attached_.size();
    const size_t messages = conversation_.transcript().messages.size();
    const auto note_if_unsent = [&] {
      if (pictures > 0 && conversation_.transcript().messages.size() == messages)
        screen_.note(
            fmt::format("[{} left out with the message; /image attaches again]", counted(pictures, "picture")));
    };
    try {
      answer(conversation_.ask(std::move(question), std::exchange(attached_, {})));
    } catch (const Error&) {
      note_if_unsent();
      throw;
    }
    note_if_unsent();
  }

  void answer(Turn turn) {
    if (turn.dropped_turns > 0)
      screen_.note(fmt::format("[the context is full: dropped the oldest {}; /save keeps the whole chat]",
                               counted(turn.dropped_turns, "turn")));
    const ShownAnswer shown = session_.answer(turn.prompt);
    const Choice& choice = shown.choice;
    if (shown.was_interrupted) {
      if (choice.tokens.empty()) return screen_.note("[stopped before the answer; the chat is as it was]");
      screen_.note("[stopped]");
    } else if (shown.is_cut_short() && !choice.filled_context) {
      screen_.note("[the answer reached the limit that -n sets]");
    }
    if (!shown.schema_violation.empty()) {
      screen_.error(shown.schema_violation);
      has_broken_schema_ = true;
    }
    last_usage_ = choice.usage;
    conversation_.accept(std::move(turn),
                         {choice.joined(OutputDelta::Kind::Reasoning), choice.joined(OutputDelta::Kind::Content)},
                         choice.tokens);
  }

  void system(const std::string& text) {
    Transcript transcript = conversation_.transcript();
    if (text.empty())
      return screen_.quote(transcript.system.empty() ? "There is no system message; /system TEXT sets one."
                                                     : transcript.system);
    transcript.system = text == "\"\"" ? "" : text;
    screen_.note(transcript.system.empty() ? "Removed the system message." : "Set the system message.");
    conversation_.restart(std::move(transcript));
  }

  void image(const std::string& name) {
    session_.require_vision();
    const ImageSize size = attached_.emplace_back(read_checked_image(to_path(name)))->size();
    screen_.note(fmt::format("Attached {} ({} x {}) to the next message.", name, size.width, size.height));
  }

  void clear(const std::string&) {
    attached_.clear();
    conversation_.restart({conversation_.transcript().system, {}});
    last_usage_.reset();
    screen_.note("Cleared the chat.");
  }

  void retry(const std::string&) {
    Turn turn = conversation_.ask_again();
    if (session_.is_greedy()) screen_.note("[with --temp 0 or --top-k 1 the answer is always the same]");
    session_.change_seed();
    answer(std::move(turn));
  }

  void save(const std::string& name) {
    FileGuard::check_output(to_path(name));
    save_chat(conversation_.transcript(), to_path(name));
    screen_.note(fmt::format("Saved {} to {}.", counted(conversation_.transcript().messages.size(), "message"), name));
  }

  void load(const std::string& name) {
    Transcript loaded = load_chat(to_path(name));
    if (loaded.has_images()) session_.require_vision();
    for (const Message& message : loaded.messages)
      for (const SharedImage& image : message.images) std::ignore = image->decode();  // or every turn would fail
    conversation_.restart(std::move(loaded));
    last_usage_.reset();
    const std::vector<Message>& messages = conversation_.transcript().messages;
    screen_.note(fmt::format("Loaded {} from {}.", counted(messages.size(), "message"), name));
    for (const Message& message : std::span(messages).last(std::min<size_t>(messages.size(), 2))) {
      const std::string pictures = message.images.empty() ? "" : "[" + counted(message.images.size(), "picture") + "] ";
      screen_.quote((message.role == Message::Role::User ? "> " : "") + pictures + message.content);
    }
  }

  void stats(const std::string&) {
    if (const std::optional<Usage>& usage = last_usage_) {
      screen_.note(session_.describe_work(*usage));
      screen_.note(
          fmt::format("context: {} of {} tokens", usage->prompt_tokens + usage->generated_tokens, session_.context()));
    }
    screen_.note(session_.describe_settings());
  }

  void help(const std::string&) {
    for (const SlashCommand& command : commands())
      screen_.note(fmt::format("{:16}{}", fmt::format("{} {}", command.name, command.argument), command.summary));
    screen_.note(
        "\nEnd a line with \\ to go on in the next; pasted lines stay together.\n"
        "Up and Ctrl-R recall messages. Ctrl-C stops an answer or clears the line.");
  }

  void exit(const std::string&) { is_over_ = true; }

  static std::string counted(size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  }

  // As people type it or drop it on a terminal: maybe quoted or with escaped spaces, maybe under ~.
  static std::filesystem::path to_path(std::string name) {
    if (name.size() > 2 && (name[0] == '"' || name[0] == '\'') && name.back() == name[0])
      name = name.substr(1, name.size() - 2);
    if (below_home(name) && has_home_folder()) name = expanded_path(name).string();
    std::error_code absent;
    const std::string unescaped = replaced(name, "\\ ", " ");
    return !std::filesystem::exists(name, absent) && std::filesystem::exists(unescaped, absent) ? unescaped : name;
  }

  std::vector<SharedImage> attached_;  // for the next message
  Screen screen_;
  TerminalSession session_;
  Conversation conversation_;
  std::string encoding_;
  std::optional<Usage> last_usage_;
  bool is_over_ = false, has_broken_schema_ = false;
};

inline void chat(Options options) {
  std::optional<LineEditor> editor;
  if (options.lossy.fractal && options.lossy.fractal->follows_query && !options.prompt) {
    const InterruptScope interrupts;
    Screen().note("Type a message. The first one decides the model's precision.\n");
    editor.emplace();
    do {
      options.prompt = editor->read_message();
      if (!options.prompt) return;
    } while (without_trailing_blanks(*options.prompt).empty());
  }
  Chat(prepare_model(options)).run(editor, options.prompt);
}

}  // namespace ix
