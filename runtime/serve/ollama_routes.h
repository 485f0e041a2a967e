// Ollama's routes, under /api.
#pragma once

#include "core/version.h"
#include "runtime/serve/embedding_routes.h"
#include "runtime/serve/model_card.h"

namespace ix {

class OllamaRoutes {
 public:
  explicit OllamaRoutes(Responder& responder) : responder_(responder), models_(responder.models) {}

  // Clients turn features on by it, so it is the release of Ollama whose API this one is tested against.
  static void version(HttpCall& call) { call.reply(Json{{"version", "0.24.0"}, {"inference_x", kVersion}}); }

  template <class DialectType>
  void generate(HttpCall& call) {
    const Json json = responder_.read_prompt_body(call);
    const Field body(&json);
    if (DialectType::is_empty(body)) return call.reply(load_or_unload(call, body, DialectType::empty_answer()));
    Session& session = responder_.session_for(call, body, ModelUse::Generate);
    const auto dialect = std::make_shared<DialectType>(session, body);
    dialect->arrived = call.started;
    responder_.generate(call, session, dialect);
  }

  void embed(HttpCall& call, EmbeddingsRequest::Shape shape) const {
    const Json json = responder_.read_prompt_body(call);
    const Field body(&json);
    Session& session = responder_.session_for(call, body, ModelUse::Embed);
    const int64_t load_duration = nanoseconds(Clock::now() - call.started);
    const bool is_old = shape == EmbeddingsRequest::Shape::OldOllama;
    refuse_members(body, is_old ? "input" : "prompt", "/api/embed takes input, and /api/embeddings prompt");
    Json reply = {{is_old ? "embedding" : "embeddings", Json::array()}};
    if (!EmbeddingsRequest::input_of(body, shape).is_empty()) reply = ix::embed(responder_, call, session, body, shape);
    if (!is_old)
      reply.update({{"model", body["model"].text_or(session.name())},
                    {"total_duration", nanoseconds(Clock::now() - call.started)},
                    {"load_duration", load_duration}});
    call.reply(reply);
  }

  void tags(HttpCall& call) {
    Json models = Json::array();
    for (const ModelEntry& entry : models_.list())
      models.emplace_back(describe(entry, entry.bytes))["modified_at"] = ollama_time(entry.modified);
    call.reply(Json{{"models", std::move(models)}});
  }

  void running(HttpCall& call) {
    constexpr std::chrono::years kForEver{100};
    Json models = Json::array();
    for (const LoadedModel& model : models_.loaded()) {
      if (model.task == nullptr) continue;
      const auto time_left = std::chrono::duration_cast<std::chrono::milliseconds>(model.time_left.value_or(kForEver));
      models.emplace_back(describe(model.entry, model.bytes))
          .update({{"expires_at", ollama_time(std::chrono::system_clock::now() + time_left)},
                   {"size_vram", 0},
                   {"context_length", model.context}});
    }
    call.reply(Json{{"models", std::move(models)}});
  }

  void show(HttpCall& call) {
    const Json body = responder_.read_body(call);
    const ModelEntry entry = models_.find(name_in(Field(&body)), ModelUse::Any);
    const std::lock_guard one_at_a_time(showing_);  // each has a tokenizer, which no budget covers
    call.reply(model_card(entry, models_.outline(entry), models_.sees_images(entry), Field(&body)["verbose"].flag()));
  }

  void pull(HttpCall& call) const {
    const Json json = responder_.read_body(call);
    const Field body(&json);
    const std::string name = name_in(body);
    const Json success = {{"status", "success"}};
    if (!body["stream"].flag(true)) {
      models_.pull(name, [&](std::string_view /*task*/, uint64_t /*done*/, uint64_t /*total*/) {
        responder_.check_not_cancelled(call);
      });
      return call.reply(success);
    }
    call.reply_with_events("application/x-ndjson", [this, &call, name, success](const HttpCall::Send& send) {
      const auto send_line = [&](const Json& line) {
        responder_.check_not_cancelled(call, send(json_text(line) + "\n"));
      };
      const std::optional<ApiError> error = failure_of([&] {
        send_line({{"status", "pulling manifest"}});
        models_.pull(name, progress_lines(send_line));
      });
      if (error) log_error(call, *error);
      send(json_text(error ? Json{{"error", error->what()}} : success) + "\n");
    });
  }

  void remove(HttpCall& call) const {
    const Json body = responder_.read_body(call);
    models_.remove(name_in(Field(&body)));
    call.reply(200, "text/plain", "");
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Clients in Go send both fields, and leave one empty.
  static std::string name_in(const Field& body) {
    const Field name = body["model"].is_empty() && !body["name"].is_empty() ? body["name"] : body["model"];
    if (name.text().empty()) name.refuse("is required");
    return name.text();
  }

  [[nodiscard]] Json describe(const ModelEntry& entry, uint64_t bytes) {
    return {{"name", entry.name},
            {"model", entry.name},
            {"size", bytes},
            {"digest", entry.digest},
            {"details", details_.of(entry)}};
  }

  Json load_or_unload(HttpCall& call, const Field& body, const Json& answer) const {
    const std::string name = body["model"].text_or("");
    const bool unloads = Responder::read_keep_alive(body["keep_alive"]) == KeepAlive(0);
    if (unloads) {
      models_.unload(models_.find(name, ModelUse::Any));
    } else {
      responder_.session_for(call, body, ModelUse::Any, /*is_explicit=*/true);
    }
    Json reply = {{"model", name}, {"created_at", ollama_time(std::chrono::system_clock::now())}};
    reply.update(answer);
    reply.update({{"done", true}, {"done_reason", unloads ? "unload" : "load"}});
    return reply;
  }

  // A client keeps a bar for each digest, so a task that is for no blob of Ollama's gets one made of its name.
  static PullProgress progress_lines(std::function<void(const Json&)> send_line) {
    return [send_line = std::move(send_line), last = Clock::time_point()](std::string_view task, uint64_t done,
                                                                          uint64_t total) mutable {
      constexpr std::chrono::milliseconds kInterval{100};
      constexpr std::string_view kHash = "sha256:";
      constexpr size_t kShownDigits = 12;
      if (total == 0) return send_line({{"status", task}});
      if (done < total && Clock::now() - last < kInterval) return;
      last = Clock::now();
      if (task.starts_with("Checking")) return send_line({{"status", "verifying sha256 digest"}});
      const size_t at = task.find(kHash);
      const std::string hash =
          at != std::string_view::npos ? std::string(task.substr(at + kHash.size())) : Digest().add(task).finish();
      send_line(
          {{"status", at != std::string_view::npos ? "pulling " + hash.substr(0, kShownDigits) : std::string(task)},
           {"digest", std::string(kHash) + hash},
           {"total", total},
           {"completed", done}});
    };
  }

  Responder& responder_;
  ServedModels& models_;
  ModelDetailsCache details_;
  std::mutex showing_;
};

}  // namespace ix
