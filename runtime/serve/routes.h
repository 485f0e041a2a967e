// The server's routes, and the way of a request from its body to a streamed or whole response.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>

#include "runtime/protocol/embeddings.h"
#include "runtime/protocol/responses.h"
#include "runtime/serve/guard.h"
#include "runtime/serve/http.h"
#include "runtime/serve/metrics.h"
#include "runtime/serve/page.h"
#include "runtime/serve/queries.h"

namespace ix {

struct RouteOptions {
  std::chrono::seconds heartbeat;       // the longest that a stream is silent
  std::chrono::seconds memory_timeout;  // the longest that a request waits for memory
  bool serves_page = true;
  // Whether a name is that of a model which is not the embedder.
  std::function<bool(const std::string&)> is_other_model;
};

class Routes {
 public:
  // Draining refuses new requests, and aborting also ends those that run.
  enum class State { Open, Draining, Aborting };
  std::atomic<State> state = State::Open;

  // The two sessions may be the same.
  Routes(Session& session, Session& embedder, Guard guard, const RequestBudget& budget, RouteOptions options)
      : session_(session),
        embedder_(embedder),
        guard_(std::move(guard)),
        budget_(budget),
        options_(std::move(options)) {
    add_generator<ChatDialect>("/v1/chat/completions");
    add_generator<CompletionsDialect>("/v1/completions");
    add_generator<ResponsesDialect>("/v1/responses");
    add_generator<AnthropicDialect>("/v1/messages");
    add_generator<LlamaDialect>("/completion");
    add_query("/v1/messages/count_tokens", queries::count_tokens);
    routes_["/v1/embeddings"] = {"POST", [this](HttpCall& call) { embed(call); }};
    add_query("/tokenize", queries::tokenize);
    add_query("/detokenize", queries::detokenize);
    add_query("/apply-template", queries::apply_template);
    routes_["/v1/models"] = {"GET", [this](HttpCall& call) { call.reply(queries::models(session_, embedder_)); }};
    routes_[kAnyModel] = {
        "GET", [this](HttpCall& call) {
          call.reply(queries::model(call.path.ends_with("/models/" + embedder_.name()) ? embedder_ : session_));
        }};
    routes_["/props"] = {"GET", [this](HttpCall& call) { call.reply(queries::props(session_)); }};
    routes_["/metrics"] = {"GET", [this](HttpCall& call) {
                             call.reply(200, "text/plain; version=0.0.4",
                                        metrics_.text(session_.engine(), budget_.held()));
                           }};
    routes_["/health"] = {"GET", [this](HttpCall& call) { report_health(call); }, false};
    if (!options_.serves_page) return;
    for (const PageFile& file : kPageFiles)
      routes_[file.name == "index.html" ? "/" : fmt::format("/page/{}", file.name)] = {
          "GET", [&file](HttpCall& call) { send_page_file(call, file); }, false};
  }

  void handle(HttpCall& call) {
    call.set_header("X-Content-Type-Options", "nosniff");
    if (const std::optional<ApiError> error = failure_of([&] { route(call); })) {
      if (error->status == 429 || error->status == 503) call.set_header("Retry-After", "1");
      log_error(call, *error);
      call.reply(*error);
    }
  }

