// The routes for document search: embeddings in each API's shape, and reranking.
#pragma once

#include "runtime/protocol/embeddings.h"
#include "runtime/protocol/rerank.h"
#include "runtime/serve/responder.h"

namespace ix {

inline Json embed(const Responder& responder, HttpCall& call, Session& session, const Field& body,
                  EmbeddingsRequest::Shape shape) {
  const Field input = EmbeddingsRequest::input_of(body, shape);
  const size_t texts = std::min(input.is_list() ? input.json().size() : 1, Embeddings::kMaxInputs);
  const size_t numbers = texts * Embeddings::embedding_size(session);
  call.memory.acquire(call.memory.bytes() + request_cost::of_embeddings(numbers, body["encoding_format"].is("base64")));
  EmbeddingsRequest embeddings(session, body, call.key_digest, shape);
  responder.finish(call, embeddings);
  return embeddings.reply();
}

// Without /v1, a request that has llama-server's `content` gets llama-server's shape.
inline void answer_embeddings(const Responder& responder, HttpCall& call) {
  using Shape = EmbeddingsRequest::Shape;
  const Json json = responder.read_prompt_body(call);
  const Field body(&json);
  const bool is_llamas = call.path == "/embedding" || (call.path == "/embeddings" && !body["input"]);
  call.reply(embed(responder, call, responder.session_for(call, body, ModelUse::Embed), body,
                   is_llamas ? Shape::Llama : Shape::OpenAi));
}

inline void answer_rerank(const Responder& responder, HttpCall& call) {
  constexpr size_t kPromptCopies = 3;  // the job's tokens, their hashes, and the request's on its way there
  const Json json = responder.read_prompt_body(call);
  const Field body(&json);
  Session& session = responder.session_for(call, body, ModelUse::Rerank);
  // The query is repeated for each document.
  const Field documents = body["documents"] | body["texts"];
  const size_t pairs = documents.is_list() ? std::min(documents.json().size(), TextBatch::kMaxInputs) : 1;
  const size_t query_tokens = std::min<size_t>(json_text(body["query"].json()).size(), session.context());
  call.memory.add(pairs * query_tokens * kPromptCopies * sizeof(Token));
  RerankRequest request(session, body, call.key_digest);
  responder.finish(call, request);
  call.reply(request.reply());
}

}  // namespace ix
