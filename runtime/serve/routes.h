// The server's table of routes, and who may use each.
#pragma once

#include <map>

#include "runtime/protocol/llama.h"
#include "runtime/protocol/responses.h"
#include "runtime/serve/guard.h"
#include "runtime/serve/http.h"
#include "runtime/serve/ollama_routes.h"
#include "runtime/serve/page.h"
#include "runtime/serve/queries.h"

namespace ix {

struct RouteOptions {
  bool serves_page = true;
  bool replaces_ollama = false;  // then what is not a browser gets Ollama's greeting at the root
};

class Routes {
 public:
  Routes(Responder& responder, Guard guard, RouteOptions options)
      : responder_(responder), models_(responder.models), guard_(std::move(guard)), ollama_(responder) {
    add_generators();
    add_queries();
    add_model_routes();
    add_ollama_routes();
    for (const char* path : {"/v1/embeddings", "/embedding"})
      add("POST", path, [this](HttpCall& call) { answer_embeddings(responder_, call); });
    for (const char* path : {"/v1/rerank", "/v2/rerank", "/v1/reranking"})
      add("POST", path, [this](HttpCall& call) { answer_rerank(responder_, call); });
    add("GET", "/metrics", [this](HttpCall& call) {
      call.reply(200, "text/plain; version=0.0.4", responder_.metrics.text(models_.load(), responder_.budget.held()));
    });
    add(
        "GET", "/v1/health",
        [this](HttpCall& call) {
          models_.check_health();
          call.reply(Json{{"status", "ok"}});
        },
        Access::Anyone);
    add_page(options);
  }

  void handle(HttpCall& call) {
    call.set_header("X-Content-Type-Options", "nosniff");
    const std::optional<ApiError> error = failure_of([&] { route(call); });
    if (!error) return;
    if (error->status == 429 || error->status == 503) call.set_header("Retry-After", "1");
    log_error(call, *error);
    if (!call.path.starts_with("/api/")) return call.reply(*error);
    const bool may_be_longer = error->code == "context_length_exceeded" && models_.only_generator() == nullptr;
    const char* advice = may_be_longer ? "; shorten it, or raise options.num_ctx if the model has more" : "";
    call.reply(error->status, "application/json", json_text({{"error", error->what() + std::string(advice)}}));
  }

