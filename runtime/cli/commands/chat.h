// The interactive chat: messages, and the commands that start with a slash.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/cli/chat_history.h"
#include "runtime/cli/chat_model.h"
#include "runtime/cli/terminal/completion.h"
#include "runtime/cli/terminal/line_editor.h"

namespace ix {

class Chat {
 public:
  Chat(const Options& options, std::optional<PastChat> past)
      : attached_(read_checked_images(options.images)),
        model_(options, screen_),
        encoding_(options.encoding),
        saves_history_(options.saves_history) {
    FileGuard::stop_watching();  // /save may replace the file that /load read
    Transcript transcript = past ? past->transcript : Transcript();
    if (!past || options.system_prompt) transcript.system = model_.default_system();
    use(std::move(transcript));
    if (past) recorder_.go_on_with(std::move(*past));
  }

  // `editor` may have been opened already, to read the first message.
  void run(std::optional<LineEditor>& editor, const std::optional<std::string>& first_message) {
    const InterruptScope interrupts;
    const bool was_typed = editor.has_value();
    if (!was_typed) editor.emplace(complete);
    screen_.note(session().describe_model());
    screen_.note("Type a message. /help lists the commands, Ctrl-C stops an answer, Ctrl-D leaves.\n");
    if (!messages().empty()) reporting_errors([&] { recall("from the last chat"); });
    if (first_message && was_typed) reporting_errors([&] { handle(decoded(*first_message)); });
    if (first_message && !was_typed) reporting_errors([&] { ask(*first_message); });
    while (!is_over_) {
      const std::optional<std::string> message = editor->read_message();
      if (!message) break;
      if (!without_trailing_blanks(*message).empty()) reporting_errors([&] { handle(decoded(*message)); });
    }
    // A person has seen the error, and a script has only the exit status.
    if (has_broken_schema_ && !input_is_terminal()) fail("an answer broke its schema; see the error above");
    if (!files_.empty()) screen_.note("[no message followed /read, so its text was not sent]");
  }

  // --continue with a prompt.
  void run_one_turn(const std::string& message) {
    const InterruptScope interrupts;
    ask(message);
    record(conversation().transcript());
    if (was_stopped_) throw Interrupted();
    if (has_broken_schema_) fail("the answer broke its schema; see the error above");
  }

  // For Tab, which is itself in a message.
  static Completion complete(const std::string& line) try {
    if (!line.starts_with('/')) return {"\t", ""};
    const size_t space = line.find(' ');
    std::vector<std::string> words;
    if (space == std::string::npos) {
      for (const SlashCommand& command : commands())
        words.push_back(fmt::format("{}{}", command.name, command.argument.empty() ? "" : " "));
      return complete_word(line, words);
    }
    const std::string word = line.substr(space + 1);
    const auto command = std::ranges::find(commands(), line.substr(0, space), &SlashCommand::name);
    if (command == commands().end()) return {};
    if (command->argument == "FILE" || command->name == "/model") words = paths_beside(word);
    if (command->name == "/model") {
      std::erase_if(words, [](const std::string& path) { return !path.ends_with('/') && !path.ends_with(".gguf"); });
      for (const std::string& name : model_names()) words.push_back(name);
    }
    if (command->name == "/set")
      for (const std::string& name : settable_options()) words.push_back(name + " ");
    return complete_word(word, words);
  } catch (const std::exception&) {
    return {};  // it is called from C
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct SlashCommand {
    std::string_view name, argument, summary;
    void (Chat::*run)(const std::string&);
  };

  static std::span<const SlashCommand> commands() {
    static constexpr SlashCommand kCommands[] = {
        {"/system", "[TEXT]", "Show or set the system message; \"\" removes it", &Chat::system},
        {"/read", "FILE", "Send a text file with the next message", &Chat::read},
        {"/image", "FILE", "Send a picture with the next message", &Chat::image},
        {"/model", "[NAME]", "List the models, or go on with another", &Chat::model},
        {"/set", "[NAME VALUE]", "Show or change a setting, as in /set temp 0.2", &Chat::set},
        {"/clear", "", "Start again, with the same system message", &Chat::clear},
        {"/retry", "", "Answer the last message again", &Chat::retry},
        {"/resume", "[NUMBER]", "List earlier chats, or go on with one", &Chat::resume},
        {"/save", "FILE", "Write the chat to a file", &Chat::save},
        {"/load", "FILE", "Go on with a saved chat instead of this one", &Chat::load},
        {"/stats", "", "Show tokens, speed and settings", &Chat::stats},
        {"/help", "", "Show this list", &Chat::help},
        {"/exit", "", "Leave, as Ctrl-D does", &Chat::exit},
    };
    return kCommands;
  }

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
    record(conversation().transcript());
    if (!is_over_) screen_.note("");
  }

