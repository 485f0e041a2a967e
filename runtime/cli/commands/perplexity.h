// The perplexity command, by llama-perplexity's method: disjoint chunks, of which the second halves are scored.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "core/logits_file.h"
#include "runtime/cli/commands.h"
#include "runtime/platform/signals.h"
#include "runtime/session/loader.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

struct Samples {
  std::vector<double> values;

  [[nodiscard]] double mean() const {
    return std::accumulate(values.begin(), values.end(), 0.0) / double(values.size());
  }
  [[nodiscard]] double standard_error() const {
    const double centre = mean();
    const double count = double(values.size());
    double squares = 0;
    for (const double value : values) squares += (value - centre) * (value - centre);
    return count > 1 ? std::sqrt(squares / (count - 1) / count) : 0;
  }
};

class Perplexity {
 public:
  explicit Perplexity(const Options& options)
      : options_(options), file_(open_model(options)), tokenizer_(file_.metadata()) {}

  void run() {
    require_decoder(file_.metadata());
    if (options_.kl_divergence) {
      take_tokens_from_base();
    } else {
      take_tokens_from_text();
    }
    LoadOptions load = options_.load;
    load.context = header_.context;
    Model model(plan_model(file_, load));
    if (base_ && header_.vocabulary != model.vocabulary())
      fail("{} is for a vocabulary of {} and this model has {}; compare files of one model", options_.kl_base,
           header_.vocabulary, model.vocabulary());
    header_.vocabulary = model.vocabulary();
    for (const Token token : tokens_) model.check_token(token);
    model.load();
    print_message("{} chunks of {} tokens; {}\n", header_.chunks, header_.context, model.describe());

    const InterruptScope interrupts;
    std::optional<AtomicFile> out;
    if (!base_ && !options_.kl_base.empty()) {
      out.emplace(options_.kl_base);
      out->write(&header_, sizeof header_);
      out->write(tokens_.data(), tokens_.size() * sizeof(Token));
    }
    ModelRunner runner(model);
    const ScratchSequence sequence(model, header_.context);
    double total_loss = 0;
    for (int chunk = 0; chunk < header_.chunks; ++chunk) {
      score_chunk(model, runner, sequence, chunk, out ? &*out : nullptr);
      total_loss = std::accumulate(loss_.values.end() - header_.scored(), loss_.values.end(), total_loss);
      if (!std::isfinite(total_loss)) throw Error(kNotANumber);
      print_message("[{}]{:.4f}{}", chunk + 1, std::exp(total_loss / double(loss_.values.size())),
                    chunk + 1 == header_.chunks ? '\n' : ',');
    }
    if (out) out->commit();
    report();
  }

 private:
  static constexpr int kDefaultChunkTokens = 512;  // llama-perplexity's

  // Also writes the chunk's logits to `out`, unless that is null.
  void score_chunk(const Model& model, ModelRunner& runner, const ScratchSequence& sequence, int chunk,
                   AtomicFile* out) {
    std::vector<Token> input(&tokens_[size_t(chunk) * header_.context],
                             &tokens_[size_t(chunk + 1) * header_.context - 1]);
    if (tokenizer_.adds_bos()) input[0] = tokenizer_.bos().value_or(input[0]);
    for (Samples* samples : {&loss_, &base_loss_, &divergence_, &same_top_})
      samples->values.resize(size_t(chunk + 1) * header_.scored());
    std::vector<uint8_t> records;
    for (int first = 0; first < std::ssize(input); first += model.options.max_step_tokens) {
      const int count = std::min<int>(model.options.max_step_tokens, std::ssize(input) - first);
      const int unscored = std::clamp(header_.first_scored() - first, 0, count);
      if (out != nullptr) records.resize((count - unscored) * header_.record_bytes());
      sequence.prefill(runner, std::span(input).subspan(first, count), first, unscored,
                       [&](int i, std::span<float> logits) {
                         score(model.kernels, chunk, first + i, logits);
                         if (out != nullptr)
                           LogitsRecord::write(logits, &records[(i - unscored) * header_.record_bytes()]);
                       });
      if (out != nullptr) out->write(records.data(), records.size());
      InterruptScope::throw_if_interrupted();
    }
  }

