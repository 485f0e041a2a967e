// Scores documents by how well each answers a query. A cross-encoder reads the two as a pair of texts, and a decoder
// such as Qwen3-Reranker is asked a question, whose answer is "yes" or "no".
#pragma once

#include "runtime/session/text_batch.h"

namespace ix {

class Reranking : public TextBatch {
 public:
  // With truncation, options.max_tokens is the most that a document keeps.
  Reranking(Session& session, std::string_view query, std::span<const std::string_view> documents,
            const TextBatchOptions& options)
      : logits(documents.size()), session_(session), tokenizer_(session.tokenizer()), options_(options) {
    if (!session.is_reranker())
      fail("{} is no reranker; use one such as cross-encoder/ms-marco-MiniLM-L6-v2", session.name());
    const bool is_encoder = session.model().config.architecture.is_encoder;
    std::vector<Token> query_tokens;
    try {
      query_tokens = encode(session, query, options.truncates);
      if (!options.truncates) session.check_length(query_tokens.size(), 1);
    } catch (const PromptTooLong& error) {
      throw error.of_field("query");
    }
    submit(session, documents.size(), options, [&](size_t index) {
      return is_encoder ? pair_of(query_tokens, documents[index]) : question_about(query, documents[index]);
    });
  }

  std::vector<float> logits;  // one for each document

 private:
  // The prompt that Qwen3-Reranker was trained on. A file may have its own.
  static constexpr std::string_view kQwenQuestion =
      "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
      "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a "
      "web search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: "
      "{document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

  // BERT has [CLS] query [SEP] document [SEP], and a token type for each text. XLM-RoBERTa has <s> query </s></s>
  // document </s>.
  [[nodiscard]] Request pair_of(std::span<const Token> query, std::string_view text) const {
    if (!tokenizer_.bos() || !tokenizer_.eos()) fail("this reranker has no tokens to frame a pair; convert it again");
    const int separators = tokenizer_.is_wordpiece() ? 1 : 2;
    std::vector<Token> document = encode(session_, text, options_.truncates);
    if (options_.truncates) {  // the longer text is cut first, as in Transformers
      const size_t room = std::max(0, session_.context() - separators - 2);
      document.resize(std::min<size_t>(document.size(), options_.max_tokens));
      const size_t half = (room + (query.size() > document.size() ? 1 : 0)) / 2;
      query = query.first(std::min(query.size(), std::max(half, room - std::min(room, document.size()))));
      document.resize(std::min(document.size(), room - query.size()));
    }
    std::vector<Token> prompt = {*tokenizer_.bos()};
    prompt.insert(prompt.end(), query.begin(), query.end());
    prompt.insert(prompt.end(), separators, *tokenizer_.eos());
    const int second_text = tokenizer_.is_wordpiece() ? static_cast<int>(prompt.size()) : INT32_MAX;
    prompt.insert(prompt.end(), document.begin(), document.end());
    prompt.push_back(*tokenizer_.eos());
    return {.prompt = std::move(prompt), .output_kind = OutputKind::Embed, .second_text = second_text};
  }

  [[nodiscard]] Request question_about(std::string_view query, std::string_view document) const {
    constexpr std::string_view kQuery = "{query}", kDocument = "{document}";
    const auto form =
        session_.model().file.metadata().get<std::string_view>("tokenizer.chat_template.rerank", kQwenQuestion);
    const size_t query_at = form.find(kQuery), document_at = form.find(kDocument, query_at);
    if (document_at == std::string_view::npos)
      fail("this reranker's prompt lacks {} and then {}; convert it again", kQuery, kDocument);
    const size_t after_query = query_at + kQuery.size();
    std::vector<TextRun> runs = {{std::string(form.substr(0, query_at)), true},
                                 {std::string(query), false},
                                 {std::string(form.substr(after_query, document_at - after_query)), true}};
    const std::vector<Token> ending = tokenizer_.encode(form.substr(document_at + kDocument.size()), false, true);
    const auto encode_start = [&](size_t bytes) { return tokenizer_.encode(first_bytes(runs, bytes), false); };
    const auto before_document =
        std::ssize(encode_unless_huge(total_bytes(runs), session_.context(), SIZE_MAX, encode_start));
    runs.push_back({std::string(document), false});

    std::vector<Token> prompt;
    if (const ptrdiff_t room = session_.context() - std::ssize(ending) - 1;
        options_.truncates && room > before_document) {
      prompt = encode_at_least(room, total_bytes(runs), encode_start);
      prompt.resize(std::min<int64_t>({std::ssize(prompt), room, int64_t{before_document} + options_.max_tokens}));
    } else {
      prompt = encode_unless_huge(total_bytes(runs), session_.context(), SIZE_MAX, encode_start);
    }
    prompt.insert(prompt.end(), ending.begin(), ending.end());
    if (session_.model().weights().classifier.exists())
      return {.prompt = std::move(prompt), .output_kind = OutputKind::Embed};
    const std::optional<Token> yes = tokenizer_.find("yes"), no = tokenizer_.find("no");
    if (!yes || !no) fail("this model has no tokens for yes and no, so it cannot rerank; use a reranker");
    return {.prompt = std::move(prompt), .output_kind = OutputKind::Logits, .logit_tokens = {*yes, *no}};
  }

  void take(Event& done) override {
    logits[done.request] = done.logits.empty() ? done.embedding[0] : done.logits[0] - done.logits[1];
    if (!std::isfinite(logits[done.request])) throw RequestError(RequestError::Kind::Engine, kNotANumber);
  }

  const Session& session_;
  const Tokenizer& tokenizer_;
  const TextBatchOptions options_;
};

}  // namespace ix