  // Counts a request, and returns its line for the log.
  std::string finish(const HttpCall& call) {
    const auto found = find(call.path);
    responder_.metrics.count_request(found == routes_.end() ? "other" : found->first, call.status);
    // In ASCII, so that a client cannot write control characters to the terminal.
    const std::string path = Json(call.path.substr(0, 100)).dump(-1, ' ', true, Json::error_handler_t::replace);
    return fmt::format("{} {} {} {}, {:.3f} s{}", call.client, call.method.empty() ? "-" : call.method, path,
                       call.status, std::chrono::duration<double>(Clock::now() - call.started).count(), call.log_note);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr const char* kAnyModel = "/v1/models/*";

  enum class Access {
    Anyone,
    Client,  // with a key, if the server has any
    Owner,   // the same, but without keys only from this machine
  };

  struct Route {
    std::string method;
    std::function<void(HttpCall&)> answer;
    Access access;
  };

  void add(const char* method, const std::string& path, std::function<void(HttpCall&)> answer,
           Access access = Access::Client) {
    routes_[path] = {method, std::move(answer), access};
  }

  template <class DialectType>
  void add_generator(const std::string& path) {
    add("POST", path, [this](HttpCall& call) { responder_.generate<DialectType>(call); });
  }

  void add_generators() {
    add_generator<ChatDialect>("/v1/chat/completions");
    add_generator<CompletionsDialect>("/v1/completions");
    add_generator<ResponsesDialect>("/v1/responses");
    add_generator<AnthropicDialect>("/v1/messages");
    add_generator<LlamaDialect>("/completion");
    // Its texts are cut to fit, so none is refused for its length.
    add("POST", "/infill", [this](HttpCall& call) {
      const Json body = responder_.read_prompt_body(call);
      responder_.generate<InfillDialect>(call, Field(&body), ModelUse::Infill);
    });
    // llama-server's own route, and also OpenAI's for a client whose URL lacks /v1. Those always name a model.
    add("POST", "/completions", [this](HttpCall& call) {
      const Json json = responder_.read_prompt_body(call);
      const Field body(&json);
      if (!body["n_predict"] && (body["model"] || body["max_tokens"]))
        return responder_.generate<CompletionsDialect>(call, body);
      responder_.generate<LlamaDialect>(call, body);
    });
  }

  void add_queries() {
    using Query = Json (*)(const Session&, const Field&, HttpCall&);
    const auto add_query = [&](const char* path, Query query) {
      add("POST", path, [this, query](HttpCall& call) {
        const Json json = responder_.read_body(call);
        const Field body(&json);
        call.reply(query(responder_.session_for(call, body, ModelUse::Generate), body, call));
      });
    };
    add_query("/v1/messages/count_tokens", queries::count_tokens<AnthropicDialect>);
    add_query("/v1/chat/completions/input_tokens", queries::count_tokens<ChatDialect>);
    add_query("/v1/responses/input_tokens", queries::count_tokens<ResponsesDialect>);
    add_query("/tokenize", queries::tokenize);
    add_query("/detokenize", queries::detokenize);
    add_query("/apply-template", queries::apply_template);
    const auto add_description = [&](const char* path, Json (*describe)(const Session&)) {
      add("GET", path, [this, describe](HttpCall& call) {
        call.reply(describe(responder_.session_for(call, Field(nullptr), ModelUse::Any)));
      });
    };
    add_description("/props", queries::props);
    add_description("/slots", queries::slots);
    add_description("/lora-adapters", queries::adapters);
  }

  void add_model_routes() {
    add("GET", "/v1/models", [this](HttpCall& call) { call.reply(queries::models(models_)); });
    add("GET", kAnyModel, [this](HttpCall& call) {
      constexpr std::string_view kStart = "/models/";
      const std::string name = call.path.substr(call.path.find(kStart) + kStart.size());
      const ModelEntry entry = models_.find(name, ModelUse::Any);
      call.reply(queries::model(entry, models_.loaded(), models_.sees_images(entry)));
    });
    add("POST", "/models/load", [this](HttpCall& call) {
      const Json body = responder_.read_body(call);
      responder_.session_for(call, Field(&body), ModelUse::Any, /*is_explicit=*/true);
      call.reply(Json{{"success", true}});
    });
    add("POST", "/models/unload", [this](HttpCall& call) {
      const Json body = responder_.read_body(call);
      models_.unload(models_.find(Field(&body)["model"].text(), ModelUse::Any));
      call.reply(Json{{"success", true}});
    });
  }

  void add_ollama_routes() {
    using Shape = EmbeddingsRequest::Shape;
    add("GET", "/api/version", OllamaRoutes::version, Access::Anyone);
    add("POST", "/api/chat", [this](HttpCall& call) { ollama_.generate<OllamaChatDialect>(call); });
    add("POST", "/api/generate", [this](HttpCall& call) { ollama_.generate<OllamaGenerateDialect>(call); });
    add("POST", "/api/embed", [this](HttpCall& call) { ollama_.embed(call, Shape::Ollama); });
    add("POST", "/api/embeddings", [this](HttpCall& call) { ollama_.embed(call, Shape::OldOllama); });
    add("GET", "/api/tags", [this](HttpCall& call) { ollama_.tags(call); });
    add("GET", "/api/ps", [this](HttpCall& call) { ollama_.running(call); });
    add("POST", "/api/show", [this](HttpCall& call) { ollama_.show(call); });
    add("POST", "/api/pull", [this](HttpCall& call) { ollama_.pull(call); }, Access::Owner);
    add("DELETE", "/api/delete", [this](HttpCall& call) { ollama_.remove(call); }, Access::Owner);
  }

  void add_page(RouteOptions options) {
    const auto greet = [](HttpCall& call) { call.reply(200, "text/plain; charset=utf-8", "Ollama is running"); };
    if (options.replaces_ollama) add("GET", "/", greet, Access::Anyone);
    if (!options.serves_page) return;
    for (const PageFile& file : page_files()) {
      const bool is_root = file.name == "index.html";
      const auto answer = [=, &file](HttpCall& call) {
        if (is_root && options.replaces_ollama && call.header("Accept").find("text/html") == std::string::npos)
          return greet(call);
        send_page_file(call, file);
      };
      add("GET", is_root ? "/" : fmt::format("/page/{}", file.name), answer, Access::Anyone);
    }
  }

  // People give OpenAI's clients the URL without /v1, as llama-server allows.
  [[nodiscard]] std::map<std::string, Route>::const_iterator find(const std::string& path) const {
    if (const auto found = routes_.find(path); found != routes_.end()) return found;
    if (path.starts_with("/v1/models/") || path.starts_with("/models/")) return routes_.find(kAnyModel);
    return routes_.find("/v1" + path);
  }

  void route(HttpCall& call) {
    guard_.check_source(call);
    if (responder_.state != Responder::State::Open) throw ApiError(503, "the server is shutting down");
    const auto found = find(call.path);
    if (found == routes_.end() && is_among(call.path, "/api/create /api/copy /api/push"))
      throw ApiError(
          404, "models are not created, copied or pushed here; name one and its settings in a --models-preset file");
    if (found == routes_.end())
      throw ApiError(
          404, fmt::format("there is no route {:.100}; chat is at /v1/chat/completions, /v1/messages and /api/chat",
                           call.path));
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
    if (route.access != Access::Anyone) call.key_digest = guard_.check_key(call);
    if (route.access == Access::Owner) guard_.check_owner(call);
    route.answer(call);
  }

  Responder& responder_;
  ServedModels& models_;
  const Guard guard_;
  OllamaRoutes ollama_;
  std::map<std::string, Route> routes_;
};

}  // namespace ix
