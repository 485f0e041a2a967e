// /v1/embeddings: one request's texts on their way through the engine.
#pragma once

#include <openssl/evp.h>

#include <cmath>

#include "runtime/serve/served_model.h"

namespace ix {

class Embeddings {
 public:
  Embeddings(ServedModel& model, const Field& body)
      : model_(model), dimensions_(model.scheduler().model().config.width) {
    if (!model.embeds())
      throw ApiError(400,
                     "this is a chat model, which gives no embeddings; give an embedding model to -m, or to a server's "
                     "--embedding-model");
    body["dimensions"].read(dimensions_, 1, dimensions_);
    const std::string format = body["encoding_format"].text_or("float");
    if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");
    as_base64_ = format == "base64";

    const Field input = body["input"];
    if (input.is_list() && (input.json().empty() || input.json().size() > kMostInputs))
      input.refuse("must have 1 to {} texts", kMostInputs);
    std::vector<Request> requests;
    const auto add = [&](const Field& text) { requests.push_back(request_for(text)); };
    input.is_list() ? input.each(add) : add(input);
    vectors_.resize(missing_ = requests.size());
    generation_ = model.submit(std::move(requests));
  }
  Embeddings(const Embeddings&) = delete;
  ~Embeddings() { generation_->cancel(); }

  static constexpr size_t kMostInputs = 2048;  // as at OpenAI

  [[nodiscard]] int tokens() const { return tokens_; }

  // Waits a moment at most. True once all are there.
  bool pump(std::chrono::milliseconds patience) {
    while (missing_ > 0) {
      std::optional<Event> event = generation_->next(std::exchange(patience, {}));
      if (!event) break;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed) throw ApiError(500, event->error);
      if (event->finish == Finish::Cancelled) throw ApiError(503, "the server is shutting down");
      vectors_[event->request] = written(std::move(event->embedding)), --missing_;
    }
    return missing_ == 0;
  }

  // Once.
  Json take_reply() {
    Json data = Json::array();
    for (Json& vector : vectors_)
      data.push_back({{"object", "embedding"}, {"index", data.size()}, {"embedding", std::move(vector)}});
    return {{"object", "list"},
            {"data", std::move(data)},
            {"model", model_.name()},
            {"usage", {{"prompt_tokens", tokens_}, {"total_tokens", tokens_}}}};
  }

 private:
  Request request_for(const Field& text) {
    if (text.is_list() || text.json().is_number())
      text.refuse(
          "must be text, since token ids would be another model's; in LangChain, set check_embedding_ctx_length=False");
    Request request{.prompt = model_.tokenizer().encode(text.text(), true, false),
                    .end_tokens = {},
                    .sampling = {},
                    .embeds = true};
    if (request.prompt.empty()) text.refuse("is empty");
    model_.check_length(request.prompt.size(), 0);
    tokens_ += static_cast<int>(request.prompt.size());
    return request;
  }

  // Cut to its length, and then normalized.
  [[nodiscard]] Json written(std::vector<float> values) const {
    values.resize(dimensions_);
    double squares = 0;
    for (const float value : values) squares += double(value) * value;
    if (!std::isfinite(squares))
      throw ApiError(500, "the model's output is not a number; convert or download it again");
    for (float& value : values) value = static_cast<float>(value / std::sqrt(squares + 1e-30));
    if (as_base64_) {
      const std::span bytes = std::as_bytes(std::span(values));
      std::string text((bytes.size() + 2) / 3 * 4, ' ');
      EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
      return text;
    }
    Json list = Json::array();
    for (const float value : values) list.push_back(std::round(value * 1e9) / 1e9);  // or it takes 17 digits
    return list;
  }

  ServedModel& model_;
  int dimensions_, tokens_ = 0;
  bool as_base64_ = false;
  size_t missing_ = 0;
  std::vector<Json> vectors_;
  std::shared_ptr<Generation> generation_;
};

}  // namespace ix
