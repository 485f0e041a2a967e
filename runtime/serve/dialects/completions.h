// Raw completion: OpenAI's /v1/completions and llama-server's /completion.
#pragma once

#include "runtime/serve/dialects/chat.h"

namespace ix {

// A prompt is a text, in which special tokens count, or an array of token ids. `field` is one, or an array of them.
inline std::vector<Field> prompt_fields(const Field& field) {
  std::vector<Field> prompts;
  if (!field.json().is_array() || field.json().empty() || field.json()[0].is_number()) return {field};
  if (field.json().size() > kMostChoices) field.refuse("has more than {} prompts; split it", kMostChoices);
  field.each([&](const Field& prompt) { prompts.push_back(prompt); });
  return prompts;
}

inline std::vector<Token> read_tokens(const Field& list, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  list.each([&](const Field& token) { tokens.push_back(token.number(0, tokenizer.size() - 1)); });
  return tokens;
}

inline std::vector<Token> read_prompt(const Field& prompt, const ServedModel& model) {
  if (prompt.is_list()) return read_tokens(prompt, model.tokenizer());
  return model.encode_prompt(prompt.text());
}

inline std::string pieces_of(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token);
  return text;
}

class CompletionsDialect : public OpenAiDialect {
 public:
  CompletionsDialect(const ServedModel& model, const Field& body)
      : OpenAiDialect(model, body, kCompletionsApi, "cmpl-", "text_completion") {
    if (!max_tokens_field(body) && !max_tokens_field(body["extra_params"])) task.max_tokens = kUsualMaxTokens;
    task.echo = body["echo"].flag();
    if (!body["n_probs"].is_empty()) body["n_probs"].read(task.alternatives, 0, kMostAlternatives);
    if (!body["logprobs"].is(false)) body["logprobs"].read(task.alternatives, 0, kMostAlternatives);
    for (const Field& prompt : prompt_fields(body["prompt"])) {
      const std::vector<Token>& tokens = task.prompts.emplace_back(read_prompt(prompt, model));
      echoes_.push_back(!task.echo ? "" : prompt.is_text() ? prompt.text() : pieces_of(tokens, model.tokenizer()));
    }
  }

  [[nodiscard]] Json whole(const Answers& answers) const override {
    Json choices = Json::array();
    for (const Choice& choice : answers.choices()) {
      Cursor cursor;
      choices.push_back(describe(choice, choice.joined(Fragment::Kind::Text), choice.scores, cursor));
    }
    return whole_of("text_completion", std::move(choices), answers);
  }

  void grew(const Choice& choice, const Part& /*part*/, const std::string& text) override {
    send_choice(describe(choice, text, new_scores(choice), cursors_[choice.index]));
  }

  void ended(const Choice& choice) override {
    send_choice(describe(choice, "", new_scores(choice), cursors_[choice.index]), {{"timings", timings_of(choice)}});
  }

 private:
  static constexpr int kUsualMaxTokens = 16;  // OpenAI's default

  struct Cursor {
    bool started = false;
    size_t characters = 0;
  };

  // The first stretch of a choice carries the echo.
  [[nodiscard]] Json describe(const Choice& choice, const std::string& text, std::span<const Score> scores,
                              Cursor& cursor) const {
    const bool echo = !std::exchange(cursor.started, true) && task.echo, ended = choice.ending != Choice::Ending::None;
    Json logprobs;
    if (task.alternatives >= 0) {
      for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) logprobs[key] = Json::array();
      // A reply so far may lack the scores of the prompt.
      for (size_t i = 0; echo && i < choice.prompt.size() && i <= choice.prompt_scores.size(); ++i)
        add_token(logprobs, choice.prompt[i], i == 0 ? nullptr : &choice.prompt_scores[i - 1], cursor);
      for (const Score& score : scores) add_token(logprobs, score.chosen.token, &score, cursor);
      // Scorers ask for one token and drop the last entry, whatever that token was.
      if (ended && choice.end_score) add_token(logprobs, choice.end_score->chosen.token, &*choice.end_score, cursor);
    }
    return {{"index", choice.index},
            {"text", echo ? echoes_[choice.index / task.choices] + text : text},
            {"logprobs", std::move(logprobs)},
            {"finish_reason", ended ? finish_reason(choice) : Json()}};
  }

  void add_token(Json& logprobs, Token token, const Score* score, Cursor& cursor) const {
    Json likeliest;
    if (score != nullptr) {
      for (const Odds& odds : score->likeliest) likeliest.emplace(name_of(odds.token), odds.logprob);
      likeliest.emplace(name_of(token), score->chosen.logprob);
    }
    logprobs["tokens"].push_back(name_of(token));
    logprobs["token_logprobs"].push_back(score != nullptr ? Json(score->chosen.logprob) : Json());
    logprobs["top_logprobs"].push_back(std::move(likeliest));
    logprobs["text_offset"].push_back(cursor.characters);
    cursor.characters += count_characters(model_.tokenizer().piece(token));
  }

  // Part of a character is spelled as OpenAI does, so that two such tokens differ.
  [[nodiscard]] std::string name_of(Token token) const {
    std::string bytes = model_.bytes_of(token);
    if (replace_invalid_bytes(bytes) == bytes) return bytes;
    return fmt::format("bytes:\\x{:02x}", fmt::join(std::vector<uint8_t>(bytes.begin(), bytes.end()), "\\x"));
  }

  std::vector<std::string> echoes_;
  std::map<int, Cursor> cursors_;
};

