// Embeds a list of texts: tokenizes and submits them, and collects their vectors.
#pragma once

#include "runtime/session/text_batch.h"

namespace ix {

class Embeddings : public TextBatch {
 public:
  static int embedding_size(const Session& session) {
    if (!session.is_embedding_model())
      fail("this is a {}, which gives no embeddings; use an embedding model, such as all-MiniLM-L6-v2",
           session.is_reranker() ? "reranker" : "chat model");
    return session.model().config.hidden_size;
  }

  // Vectors are cut to `dimensions`, and then normalized.
  Embeddings(Session& session, std::span<const std::string_view> texts, int dimensions,
             const TextBatchOptions& options = {})
      : vectors(texts.size()), dimensions_(dimensions), normalizes_(options.normalizes) {
    const Tokenizer& tokenizer = session.tokenizer();
    const int room =
        std::min(session.context(), options.max_tokens) - int{tokenizer.adds_bos()} - int{tokenizer.adds_eos()};
    submit(session, texts.size(), options, [&](size_t index) {
      std::vector<Token> prompt = encode(session, texts[index], options.truncates);
      if (options.truncates && std::ssize(prompt) > room) prompt.resize(std::max(room, 0));
      if (tokenizer.adds_bos()) prompt.insert(prompt.begin(), *tokenizer.bos());
      if (tokenizer.adds_eos()) prompt.push_back(*tokenizer.eos());
      return Request{.prompt = std::move(prompt), .output_kind = OutputKind::Embed};
    });
  }

  std::vector<std::vector<float>> vectors;

 private:
  void take(Event& done) override {
    std::vector<float> values = std::move(done.embedding);
    values.resize(dimensions_);
    double squares = 0;
    for (const float value : values) squares += double(value) * value;
    if (!std::isfinite(squares)) throw RequestError(RequestError::Kind::Engine, kNotANumber);
    const double length = normalizes_ ? std::sqrt(squares + 1e-30) : 1;
    for (float& value : values) value = static_cast<float>(value / length);
    vectors[done.request] = std::move(values);
  }

  int dimensions_;
  bool normalizes_;
};

}  // namespace ix
