// Raw completion: OpenAI's /v1/completions, and the forms of a prompt that it shares with llama-server's routes.
#pragma once

#include "runtime/protocol/chat.h"
#include "runtime/session/infill.h"
#include "runtime/session/media_marker.h"

namespace ix {

// A prompt is a text, in which special tokens count, or an array of token ids and such texts. `field` is one, or an
// array of them.
inline std::vector<Field> prompt_fields(const Field& field) {
  std::vector<Field> prompts;
  const Json& json = field.json();
  if (!json.is_array() || json.empty() || std::any_of(json.begin(), json.end(), std::mem_fn(&Json::is_number)))
    return {field};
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
  if (prompt.is_object()) return session.encode_prompt(prompt["prompt_string"].text());
  if (!prompt.is_list()) return session.encode_prompt(prompt.text());
  const Tokenizer& tokenizer = session.tokenizer();
  std::vector<Token> tokens;
  prompt.each([&](const Field& piece) {
    if (!piece.is_text()) return tokens.push_back(piece.number(0, tokenizer.size() - 1));
    session.check_length(tokens.size(), 0);
    const std::vector<Token> more = session.encode_prompt(piece.text());
    // Only the start of a prompt gets BOS.
    const bool has_added_bos =
        !tokens.empty() && tokenizer.adds_bos() && !piece.text().starts_with(tokenizer.text(*tokenizer.bos()));
    tokens.insert(tokens.end(), more.begin() + (has_added_bos ? 1 : 0), more.end());
  });
  return tokens;
}

// The same, or llama-server's object of a text and its images.
inline void add_raw_prompt(const Field& prompt, const Session& session, Task& task) {
  if (!prompt.is_object() || prompt["multimodal_data"].is_empty())
    return task.prompts.push_back(read_prompt(prompt, session));
  const Field data = prompt["multimodal_data"];
  if (!kSeesImages || !task.sees_images()) data.refuse("would not be read; this model has only text");
  if (task.echo) data.refuse("cannot be used with echo");
  const std::string text = with_image_marks(prompt["prompt_string"].text(), read_image_list(data, task), task);
  session.add_prompt(task, std::vector<TextRun>{{text, true}});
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
    if (task.echo && !body["suffix"].is_empty()) body["suffix"].refuse("cannot be used with echo");
    if (!body["n_probs"].is_empty()) body["n_probs"].read(task.top_logprobs, 0, kMaxTopLogprobs);
    if (!body["logprobs"].is(false)) body["logprobs"].read(task.top_logprobs, 0, kMaxTopLogprobs);
    for (const Field& prompt : prompt_fields(body["prompt"])) {
      const Field suffix = body["suffix"];
      if (suffix.is_empty()) {
        add_raw_prompt(prompt, session, task);
      } else {
        task.prompts.push_back(InfillPrompt(session, task, {prompt.text(), suffix.text()}).tokens);
      }
      const std::vector<Token>& tokens = task.prompts.back();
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

}  // namespace ix
