// The turns of a chat: each question is answered on the screen, and saved to the history as it goes.
#pragma once

#include <chrono>
#include <optional>

#include "runtime/cli/chat/attachments.h"
#include "runtime/cli/chat/chat_model.h"
#include "runtime/cli/chat/history.h"

namespace ix {

class ChatTurns {
 public:
  ChatTurns(ChatModel& model, Screen& screen) : model_(model), screen_(screen) {}

  bool saves_history = true;
  bool shows_speed = false;  // after each answer

  [[nodiscard]] bool was_stopped() const { return was_stopped_; }
  [[nodiscard]] bool has_broken_schema() const { return has_broken_schema_; }

  // In place of the chat so far. It is saved as a new one.
  void start(Transcript transcript) {
    if (transcript.has_images()) session().require_vision();
    for (const Message& message : transcript.messages)
      for (const SharedImage& image : message.images) std::ignore = image->decode();  // or every turn would fail
    conversation().restart(std::move(transcript));
    last_usage_.reset();
    recorder_.start_new();
  }

  void go_on_with(PastChat past, const std::string& system) {
    start({system, past.transcript.messages});
    recorder_.go_on_with(std::move(past));
  }

  void change_model(const std::string& name) {
    model_.replace(name);
    last_usage_.reset();
  }

  // What is attached shares its message's fate. If it stayed, what does not fit would fail every later message.
  void ask(std::string question, const Attachments& attached) {
    const size_t count = messages().size();
    const auto note_if_unsent = [&] {
      if (messages().size() > count) return;
      for (const std::string& note : attached.notes_of_loss("with the message")) screen_.note(note);
    };
    try {
      answer(conversation().ask(attached.with_files(std::move(question)), attached.pictures));
    } catch (const Error&) {
      note_if_unsent();
      throw;
    }
    note_if_unsent();
  }

  void retry() {
    Turn turn = conversation().ask_again();
    if (session().is_greedy()) screen_.note("[with --temp 0 or --top-k 1 the answer is always the same]");
    session().change_seed();
    answer(std::move(turn));
  }

  // Brings the history up to date.
  void record() { record(conversation().transcript()); }

  void show_stats() {
    if (const std::optional<Usage>& usage = last_usage_) {
      screen_.note(session().describe_work(*usage));
      screen_.note(
          fmt::format("context: {} of {} tokens", usage->prompt_tokens + usage->generated_tokens, session().context()));
    }
    screen_.note(session().describe_settings());
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kRecordPeriod{1};

  TerminalSession& session() { return model_.session(); }
  Conversation& conversation() { return model_.conversation(); }
  const std::vector<Message>& messages() { return conversation().transcript().messages; }

  // A failure is reported once, and each later turn tries again.
  void record(const Transcript& transcript) try {
    if (saves_history && recorder_.save(transcript, model_.source()))
      screen_.note(fmt::format("[chats are saved in {}; --continue goes on with the last, and --no-history saves none]",
                               chats_folder().string()));
    has_failed_to_record_ = false;
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_failed_to_record_, true))
      screen_.note(fmt::format("warning: this chat is not being saved: {}", error.what()));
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

  ShownAnswer stream(const Turn& turn) try {
    return session().answer(turn.prompt, recording_of(turn.transcript));
  } catch (...) {
    record();  // the question is saved already, and the chat will not have it
    throw;
  }

  void answer(Turn turn) {
    if (turn.dropped_turns > 0)
      screen_.note(fmt::format("[the context is full: dropped the oldest {}; /save keeps the whole chat]",
                               counted(turn.dropped_turns, "turn")));
    const ShownAnswer shown = stream(turn);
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
    if (shows_speed) screen_.note(session().describe_work(choice.usage));
    conversation().accept(std::move(turn),
                          {choice.joined(OutputDelta::Kind::Reasoning), choice.joined(OutputDelta::Kind::Content)},
                          choice.tokens);
  }

  ChatModel& model_;
  Screen& screen_;
  ChatRecorder recorder_;
  std::optional<Usage> last_usage_;
  bool was_stopped_ = false, has_broken_schema_ = false, has_failed_to_record_ = false;
};

}  // namespace ix
