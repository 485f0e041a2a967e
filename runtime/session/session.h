// A loaded model that turns tasks into answers. The terminal, the server, batch runs and the library all generate
// through Session::start. Any thread may use a session.
#pragma once

#include <cassert>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "runtime/session/answers.h"
#include "runtime/session/chat_prompt.h"
#include "runtime/session/fingerprint.h"
#include "runtime/session/prompt_length.h"
#include "runtime/session/request_builder.h"
#include "runtime/session/truncation.h"

namespace ix {

class Session {
 public:
  // The file must outlive the session. The engine comes last, so that a bad template, grammar or schema is refused
  // before the weights are read.
  Session(const ModelFile& file, SessionOptions options)
      : options_(std::move(options)),
        tokenizer_(file.metadata()),
        chat_template_(options_.has_chat_template
                           ? std::make_unique<ChatTemplate>(file.metadata(), tokenizer_, options_.chat_template)
                           : nullptr),
        requests_(tokenizer_, chat_template_.get(), options_.defaults),
        default_validator_(default_validator()),
        loaded_(file, options_),
        image_prompts_(tokenizer_, loaded_.vision()) {
    if (!options_.warms_up || is_embedding_model() || is_reranker()) return;
    requests_.token_trie();
    // Without repacking, starting reads no weights, so the fingerprint waits until it is asked for.
    if (options_.load.repack)
      fingerprint_ = make_fingerprint(model(), loaded_.vision(), options_, model().max_threads());
  }

