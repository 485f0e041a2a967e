// The C API: a shell over the server's model and dialects that no exception leaves.
#include "runtime/api/inference-x.h"

#include "core/version.h"
#include "runtime/api/options.h"
#include "runtime/serve/dialects/completions.h"
#include "runtime/serve/embeddings.h"

namespace {

using namespace std::chrono_literals;

// No std::string, whose destructor Emscripten's Clang cannot register for a thread.
thread_local char last_error[4096];

void remember(const std::exception& error) {
  const char* reason = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
  std::snprintf(last_error, sizeof last_error, "%s", reason);
}

template <class Work>
auto guarded(std::invoke_result_t<Work> failure, const Work& work) noexcept -> decltype(failure) try {
  return work();
} catch (const std::exception& error) {
  return remember(error), failure;
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) ix::fail("{} is NULL", name);
  return pointer;
}

size_t counted(int32_t count) {
  if (count < 0) ix::fail("a count is negative");
  return count;
}

struct Loaded {
  Loaded(const char* path, const ix::Json& options)
      : file(path), served(file, ix::LibraryOptions::read(options, file)) {}

  const ix::ModelFile file;
  ix::ServedModel served;
};

class Relay : public ix::Listener {
 public:
  Relay(ix_on_part on_part, void* user, const std::atomic<bool>& cancelled)
      : on_part_(on_part), user_(user), cancelled_(cancelled) {}

  void progressed(const ix::Choice& choice) override {
    pass(choice, IX_PROGRESS, fmt::format("{}/{}", choice.usage.read_tokens, choice.usage.prompt_tokens));
  }
  void opened(const ix::Choice& choice, const ix::Part& part) override {
    if (part.is_call()) pass(choice, IX_CALL, part.name);
  }
  void grew(const ix::Choice& choice, const ix::Part& part, const std::string& text) override {
    pass(choice, part.is_call() ? IX_ARGUMENTS : part.kind == ix::Fragment::Kind::Text ? IX_TEXT : IX_THINKING, text);
  }

 private:
  void pass(const ix::Choice& choice, int32_t kind, const std::string& text) const {
    if (on_part_ != nullptr && choice.index == 0 && !cancelled_) on_part_(user_, kind, text.c_str(), text.size());
  }

  ix_on_part on_part_;
  void* user_;
  const std::atomic<bool>& cancelled_;
};

struct LogitsCopier : ix::Constraint {
  explicit LogitsCopier(float* destination) : out(destination) {}
  void mask(std::span<float> logits) override { std::ranges::copy(logits, out); }
  void accept(ix::Token /*token*/) override {}

  float* out;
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

ix::ServedModel& served(const ix_model* model) { return given(model, "the model")->loaded->served; }

}  // namespace

const char* ix_version(void) { return ix::kVersion; }
const char* ix_error(void) { return last_error; }

ix_model* ix_load(const char* path, const char* options) {
  return guarded(nullptr, [&] {
    return new ix_model{
        std::make_shared<Loaded>(given(path, "the path"), ix::parse_json(options != nullptr ? options : "{}"))};
  });
}

void ix_unload(ix_model* model) { delete model; }

int32_t ix_context_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] { return served(model).scheduler().context(); });
}

int32_t ix_vocabulary_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] { return served(model).scheduler().model().vocabulary(); });
}

int32_t ix_embedding_size(const ix_model* model) {
  return guarded(IX_FAILED, [&] { return served(model).embeds() ? ix::Embeddings::width_of(served(model)) : 0; });
}

int32_t ix_tokenize(const ix_model* model, const char* text, size_t size, int32_t special, int32_t* tokens,
                    int32_t capacity) {
  return guarded(IX_FAILED, [&] {
    const std::vector<ix::Token> all =
        served(model).tokenizer().encode({size > 0 ? given(text, "the text") : "", size}, special != 0, special != 0);
    if (counted(capacity) > 0)
      std::copy_n(all.begin(), std::min(all.size(), counted(capacity)), given(tokens, "the room for tokens"));
    return static_cast<int32_t>(all.size());
  });
}

ix_chat* ix_chat_start(ix_model* model, const char* request) {
  return guarded(nullptr, [&] {
    const ix::Json json = ix::parse_json(given(request, "the request"));
    const ix::Field body(&json);
    auto chat = std::make_unique<ix_chat>();
    if (body["prompt"] && !body["messages"]) {
      chat->dialect = std::make_unique<ix::CompletionsDialect>(served(model), body);
    } else {
      chat->dialect = std::make_unique<ix::ChatDialect>(served(model), body);
    }
    chat->loaded = model->loaded, chat->answers = served(model).start(chat->dialect->task);
    return chat.release();
  });
}

int32_t ix_chat_run(ix_chat* chat, int32_t milliseconds, ix_on_part on_part, void* user) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    Relay relay(on_part, user, given(chat, "the chat")->cancelled);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    for (auto left = milliseconds < 0 ? 1000ms : 1ms * milliseconds;
         !chat->answers->done() && !chat->cancelled && chat->failure.empty();) {
      try {
        chat->answers->pump(relay, left);
      } catch (const ix::Error& error) {
        chat->failure = error.what();
      }
      if (milliseconds >= 0 &&
          (left = std::chrono::ceil<std::chrono::milliseconds>(end - std::chrono::steady_clock::now())) <= 0ms)
        break;
    }
    if (chat->cancelled) return IX_CANCELLED;
    if (!chat->failure.empty()) throw ix::Error(chat->failure);
    return chat->answers->done() ? IX_DONE : IX_RUNNING;
  });
}

const char* ix_chat_reply(ix_chat* chat) {
  return guarded(nullptr, [&] {
    given(chat, "the chat");
    return (chat->reply = ix::json_text(chat->dialect->whole(*chat->answers))).c_str();
  });
}

void ix_chat_cancel(ix_chat* chat) {
  if (chat != nullptr) chat->cancelled = true, chat->answers->cancel();
}

void ix_chat_free(ix_chat* chat) { delete chat; }

int32_t ix_embed(ix_model* model, const char* const* texts, int32_t count, float* vectors) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    const int width = ix::Embeddings::width_of(served(model));
    for (size_t first = 0; first < counted(count); first += ix::Embeddings::kMostInputs) {
      std::vector<std::string_view> some(std::min(counted(count) - first, ix::Embeddings::kMostInputs));
      for (size_t i = 0; i < some.size(); ++i) some[i] = given(given(texts, "the list of texts")[first + i], "a text");
      ix::Embeddings embeddings(served(model), some, width);
      while (!embeddings.pump(1s)) continue;
      for (const std::vector<float>& vector : embeddings.vectors)
        vectors = std::ranges::copy(vector, given(vectors, "the room for vectors")).out;
    }
    return IX_DONE;
  });
}

int32_t ix_logits(ix_model* model, const int32_t* tokens, int32_t count, float* logits) {
  return guarded(IX_FAILED, [&]() -> int32_t {
    ix::Request request;
    request.prompt.assign(given(tokens, "the list of tokens"), tokens + counted(count));
    request.max_tokens = 1, request.constraint = std::make_shared<LogitsCopier>(given(logits, "the room for logits"));
    const std::shared_ptr<ix::Generation> generation = served(model).submit(std::move(request));
    for (;;)
      if (const std::optional<ix::Event> event = generation->next(1s); event && event->kind == ix::Event::Kind::Done)
        return event->finish == ix::Finish::Failed ? throw ix::Error(event->error) : IX_DONE;
  });
}