  // A failure is reported once, and each later turn tries again.
  void record(const Transcript& transcript) try {
    if (saves_history_ && recorder_.save(transcript, model_.source()))
      screen_.note(fmt::format("[chats are saved in {}; --continue goes on with the last, and --no-history saves none]",
                               chats_folder().string()));
    has_failed_to_record_ = false;
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_failed_to_record_, true))
      screen_.note(fmt::format("warning: this chat is not being saved: {}", error.what()));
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
      fail("{0} needs a file; type {0} {1}, say", name, example_file(name));
    (this->*command->run)(argument);
  }

  static const char* example_file(std::string_view command) {
    if (command == "/read") return "notes.txt";
    return command == "/image" ? "photo.jpg" : "chat.json";
  }

  // What is attached shares its message's fate. If it stayed, what does not fit would fail every later message.
  void ask(std::string question) {
    const size_t pictures = attached_.size();
    const size_t files = files_.size();
    const size_t count = messages().size();
    const auto note_if_unsent = [&] {
      if (messages().size() > count) return;
      if (pictures > 0)
        screen_.note(
            fmt::format("[{} left out with the message; /image attaches again]", counted(pictures, "picture")));
      if (files > 0)
        screen_.note(fmt::format("[{} left out with the message; /read attaches again]", counted(files, "file")));
    };
    files_.push_back(std::move(question));
    try {
      answer(conversation().ask(join_texts(std::exchange(files_, {})), std::exchange(attached_, {})));
    } catch (const Error&) {
      note_if_unsent();
      throw;
    }
    note_if_unsent();
  }

  // Saves the question at once and the answer as it grows, so that a killed process loses a few words at most.
  TerminalSession::Watch recording_of(Transcript transcript) {
    const bool replaces_answer = transcript.messages.size() < messages().size();
    transcript.messages.push_back({Message::Role::Assistant, ""});
    if (!replaces_answer) record(transcript);
    return [this, transcript, due = Clock::now() + kRecordPeriod](const Choice& choice) mutable {
      const Clock::time_point now = Clock::now();
      if (now < due || choice.tokens.empty()) return;
      transcript.messages.back().content = choice.joined(OutputDelta::Kind::Content);
      transcript.messages.back().reasoning = choice.joined(OutputDelta::Kind::Reasoning);
      record(transcript);
      due = now + kRecordPeriod + 20 * (Clock::now() - now);  // a chat with many pictures is slow to write
    };
  }

  void answer(Turn turn) {
    if (turn.dropped_turns > 0)
      screen_.note(fmt::format("[the context is full: dropped the oldest {}; /save keeps the whole chat]",
                               counted(turn.dropped_turns, "turn")));
    const ShownAnswer shown = session().answer(turn.prompt, recording_of(turn.transcript));
    was_stopped_ = shown.was_interrupted;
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
    conversation().accept(std::move(turn),
                          {choice.joined(OutputDelta::Kind::Reasoning), choice.joined(OutputDelta::Kind::Content)},
                          choice.tokens);
  }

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
    const std::filesystem::path path = to_path(name);
    if (MappedFile(path).bytes().size() > kMaxSavedChatBytes)
      fail("{} is over {} MiB; give a part of it", name, kMaxSavedChatBytes >> 20);
    const std::string text = read_text(std::filesystem::absolute(path).string(), encoding_);
    if (without_trailing_blanks(text).empty()) fail("{} is empty; check the path", name);
    size_t longest_run = 2;  // of backticks, which must not close the fence
    for (size_t at = text.find('`'); at != std::string::npos;) {
      const size_t end = std::min(text.find_first_not_of('`', at), text.size());
      longest_run = std::max(longest_run, end - at);
      at = text.find('`', end);
    }
    files_.push_back(fmt::format("File: {0}\n{1}\n{2}\n{1}", replace_invalid_bytes(path.filename().string()),
                                 std::string(longest_run + 1, '`'), text));
    screen_.note(fmt::format("Attached {} ({}) to the next message.", name,
                             counted(1 + std::ranges::count(text, '\n'), "line")));
  }

  static std::vector<std::string> model_names() {
    std::vector<std::string> names;
    if (has_home_folder())
      for (const ModelEntry& entry : list_entries({})) names.push_back(entry.name);
    return names;
  }

  void model(const std::string& name) {
    if (name.empty()) {
      for (const std::string& each : model_names()) screen_.note("  " + each);
      screen_.note("/model takes a name from `inference-x list`, a file or a repository. The model now is:");
    } else {
      model_.replace(to_path(name).string());
      last_usage_.reset();
    }
    screen_.note(session().describe_model());
  }

  // Ollama's `parameter`, `system`, `think` and `history` work too.
  void set(const std::string& argument) {
    const size_t blank = std::min(argument.find_first_of(kBlanks), argument.size());
    const std::string name = argument.substr(0, blank);
    const std::string value = trimmed(argument.substr(blank));
    if (name == "parameter") return set(value);
    if (name == "system") return system(value);
    if (name == "think") return set("reasoning " + (value.empty() ? "on" : value));
    if (argument == "nothink") return set("reasoning off");
    if (argument == "history" || argument == "nohistory") {
      saves_history_ = argument == "history";
      return screen_.note(saves_history_ ? "Saving the chat." : "Saving no more of the chat.");
    }
    if (name.empty()) {
      screen_.note(fmt::format("These can be set: {}", fmt::join(settable_options(), ", ")));
      return screen_.note(session().describe_settings());
    }
    if (value.empty()) fail("/set needs a name and a value; type /set temp 0.2, say");
    model_.set(name, value);
    screen_.note(fmt::format("Set {} to {}.", name, value));
  }

  void image(const std::string& name) {
    session().require_vision();
    const ImageSize size = attached_.emplace_back(read_checked_image(to_path(name)))->size();
    screen_.note(fmt::format("Attached {} ({} x {}) to the next message.", name, size.width, size.height));
  }

  void clear(const std::string&) {
    attached_.clear();
    files_.clear();
    recorder_.start_new();
    conversation().restart({conversation().transcript().system, {}});
    last_usage_.reset();
    screen_.note("Cleared the chat.");
  }

  void retry(const std::string&) {
    Turn turn = conversation().ask_again();
    if (session().is_greedy()) screen_.note("[with --temp 0 or --top-k 1 the answer is always the same]");
    session().change_seed();
    answer(std::move(turn));
  }

  void save(const std::string& name) {
    FileGuard::check_output(to_path(name));
    save_chat(conversation().transcript(), to_path(name));
    screen_.note(fmt::format("Saved {} to {}.", counted(conversation().transcript().messages.size(), "message"), name));
  }

  void load(const std::string& name) {
    use(load_chat(to_path(name)));
    recorder_.start_new();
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
    PastChat past = PastChat::load(listed_chats_[chosen - 1]);
    use(past.transcript);
    recorder_.go_on_with(std::move(past));
    recall("from chat " + number);
  }

  void list_past_chats() {
    constexpr size_t kMaxListed = 20, kTitleBytes = 48;
    for (size_t i = 0; i < std::min(listed_chats_.size(), kMaxListed); ++i) {
      std::string about;
      try {
        const std::vector<Message> past = load_chat(listed_chats_[i]).messages;
        const std::string title = past.empty() ? "" : Utf8Stream().push(past[0].content.substr(0, kTitleBytes));
        const std::time_t written = os::status(listed_chats_[i]).value_or(os::FileStatus()).modified.tv_sec;
        about = fmt::format("{:%F %R}  {} ({})", *std::localtime(&written), without_controls(title, ""),
                            counted(past.size(), "message"));
      } catch (const Error& error) {
        about = error.what();
      }
      screen_.quote(fmt::format("{:3}  {}", i + 1, about));
    }
    screen_.note(fmt::format("{} in all. /resume NUMBER goes on with one.", counted(listed_chats_.size(), "chat")));
  }

  // In place of the chat so far.
  void use(Transcript transcript) {
    if (transcript.has_images()) session().require_vision();
    for (const Message& message : transcript.messages)
      for (const SharedImage& image : message.images) std::ignore = image->decode();  // or every turn would fail
    conversation().restart(std::move(transcript));
    last_usage_.reset();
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

  void stats(const std::string&) {
    if (const std::optional<Usage>& usage = last_usage_) {
      screen_.note(session().describe_work(*usage));
      screen_.note(
          fmt::format("context: {} of {} tokens", usage->prompt_tokens + usage->generated_tokens, session().context()));
    }
    screen_.note(session().describe_settings());
  }

  void help(const std::string&) {
    for (const SlashCommand& command : commands())
      screen_.note(fmt::format("{:19}{}", fmt::format("{} {}", command.name, command.argument), command.summary));
    screen_.note(
        "\nPut \"\"\" around several lines, or end a line with \\; pasted lines stay together.\n"
        "Tab completes commands, models and paths.\n"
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

  static constexpr std::chrono::seconds kRecordPeriod{1};

  std::vector<SharedImage> attached_;  // for the next message
  std::vector<std::string> files_;     // the same, as the model sees them
  Screen screen_;
  ChatModel model_;
  ChatRecorder recorder_;
  std::vector<std::filesystem::path> listed_chats_;  // as /resume last numbered them
  std::string encoding_;
  std::optional<Usage> last_usage_;
  bool saves_history_;
  bool is_over_ = false, was_stopped_ = false, has_broken_schema_ = false, has_failed_to_record_ = false;
};

// For --continue. It also gives the model, if the flags name none.
inline PastChat last_chat(ModelSource& model) {
  const std::vector<std::filesystem::path> paths = past_chats();
  if (paths.empty()) fail("there is no chat to continue in {}; start one", chats_folder().string());
  PastChat chat = PastChat::load(paths[0]);
  if (model.is_given()) return chat;
  if (!chat.model.is_given()) fail("{} names no model; give -m PATH or -hf REPO", paths[0].string());
  model.path = chat.model.path;
  model.repo = chat.model.repo;
  model.repo_file = chat.model.repo_file;
  model.may_be_repo = true;
  return chat;
}

inline void chat(Options options) {
  std::optional<PastChat> past;
  if (options.continues_chat) past = last_chat(options.model);
  std::optional<LineEditor> editor;
  if (options.lossy.fractal && options.lossy.fractal->follows_query && !options.prompt) {
    const InterruptScope interrupts;
    Screen().note("Type a message. The first one decides the model's precision.\n");
    editor.emplace(Chat::complete);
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
