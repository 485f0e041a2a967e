// The request fields that embedding and reranking share.
#pragma once

#include "runtime/protocol/common_fields.h"
#include "runtime/session/text_batch.h"

namespace ix {

// One text, or a list of them. text_of(field) reads each.
template <class TextOf>
std::vector<std::string_view> read_texts_of(const Field& input, const TextOf& text_of) {
  if (!input.is_list()) return {text_of(input)};
  if (input.json().empty() || input.json().size() > TextBatch::kMaxInputs)
    input.refuse("must have 1 to {} texts", TextBatch::kMaxInputs);
  std::vector<std::string_view> texts;
  input.each([&](const Field& text) { texts.push_back(text_of(text)); });
  return texts;
}

// Truncation is TEI's and Ollama's `truncate`, Jina's `truncation`, vLLM's `truncate_prompt_tokens` or Cohere's
// `max_tokens_per_doc`.
inline TextBatchOptions read_text_batch_options(const Session& session, const Field& body, const Field& texts,
                                                const std::string& key_digest, bool truncates_by_default = false) {
  TextBatchOptions options{.truncates = (body["truncate"] | body["truncation"]).flag(truncates_by_default),
                           .cache_salt = key_digest + body["cache_salt"].text_or(""),
                           .caches_prompts = body["cache_prompt"].flag(true),
                           .field = texts.path() + (texts.is_list() ? "[{}]" : "")};
  if (const Field limit = body["truncate_prompt_tokens"] | body["max_tokens_per_doc"]; !limit.is_empty()) {
    options.truncates = true;
    if (!limit.is(-1)) limit.read(options.max_tokens, 1);
  }
  if (const Field lora = body["lora"]; !lora.is_empty()) options.adapter_scales = read_adapter_scales(lora, session);
  return options;
}

}  // namespace ix
