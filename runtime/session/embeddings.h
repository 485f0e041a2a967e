// Embeds a list of texts: tokenizes and submits them, and collects their normalized vectors.
#pragma once

#include <cmath>

#include "runtime/session/session.h"

namespace ix {

class Embeddings {
 public:
  static constexpr size_t kMaxInputs = 2048;  // texts in one request

  static int embedding_size(const Session& session) {
    if (!session.is_embedding_model())
      fail(
          "this is a chat model, which gives no embeddings; load an embedding model, in a server with "
          "--embedding-model");
    return session.model().config.hidden_size;
  }

  // Vectors are cut to `dimensions`, and then normalized.
  Embeddings(Session& session, std::span<const std::string_view> texts, int dimensions,
             const std::string& cache_salt = "", bool caches_prompts = true)
      : vectors(texts.size()), dimensions_(dimensions), missing_(texts.size()) {
    std::vector<Request> requests(texts.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      const auto encode_start = [&](size_t bytes) {
        return session.tokenizer().encode(texts[i].substr(0, bytes), true, false);
      };
      requests[i].prompt = encode_unless_huge(texts[i].size(), session.context(), SIZE_MAX, encode_start);
      requests[i].output_kind = OutputKind::Embed;
      set_caching(requests[i], cache_salt, caches_prompts);
      session.check_length(requests[i].prompt.size(), 0);
      tokens += static_cast<int>(requests[i].prompt.size());
    }
    channel_ = session.submit(std::move(requests));
  }
  Embeddings(const Embeddings&) = delete;
  ~Embeddings() { channel_->cancel(); }

  std::vector<std::vector<float>> vectors;
  int tokens = 0;  // of all the texts

  // Waits up to `timeout` for an event. True once all the vectors are there.
  bool poll(std::chrono::milliseconds timeout) {
    while (missing_ > 0) {
      std::optional<Event> event = channel_->next(std::exchange(timeout, {}));
      if (!event) break;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed || event->finish == Finish::Cancelled) throw engine_failure(*event);
      vectors[event->request] = normalized(std::move(event->embedding));
      --missing_;
    }
    return missing_ == 0;
  }

 private:
  [[nodiscard]] std::vector<float> normalized(std::vector<float> values) const {
    values.resize(dimensions_);
    double squares = 0;
    for (const float value : values) squares += double(value) * value;
    if (!std::isfinite(squares)) throw RequestError(RequestError::Kind::Engine, kNotANumber);
    for (float& value : values) value = static_cast<float>(value / std::sqrt(squares + 1e-30));
    return values;
  }

  int dimensions_;
  size_t missing_;
  std::shared_ptr<EventChannel> channel_;
};

}  // namespace ix
