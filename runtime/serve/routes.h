// Which code answers which path, and the life of a generating request.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>

#include "runtime/serve/dialects/embeddings.h"
#include "runtime/serve/dialects/responses.h"
#include "runtime/serve/guard.h"
#include "runtime/serve/metrics.h"
#include "runtime/serve/page.h"
#include "runtime/serve/queries.h"

namespace ix {

struct RouteOptions {
  std::chrono::seconds heartbeat;  // the longest that a stream is silent
  std::chrono::seconds patience;   // the longest that a request waits for memory
  bool serves_page = true;
  std::function<bool(const std::string&)>
      is_other_model;  // whether a name is that of a model which is not the embedder
};

class Routes {
 public:
  // Draining refuses new requests, and aborting also ends those that run.
  enum class State { Open, Draining, Aborting };
  std::atomic<State> state = State::Open;

  // The two models may be the same.
  Routes(ServedModel& model, ServedModel& embedder, Guard guard, const RequestBudget& budget, RouteOptions options)
      : model_(model), embedder_(embedder), guard_(std::move(guard)), budget_(budget), options_(std::move(options)) {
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
    routes_["/v1/models"] = {"GET", [this](HttpCall& call) { call.reply(queries::models(model_, embedder_)); }};
    routes_[kAnyModel] = {
        "GET", [this](HttpCall& call) {
          call.reply(queries::model(call.path.ends_with("/models/" + embedder_.name()) ? embedder_ : model_));
        }};
    routes_["/props"] = {"GET", [this](HttpCall& call) { call.reply(queries::props(model_)); }};
    routes_["/metrics"] = {"GET", [this](HttpCall& call) {
                             call.reply(200, "text/plain; version=0.0.4",
                                        metrics_.text(model_.scheduler(), budget_.held()));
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
      note(call, *error);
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
                       call.status, std::chrono::duration<double>(Clock::now() - call.started).count(), call.note);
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
  } catch (const Busy& error) {
    return ApiError(429, error.what(), "rate_limit_exceeded");
  } catch (const Error& error) {
    return ApiError(400, error.what());
  } catch (const std::bad_alloc&) {
    return ApiError(503, kOutOfMemory);
  } catch (const std::exception& error) {
    return ApiError(500, error.what());
  }

  // For the log, even if the client has had its 200. The messages of clients' mistakes may quote a prompt.
  static void note(HttpCall& call, const ApiError& error) {
    call.status = error.status;
    if (error.status >= 500) call.note += fmt::format(", {}", error.what());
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
    for (const ServedModel* served : {&model_, &embedder_}) served->scheduler().model().file.check_unchanged();
    call.reply(Json{{"status", "ok"}});
  } catch (const Error&) {
    throw ApiError(503, "the model's file has changed; restart the server");
  }

  // The body stays in the socket until there is memory for it.
  void await_memory(HttpCall& call, size_t most_tokenized) const {
    const size_t bytes = call.announced_body_bytes();
    const size_t least = request_cost::of_text(bytes, 0);
    const size_t most = request_cost::of_text(bytes, std::min(bytes, most_tokenized));
    // Few bodies need the most, so that is no reason to refuse one before it is seen.
    const size_t wanted = std::max(least, std::min({most, least * 5 / 4, budget_.largest_request()}));
    while (!call.memory.try_admit(wanted, kPoll)) {
      check_wanted(call);
      if (Clock::now() - call.started > options_.patience) throw RequestBudget::Lease::busy();
    }
  }

  std::string read_text(HttpCall& call, size_t most_tokenized) const {
    await_memory(call, most_tokenized);
    std::string text = call.read_body(request_cost::kPerByte);
    call.memory.admit(request_cost::of_body(text, most_tokenized));
    return text;
  }

  static Json parse_body(std::string text) try {
    Json body = parse_json(std::move(text));
    if (!body.is_object()) fail("it is not a JSON object");
    return body;
  } catch (const Error& error) {
    fail("the body cannot be read: {}", error.what());
  }

  void add_query(const std::string& path, Json (*query)(const ServedModel&, const Field&, RequestBudget::Lease&)) {
    routes_[path] = {"POST", [this, query](HttpCall& call) {
                       const Json body = parse_body(read_text(call, SIZE_MAX));
                       call.reply(query(model_, Field(&body), call.memory));
                     }};
  }

  template <class Kind>
  void add_generator(const std::string& path) {
    routes_[path] = {"POST", [this](HttpCall& call) {
                       std::string text = read_text(call, request_cost::most_tokenized(model_.scheduler().context()));
                       if (refuse_by_excerpt<Kind>(call, text)) return;
                       const Json body = parse_body(std::move(text));
                       generate(call, std::make_shared<Kind>(model_, Field(&body)));
                     }};
  }

  // Parsing and rendering a huge body take far longer than finding that the starts of its texts are too long already.
  template <class Kind>
  bool refuse_by_excerpt(HttpCall& call, std::string_view text) const {
    const size_t enough = model_.most_prompt_bytes() + model_.most_prompt_bytes() / 8;
    if (text.size() < 2 * enough) return false;
    const std::string excerpt = raw_json::excerpt(text, enough);
    if (text.size() < 2 * excerpt.size()) return false;
    std::optional<Kind> dialect;
    try {
      const Json body = parse_body(excerpt);
      dialect.emplace(model_, Field(&body));
      model_.check_excerpt(dialect->task);
    } catch (const PromptTooLong& error) {
      const PromptTooLong refusal(uint64_t{error.tokens} * text.size() / excerpt.size(), model_.scheduler().context(),
                                  true);
      if (!dialect) throw PromptTooLong(refusal);
      refuse(call, *dialect, refusal);
      return true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cut may be to blame, and the whole body will tell
    }
    return false;
  }

  static void refuse(HttpCall& call, Dialect& dialect, const ApiError& refusal) {
    if (!dialect.task.stream || !dialect.streams_refusal(refusal)) throw ApiError(refusal);
    dialect.failed(refusal);
    call.note = ", " + refusal.code;
    call.reply(200, "text/event-stream", dialect.take_events());
  }

  void generate(HttpCall& call, const std::shared_ptr<Dialect>& dialect) {
    if (!dialect->task.ignored.empty()) call.set_header("X-Ignored", dialect->task.ignored);
    // A digest has one length, so no salt can make one key's pair look like another's.
    dialect->task.cache_salt.insert(0, call.key_digest);
    std::shared_ptr<Answers> answers;
    if (const std::optional<ApiError> refusal = failure_of([&] { answers = model_.start(dialect->task); }))
      return refuse(call, *dialect, *refusal);
    if (dialect->task.stream)
      return call.reply_with_events(
          [this, &call, dialect, answers](const HttpCall::Send& send) { stream(call, *dialect, *answers, send); });
    Listener nobody;
    const std::optional<ApiError> error = follow(call, *dialect, *answers, nobody, [] { return true; });
    error ? throw ApiError(*error) : call.reply(dialect->whole(*answers));
  }

  void embed(HttpCall& call) {
    const Json body = parse_body(read_text(call, request_cost::most_tokenized(embedder_.scheduler().context())));
    const Field fields(&body), input = fields["input"];
    // Vectors of two models cannot be compared. Other names are clients' defaults, such as OpenAI's models.
    if (const std::string name = fields["model"].text_or(""); name != embedder_.name() && options_.is_other_model(name))
      throw ApiError(404, fmt::format("this server's embeddings are from {}, not from {:.200}", embedder_.name(), name),
                     "model_not_found", "model");
    const size_t texts = std::min(input.is_list() ? input.json().size() : 1, Embeddings::kMostInputs);
    const size_t numbers = texts * Embeddings::width_of(embedder_);
    call.memory.admit(call.memory.bytes() +
                      request_cost::of_embeddings(numbers, fields["encoding_format"].is("base64")));
    EmbeddingsRequest embeddings(embedder_, fields, call.key_digest);
    call.note = fmt::format(", prompt {} tokens", embeddings.tokens);
    while (!embeddings.pump(kPoll)) check_wanted(call);
    call.reply(embeddings.reply());
  }

  void check_wanted(HttpCall& call, bool is_heard = true) const {
    if (!is_heard || call.client_has_left()) throw ApiError(kClientLeft, "the client has left");
    if (state == State::Aborting) throw ApiError(503, "the server is shutting down");
  }

  void stream(HttpCall& call, Dialect& dialect, Answers& answers, const HttpCall::Send& send) {
    Clock::time_point last_sent = Clock::now();
    dialect.begin(answers);
    const std::optional<ApiError> error = follow(call, dialect, answers, dialect, [&] {
      if (Clock::now() - last_sent >= options_.heartbeat) dialect.heartbeat();
      const std::string events = dialect.take_events();
      if (!events.empty()) last_sent = Clock::now();
      return send(events);
    });
    if (error) note(call, *error);
    error ? dialect.failed(*error) : dialect.end(answers);
    send(dialect.take_events());
  }

  // `flush` says whether the client is still there.
  std::optional<ApiError> follow(HttpCall& call, const Dialect& dialect, Answers& answers, Listener& listener,
                                 const std::function<bool()>& flush) {
    // A stream of Responses ends with the whole reply.
    const bool is_kept_whole = !dialect.task.stream || dynamic_cast<const ResponsesDialect*>(&dialect) != nullptr;
    const size_t request_bytes = call.memory.bytes() / 2;  // the copies that rendering made are gone
    std::optional<ApiError> error = failure_of([&] {
      while (!answers.done()) {
        check_wanted(call, flush());
        answers.pump(listener, kPoll);
        call.memory.resize(request_bytes + request_cost::of_answers(answers, dialect.task.alternatives, is_kept_whole));
      }
    });
    answers.cancel();
    const Totals totals = answers.totals();
    call.note = fmt::format(", prompt {} tokens, {} cached, answer {}", totals.prompt, totals.cached, totals.generated);
    metrics_.count_answers(answers);
    return error;
  }

  ServedModel &model_, &embedder_;
  const Guard guard_;
  const RequestBudget& budget_;
  const RouteOptions options_;
  std::map<std::string, Route> routes_;
  Metrics metrics_;
};

}  // namespace ix