  // Counts a request, and returns its line for the log.
  std::string finish(const HttpCall& call) {
    const auto found = find(call.path);
    metrics_.count_request(found == routes_.end() ? "other" : found->first, call.status);
    // In ASCII, so that a client cannot write control characters to the terminal.
    const std::string path = Json(call.path.substr(0, 100)).dump(-1, ' ', true, Json::error_handler_t::replace);
    return fmt::format("{} {} {} {}, {:.3f} s{}", call.client, call.method.empty() ? "-" : call.method, path,
                       call.status, std::chrono::duration<double>(Clock::now() - call.started).count(), call.log_note);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kClientLeft = 499;
  static constexpr std::chrono::milliseconds kPoll{100};
  static constexpr const char* kAnyModel = "/v1/models/*";

  struct Route {
    std::string method;
    std::function<void(HttpCall&)> answer;
    bool needs_key = true;
  };

  // Clients retry a 5xx, so that is kept for what is not their fault.
  template <class Work>
  static std::optional<ApiError> failure_of(const Work& work) try {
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
  static void log_error(HttpCall& call, const ApiError& error) {
    call.status = error.status;
    if (error.status >= 500) call.log_note += fmt::format(", {}", error.what());
  }

  // People give OpenAI's clients the URL without /v1, as llama-server allows.
  [[nodiscard]] std::map<std::string, Route>::const_iterator find(const std::string& path) const {
    if (path.starts_with("/v1/models/") || path.starts_with("/models/")) return routes_.find(kAnyModel);
    const auto found = routes_.find(path);
    return found != routes_.end() ? found : routes_.find("/v1" + path);
  }

  void route(HttpCall& call) {
    guard_.check_source(call);
    if (state != State::Open) throw ApiError(503, "the server is shutting down");
    const auto found = find(call.path);
    if (found == routes_.end())
      throw ApiError(
          404, fmt::format("there is no route {:.100}; chat is at /v1/chat/completions and /v1/messages", call.path));
    const Route& route = found->second;
    if (call.method == "OPTIONS") {
      call.set_header("Access-Control-Allow-Methods", route.method);
      call.set_header("Access-Control-Allow-Headers", call.header("Access-Control-Request-Headers"));
      return call.reply(200, "text/plain", "");
    }
    if ((call.method == "HEAD" ? "GET" : call.method) != route.method) {
      call.set_header("Allow", route.method);
      throw ApiError(405, fmt::format("{} takes {}", found->first, route.method));
    }
    if (route.needs_key) call.key_digest = guard_.check_key(call);
    route.answer(call);
  }

  // A server whose model has changed can answer nothing, and a proxy or a supervisor should know.
  void report_health(HttpCall& call) const try {
    for (const Session* each : {&session_, &embedder_}) each->model().file.check_unchanged();
    call.reply(Json{{"status", "ok"}});
  } catch (const Error&) {
    throw ApiError(503, "the model's file has changed; restart the server");
  }

  // The body stays in the socket until there is memory for it.
  void await_memory(HttpCall& call, size_t max_tokenized) const {
    const size_t bytes = call.content_length();
    const size_t min_bytes = request_cost::of_text(bytes, 0);
    const size_t max_bytes = request_cost::of_text(bytes, std::min(bytes, max_tokenized));
    // Only a body that is one long word needs max_bytes, so wait for a little more than min_bytes. read_text() acquires
    // the rest once it has seen the body.
    const size_t wanted = std::max(min_bytes, std::min({max_bytes, min_bytes * 5 / 4, budget_.largest_request()}));
    while (!call.memory.try_acquire(wanted, kPoll)) {
      check_not_cancelled(call);
      if (Clock::now() - call.started > options_.memory_timeout) throw RequestBudget::Lease::busy();
    }
  }

  std::string read_text(HttpCall& call, size_t max_tokenized) const {
    await_memory(call, max_tokenized);
    std::string text = call.read_body(request_cost::kPerByte);
    call.memory.acquire(request_cost::of_body(text, max_tokenized));
    return text;
  }

  static Json parse_body(std::string text) try {
    Json body = parse_json(std::move(text));
    if (!body.is_object()) fail("it is not a JSON object");
    return body;
  } catch (const Error& error) {
    fail("the body cannot be read: {}", error.what());
  }

  void add_query(const std::string& path, Json (*query)(const Session&, const Field&, RequestBudget::Lease&)) {
    routes_[path] = {"POST", [this, query](HttpCall& call) {
                       const Json body = parse_body(read_text(call, SIZE_MAX));
                       call.reply(query(session_, Field(&body), call.memory));
                     }};
  }

  template <class DialectType>
  void add_generator(const std::string& path) {
    routes_[path] = {"POST", [this](HttpCall& call) {
                       std::string text = read_text(call, request_cost::max_tokenized(session_.context()));
                       if (refuse_by_excerpt<DialectType>(call, text)) return;
                       const Json body = parse_body(std::move(text));
                       generate(call, std::make_shared<DialectType>(session_, Field(&body)));
                     }};
  }

  // Parsing and rendering a huge body take far longer than finding that the starts of its texts are too long already.
  template <class DialectType>
  bool refuse_by_excerpt(HttpCall& call, std::string_view text) const {
    const size_t enough = session_.max_prompt_bytes() + session_.max_prompt_bytes() / 8;
    if (text.size() < 2 * enough) return false;
    const std::string excerpt = raw_json::excerpt(text, enough);
    if (text.size() < 2 * excerpt.size()) return false;
    std::optional<DialectType> dialect;
    try {
      const Json body = parse_body(excerpt);
      dialect.emplace(session_, Field(&body));
      session_.check_excerpt(dialect->task);
    } catch (const PromptTooLong& error) {
      const PromptTooLong refusal(uint64_t{error.tokens} * text.size() / excerpt.size(), session_.context(), true);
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
    call.log_note = ", " + refusal.code;
    call.reply(200, "text/event-stream", dialect.take_events());
  }

  void generate(HttpCall& call, const std::shared_ptr<Dialect>& dialect) {
    if (!dialect->task.ignored.empty()) call.set_header("X-Ignored", dialect->task.ignored);
    // The digest has a fixed length, so digest + salt is unambiguous: no salt reaches another key's cached prefixes.
    dialect->task.cache_salt.insert(0, call.key_digest);
    std::shared_ptr<Answers> answers;
    if (const std::optional<ApiError> refusal = failure_of([&] { answers = session_.start(dialect->task); }))
      return refuse(call, *dialect, *refusal);
    if (dialect->task.stream)
      return call.reply_with_events(
          [this, &call, dialect, answers](const HttpCall::Send& send) { stream(call, *dialect, *answers, send); });
    Listener nobody;
    const std::optional<ApiError> error = await_answers(call, *dialect, *answers, nobody, [] { return true; });
    if (error) throw ApiError(*error);
    call.reply(dialect->full_response(*answers));
  }

  void embed(HttpCall& call) {
    const Json body = parse_body(read_text(call, request_cost::max_tokenized(embedder_.context())));
    const Field fields(&body);
    const Field input = fields["input"];
    // Vectors of two models cannot be compared. Other names are clients' defaults, such as OpenAI's models.
    if (const std::string name = fields["model"].text_or(""); name != embedder_.name() && options_.is_other_model(name))
      throw ApiError(404, fmt::format("this server's embeddings are from {}, not from {:.200}", embedder_.name(), name),
                     "model_not_found", "model");
    const size_t texts = std::min(input.is_list() ? input.json().size() : 1, Embeddings::kMaxInputs);
    const size_t numbers = texts * Embeddings::embedding_size(embedder_);
    call.memory.acquire(call.memory.bytes() +
                        request_cost::of_embeddings(numbers, fields["encoding_format"].is("base64")));
    EmbeddingsRequest embeddings(embedder_, fields, call.key_digest);
    call.log_note = fmt::format(", prompt {} tokens", embeddings.tokens);
    while (!embeddings.poll(kPoll)) check_not_cancelled(call);
    call.reply(embeddings.reply());
  }

  void check_not_cancelled(HttpCall& call, bool was_sent = true) const {
    if (!was_sent || call.client_has_left()) throw ApiError(kClientLeft, "the client has left");
    if (state == State::Aborting) throw ApiError(503, "the server is shutting down");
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
    call.log_note =
        fmt::format(", prompt {} tokens, {} cached, answer {}", totals.prompt, totals.cached, totals.generated);
    metrics_.count_answers(answers);
    return error;
  }

  Session& session_;
  Session& embedder_;
  const Guard guard_;
  const RequestBudget& budget_;
  const RouteOptions options_;
  std::map<std::string, Route> routes_;
  Metrics metrics_;
};

}  // namespace ix
