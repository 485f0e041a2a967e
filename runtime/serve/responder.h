// The way of a request from its body, through its model, to a streamed or whole response. All the routes share it.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "runtime/protocol/dialect.h"
#include "runtime/serve/http_call.h"
#include "runtime/serve/metrics.h"
#include "runtime/serve/request_cost.h"
#include "runtime/serve/served_models.h"
#include "runtime/session/text_batch.h"

namespace ix {

struct ResponderOptions {
  std::chrono::seconds heartbeat;       // the longest that a stream is silent
  std::chrono::seconds memory_timeout;  // the longest that a request waits for memory
};

// Clients retry a 5xx, so that is kept for what is not their fault.
template <class Work>
std::optional<ApiError> failure_of(const Work& work) try {
  work();
  return std::nullopt;
} catch (const ApiError& error) {
  return error;
} catch (const RequestError& error) {
  return ApiError(error);
} catch (const Busy& error) {
  return ApiError(429, error.what(), "rate_limit_exceeded");
} catch (const Error& error) {
  return ApiError(400, error.what());
} catch (const std::bad_alloc&) {
  return ApiError(503, kOutOfMemory);
} catch (const std::exception& error) {
  return ApiError(500, error.what());
}

// The log gets the status even if a stream has sent its 200. It gets no message of a 4xx, which may quote a prompt.
inline void log_error(HttpCall& call, const ApiError& error) {
  call.status = error.status;
  if (error.status >= 500) call.log_note += fmt::format(", {}", error.what());
}

class Responder {
 public:
  // Draining refuses new requests, and aborting also ends those that run.
  enum class State { Open, Draining, Aborting };
  std::atomic<State> state = State::Open;

  ServedModels& models;
  const RequestBudget& budget;
  Metrics metrics;

  Responder(ServedModels& served, const RequestBudget& requests, ResponderOptions options)
      : models(served), budget(requests), options_(options) {}

  // For a route that tokenizes all of its text, or none.
  Json read_body(HttpCall& call) const { return parse_body(read_text(call, SIZE_MAX)); }
  // For one that stops soon after the context.
  Json read_prompt_body(HttpCall& call) const { return parse_body(read_text(call, max_tokenized())); }

  // The session of the body's model, which stays loaded until the reply is sent.
  Session& session_for(HttpCall& call, const Field& body, ModelUse use, bool is_explicit = false) const {
    // People put these beside Ollama's options and among them.
    const bool is_ollamas = call.path.starts_with("/api/");
    const auto setting = [&](const char* name) { return is_ollamas ? body["options"][name] | body[name] : body[name]; };
    LoadWish wish{.keep_alive = read_keep_alive(setting("keep_alive")),
                  .is_explicit = is_explicit,
                  .may_load = !is_among(call.parameter("autoload"), "false 0"),
                  .check_not_cancelled = [&] { check_not_cancelled(call); }};
    if (is_ollamas) setting("num_ctx").read(wish.context, -1);
    const std::shared_ptr<Session> session =
        models.acquire(models.find(body["model"].text_or(call.parameter("model")), use), wish);
    call.model = session;
    if (models.only_generator() == nullptr) call.log_note = ", " + session->name();
    return *session;
  }

  static std::optional<KeepAlive> read_keep_alive(const Field& field) {
    if (!field) return std::nullopt;
    if (field.json().is_number()) return KeepAlive(field.json().get<double>());
    const std::optional<KeepAlive> time = field.is_text() ? parse_duration(field.text()) : std::nullopt;
    if (!time) field.refuse("must be seconds, or a duration such as \"10m\"");
    return time;
  }

  template <class DialectType>
  void generate(HttpCall& call) {
    std::string text = read_text(call, max_tokenized());
    // An image's size in the body says nothing of its tokens.
    if (const Session* session = models.only_generator();
        session != nullptr && !call.has_image_data && refuse_by_excerpt<DialectType>(call, *session, text))
      return;
    const Json body = parse_body(std::move(text));
    generate<DialectType>(call, Field(&body));
  }

  template <class DialectType>
  void generate(HttpCall& call, const Field& body, ModelUse use = ModelUse::Generate) {
    Session& session = session_for(call, body, use);
    generate(call, session, std::make_shared<DialectType>(session, body));
  }

  void generate(HttpCall& call, Session& session, const std::shared_ptr<Dialect>& dialect) {
    charge_for_text(call, dialect->task, max_tokenized());
    if (!dialect->task.ignored.empty()) call.set_header("X-Ignored", dialect->task.ignored);
    // The digest has a fixed length, so digest + salt is unambiguous: no salt reaches another key's cached prefixes.
    dialect->task.cache_salt.insert(0, call.key_digest);
    std::shared_ptr<Answers> answers;
    if (const std::optional<ApiError> refusal = failure_of([&] { answers = session.start(dialect->task); }))
      return refuse(call, *dialect, *refusal);
    if (dialect->task.stream)
      return call.reply_with_events(
          dialect->stream_type(),
          [this, &call, dialect, answers](const HttpCall::Send& send) { stream(call, *dialect, *answers, send); });
    Listener nobody;
    const std::optional<ApiError> error = await_answers(call, *dialect, *answers, nobody, [] { return true; });
    if (error) throw ApiError(*error);
    call.reply(dialect->full_response(*answers));
  }

  // Before a task is rendered: what was charged as image data may have turned out to be text.
  static void charge_for_text(HttpCall& call, const Task& task, size_t max_tokenized) {
    if (call.has_image_data) call.memory.acquire(call.memory.bytes() + request_cost::of_rendering(task, max_tokenized));
  }

