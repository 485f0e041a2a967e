// What the chat and one-answer mode share: a Session whose answers stream to the screen, and that Ctrl-C can stop.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "runtime/cli/commands.h"
#include "runtime/cli/conversation.h"
#include "runtime/cli/options/served_options.h"
#include "runtime/cli/terminal/screen.h"
#include "runtime/platform/signals.h"
#include "runtime/session/image_files.h"
#include "runtime/session/media_marker.h"
#include "runtime/session/options/sampler_list.h"
#include "runtime/session/session.h"

namespace ix {

// It is decoded once here, so that damage is reported before the user has written a question about it.
inline SharedImage read_checked_image(const std::filesystem::path& path) {
  SharedImage image = read_image(path, path.string());
  std::ignore = image->decode();
  return image;
}

inline std::vector<SharedImage> read_checked_images(const std::vector<std::string>& paths) {
  std::vector<SharedImage> images;
  images.reserve(paths.size());
  for (const std::string& path : paths) images.push_back(read_checked_image(path));
  return images;
}

struct ShownAnswer {
  Choice choice;
  bool was_interrupted = false;
  std::string schema_violation;  // empty: none

  [[nodiscard]] bool is_cut_short() const { return choice.finish_reason == Choice::FinishReason::Length; }
};

class TerminalSession : private Listener {
 public:
  TerminalSession(const Options& options, Screen& screen)
      : screen_(screen),
        file_(open_decoder(options)),
        session_(file_, session_options(options, file_)),
        task_(session_.new_task()) {
    if (options.max_tokens >= 0) task_.max_tokens = options.max_tokens;
    if (options.markdown && !options.raw_completion && options.grammar.empty() && options.json_schema.empty())
      screen_.render_markdown();
    if (session_.has_chat_template()) {
      const ChatTemplate& chat_template = session_.chat_template();
      if (chat_template.is_fallback())
        screen_.note("warning: the model has no chat template, so ChatML is a guess; see --chat-template and -no-cnv");
      if (!chat_template.note().empty()) screen_.note("note: " + chat_template.note());
    }
    for (const std::string& note : session_.notes()) screen_.note("note: " + note);
    if (!options.images.empty()) require_vision();
    if (options.verbose) screen_.note(describe_settings());
  }

  [[nodiscard]] const Tokenizer& tokenizer() const { return session_.tokenizer(); }
  [[nodiscard]] const Task& task() const { return task_; }
  [[nodiscard]] int context() const { return session_.context(); }
  [[nodiscard]] bool is_greedy() const { return task_.sampling.temperature <= 0 || task_.sampling.top_k == 1; }
  [[nodiscard]] Conversation start_conversation() const {
    return {tokenizer(), session_.image_prompts(), session_.chat_template(), context(), task_};
  }

  void require_vision() const {
    if (!session_.sees_images()) throw Error(kCannotSee);
  }

  // For a text that is continued with no template.
  [[nodiscard]] Prompt raw_prompt(const std::string& text, std::span<const SharedImage> images) const {
    if (images.empty()) return {tokenizer().encode(text, true, true)};
    Task task;
    const std::vector<TextRun> runs = {{with_image_marks(text, images, task), true}};
    PromptTokens prompt = session_.image_prompts().encode(runs, task.images);
    return {.tokens = std::move(prompt.tokens), .images = std::move(prompt.images)};
  }

  // Takes those that may change between turns.
  void use_settings(const Options& options) {
    Task defaults = resolve_settings(options, file_.metadata()).defaults;
    task_.task_options() = defaults.task_options();
    task_.reasoning = defaults.reasoning;
    if (!options.gives_max_tokens) task_.max_tokens = options.modelfile.max_tokens;
  }

  // Sampling is keyed by seed and position, so the same prompt needs another seed to get another answer.
  void change_seed() { ++task_.sampling.seed; }

