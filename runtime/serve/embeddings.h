// Some texts on their way through an embedding model.
#pragma once

#include <cmath>

#include "runtime/serve/served_model.h"

namespace ix {

class Embeddings {
 public:
  static constexpr size_t kMostInputs = 2048;  // of a request, as at OpenAI

  static int width_of(const ServedModel& model) {
    if (!model.embeds())
      fail(
          "this is a chat model, which gives no embeddings; load an embedding model, in a server with "
          "--embedding-model");
    return model.scheduler().model().config.width;
  }

  // Vectors are cut to `dimensions`, and then normalized.
  Embeddings(ServedModel& model, std::span<const std::string_view> texts, int dimensions,
             const std::string& cache_salt = "", bool caches_prompts = true)
      : vectors(texts.size()), dimensions_(dimensions), missing_(texts.size()) {
    std::vector<Request> requests(texts.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      const auto encode_start = [&](size_t bytes) {
        return model.tokenizer().encode(texts[i].substr(0, bytes), true, false);
      };
      requests[i].prompt = encode_unless_huge(texts[i].size(), model.scheduler().context(), SIZE_MAX, encode_start);
      requests[i].embeds = true;
      set_caching(requests[i], cache_salt, caches_prompts);
      model.check_length(requests[i].prompt.size(), 0);
      tokens += static_cast<int>(requests[i].prompt.size());
    }
    generation_ = model.submit(std::move(requests));
  }
  Embeddings(const Embeddings&) = delete;
  ~Embeddings() { generation_->cancel(); }

  std::vector<std::vector<float>> vectors;
  int tokens = 0;

  // Waits a moment at most. True once all are there.
  bool pump(std::chrono::milliseconds patience) {
    while (missing_ > 0) {
      std::optional<Event> event = generation_->next(std::exchange(patience, {}));
      if (!event) break;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed || event->finish == Finish::Cancelled) throw engine_failure(*event);
      vectors[event->request] = normalized(std::move(event->embedding)), --missing_;
    }
    return missing_ == 0;
  }

 private:
  [[nodiscard]] std::vector<float> normalized(std::vector<float> values) const {
    values.resize(dimensions_);
    double squares = 0;
    for (const float value : values) squares += double(value) * value;
    if (!std::isfinite(squares)) throw ApiError(500, kNotANumber);
    for (float& value : values) value = static_cast<float>(value / std::sqrt(squares + 1e-30));
    return values;
  }

  int dimensions_;
  size_t missing_;
  std::shared_ptr<Generation> generation_;
};

}  // namespace ix
