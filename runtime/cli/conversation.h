// The terminal chat's history, and the prompt for its next turn. The prompt is made to fit the context, and to share as
// long a prefix as it can with the tokens in the KV cache.
#pragma once

#include <algorithm>
#include <ctime>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/session/chat_prompt.h"
#include "runtime/session/image_prompts.h"
#include "runtime/text/tokenizer/token_reuse.h"
#include "runtime/text/utf8.h"

namespace ix {

struct Message {
  enum class Role { User, Assistant };
  Role role;
  std::string content, reasoning = {};
  std::vector<SharedImage> images = {};  // the model sees them before the text

  bool operator==(const Message&) const = default;
};

struct Transcript {
  std::string system;  // empty: none
  std::vector<Message> messages;

  bool operator==(const Transcript&) const = default;

  [[nodiscard]] bool has_images() const {
    return std::ranges::any_of(messages, [](const Message& message) { return !message.images.empty(); });
  }

  // As templates and saved chats have them, from message `first` on. Those two differ in how they hold images, so
  // add_images(images, message) is called for each message that has any.
  template <class AddImages>
  [[nodiscard]] Json to_json(size_t first, const AddImages& add_images) const {
    Json list = Json::array();
    if (!system.empty()) list.push_back({{"role", "system"}, {"content", replace_invalid_bytes(system)}});
    for (const auto& [role, content, reasoning, images] : std::span(messages).subspan(first)) {
      const char* name = role == Message::Role::User ? "user" : "assistant";
      list.push_back({{"role", name}, {"content", replace_invalid_bytes(content)}});
      if (!reasoning.empty()) list.back()["reasoning_content"] = reasoning;
      if (!images.empty()) add_images(images, list.back());
    }
    return list;
  }
};

struct Prompt {
  std::vector<Token> tokens;
  OutputFormat output_format = {};
  std::vector<SharedImage> images = {};  // as in PromptTokens
};

inline void check_room_for_answer(size_t prompt_tokens, size_t context) {
  if (prompt_tokens >= context)
    fail("the prompt is too long: {} tokens leave no room in a context of {}; shorten it or raise -c", prompt_tokens,
         context);
}

// A question that is ready to be answered. Until it is accepted, the conversation is as before.
struct Turn {
  Transcript transcript;     // ends with the question
  size_t first_shown = 0;    // the model sees the messages from this one on
  size_t dropped_turns = 0;  // to make room for this one
  Prompt prompt = {};
};

class Conversation {
 public:
  // `task` has the settings of every turn.
  Conversation(const Tokenizer& tokenizer, const ChatTemplate& chat_template, int context, Task task = {})
      : Conversation(tokenizer, ImagePrompts(tokenizer, nullptr), chat_template, context, std::move(task)) {}

  Conversation(const Tokenizer& tokenizer, const ImagePrompts& image_prompts, const ChatTemplate& chat_template,
               int context, Task task)
      : tokenizer_(tokenizer), image_prompts_(image_prompts), chat_template_(chat_template), context_(context) {
    use_task(std::move(task));
  }

  void use_task(Task task) {
    task.now = started_;  // a date that changed at midnight would change the prompt's prefix
    answer_room_ = std::min(int(context_ / 4), task.max_tokens < 0 ? kAmpleAnswer : task.max_tokens);
    task_ = std::move(task);
  }

  [[nodiscard]] const Transcript& transcript() const { return transcript_; }

  void restart(Transcript transcript) {
    transcript_ = std::move(transcript);
    first_shown_ = 0;
    cached_tokens_.clear();
  }

  [[nodiscard]] Turn ask(std::string question, std::vector<SharedImage> images = {}) const {
    Transcript next = transcript_;
    next.messages.push_back({Message::Role::User, std::move(question), {}, std::move(images)});
    return fit({std::move(next), first_shown_});
  }

  [[nodiscard]] Turn ask_again() const {
    Transcript next = transcript_;
    while (!next.messages.empty() && next.messages.back().role != Message::Role::User) next.messages.pop_back();
    if (next.messages.empty()) fail("there is no question to answer again; type one");
    return fit({std::move(next), first_shown_});
  }

  void accept(Turn turn, ParsedText answer, std::span<const Token> generated) {
    transcript_ = std::move(turn.transcript);
    transcript_.messages.push_back({Message::Role::Assistant, std::move(answer.content), std::move(answer.reasoning)});
    first_shown_ = turn.first_shown;
    cached_tokens_ = std::move(turn.prompt.tokens);
    cached_tokens_.insert(cached_tokens_.end(), generated.begin(), generated.end());
  }

 private:
  static constexpr int kAmpleAnswer = 4096;  // tokens

  [[nodiscard]] Prompt render(const Transcript& transcript, size_t first) const {
    Task task = task_;
    task.messages = transcript.to_json(first, [&](std::span<const SharedImage> images, Json& message) {
      std::string marks;
      for (const SharedImage& image : images) marks += task.add_image(image);
      message["content"].get_ref<std::string&>().insert(0, marks);
    });
    const std::vector<TextRun> runs = render_chat(chat_template_, task);
    if (runs.empty()) fail("{} gives an empty prompt; choose another with --chat-template", chat_template_.name());
    PromptTokens prompt = image_prompts_.encode(runs, task.images);
    return {std::move(prompt.tokens), output_format_of(chat_template_, task, runs), std::move(prompt.images)};
  }

  // Drops old turns if need be. All later ones must then be prefilled again, so half of the room is freed at once.
  [[nodiscard]] Turn fit(Turn turn) const {
    const std::vector<Message>& messages = turn.transcript.messages;
    const size_t limit = context_ - std::max<size_t>(answer_room_, 1);
    turn.prompt = render(turn.transcript, turn.first_shown);
    turn.prompt.tokens = reuse_cached_tokens(tokenizer_, cached_tokens_, turn.prompt.tokens);
    if (turn.prompt.tokens.size() <= limit) return turn;

    std::vector<size_t> starts{turn.first_shown};  // of the turns; the last is the question
    for (size_t at = turn.first_shown + 1; at < messages.size(); ++at)
      if (messages[at].role == Message::Role::User) starts.push_back(at);
    const auto size_from = [&](size_t first) { return render(turn.transcript, first).tokens.size(); };
    const size_t least = starts.size() == 1 ? turn.prompt.tokens.size() : size_from(starts.back());
    check_room_for_answer(least, context_);
    if (starts.size() == 1) return turn;

    const auto kept = std::partition_point(starts.begin() + 1, starts.end() - 1,
                                           [&](size_t first) { return size_from(first) > (least + limit) / 2; });
    turn.first_shown = *kept;
    turn.dropped_turns = kept - starts.begin();
    turn.prompt = render(turn.transcript, turn.first_shown);
    return turn;
  }

  const Tokenizer& tokenizer_;
  ImagePrompts image_prompts_;
  const ChatTemplate& chat_template_;
  Task task_;
  size_t context_;
  std::time_t started_ = std::time(nullptr);
  size_t answer_room_ = 0;  // tokens of the context that are kept free for the answer
  Transcript transcript_;
  size_t first_shown_ = 0;
  std::vector<Token> cached_tokens_;  // the last prompt and its answer, as the KV cache has them
};

}  // namespace ix
