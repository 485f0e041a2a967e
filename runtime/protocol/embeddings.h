// The requests for embeddings: OpenAI's /v1/embeddings, llama-server's /embedding, and Ollama's /api/embed and its
// older /api/embeddings.
#pragma once

#include <openssl/evp.h>

#include "runtime/protocol/text_batch_fields.h"
#include "runtime/session/embeddings.h"

namespace ix {

class EmbeddingsRequest : public Embeddings {
 public:
  enum class Shape { OpenAi, Llama, Ollama, OldOllama };

  EmbeddingsRequest(Session& session, const Field& body, const std::string& key_digest = "",
                    Shape shape = Shape::OpenAi)
      : Embeddings(session, texts_of(body, shape), dimensions_of(session, body["dimensions"], shape),
                   options_of(session, body, key_digest, shape)),
        name_(session.name()),
        shape_(shape),
        as_base64_(body["encoding_format"].is("base64")) {
    if (!as_base64_ && body["encoding_format"].text_or("float") != "float")
      body["encoding_format"].refuse("must be float or base64");
  }

  static Field input_of(const Field& body, Shape shape) {
    return shape == Shape::OldOllama ? body["prompt"] : body["input"] | body["content"];
  }

  [[nodiscard]] Json reply() const {
    if (shape_ == Shape::OldOllama) return {{"embedding", encoded(vectors[0])}};
    Json data = Json::array();
    for (const std::vector<float>& vector : vectors) {
      if (shape_ == Shape::Ollama) {
        data.push_back(encoded(vector));
      } else if (shape_ == Shape::Llama) {  // a list, since there it may have a vector for each token
        data.push_back({{"index", data.size()}, {"embedding", Json::array({encoded(vector)})}});
      } else {
        data.push_back({{"object", "embedding"}, {"index", data.size()}, {"embedding", encoded(vector)}});
      }
    }
    if (shape_ == Shape::Llama) return data;
    if (shape_ == Shape::Ollama)
      return {{"model", name_}, {"embeddings", std::move(data)}, {"prompt_eval_count", tokens}};
    return {{"object", "list"},
            {"data", std::move(data)},
            {"model", name_},
            {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  }

 private:
  static int dimensions_of(const Session& session, const Field& asked, Shape shape) {
    const int size = embedding_size(session);
    if (shape == Shape::Ollama && asked.is(0)) return size;
    return asked ? asked.number(1, size) : size;
  }

  // An index that was made through Ollama's old route must stay valid, and there it depends on the model.
  static bool old_ollama_normalizes(const Metadata& metadata) {
    const auto architecture = metadata.require<std::string_view>("general.architecture");
    if (architecture == "nomic-bert") return metadata.get<bool>("nomic-bert.normalize_embeddings", false);
    if (architecture != "bert") return true;
    const bool is_wordpiece = metadata.get<std::string_view>("tokenizer.ggml.model", "") == "bert";
    return is_wordpiece && metadata.get<bool>("bert.normalize_embeddings", true);
  }

  static TextBatchOptions options_of(const Session& session, const Field& body, const std::string& key_digest,
                                     Shape shape) {
    const bool is_ollamas = shape == Shape::Ollama || shape == Shape::OldOllama;
    TextBatchOptions options = read_text_batch_options(session, body, input_of(body, shape), key_digest, is_ollamas);
    if (is_ollamas && !body["options"]["num_ctx"].is_empty()) body["options"]["num_ctx"].read(options.max_tokens, 1);
    options.normalizes = shape != Shape::OldOllama || old_ollama_normalizes(session.model().file.metadata());
    return options;
  }

  static std::vector<std::string_view> texts_of(const Field& body, Shape shape) {
    check_fields(body, shape == Shape::Ollama || shape == Shape::OldOllama ? kOllamaEmbedApi : kEmbeddingsApi);
    const Field input = input_of(body, shape);
    if (shape == Shape::OldOllama) return {input.text()};
    return read_texts_of(input, [](const Field& text) -> std::string_view {
      if (text.is_list() || text.json().is_number())
        text.refuse(
            "must be text, since token ids would be another model's; in LangChain, set "
            "check_embedding_ctx_length=False");
      return text.text();
    });
  }

  [[nodiscard]] Json encoded(std::span<const float> values) const {
    if (as_base64_) {
      std::string text((values.size_bytes() + 2) / 3 * 4, ' ');
      EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(values.data()),
                      static_cast<int>(values.size_bytes()));
      return text;
    }
    Json list = Json::array();
    for (const float value : values) list.push_back(std::round(value * 1e9) / 1e9);  // or it takes 17 digits
    return list;
  }

  std::string name_;
  Shape shape_;
  bool as_base64_;
};

}  // namespace ix