  void take_tokens_from_text() {
    std::string_view text = *options_.prompt;
    if (text.ends_with('\n')) text.remove_suffix(1);
    tokens_ = tokenizer_.encode(text, true, false);
    header_.context = options_.load.context > 0 ? options_.load.context : kDefaultChunkTokens;
    if (header_.context < 3)
      fail<UsageError>("a context of {} has no position to score; use -c 3 or more", header_.context);
    header_.chunks = static_cast<int>(tokens_.size() / header_.context);
    if (header_.chunks == 0)
      fail("the text has {} tokens and a chunk takes {}; give a longer text or a smaller -c", tokens_.size(),
           header_.context);
    keep_wanted_chunks();
  }

  // The base is a file of reference logits, which also holds the tokens that they are for.
  void take_tokens_from_base() {
    base_.emplace(base_mapping_.emplace(options_.kl_base).bytes(), options_.kl_base);
    header_ = base_->header;
    tokens_ = base_->tokens;
    keep_wanted_chunks();
  }

  void keep_wanted_chunks() {
    if (options_.chunks > 0) header_.chunks = std::min(header_.chunks, options_.chunks);
    tokens_.resize(size_t(header_.chunks) * header_.context);
  }

  // Records one position's loss and its KL divergence from the base, and leaves logprobs in `logits`. Several threads
  // run it at once, for different positions.
  void score(const KernelTable& kernels, int chunk, int position, std::span<float> logits) {
    const int index = position - header_.first_scored();
    const size_t sample = size_t(chunk) * header_.scored() + index;
    const Token next = tokens_[size_t(chunk) * header_.context + position + 1];
    if (!are_finite(logits)) {
      loss_.values[sample] = NAN;  // a step's threads must not throw
      return;
    }
    std::vector<float> probabilities(logits.size());
    const float log_sum = kernels.softmax(logits.data(), 1, header_.vocabulary, probabilities.data());
    for (float& logit : logits) logit -= log_sum;
    loss_.values[sample] = -logits[next];
    if (!base_) return;

    const LogitsRecord base = base_->record(chunk, index);
    size_t base_top = 0;
    for (size_t token = 0; token < logits.size(); ++token) {
      const float expected = base.log_probability(token);
      if (expected > base.log_probability(base_top)) base_top = token;
      if (expected > -LogitsRecord::kRange)
        divergence_.values[sample] += std::exp(expected) * (expected - logits[token]);
    }
    base_loss_.values[sample] = -base.log_probability(next);
    same_top_.values[sample] =
        std::max_element(logits.begin(), logits.end()) - logits.begin() == ptrdiff_t(base_top) ? 100 : 0;
  }

  void report() {
    const double perplexity = std::exp(loss_.mean());
    fmt::print("Final estimate: PPL = {:.4f} +/- {:.5f}\n", perplexity, perplexity * loss_.standard_error());
    if (!base_) return;
    fmt::print("Base PPL: {:.4f}\n", std::exp(base_loss_.mean()));
    fmt::print("Mean KLD: {:.6f} +/- {:.6f}\n", divergence_.mean(), divergence_.standard_error());
    std::vector<double>& sorted = divergence_.values;
    std::sort(sorted.begin(), sorted.end());
    fmt::print("Median KLD: {:.6f}\nMaximum KLD: {:.6f}\n", sorted[sorted.size() / 2], sorted.back());
    fmt::print("Same top p: {:.1f} %\n", same_top_.mean());
  }

  const Options& options_;
  const ModelFile file_;
  const Tokenizer tokenizer_;
  LogitsHeader header_;
  std::vector<Token> tokens_;
  std::optional<MappedFile> base_mapping_;
  std::optional<LogitsFile> base_;
  Samples loss_, base_loss_, divergence_, same_top_;  // of each scored position
};

}  // namespace ix
