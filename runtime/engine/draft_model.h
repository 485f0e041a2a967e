// A small model that guesses a larger one's next tokens, with a KV cache of its own.
#pragma once

#include <chrono>

#include "runtime/engine/job.h"
#include "runtime/model/companion.h"
#include "runtime/model/transformer.h"

namespace ix {

class DraftModel {
 public:
  struct Order {
    Job* job;
    int guesses;
  };

  // `options` are the large model's.
  DraftModel(const ModelFile& file, const ModelFile& large, const LoadOptions& options)
      : model_(file, own_options(file, large, options)),
        transformer_(model_),
        cache_(model_.plan(), {model_.plan().pages}) {}

  void load() { model_.load(); }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] KvStore& cache() { return cache_; }

  // Adds guesses to the jobs, a round at a time. One that is far behind only catches up by a chunk.
  // Returns the seconds of a round, or 0 if this call does not show them.
  double guess(std::vector<Order> orders) {
    double seconds = 0;
    int rounds = 0;
    for (int round = 0; gather(orders, round); ++round) {
      const auto start = std::chrono::steady_clock::now();
      transformer_.forward(spans_, [&](int span, int /*token*/, std::span<float> logits) {
        if (!orders[span].job->guess_from(logits.first(std::min(logits.size(), vocabulary_)))) orders[span].guesses = 0;
      });
      if (inputs_.size() <= kMostInARound * spans_.size())
        seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), ++rounds;
      // Guesses never enter the sequence, so there is nothing to take back.
      for (size_t i = 0; round == 0 && i < spans_.size(); ++i) {
        Job& job = *orders[i].job;
        cache_.extend(job.draft_sequence, std::span(job.tokens).subspan(spans_[i].position, spans_[i].size()));
      }
    }
    return rounds > 0 ? seconds / rounds : 0;
  }

 private:
  static constexpr size_t kMostInARound = 8;

  LoadOptions own_options(const ModelFile& file, const ModelFile& large, const LoadOptions& options) {
    constexpr size_t kMostPadding = 1024;
    require_decoder(file.metadata());
    const auto own = file.metadata().list<std::string_view>("tokenizer.ggml.tokens");
    const auto other = large.metadata().list<std::string_view>("tokenizer.ggml.tokens");
    const size_t common = std::ranges::mismatch(own, other).in1 - own.begin();
    // Families rename a few control tokens from one size to the next, and those come first or last.
    size_t alike = 0;
    for (size_t i = common; i < std::min(own.size(), other.size()); ++i) alike += own[i] == other[i] ? 1 : 0;
    if (const size_t most = std::max(own.size(), other.size());
        most - common - alike > std::min(kMostPadding, most / 16))
      fail("the draft model has another vocabulary; give -md a smaller model of the same family");
    vocabulary_ = Model(large, options).vocabulary();
    return companion_options(file, options, options.key_type == CacheType::F16 ? CacheType::F16 : CacheType::Q8_0,
                             options.context);
  }

  // Keeps the orders that have a span in this round. False if none has.
  bool gather(std::vector<Order>& orders, int round) {
    spans_.clear(), inputs_.clear();
    inputs_.reserve(model_.options.chunk + orders.size());
    std::erase_if(orders, [&](const Order& order) {
      Job& job = *order.job;
      KvStore::Sequence& sequence = job.draft_sequence;
      if (round >= order.guesses || job.guesses() != round) return true;
      if (round == 0 && sequence.size() == 0)
        cache_.catch_up(sequence, job.reusable(), job.fork(),
                        [&](KvStore::Sequence& own, std::span<const Token> tokens) {
                          while (cache_.take_page(own, tokens)) {
                          }
                          cache_.take_part(own, tokens);
                        });
      const int first = round == 0 ? sequence.size() : static_cast<int>(job.tokens.size()) - 1;
      const int unread = static_cast<int>(job.tokens.size()) - first;
      const int count = std::min({unread, std::max(1, model_.options.chunk - static_cast<int>(inputs_.size())),
                                  cache_.most_in_step(sequence)});
      const bool has_positions =
          !model_.config.architecture.learned_positions || first + count <= model_.config.trained_context;
      if (count == 0 || !has_positions || !cache_.reserve(sequence, first + count - sequence.size())) return true;
      for (const Token token : std::span(job.tokens).subspan(first, count))
        inputs_.push_back(token % model_.vocabulary());
      spans_.push_back(cache_.span(sequence, std::span(inputs_).last(count), count == unread ? 1 : 0, round > 0 ? 1 : 0,
                                   first - sequence.size()));
      return false;
    });
    return !orders.empty();
  }

  size_t vocabulary_ = 0;  // of the large model
  Model model_;
  Transformer transformer_;
  KvStore cache_;
  std::vector<Token> inputs_;
  std::vector<Span> spans_;
};

}  // namespace ix