  // Waits for the embeddings or the scores.
  void finish(HttpCall& call, TextBatch& batch) const {
    call.log_note += fmt::format(", prompt {} tokens", batch.tokens);
    while (!batch.poll(kPoll)) check_not_cancelled(call);
  }

  void check_not_cancelled(HttpCall& call, bool was_sent = true) const {
    if (!was_sent || call.client_has_left()) throw ApiError(kClientLeft, "the client has left");
    if (state == State::Aborting) throw ApiError(503, "the server is shutting down");
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kClientLeft = 499;
  static constexpr std::chrono::milliseconds kPoll{100};

  // Where the body has yet to name its model, a long context is assumed.
  [[nodiscard]] size_t max_tokenized() const {
    constexpr int kLongContext = 32768;
    const Session* session = models.only_generator();
    return request_cost::max_tokenized(session != nullptr ? session->context() : kLongContext);
  }

  // The body stays in the socket until there is memory for it.
  void await_memory(HttpCall& call, size_t max_tokenized) const {
    const size_t bytes = call.content_length();
    const size_t min_bytes = request_cost::kPerImageByte * bytes;
    const size_t usual_bytes = request_cost::of_text(bytes, 0);
    const size_t max_bytes = request_cost::of_text(bytes, std::min(bytes, max_tokenized));
    // Only a body that is one long word needs max_bytes, so wait for a little more than usual_bytes. read_text()
    // acquires the rest once it has seen the body.
    const size_t wanted = std::max(min_bytes, std::min({max_bytes, usual_bytes * 5 / 4, budget.largest_request()}));
    while (!call.memory.try_acquire(wanted, kPoll)) {
      check_not_cancelled(call);
      if (Clock::now() - call.started > options_.memory_timeout) throw RequestBudget::Lease::busy();
    }
  }

  std::string read_text(HttpCall& call, size_t max_tokenized) const {
    await_memory(call, max_tokenized);
    std::string text = call.read_body(request_cost::kPerImageByte);
    const request_cost::BodyCost cost = request_cost::of_body(text, max_tokenized, true);
    call.has_image_data = cost.has_image_data;
    call.memory.acquire(cost.bytes);
    return text;
  }

  static Json parse_body(std::string text) try {
    Json body = parse_json(std::move(text));
    if (!body.is_object()) fail("it is not a JSON object");
    return body;
  } catch (const Error& error) {
    fail("the body cannot be read: {}", error.what());
  }

  // Parsing and rendering a huge body take far longer than finding that the starts of its texts are too long already.
  template <class DialectType>
  static bool refuse_by_excerpt(HttpCall& call, const Session& session, std::string_view text) {
    const size_t enough = session.max_prompt_bytes() + session.max_prompt_bytes() / 8;
    if (text.size() < 2 * enough) return false;
    const std::string excerpt = raw_json::excerpt(text, enough);
    if (text.size() < 2 * excerpt.size()) return false;
    std::optional<DialectType> dialect;
    try {
      const Json body = parse_body(excerpt);
      dialect.emplace(session, Field(&body));
      session.check_excerpt(dialect->task);
    } catch (const PromptTooLong& error) {
      const PromptTooLong refusal(uint64_t{error.tokens} * text.size() / excerpt.size(), session.context(), true);
      if (!dialect) throw PromptTooLong(refusal);
      refuse(call, *dialect, ApiError(refusal));
      return true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cut may be to blame, and the whole body will tell
    }
    return false;
  }

  static void refuse(HttpCall& call, Dialect& dialect, const ApiError& refusal) {
    if (!dialect.task.stream || !dialect.streams_refusal(refusal)) throw ApiError(refusal);
    dialect.failed(refusal);
    call.log_note += ", " + refusal.code;
    call.reply(200, dialect.stream_type(), dialect.take_events());
  }

  void stream(HttpCall& call, Dialect& dialect, Answers& answers, const HttpCall::Send& send) {
    Clock::time_point last_sent = Clock::now();
    dialect.begin(answers);
    const std::optional<ApiError> error = await_answers(call, dialect, answers, dialect, [&] {
      if (Clock::now() - last_sent >= options_.heartbeat) dialect.heartbeat();
      const std::string events = dialect.take_events();
      if (!events.empty()) last_sent = Clock::now();
      return send(events);
    });
    if (error) {
      log_error(call, *error);
      dialect.failed(*error);
    } else {
      dialect.end(answers);
    }
    send(dialect.take_events());
  }

  // Feeds the listener until the answers end. `flush` sends what is ready, and is false if the client has left.
  std::optional<ApiError> await_answers(HttpCall& call, const Dialect& dialect, Answers& answers, Listener& listener,
                                        const std::function<bool()>& flush) {
    const size_t request_bytes = call.memory.bytes() / 2;  // the copies that rendering made are gone
    std::optional<ApiError> error = failure_of([&] {
      while (!answers.done()) {
        check_not_cancelled(call, flush());
        answers.poll(listener, kPoll);
        call.memory.resize(request_bytes +
                           request_cost::of_answers(answers, dialect.task.top_logprobs, dialect.keeps_all_tokens()));
      }
    });
    answers.cancel();
    const Totals totals = answers.totals();
    call.log_note +=
        fmt::format(", prompt {} tokens, {} cached, answer {}", totals.prompt, totals.cached, totals.generated);
    metrics.count_answers(answers);
    return error;
  }

  const ResponderOptions options_;
};

}  // namespace ix
