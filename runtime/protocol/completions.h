// Raw completion: OpenAI's /v1/completions and llama-server's /completion.
#pragma once

#include "runtime/protocol/chat.h"

namespace ix {

// A prompt is a text, in which special tokens count, or an array of token ids. `field` is one, or an array of them.
inline std::vector<Field> prompt_fields(const Field& field) {
  std::vector<Field> prompts;
  if (!field.json().is_array() || field.json().empty() || field.json()[0].is_number()) return {field};
  if (field.json().size() > kMaxChoices) field.refuse("has more than {} prompts; split it", kMaxChoices);
  field.each([&](const Field& prompt) { prompts.push_back(prompt); });
  return prompts;
}

inline std::vector<Token> read_tokens(const Field& list, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  list.each([&](const Field& token) { tokens.push_back(token.number(0, tokenizer.size() - 1)); });
  return tokens;
}

inline std::vector<Token> read_prompt(const Field& prompt, const Session& session) {
  if (prompt.is_list()) return read_tokens(prompt, session.tokenizer());
  return session.encode_prompt(prompt.text());
}

inline std::string pieces_of(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token);
  return text;
}

class CompletionsDialect : public OpenAiDialect {
 public:
  CompletionsDialect(const Session& session, const Field& body)
      : OpenAiDialect(session, body, kCompletionsApi, "cmpl-", "text_completion") {
    if (!max_tokens_field(body) && !max_tokens_field(body["extra_params"])) task.max_tokens = kDefaultMaxTokens;
    task.echo = body["echo"].flag();
    if (!body["n_probs"].is_empty()) body["n_probs"].read(task.top_logprobs, 0, kMaxTopLogprobs);
    if (!body["logprobs"].is(false)) body["logprobs"].read(task.top_logprobs, 0, kMaxTopLogprobs);
    for (const Field& prompt : prompt_fields(body["prompt"])) {
      const std::vector<Token>& tokens = task.prompts.emplace_back(read_prompt(prompt, session));
      if (task.echo) echoes_.push_back(prompt.is_text() ? prompt.text() : pieces_of(tokens, session.tokenizer()));
    }
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    Json choices = Json::array();
    for (const Choice& choice : answers.choices()) {
      Cursor cursor;
      choices.push_back(describe(choice, choice.joined(OutputDelta::Kind::Content), choice.logprobs, cursor));
    }
    return final_envelope("text_completion", std::move(choices), answers);
  }

  void on_part_delta(const Choice& choice, const Part& /*part*/, const std::string& text) override {
    send_choice(describe(choice, text, unsent_logprobs(choice), cursors_[choice.index]));
  }

  void on_finish(const Choice& choice) override {
    send_choice(describe(choice, "", unsent_logprobs(choice), cursors_[choice.index]),
                {{"timings", timings_of(choice)}});
  }

 private:
  static constexpr int kDefaultMaxTokens = 16;  // OpenAI's default

  struct Cursor {
    bool started = false;
    size_t characters = 0;
  };

