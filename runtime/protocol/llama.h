// llama-server's own routes for generating: /completion and /infill.
#pragma once

#include "runtime/protocol/completions.h"

namespace ix {

inline Json generation_settings(const Task& task) {
  Json settings = sampling_json(task.sampling);
  settings.update({{"n_predict", task.max_tokens},
                   {"max_tokens", task.max_tokens},
                   {"stop", task.stops},
                   {"ignore_eos", task.ignore_eos}});
  return settings;
}

class LlamaDialect : public Dialect {
 public:
  LlamaDialect(const Session& session, const Field& body) : LlamaDialect(session, body, kLlamaApi) {
    for (const Field& prompt : prompt_fields(body["prompt"])) add_raw_prompt(prompt, session, task);
  }

  [[nodiscard]] Json full_response(const Answers& answers) const override {
    Json all = Json::array();
    for (const Choice& choice : answers.choices())
      all.push_back(describe(choice, choice.joined(OutputDelta::Kind::Content), choice.logprobs));
    return all.size() == 1 ? all[0] : all;
  }

  void on_part_delta(const Choice& choice, const Part& /*part*/, const std::string& text) override {
    Json chunk = describe(choice, text, unsent_logprobs(choice));
    const std::span<const Token> unsent =
        std::span(choice.tokens).subspan(std::exchange(tokens_sent_[choice.index], choice.tokens.size()));
    chunk["tokens"] = std::vector(unsent.begin(), unsent.end());
    send(chunk);
  }

  void on_prefill(const Choice& choice) override {
    if (!wants_progress_) return;
    Json chunk = describe(choice, "", {});
    chunk["prompt_progress"] = progress_of(choice);
    send(chunk);
  }

  void on_finish(const Choice& choice) override { send(describe(choice, "", unsent_logprobs(choice))); }

 protected:
  LlamaDialect(const Session& session, const Field& body, Api api)
      : Dialect(session, body, api),
        wants_tokens_(body["return_tokens"].flag()),
        wants_progress_(body["return_progress"].flag()) {
    (body["n_cmpl"] | body["n"]).read(task.choices, 1, kMaxChoices);
    if (const Field count = body["n_probs"] | body["logprobs"]; !count.is_empty())
      count.read(task.top_logprobs, 0, kMaxTopLogprobs);
    body["response_fields"].each([&](const Field& name) { wanted_fields_.insert(name.text()); });
  }

  bool is_truncated_ = false;  // the prompt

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
    result.update(
        {{"model", session_.name()},
         {"tokens", wants_tokens_ ? Json(choice.tokens) : Json::array()},
         {"stop_type", stop_type(choice)},
         {"stopping_word", choice.stop_string},
         {"has_new_line", choice.joined(OutputDelta::Kind::Content).find('\n') != std::string::npos},
         {"prompt", names_of(choice.prompt)},
         {"generation_settings", generation_settings(task)},
         {"truncated", is_truncated_ || std::ssize(choice.prompt) + std::ssize(choice.tokens) == session_.context()},
         {"tokens_cached", choice.usage.cached_tokens},
         {"timings", timings_of(choice)}});
    return wanted_fields_.empty() ? result : wanted_fields_of(result);
  }

  [[nodiscard]] std::string names_of(std::span<const Token> tokens) const {
    std::string text;
    for (const Token token : tokens) text += session_.tokenizer().piece_or_name(token);
    return text;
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

  const bool wants_tokens_, wants_progress_;
  std::map<int, size_t> tokens_sent_;
  std::set<std::string> wanted_fields_;  // empty: all
};

class InfillDialect : public LlamaDialect {
 public:
  InfillDialect(const Session& session, const Field& body) : LlamaDialect(session, body, kInfillApi) {
    const auto text_of = [](const Field& field, std::string_view fallback = "") {
      return field ? std::string_view(field.text()) : fallback;
    };
    InfillInput input{.prefix = body["input_prefix"].text(),
                      .suffix = body["input_suffix"].text(),
                      .start = text_of(body["prompt"]),
                      .names_project = true,
                      .truncates = body["truncate"].flag(true)};
    body["input_extra"].each(
        [&](const Field& file) { input.files.push_back({text_of(file["filename"], "tmp"), file["text"].text()}); });
    InfillPrompt prompt(session, task, input);
    task.prompts = {std::move(prompt.tokens)};
    is_truncated_ = prompt.is_truncated;
  }
};

}  // namespace ix