class LlamaDialect : public Dialect {
 public:
  LlamaDialect(const ServedModel& model, const Field& body)
      : Dialect(model, body, kLlamaApi), wants_tokens_(body["return_tokens"].flag()) {
    for (const Field& prompt : prompt_fields(body["prompt"])) task.prompts.push_back(read_prompt(prompt, model));
    (body["n_cmpl"] | body["n"]).read(task.choices, 1, kMostChoices);
    if (const Field count = body["n_probs"] | body["logprobs"]; !count.is_empty())
      count.read(task.alternatives, 0, kMostAlternatives);
    body["response_fields"].each([&](const Field& name) { wanted_fields_.insert(name.text()); });
  }

  [[nodiscard]] Json whole(const Answers& answers) const override {
    Json all = Json::array();
    for (const Choice& choice : answers.choices())
      all.push_back(describe(choice, choice.joined(Fragment::Kind::Text), choice.scores));
    return all.size() == 1 ? all[0] : all;
  }

  void grew(const Choice& choice, const Part& /*part*/, const std::string& text) override {
    send(describe(choice, text, new_scores(choice)));
  }
  void ended(const Choice& choice) override { send(describe(choice, "", new_scores(choice))); }

 private:
  [[nodiscard]] Json describe(const Choice& choice, const std::string& text, std::span<const Score> scores) const {
    using enum Choice::Ending;
    Json result = {{"index", choice.index},
                   {"content", text},
                   {"stop", choice.ending != None},
                   {"tokens_predicted", choice.tokens.size()},
                   {"tokens_evaluated", choice.prompt.size()}};
    if (task.alternatives >= 0) result["completion_probabilities"] = logprobs_of(scores);
    if (choice.ending == None) return result;
    result.update({{"model", model_.name()},
                   {"tokens", wants_tokens_ ? Json(choice.tokens) : Json::array()},
                   {"stop_type", choice.ending == Length       ? "limit"
                                 : choice.ending == StopString ? "word"
                                                               : "eos"},
                   {"stopping_word", choice.stop_string},
                   {"truncated", std::ssize(choice.prompt) + std::ssize(choice.tokens) == model_.scheduler().context()},
                   {"tokens_cached", choice.usage.cached_tokens},
                   {"timings", timings_of(choice)}});
    return wanted_fields_.empty() ? result : wanted_fields_of(result);
  }

  // A name may be a path such as "timings/prompt_n". As in llama-server, one that leads nowhere is left out.
  [[nodiscard]] Json wanted_fields_of(const Json& result) const {
    Json wanted = Json::object();
    for (const auto& outer : result.items()) {
      if (wanted_fields_.contains(outer.key())) wanted[outer.key()] = outer.value();
      if (!outer.value().is_object()) continue;
      for (const auto& inner : outer.value().items())
        if (const std::string path = outer.key() + "/" + inner.key(); wanted_fields_.contains(path))
          wanted[path] = inner.value();
    }
    return wanted;
  }

  const bool wants_tokens_;
  std::set<std::string> wanted_fields_;  // empty: all
};

}  // namespace ix
