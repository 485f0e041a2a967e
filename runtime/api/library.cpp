// The C API: a thin layer over a Session and the OpenAI dialects. No exception leaves it.
#include "runtime/api/inference-x.h"

#include "core/version.h"
#include "runtime/api/options.h"
#include "runtime/protocol/completions.h"
#include "runtime/session/embeddings.h"

namespace {

using namespace std::chrono_literals;

// No std::string, whose destructor Emscripten's Clang cannot register for a thread.
thread_local char last_error[4096];

void record_error(const char* reason) { std::snprintf(last_error, sizeof last_error, "%s", reason); }

// Returns work(), or `failure` if that throws.
template <class Work>
auto guarded(std::invoke_result_t<Work> failure, const Work& work) noexcept -> decltype(failure) try {
  return work();
} catch (const std::bad_alloc&) {
  record_error("out of memory");
  return failure;
} catch (const std::exception& error) {
  record_error(error.what());
  return failure;
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) ix::fail("{} is NULL", name);
  return pointer;
}

size_t checked_count(int32_t count) {
  if (count < 0) ix::fail("a count is negative");
  return count;
}

// Shared by a model's handle and its chats, so that either may be freed first.
struct Loaded {
  Loaded(const char* path, const ix::Json& options) : file(path), session(file, ix::library_options(options, file)) {}

  const ix::ModelFile file;
  ix::Session session;
};

// Passes the first choice's events to the caller's callback.
class Relay : public ix::Listener {
 public:
  Relay(ix_on_part on_part, void* user, const std::atomic<bool>& cancelled)
      : on_part_(on_part), user_(user), cancelled_(cancelled) {}

  void on_prefill(const ix::Choice& choice) override {
    pass(choice, IX_PROGRESS, fmt::format("{}/{}", choice.usage.prefilled_tokens, choice.usage.prompt_tokens));
  }
  void on_part_start(const ix::Choice& choice, const ix::Part& part) override {
    if (part.is_call()) pass(choice, IX_CALL, part.name);
  }
  void on_part_delta(const ix::Choice& choice, const ix::Part& part, const std::string& text) override {
    if (part.is_call()) return pass(choice, IX_ARGUMENTS, text);
    pass(choice, part.kind == ix::OutputDelta::Kind::Content ? IX_TEXT : IX_THINKING, text);
  }

 private:
  void pass(const ix::Choice& choice, int32_t kind, const std::string& text) const {
    if (on_part_ != nullptr && choice.index == 0 && !cancelled_) on_part_(user_, kind, text.c_str(), text.size());
  }

  ix_on_part on_part_;
  void* user_;
  const std::atomic<bool>& cancelled_;
};

}  // namespace

struct ix_model {
  std::shared_ptr<Loaded> loaded;
};

struct ix_chat {
  std::shared_ptr<Loaded> loaded;
  std::unique_ptr<ix::Dialect> dialect;
  std::unique_ptr<ix::Answers> answers;
  std::atomic<bool> cancelled = false;
  std::string reply, failure;
};

namespace {

ix::Session& session_of(const ix_model* model) { return not_null(model, "the model")->loaded->session; }

}  // namespace

const char* ix_version(void) { return ix::kVersion; }
const char* ix_error(void) { return last_error; }

ix_model* ix_load(const char* path, const char* options) {
  return guarded(nullptr, [&] {
    return new ix_model{
        std::make_shared<Loaded>(not_null(path, "the path"), ix::parse_json(options != nullptr ? options : "{}"))};
  });
}

void ix_unload(ix_model* model) { delete model; }

int32_t ix_context_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] { return session_of(model).context(); });
}

int32_t ix_vocabulary_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] { return session_of(model).model().vocabulary(); });
}

int32_t ix_embedding_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] {
    return session_of(model).is_embedding_model() ? ix::Embeddings::embedding_size(session_of(model)) : 0;
  });
}

