// /v1/rerank, in the shape of Jina and Cohere. With `texts` in place of `documents`, it has that of Hugging Face's TEI.
#pragma once

#include <numeric>

#include "runtime/protocol/text_batch_fields.h"
#include "runtime/session/reranking.h"

namespace ix {

// The body must outlive it.
class RerankRequest : public Reranking {
 public:
  RerankRequest(Session& session, const Field& body, const std::string& key_digest)
      : RerankRequest(session, body, key_digest, documents_of(body)) {}

  [[nodiscard]] Json reply() const {
    std::vector<size_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return logits[index]; });
    order.resize(std::min<size_t>(order.size(), top_n_));
    Json results = Json::array();
    for (const size_t index : order) {
      const double score = gives_logits_ ? logits[index] : 1 / (1 + std::exp(-double{logits[index]}));
      Json& result = results.emplace_back(Json{{"index", index}, {is_tei_ ? "score" : "relevance_score", score}});
      if (returns_documents_) (is_tei_ ? result : result["document"])["text"] = documents_[index];
    }
    if (is_tei_) return results;
    return {{"id", random_id("rerank-")},
            {"object", "list"},
            {"model", name_},
            {"results", std::move(results)},
            {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  }

 private:
  RerankRequest(Session& session, const Field& body, const std::string& key_digest,
                std::vector<std::string_view> documents)
      : Reranking(session, text_of(body["query"]), documents,
                  read_text_batch_options(session, body, list_of(body), key_digest)),
        name_(session.name()),
        documents_(std::move(documents)),
        is_tei_(!body["documents"]),
        returns_documents_((body["return_documents"] | body["return_text"]).flag()),
        gives_logits_(body["raw_scores"].flag(session.model().file.metadata().get<bool>(kScoresAreLogitsKey, false))) {
    if (const Field count = body["top_n"] | body["top_k"]; !count.is_empty()) count.read(top_n_, 1);
  }

  static Field list_of(const Field& body) { return body["documents"] | body["texts"]; }

  static std::string_view text_of(const Field& field) {
    if (!field.is_object()) return field.text();
    refuse_members(field, "image", "this model has only text");
    return field["text"].text();
  }

  static std::vector<std::string_view> documents_of(const Field& body) {
    check_fields(body, kRerankApi);
    // A search that found nothing has nothing to rank.
    return list_of(body).is(Json::array()) ? std::vector<std::string_view>() : read_texts_of(list_of(body), text_of);
  }

  std::string name_;
  std::vector<std::string_view> documents_;
  bool is_tei_, returns_documents_, gives_logits_;
  int top_n_ = INT32_MAX;
};

}  // namespace ix