  [[nodiscard]] const std::string& name() const { return options_.name; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const Engine& engine() const { return loaded_.engine(); }
  [[nodiscard]] const Model& model() const { return engine().model(); }
  [[nodiscard]] int context() const { return engine().context(); }
  [[nodiscard]] std::vector<std::string> notes() const { return loaded_.notes(); }
  [[nodiscard]] int max_running() const { return options_.engine.max_running; }
  [[nodiscard]] bool is_reranker() const { return model().config.pooling == Pooling::Rank; }
  [[nodiscard]] bool is_embedding_model() const { return model().config.pooling != Pooling::None && !is_reranker(); }

  [[nodiscard]] bool sees_images() const { return loaded_.vision() != nullptr; }
  [[nodiscard]] const ImagePrompts& image_prompts() const { return image_prompts_; }

  [[nodiscard]] bool has_chat_template() const { return chat_template_ != nullptr; }
  [[nodiscard]] const ChatTemplate& chat_template() const {
    assert(has_chat_template());
    return *chat_template_;
  }

  [[nodiscard]] const std::string& fingerprint() const {
    const std::lock_guard lock(fingerprint_mutex_);
    if (fingerprint_.empty()) fingerprint_ = make_fingerprint(model(), loaded_.vision(), options_, 1);
    return fingerprint_;
  }

  // With the session's defaults, for the front to fill in.
  [[nodiscard]] Task new_task() const {
    Task task = options_.defaults;
    if (task.max_tokens < 0) task.max_tokens = options_.fallback_max_tokens;
    if (kSeesImages && sees_images()) task.image_text = loaded_.vision()->kind().template_text;
    if (!options_.fixed_seed) task.sampling.seed = std::random_device()();
    return task;
  }

  // Renders and tokenizes the prompt, submits a request for each answer, and returns at once.
  std::unique_ptr<Answers> start(Task task) {
    require_decoder(model().file.metadata());
    if (!task.messages.is_null()) {
      if (task.truncates) truncate(task);
      const std::vector<TextRun> runs = render(task);
      task.prompts.clear();
      add_prompt(task, runs);
      if (!task.earlier_tokens.empty()) put_earlier_tokens_first(task);
      task.output_format = output_format_of(chat_template(), task, runs);
    }
    if (const size_t count = task.prompts.size() * task.choices; count > kMaxChoices)
      fail("the request asks for {} answers, and the most is {}; split it", count, kMaxChoices);
    for (const std::vector<Token>& prompt : task.prompts) check_length(prompt.size(), 1);
    std::vector<Request> requests = requests_.build(task, image_prompts_);

    if (!task.splits_reasoning.value_or(options_.splits_reasoning)) task.output_format.inlines_reasoning = true;
    const bool has_default_schema = task.schema == options_.defaults.schema;
    AnswerCheck check(has_default_schema ? default_validator_ : AnswerCheck::validator_of(task.schema), task);
    auto answers = std::make_unique<Answers>(tokenizer_, task, std::move(check));
    answers->follow(submit(std::move(requests)));
    return answers;
  }

  // Fronts call these themselves only for embeddings and logits, which have no text to read back.
  std::shared_ptr<EventChannel> submit(Request request) { return loaded_.engine().submit(std::move(request)); }
  std::shared_ptr<EventChannel> submit(std::vector<Request> requests) {
    return loaded_.engine().submit(std::move(requests));
  }

  [[nodiscard]] std::vector<TextRun> render(const Task& task) const { return render_chat(chat_template(), task); }
  [[nodiscard]] std::string bytes_of(Token token) const { return std::string(tokenizer_.piece_or_name(token)); }

  // A prompt's tokens depend on its text alone, never on what is cached, so neither does the answer.
  [[nodiscard]] std::vector<Token> encode(std::span<const TextRun> runs) const { return tokenizer_.encode(runs, true); }

  // A chat's tokens, its images' included, however many they are.
  [[nodiscard]] std::vector<Token> encode_chat(const Task& task) const {
    return image_prompts_.encode(render(task), task.images).tokens;
  }

  // As encode(), but it refuses a prompt that is far too long as soon as that shows.
  [[nodiscard]] std::vector<Token> encode_prompt(std::span<const TextRun> runs) const {
    return encode_unless_huge(total_bytes(runs), context(), max_prompt_bytes(),
                              [&](size_t bytes) { return encode(first_bytes(runs, bytes)); });
  }

  // The same for text that may hold the marks of the task's images.
  [[nodiscard]] PromptTokens encode_prompt(std::span<const TextRun> runs, const Task& task) const {
    return image_prompts_.encode(runs, task.images, context(), [&](auto text) { return encode_prompt(text); });
  }

  void add_prompt(Task& task, std::span<const TextRun> runs) const {
    PromptTokens prompt = encode_prompt(runs, task);
    task.prompts.push_back(std::move(prompt.tokens));
    task.prompt_images.insert(task.prompt_images.end(), prompt.images.begin(), prompt.images.end());
  }

  // For a raw prompt, in which special tokens count.
  [[nodiscard]] std::vector<Token> encode_prompt(const std::string& text) const {
    return encode_prompt(std::vector<TextRun>{{text, true}});
  }

  // A longer text would not fit in the context even if it were all the longest token.
  [[nodiscard]] size_t max_prompt_bytes() const {
    return static_cast<size_t>(std::min<uint64_t>(uint64_t{longest_token_} * context(), SIZE_MAX / 8));
  }

  // `room` is the least number of tokens that the answer takes.
  void check_length(size_t tokens, size_t room) const {
    if (tokens + room > static_cast<size_t>(context())) throw PromptTooLong(tokens, context(), false);
  }

  // What a prompt that is truncated leaves free.
  [[nodiscard]] int room_for_answer(const Task& task) const {
    return task.max_tokens > 0 ? std::min(task.max_tokens, context() / 4) : context() / 4;
  }

  // For a task whose texts are only the starts of a request's: if it is too long, so is the request. Earlier answers
  // do not count, since a template drops their reasoning only if it sees the end of it.
  void check_excerpt(Task task) const {
    if (task.truncates || task.messages.is_null()) return;
    for (Json& message : task.messages)
      if (message["role"] == "assistant") message["content"] = "";
    check_length(encode_prompt(render(task), task).tokens.size(), 1);
  }

 private:
  [[nodiscard]] std::optional<SchemaValidator> default_validator() const try {
    return AnswerCheck::validator_of(options_.defaults.schema);
  } catch (const Error& error) {
    throw UsageError(error.what());  // it came from a flag
  }

  // Once turns have to go, enough of them go to leave the answer some room.
  void truncate(Task& task) const {
    const auto leaves = [&](int room) {
      try {
        return std::ssize(encode_prompt(render(task), task).tokens) + room <= context();
      } catch (const PromptTooLong&) {
        return false;
      }
    };
    if (leaves(1)) return;
    const int room = room_for_answer(task);
    const Json all = std::move(task.messages);
    task.messages = without_oldest_turns(all, [&](Json fewer) {
      task.messages = std::move(fewer);
      return leaves(room);
    });
  }

  void put_earlier_tokens_first(Task& task) const {
    std::vector<Token>& prompt = task.prompts[0];
    std::span<const Token> earlier = task.earlier_tokens;
    const int own_bos = !prompt.empty() && prompt[0] == tokenizer_.bos() && tokenizer_.adds_bos() ? 1 : 0;
    if (own_bos > 0 && earlier[0] == prompt[0]) earlier = earlier.subspan(1);
    if (task.truncates && std::ssize(earlier) + std::ssize(prompt) >= context())
      earlier = earlier.last(std::max<ptrdiff_t>(0, context() - room_for_answer(task) - std::ssize(prompt)));
    prompt.insert(prompt.begin() + own_bos, earlier.begin(), earlier.end());
  }

  static size_t longest_token(const Tokenizer& tokenizer) {
    size_t longest = 0;
    for (Token token = 0; token < tokenizer.size(); ++token)
      longest = std::max(longest, tokenizer.piece_or_name(token).size());
    return longest;
  }

  const SessionOptions options_;
  const Tokenizer tokenizer_;
  const size_t longest_token_ = longest_token(tokenizer_);  // in bytes
  const std::unique_ptr<const ChatTemplate> chat_template_;
  RequestBuilder requests_;
  const std::optional<SchemaValidator> default_validator_;
  LoadedEngine loaded_;
  const ImagePrompts image_prompts_;
  mutable std::mutex fingerprint_mutex_;
  mutable std::string fingerprint_;
};

}  // namespace ix
