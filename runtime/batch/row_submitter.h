// Turns a batch row into a request in one of the API dialects, and the session's answer into the row's outcome.
#pragma once

#include "runtime/batch/input.h"
#include "runtime/batch/labels.h"
#include "runtime/protocol/completions.h"
#include "runtime/protocol/embeddings.h"
#include "runtime/protocol/responses.h"
#include "runtime/session/image_files.h"

namespace ix {

// What the flags add to every row.
struct RowOptions {
  std::optional<std::string> system;
  std::vector<std::string> labels;
  Json schema;
  int fallback_max_tokens = -1;             // of a row that sets none
  std::filesystem::path image_folder = {};  // where the rows' relative paths start
};

class AnswerWork : public RowWork {
 public:
  AnswerWork(Session& session, std::unique_ptr<Dialect> dialect, int64_t row, bool wants_reply)
      : dialect_(std::move(dialect)), answers_(session.start(dialect_->task)), row_(row), wants_reply_(wants_reply) {}

  std::optional<Outcome> poll(std::chrono::milliseconds timeout) override {
    Listener nobody;
    answers_->poll(nobody, timeout);
    if (!answers_->done()) return std::nullopt;
    const Choice& choice = answers_->choices()[0];
    Outcome outcome{.text = trimmed(choice.joined(OutputDelta::Kind::Content)),
                    .reasoning = choice.joined(OutputDelta::Kind::Reasoning)};
    if (outcome.text.empty() && choice.calls == 0) outcome.status = Outcome::Status::Empty;
    if (choice.finish_reason == Choice::FinishReason::Length) outcome.status = Outcome::Status::CutShort;
    if (wants_reply_) {
      outcome.reply = dialect_->full_response(*answers_);
      make_repeatable(outcome.reply);
    }
    return outcome;
  }

 private:
  // A resumed or sharded run must write the same bytes, so nothing may tell of the clock, chance or the cache.
  void make_repeatable(Json& reply) const {
    int ids = 0;
    const auto renumber = [&](Json& holder, const char* key) {
      if (!holder.contains(key)) return;
      auto& id = holder[key].get_ref<std::string&>();
      id = fmt::format("{}{}x{}", id.substr(0, id.find_first_of("-_") + 1), row_ + 1, ids++);
    };
    const auto each = [](Json& holder, const char* key, const auto& visit) {
      if (holder.contains(key)) std::for_each(holder[key].begin(), holder[key].end(), visit);
    };
    renumber(reply, "id");
    reply.erase("timings");
    for (const char* key : {"created", "created_at", "completed_at"})
      if (reply.contains(key) && !reply[key].is_null()) reply[key] = 0;
    each(reply, "usage", [](Json& part) {
      if (part.contains("cached_tokens")) part["cached_tokens"] = 0;
    });
    each(reply, "output", [&](Json& item) {
      renumber(item, "id");
      renumber(item, "call_id");
    });
    each(reply, "choices", [&](Json& choice) {
      if (choice.contains("message")) each(choice["message"], "tool_calls", [&](Json& call) { renumber(call, "id"); });
    });
  }

  std::unique_ptr<Dialect> dialect_;
  std::unique_ptr<Answers> answers_;
  int64_t row_;
  bool wants_reply_;
};

class EmbeddingWork : public RowWork {
 public:
  EmbeddingWork(Session& session, const Field& body, bool wants_reply)
      : embeddings_(session, body), wants_reply_(wants_reply) {}

  std::optional<Outcome> poll(std::chrono::milliseconds timeout) override {
    if (!embeddings_.poll(timeout)) return std::nullopt;
    Json reply = embeddings_.reply();
    return wants_reply_ ? Outcome{.reply = std::move(reply)}
                        : Outcome{.vector = std::move(reply["data"][0]["embedding"])};
  }

 private:
  EmbeddingsRequest embeddings_;
  bool wants_reply_;
};

class RowSubmitter {
 public:
  RowSubmitter(Session& session, RowOptions options, bool has_requests)
      : session_(session), options_(std::move(options)), has_requests_(has_requests) {
    if (session.is_embedding_model() && (options_.system || !options_.labels.empty() || !options_.schema.is_null()))
      fail<UsageError>("an embedding model gives vectors; leave out -sys, -j and --choices");
    if (!options_.labels.empty()) {
      labels_.emplace(session, options_.labels);
      instruction_ = fmt::format("Answer with exactly one of these: {}", fmt::join(options_.labels, ", "));
    } else if (!options_.schema.is_null()) {
      instruction_ = "Answer in JSON that fits this schema: " + json_text(options_.schema);
    }
  }

