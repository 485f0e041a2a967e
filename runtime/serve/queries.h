// The routes that ask about the model or its tokens, and generate nothing.
#pragma once

#include <fmt/chrono.h>

#include "runtime/protocol/anthropic.h"
#include "runtime/protocol/completions.h"
#include "runtime/serve/request_budget.h"
#include "runtime/serve/request_cost.h"
#include "runtime/session/options/json_options.h"

namespace ix::queries {

// With the fields of both OpenAI and Anthropic.
inline Json model(const Session& session) {
  return {{"id", session.name()},
          {"object", "model"},
          {"created", session.started()},
          {"owned_by", "inference-x"},
          {"max_model_len", session.context()},
          {"type", "model"},
          {"display_name", session.name()},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(session.started()))}};
}

// The two may be the same.
inline Json models(const Session& session, const Session& embedder) {
  Json data = Json::array({model(session)});
  if (&embedder != &session) data.push_back(model(embedder));
  return {{"object", "list"},
          {"data", std::move(data)},
          {"has_more", false},
          {"first_id", session.name()},
          {"last_id", embedder.name()}};
}

inline Json props(const Session& session) {
  const Task task = session.new_task();
  Json params = sampling_json(task.sampling);
  params["max_tokens"] = task.max_tokens;
  const Tokenizer& tokenizer = session.tokenizer();
  return {{"model_alias", session.name()},
          {"default_generation_settings", {{"n_ctx", session.context()}, {"params", params}}},
          {"total_slots", session.max_running()},
          {"chat_template", session.chat_template().source()},
          {"bos_token", tokenizer.text(tokenizer.bos().value_or(kNoToken))},
          {"eos_token", tokenizer.text(tokenizer.eos().value_or(kNoToken))},
          {"modalities", {{"vision", false}, {"audio", false}}}};
}

inline Json tokenize(const Session& session, const Field& body, RequestBudget::Lease& memory) {
  check_fields(body, kTokenizeApi);
  const bool with_pieces = body["with_pieces"].flag();
  const std::vector<Token> ids =
      session.tokenizer().encode(body["content"].text(), body["add_special"].flag(), body["parse_special"].flag(true));
  memory.add(ids.size() * (with_pieces ? request_cost::kPerDescribedToken / 2 : request_cost::kPerToken));
  Json tokens = Json::array();
  for (const Token token : ids) {
    const std::string bytes = with_pieces ? session.bytes_of(token) : "";
    const Json piece =
        replace_invalid_bytes(bytes) == bytes ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    tokens.push_back(with_pieces ? Json{{"id", token}, {"piece", piece}} : Json(token));
  }
  return {{"tokens", std::move(tokens)}};
}

inline Json detokenize(const Session& session, const Field& body, RequestBudget::Lease& memory) {
  check_fields(body, kDetokenizeApi);
  if (!body["tokens"]) body["tokens"].refuse("is required");
  const std::vector<Token> tokens = read_tokens(body["tokens"], session.tokenizer());
  size_t bytes = 0;
  for (const Token token : tokens) bytes += session.tokenizer().piece_or_name(token).size();
  memory.add(bytes * request_cost::kPerByte);
  std::string content;
  for (const Token token : tokens) content += session.bytes_of(token);
  return {{"content", std::move(content)}};
}

inline Json apply_template(const Session& session, const Field& body, RequestBudget::Lease& /*memory*/) {
  std::string prompt;
  for (const TextRun& run : session.render(ChatDialect(session, body).task)) prompt += run.text;
  return {{"prompt", std::move(prompt)}};
}

inline Json count_tokens(const Session& session, const Field& body, RequestBudget::Lease& /*memory*/) {
  return {{"input_tokens", session.encode(session.render(AnthropicDialect(session, body).task)).size()}};
}

}  // namespace ix::queries