  // The first chunk of a choice carries the echoed prompt.
  [[nodiscard]] Json describe(const Choice& choice, const std::string& text, std::span<const Logprobs> logprobs,
                              Cursor& cursor) const {
    const bool echo = !std::exchange(cursor.started, true) && task.echo;
    const bool ended = choice.finish_reason != Choice::FinishReason::None;
    Json table;
    if (task.top_logprobs >= 0) {
      for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) table[key] = Json::array();
      // A chunk may be sent before the prompt's logprobs are all there.
      for (size_t i = 0; echo && i < choice.prompt.size() && i <= choice.prompt_logprobs.size(); ++i)
        add_token(table, choice.prompt[i], i == 0 ? nullptr : &choice.prompt_logprobs[i - 1], cursor);
      for (const Logprobs& position : logprobs) add_token(table, position.chosen.token, &position, cursor);
      // Evaluation harnesses ask for one token and drop the last entry, even if that token was EOS.
      if (ended && choice.end_token_logprobs)
        add_token(table, choice.end_token_logprobs->chosen.token, &*choice.end_token_logprobs, cursor);
    }
    return {{"index", choice.index},
            {"text", echo ? echoes_[choice.index / task.choices] + text : text},
            {"logprobs", std::move(table)},
            {"finish_reason", ended ? finish_reason(choice) : Json()}};
  }

  void add_token(Json& table, Token token, const Logprobs* position, Cursor& cursor) const {
    Json top;
    if (position != nullptr) {
      for (const TokenLogprob& candidate : position->top) top.emplace(name_of(candidate.token), candidate.logprob);
      top.emplace(name_of(token), position->chosen.logprob);
    }
    table["tokens"].push_back(name_of(token));
    table["token_logprobs"].push_back(position != nullptr ? Json(position->chosen.logprob) : Json());
    table["top_logprobs"].push_back(std::move(top));
    table["text_offset"].push_back(cursor.characters);
    cursor.characters += count_characters(session_.tokenizer().piece(token));
  }

  // A token that is part of a character is written as OpenAI's `bytes:\xNN`, so that two such tokens differ.
  [[nodiscard]] std::string name_of(Token token) const {
    std::string bytes = session_.bytes_of(token);
    if (replace_invalid_bytes(bytes) == bytes) return bytes;
    return fmt::format("bytes:\\x{:02x}", fmt::join(std::vector<uint8_t>(bytes.begin(), bytes.end()), "\\x"));
  }

  std::vector<std::string> echoes_;
  std::map<int, Cursor> cursors_;
};

class LlamaDialect : public Dialect {
 public:
  LlamaDialect(const Session& session, const Field& body)
      : Dialect(session, body, kLlamaApi), wants_tokens_(body["return_tokens"].flag()) {
    for (const Field& prompt : prompt_fields(body["prompt"])) task.prompts.push_back(read_prompt(prompt, session));
    (body["n_cmpl"] | body["n"]).read(task.choices, 1, kMaxChoices);
    if (const Field count = body["n_probs"] | body["logprobs"]; !count.is_empty())
      count.read(task.top_logprobs, 0, kMaxTopLogprobs);
    body["response_fields"].each([&](const Field& name) { wanted_fields_.insert(name.text()); });
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    Json all = Json::array();
    for (const Choice& choice : answers.choices())
      all.push_back(describe(choice, choice.joined(OutputDelta::Kind::Content), choice.logprobs));
    return all.size() == 1 ? all[0] : all;
  }

  void on_part_delta(const Choice& choice, const Part& /*part*/, const std::string& text) override {
    send(describe(choice, text, unsent_logprobs(choice)));
  }
  void on_finish(const Choice& choice) override { send(describe(choice, "", unsent_logprobs(choice))); }

 private:
  static const char* stop_type(const Choice& choice) {
    if (choice.finish_reason == Choice::FinishReason::Length) return "limit";
    return choice.finish_reason == Choice::FinishReason::StopString ? "word" : "eos";
  }

  [[nodiscard]] Json describe(const Choice& choice, const std::string& text, std::span<const Logprobs> logprobs) const {
    using enum Choice::FinishReason;
    Json result = {{"index", choice.index},
                   {"content", text},
                   {"stop", choice.finish_reason != None},
                   {"tokens_predicted", choice.tokens.size()},
                   {"tokens_evaluated", choice.prompt.size()}};
    if (task.top_logprobs >= 0) result["completion_probabilities"] = logprobs_of(logprobs);
    if (choice.finish_reason == None) return result;
    result.update({{"model", session_.name()},
                   {"tokens", wants_tokens_ ? Json(choice.tokens) : Json::array()},
                   {"stop_type", stop_type(choice)},
                   {"stopping_word", choice.stop_string},
                   {"truncated", std::ssize(choice.prompt) + std::ssize(choice.tokens) == session_.context()},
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
