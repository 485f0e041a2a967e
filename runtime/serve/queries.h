// The routes that ask about the model or its tokens, and generate nothing.
#pragma once

#include <fmt/chrono.h>

#include "runtime/serve/dialects/anthropic.h"
#include "runtime/serve/dialects/completions.h"
#include "runtime/serve/request_budget.h"
#include "runtime/serve/request_cost.h"

namespace ix::queries {

// With the fields of both OpenAI and Anthropic.
inline Json model(const ServedModel& served) {
  return {{"id", served.name()},
          {"object", "model"},
          {"created", served.started()},
          {"owned_by", "inference-x"},
          {"max_model_len", served.scheduler().context()},
          {"type", "model"},
          {"display_name", served.name()},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(served.started()))}};
}

// The two may be the same.
inline Json models(const ServedModel& served, const ServedModel& embedder) {
  Json data = Json::array({model(served)});
  if (&embedder != &served) data.push_back(model(embedder));
  return {{"object", "list"},
          {"data", std::move(data)},
          {"has_more", false},
          {"first_id", served.name()},
          {"last_id", embedder.name()}};
}

inline Json props(const ServedModel& served) {
  const Task task = served.new_task();
  const SamplingOptions& s = task.sampling;
  const auto shortest = [](float value) { return Json::parse(fmt::to_string(value)); };  // not 0.800000011920929
  const Json params = {{"temperature", shortest(s.temperature)},
                       {"top_k", s.top_k},
                       {"top_p", shortest(s.top_p)},
                       {"min_p", shortest(s.min_p)},
                       {"repeat_penalty", shortest(s.repeat_penalty)},
                       {"repeat_last_n", s.repeat_last_n},
                       {"presence_penalty", shortest(s.presence_penalty)},
                       {"frequency_penalty", shortest(s.frequency_penalty)},
                       {"max_tokens", task.max_tokens}};
  const Tokenizer& tokenizer = served.tokenizer();
  return {{"model_alias", served.name()},
          {"default_generation_settings", {{"n_ctx", served.scheduler().context()}, {"params", params}}},
          {"total_slots", served.most_running()},
          {"chat_template", served.format().source()},
          {"bos_token", tokenizer.text(tokenizer.bos().value_or(kNoToken))},
          {"eos_token", tokenizer.text(tokenizer.eos().value_or(kNoToken))},
          {"modalities", {{"vision", false}, {"audio", false}}}};
}

inline Json tokenize(const ServedModel& served, const Field& body, RequestBudget::Lease& memory) {
  check_fields(body, kTokenizeApi);
  const bool with_pieces = body["with_pieces"].flag();
  const std::vector<Token> ids =
      served.tokenizer().encode(body["content"].text(), body["add_special"].flag(), body["parse_special"].flag(true));
  memory.add(ids.size() * (with_pieces ? request_cost::kPerDescribedToken / 2 : request_cost::kPerToken));
  Json tokens = Json::array();
  for (const Token token : ids) {
    const std::string bytes = with_pieces ? served.bytes_of(token) : "";
    const Json piece =
        replace_invalid_bytes(bytes) == bytes ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    tokens.push_back(with_pieces ? Json{{"id", token}, {"piece", piece}} : Json(token));
  }
  return {{"tokens", std::move(tokens)}};
}

inline Json detokenize(const ServedModel& served, const Field& body, RequestBudget::Lease& memory) {
  check_fields(body, kDetokenizeApi);
  if (!body["tokens"]) body["tokens"].refuse("is required");
  const std::vector<Token> tokens = read_tokens(body["tokens"], served.tokenizer());
  size_t bytes = 0;
  for (const Token token : tokens) bytes += served.tokenizer().piece_or_name(token).size();
  memory.add(bytes * request_cost::kPerByte);
  std::string content;
  for (const Token token : tokens) content += served.bytes_of(token);
  return {{"content", std::move(content)}};
}

inline Json apply_template(const ServedModel& served, const Field& body, RequestBudget::Lease& /*memory*/) {
  std::string prompt;
  for (const TextSpan& span : served.render(ChatDialect(served, body).task)) prompt += span.text;
  return {{"prompt", std::move(prompt)}};
}

inline Json count_tokens(const ServedModel& served, const Field& body, RequestBudget::Lease& /*memory*/) {
  return {{"input_tokens", served.encode(served.render(AnthropicDialect(served, body).task)).size()}};
}

}  // namespace ix::queries
