// The models behind a server's routes: fixed_models.h has those of -m, and model_pool.h loads any of a catalog on
// demand.
#pragma once

#include "runtime/protocol/api_error.h"
#include "runtime/protocol/duration.h"
#include "runtime/serve/model_entry.h"
#include "runtime/serve/model_outline.h"
#include "runtime/session/session.h"

namespace ix {

// A request may have thousands of short texts, and each takes a place in the engine's queue.
inline constexpr size_t kMaxWaitingTexts = size_t{16} * 2048;

enum class ModelUse { Generate, Infill, Embed, Rerank, Any };

// All that a Session is made of.
struct OpenedModel {
  std::shared_ptr<const ModelFile> file;
  SessionOptions options;
  bool has_fixed_context = false;            // by -c, so that no request changes it
  std::optional<KeepAlive> keep_alive = {};  // a preset's

  [[nodiscard]] ModelOutline outline() const {
    ModelOutline outline = outline_of(*file);
    outline.load = options.load;
    outline.chat_template = options.chat_template;
    return outline;
  }
};

// What a request asks of the model's loading.
struct LoadWish {
  int context = 0;  // at least; 0: any
  std::optional<KeepAlive> keep_alive = {};
  bool is_explicit = false;  // it asks for the loading itself
  bool may_load = true;
  std::function<void()> check_not_cancelled = [] {};
};

inline const char* task_of(const Session& session) {
  if (session.is_reranker()) return "rerank";
  return session.is_embedding_model() ? "embed" : "generate";
}

struct LoadedModel {
  ModelEntry entry;
  size_t bytes = 0;  // that are set aside for it
  int context = 0;
  const char* task = nullptr;               // as task_of() names it; null while it is being loaded
  std::optional<KeepAlive> time_left = {};  // nothing: it stays
};

// For /metrics.
struct ServerLoad {
  EngineStatus engines;
  int64_t kv_page_limit = 0;
  bool has_experts_on_disk = false;

  // Of a model that is unloaded, only the totals stay.
  void add(const Engine& engine, bool is_loaded = true) {
    engines.add(engine.status(), is_loaded);
    if (is_loaded) kv_page_limit += engine.model().memory().pages;
    has_experts_on_disk |= engine.model().memory().experts.on_disk();
  }
};

[[noreturn]] inline void refuse_to_manage() {
  throw ApiError(403, "this server offers only the models that it was started with; use `inference-x pull` and `rm`");
}

// Any thread may use it.
class ServedModels {
 public:
  virtual ~ServedModels() = default;

  [[nodiscard]] virtual std::vector<ModelEntry> list() = 0;
  [[nodiscard]] virtual std::vector<LoadedModel> loaded() const = 0;
  // The model that a request's `model` means, which may be empty. Throws a 404.
  [[nodiscard]] virtual ModelEntry find(const std::string& name, ModelUse use) = 0;
  // Loads it if need be. It stays loaded as long as the result lives.
  [[nodiscard]] virtual std::shared_ptr<Session> acquire(const ModelEntry& entry, const LoadWish& wish) = 0;
  [[nodiscard]] virtual ModelOutline outline(const ModelEntry& entry) = 0;
  // Of a model that is not loaded: whether it has an encoder, which only loading shows to be usable.
  [[nodiscard]] virtual bool sees_images(const ModelEntry& entry) = 0;
  // As soon as its requests are done.
  virtual void unload(const ModelEntry& entry) = 0;
  virtual void pull(const std::string& name, const PullProgress& progress) = 0;
  virtual void remove(const std::string& name) = 0;

  // The session that generates whatever the name, if there is one.
  [[nodiscard]] virtual const Session* only_generator() const { return nullptr; }
  [[nodiscard]] virtual ServerLoad load() const = 0;
  // Throws if the server can answer nothing, which a proxy or a supervisor should know.
  virtual void check_health() const {}
};

}  // namespace ix