int32_t ix_tokenize(const ix_model* model, const char* text, size_t size, int32_t special, int32_t* tokens,
                    int32_t capacity) {
  return guarded(IX_FAILED, [&] {
    const std::vector<ix::Token> all = session_of(model).tokenizer().encode(
        {size > 0 ? not_null(text, "the text") : "", size}, special != 0, special != 0);
    if (checked_count(capacity) > 0)
      std::copy_n(all.begin(), std::min(all.size(), checked_count(capacity)), not_null(tokens, "the room for tokens"));
    return static_cast<int32_t>(all.size());
  });
}

ix_chat* ix_chat_start(ix_model* model, const char* request) {
  return guarded(nullptr, [&] {
    const ix::Json json = ix::parse_json(not_null(request, "the request"));
    const ix::Field body(&json);
    auto chat = std::make_unique<ix_chat>();
    if (body["prompt"] && !body["messages"]) {
      chat->dialect = std::make_unique<ix::CompletionsDialect>(session_of(model), body);
    } else {
      chat->dialect = std::make_unique<ix::ChatDialect>(session_of(model), body);
    }
    chat->loaded = model->loaded;
    chat->answers = session_of(model).start(chat->dialect->task);
    return chat.release();
  });
}

int32_t ix_chat_run(ix_chat* chat, int32_t milliseconds, ix_on_part on_part, void* user) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    Relay relay(on_part, user, not_null(chat, "the chat")->cancelled);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    const bool has_limit = milliseconds >= 0;
    std::chrono::milliseconds timeout = has_limit ? 1ms * milliseconds : 1000ms;
    while (!chat->answers->done() && !chat->cancelled && chat->failure.empty()) {
      try {
        chat->answers->poll(relay, timeout);
      } catch (const ix::Error& error) {
        chat->failure = error.what();
      }
      if (!has_limit) continue;
      timeout = std::chrono::ceil<std::chrono::milliseconds>(end - std::chrono::steady_clock::now());
      if (timeout <= 0ms) break;
    }
    if (chat->cancelled) return IX_CANCELLED;
    if (!chat->failure.empty()) throw ix::Error(chat->failure);
    return chat->answers->done() ? IX_DONE : IX_RUNNING;
  });
}

const char* ix_chat_reply(ix_chat* chat) {
  return guarded(nullptr, [&] {
    not_null(chat, "the chat");
    chat->reply = ix::json_text(chat->dialect->full_response(*chat->answers));
    return chat->reply.c_str();
  });
}

void ix_chat_cancel(ix_chat* chat) {
  if (chat == nullptr) return;
  chat->cancelled = true;
  chat->answers->cancel();
}

void ix_chat_free(ix_chat* chat) { delete chat; }

int32_t ix_embed(ix_model* model, const char* const* texts, int32_t count, float* vectors) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    const int dimensions = ix::Embeddings::embedding_size(session_of(model));
    for (size_t first = 0; first < checked_count(count); first += ix::Embeddings::kMaxInputs) {
      std::vector<std::string_view> some(std::min(checked_count(count) - first, ix::Embeddings::kMaxInputs));
      for (size_t i = 0; i < some.size(); ++i)
        some[i] = not_null(not_null(texts, "the list of texts")[first + i], "a text");
      ix::Embeddings embeddings(session_of(model), some, dimensions);
      while (!embeddings.poll(1s)) continue;
      for (const std::vector<float>& vector : embeddings.vectors)
        vectors = std::ranges::copy(vector, not_null(vectors, "the room for vectors")).out;
    }
    return IX_DONE;
  });
}

int32_t ix_logits(ix_model* model, const int32_t* tokens, int32_t count, float* logits) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    const int32_t* first = not_null(tokens, "the list of tokens");
    ix::Request request{.prompt = std::vector<ix::Token>(first, first + checked_count(count)),
                        .output_kind = ix::OutputKind::Logits};
    float* out = not_null(logits, "the room for logits");
    const std::shared_ptr<ix::EventChannel> channel = session_of(model).submit(std::move(request));
    for (;;) {
      const std::optional<ix::Event> event = channel->next(1s);
      if (!event || event->kind != ix::Event::Kind::Done) continue;
      if (event->finish == ix::Finish::Failed) throw ix::Error(event->error);
      std::ranges::copy(event->logits, out);
      return IX_DONE;
    }
  });
}