  // Throws Error if the row is at fault.
  std::unique_ptr<RowWork> start(const Row& row) {
    if (is_embedding(row)) {
      const Json plain = {{"input", row.prompt}};
      return std::make_unique<EmbeddingWork>(session_, has_requests_ ? Field(&row.object)["body"] : Field(&plain),
                                             has_requests_);
    }
    std::unique_ptr<Dialect> dialect = dialect_for(row);
    Task& task = dialect->task;
    if (labels_) return std::make_unique<LabelWork>(session_, *labels_, task);
    if (task.max_tokens < 0) task.max_tokens = options_.fallback_max_tokens;
    const Field body = Field(&row.object)["body"];
    // Rows without a seed of their own get different ones. The low bits are left for a row's choices.
    if (!has_requests_ || !body["seed"] || body["seed"].is(-1))
      task.sampling.seed += static_cast<uint64_t>(row.index) << 32;
    if (task.sampling.temperature > 0 && task.sampling.top_k != 1) has_sampled_ = true;
    return std::make_unique<AnswerWork>(session_, std::move(dialect), row.index, has_requests_);
  }

  // Whether the answer of any row that was started depends on its seed.
  [[nodiscard]] bool has_sampled() const { return has_sampled_; }

  // The row's prompt as the model sees it.
  [[nodiscard]] std::string rendered(const Row& row) const {
    if (is_embedding(row)) return has_requests_ ? json_text(row.object["body"]["input"]) : row.prompt;
    const Task task = dialect_for(row)->task;
    std::vector<Token> tokens;
    if (labels_) {
      tokens = labels_->prompt_for(task).tokens;
    } else {
      tokens = task.messages.is_null() ? task.prompts[0] : session_.encode_chat(task);
    }
    std::string text;
    for (auto at = tokens.begin(); at != tokens.end();) {
      const auto image_end = std::find_if(at, tokens.end(), [](Token token) { return token != kImageToken; });
      text += image_end == at ? session_.bytes_of(*at) : fmt::format("[{} image tokens]", image_end - at);
      at = std::max(image_end, at + 1);
    }
    return text;
  }

 private:
  [[nodiscard]] bool is_embedding(const Row& row) const {
    if (!row.error.empty()) throw Error(row.error);
    if (has_requests_) return Field(&row.object)["url"].text_or("").ends_with("/embeddings");
    if (session_.is_embedding_model() && row.prompt.empty()) fail("an embedding model takes a prompt, not messages");
    return session_.is_embedding_model();
  }

  [[nodiscard]] std::unique_ptr<Dialect> dialect_for(const Row& row) const {
    if (!has_requests_) return plain_chat(row);
    const Field request(&row.object);
    const Field body = request["body"];
    const std::string url = request["url"].text_or("/v1/chat/completions");
    std::ignore = body.object();
    if (url.ends_with("/chat/completions")) return std::make_unique<ChatDialect>(session_, body);
    if (url.ends_with("/completions")) return std::make_unique<CompletionsDialect>(session_, body);
    if (url.ends_with("/responses")) return std::make_unique<ResponsesDialect>(session_, body);
    request["url"].refuse("must be /v1/chat/completions, /v1/completions, /v1/responses or /v1/embeddings");
  }

  [[nodiscard]] std::unique_ptr<Dialect> plain_chat(const Row& row) const {
    // Other keys are the row's own data, but these beside `messages` show that it was meant as a request.
    if (row.has_own_messages()) {
      constexpr const char* kAdvice = R"(write the row as {"custom_id", "url", "body"}, or rename that key)";
      const Field object(&row.object);
      refuse_members(object, "system tools tool_choice response_format json_schema grammar stop", kAdvice);
      for (const Option& option : kOptions) refuse_members(object, option.request_fields, kAdvice);
    }
    const Json body = {{"messages", row.has_own_messages()
                                        ? row.object["messages"]
                                        : Json::array({{{"role", "user"}, {"content", row.prompt}}})}};
    auto dialect = std::make_unique<ChatDialect>(session_, Field(&body));
    Json& messages = dialect->task.messages;
    std::string marks;
    for (const std::string& name : row.images)
      marks += dialect->task.add_image(read_image(options_.image_folder / name, name));
    messages[0]["content"].get_ref<std::string&>().insert(0, marks);
    // The instruction goes before the row's own text, where it is part of the cached prefix.
    const auto last =
        std::find_if(messages.rbegin(), messages.rend(), [](const Json& m) { return m["role"] == "user"; });
    if (!instruction_.empty() && last != messages.rend())
      (*last)["content"] = fmt::format("{}\n\n{}", instruction_, (*last)["content"].get_ref<std::string&>());
    if (options_.system && messages[0]["role"] != "system")
      messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *options_.system}});
    return dialect;
  }

  Session& session_;
  RowOptions options_;
  bool has_requests_;  // the rows are OpenAI batch lines, not plain prompts
  bool has_sampled_ = false;
  std::optional<Labels> labels_;
  std::string instruction_;  // tells the model of the labels or the schema
};

}  // namespace ix
