// OpenAI's /v1/embeddings.
#pragma once

#include <openssl/evp.h>

#include "runtime/protocol/field_fates.h"
#include "runtime/session/embeddings.h"

namespace ix {

class EmbeddingsRequest : public Embeddings {
 public:
  EmbeddingsRequest(Session& session, const Field& body, const std::string& key_digest = "")
      : Embeddings(session, texts_of(body), dimensions_of(session, body["dimensions"]),
                   key_digest + body["cache_salt"].text_or(""), body["cache_prompt"].flag(true)),
        name_(session.name()),
        as_base64_(body["encoding_format"].is("base64")) {
    if (!as_base64_ && body["encoding_format"].text_or("float") != "float")
      body["encoding_format"].refuse("must be float or base64");
  }

  [[nodiscard]] Json reply() const {
    Json data = Json::array();
    for (const std::vector<float>& vector : vectors)
      data.push_back({{"object", "embedding"}, {"index", data.size()}, {"embedding", encoded(vector)}});
    return {{"object", "list"},
            {"data", std::move(data)},
            {"model", name_},
            {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  }

 private:
  static int dimensions_of(const Session& session, const Field& asked) {
    const int size = embedding_size(session);
    return asked ? asked.number(1, size) : size;
  }

  static std::vector<std::string_view> texts_of(const Field& body) {
    check_fields(body, kEmbeddingsApi);
    const Field input = body["input"];
    if (input.is_list() && (input.json().empty() || input.json().size() > kMaxInputs))
      input.refuse("must have 1 to {} texts", kMaxInputs);
    std::vector<std::string_view> texts;
    const auto add = [&](const Field& text) {
      if (text.is_list() || text.json().is_number())
        text.refuse(
            "must be text, since token ids would be another model's; in LangChain, set "
            "check_embedding_ctx_length=False");
      texts.push_back(text.text());
    };
    if (input.is_list()) {
      input.each(add);
    } else {
      add(input);
    }
    return texts;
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
  bool as_base64_;
};

}  // namespace ix