  // Ctrl-C stops it only within an InterruptScope. `watch` is shown the answer so far, many times a second.
  using Watch = std::function<void(const Choice&)>;
  ShownAnswer answer(const Prompt& prompt, const Watch& watch = {}) {
    Task task = task_;
    task.prompts = {prompt.tokens};
    task.prompt_images = prompt.images;
    task.output_format = prompt.output_format;
    const std::unique_ptr<Answers> answers = session_.start(std::move(task));
    ShownAnswer shown;
    try {
      stream(*answers, shown.was_interrupted, watch);
      screen_.end_reply();
    } catch (const RequestError& error) {
      screen_.end_reply();
      if (error.kind != RequestError::Kind::SchemaViolation) throw;
      shown.schema_violation = error.what();
    }
    shown.choice = answers->choices()[0];
    if (shown.choice.filled_context)
      screen_.note(fmt::format("[the answer reached the end of the context, {} tokens; -c sets it]", context()));
    return shown;
  }

  [[nodiscard]] std::string describe_model() const {
    return fmt::format("{}\n{} tokens of context, {}", session_.name(), context(), session_.model().describe());
  }

  [[nodiscard]] std::string describe_work(const Usage& usage) const {
    const auto rate = [](int tokens, double seconds) {
      return seconds > 0 && tokens > 0 ? fmt::format(" at {:.1f} tokens/s", tokens / seconds) : "";
    };
    const int prefilled = usage.prefilled_tokens - usage.cached_tokens;
    std::string text =
        fmt::format("prompt: {} tokens, {} cached, {} prefilled{}\nanswer: {} tokens{}", usage.prompt_tokens,
                    usage.cached_tokens, prefilled, rate(prefilled, usage.prefill_seconds), usage.generated_tokens,
                    rate(usage.generated_tokens, usage.decode_seconds));
    if (usage.draft_tokens > 0)
      text += fmt::format(", {} of {} draft tokens accepted", usage.accepted_tokens, usage.draft_tokens);
    if (const ExpertTraffic experts = session_.engine().status().experts; experts.uses > 0)
      text += "\n" + experts.describe();
    return text;
  }

  [[nodiscard]] std::string describe_settings() const {
    return fmt::format("sampling: {}\nseed {}, {}", describe_sampling(task_.sampling), task_.sampling.seed,
                       session_.has_chat_template() ? session_.chat_template().name() : "raw text");
  }

 private:
  static constexpr std::chrono::milliseconds kPoll{50}, kProgressDelay{500};

  static ModelFile open_decoder(const Options& options) {
    template_variables(options);  // a mistake in its flags is reported before a download
    ModelFile file = open_model(options);
    require_decoder(file.metadata());
    return file;
  }

  static SessionOptions session_options(const Options& options, const ModelFile& file) {
    SessionOptions chosen = choose_served(options, file, choose_grammar(options));
    chosen.name = options.model.repo.empty() ? options.model.path : options.model.repo;
    chosen.has_chat_template = !options.raw_completion;
    chosen.warms_up = false;
    chosen.defaults.max_tokens = -1;           // it would be a cap, which /set could not raise
    chosen.engine.prefix_cache_bytes.reset();  // one conversation needs no more than one context of prefix cache
    return chosen;
  }

  void stream(Answers& answers, bool& was_interrupted, const Watch& watch) {
    const Choice& choice = answers.choices()[0];
    const auto started = std::chrono::steady_clock::now();
    while (!answers.done()) {
      if (choice.tokens.empty() && std::chrono::steady_clock::now() - started > kProgressDelay)
        screen_.progress(was_interrupted ? "Stopping" : describe_prefill(choice));
      answers.poll(*this, kPoll);
      if (watch) watch(choice);
      if (InterruptScope::take()) {
        was_interrupted = true;
        answers.cut_short();
      }
    }
  }

  static std::string describe_prefill(const Choice& choice) {
    if (choice.usage.prefilled_tokens == 0) return "Prefilling the prompt";
    return fmt::format("Prefilling the prompt: {} of {} tokens", choice.usage.prefilled_tokens, choice.prompt.size());
  }

  void on_part_delta(const Choice& /*choice*/, const Part& part, const std::string& text) override {
    if (part.kind == OutputDelta::Kind::Reasoning) {
      screen_.show_reasoning(text);
    } else {
      screen_.show_answer(text);
    }
  }

  Screen& screen_;
  const ModelFile file_;
  Session session_;
  Task task_;  // all but the prompt
};

}  // namespace ix
