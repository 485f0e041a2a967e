// Times prefill, decode and rounds of speculation, on random tokens and with no prefix cache, as llama-bench does.
#pragma once

#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/cli/bench/task_survey.h"
#include "runtime/session/loader.h"

namespace ix {

struct BenchCase {
  int prompt, generated;  // tokens to prefill and to decode; one of them is 0
  int depth;              // tokens that are in the KV cache beforehand
  int streams;            // sequences in the batch
  int drafts = 0;         // draft tokens in each decode step of each stream. All count as accepted.

  [[nodiscard]] int decode_steps() const { return ceil_div(generated, 1 + drafts); }
  [[nodiscard]] int tokens() const { return prompt + decode_steps() * (1 + drafts); }
  [[nodiscard]] std::string name() const {
    std::string name = prompt > 0 ? fmt::format("pp{}", prompt) : fmt::format("tg{}", generated);
    if (drafts > 0) name += fmt::format(" draft {}", drafts);
    if (depth > 0) name += fmt::format(" @ d{}", depth);
    if (streams > 1) name += fmt::format(" x {}", streams);
    return name;
  }
};

struct BenchResult {
  std::vector<double> rates;                                              // tokens a second, of each repetition
  double mean = 0, deviation = 0, gigabytes = 0, giga_multiply_adds = 0;  // each a second
  double step_seconds = 0;  // of a prefill chunk, or of a decode step with its drafting
  double weight_bytes = 0;  // that are read for each token
  Profile profile;
  ExpertTraffic experts;
};

class Bench {
 public:
  Bench(const TargetAndDrafter& models, int repetitions)
      : model_(models.target()), draft_model_(models.draft_model()), runner_(model_), repetitions_(repetitions) {
    if (draft_model_ != nullptr) draft_runner_.emplace(*draft_model_);
  }

  void set_threads(int decode, int prefill) {
    runner_.set_threads(decode, prefill);
    if (draft_runner_) draft_runner_->set_threads(decode, prefill);
  }

  // One decode step at the case's depth, with its sampling, as so many threads would do it.
  std::vector<PhaseBalance> survey(const BenchCase& test, int threads) {
    const std::vector<Stream> streams = make_streams(test);
    TaskSurvey survey(threads);
    Profile profile;
    profile.on_end = [&](Phase phase) { survey.name_phases(phase); };
    runner_.profile = &profile;
    runner_.task_observer = &survey;
    runner_.set_threads(threads, threads);
    // The same tokens each time: a token's first use may have to read its embedding from the disk.
    const std::vector<Token> tokens = random_tokens(test.streams);
    std::vector<Span> spans;
    spans.reserve(streams.size());
    for (const Stream& stream : streams) spans.push_back(stream.target.span({&tokens[spans.size()], 1}, test.depth, 1));
    for (int i = 0; i < repetitions_; ++i) {
      survey.begin_step();
      runner_.forward(spans, [&](int /*span*/, int /*token*/, std::span<float> logits) {
        if (are_finite(logits)) find_likeliest(logits);
      });
    }
    runner_.profile = nullptr;
    runner_.task_observer = nullptr;
    runner_.set_threads(model_.options.threads, model_.options.batch_threads);
    return survey.balances();
  }

  BenchResult measure(const BenchCase& test) {
    std::vector<Stream> streams = make_streams(test);
    run({std::min(test.prompt, model_.options.max_step_tokens), std::min(test.generated, 1), test.depth, test.streams,
         test.drafts},
        streams);

    BenchResult result;
    runner_.profile = &result.profile;
    const ExpertTraffic before = runner_.expert_traffic();
    for (int i = 0; i < repetitions_; ++i) {
      const auto start = std::chrono::steady_clock::now();
      run(test, streams);
      result.rates.push_back(test.tokens() * test.streams /
                             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    runner_.profile = nullptr;
    result.experts = runner_.expert_traffic().since(before);
    result.mean = std::accumulate(result.rates.begin(), result.rates.end(), 0.0) / repetitions_;
    for (const double rate : result.rates)
      result.deviation += std::pow(rate - result.mean, 2) / std::max(1, repetitions_ - 1);
    result.deviation = std::sqrt(result.deviation);
    count_work(test, result);
    return result;
  }

 private:
  struct Stream {
    ScratchSequence target;
    std::optional<ScratchSequence> draft_model = {};
    std::optional<Shortlist> shortlist = {};
    std::vector<Token> tokens = {};  // of a decode step
  };

  static void ignore(int /*index*/, std::span<float> /*logits*/) {}

  // All of them are tokens of a draft model too.
  std::vector<Token> random_tokens(int count) {
    const int vocabulary =
        std::min(model_.vocabulary(), draft_model_ != nullptr ? draft_model_->vocabulary() : INT32_MAX);
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary);
    return tokens;
  }

  // Speed does not depend on what the cache holds, so one page is computed and the rest are copies of it.
  void fill(const ScratchSequence& sequence, ModelRunner& runner, const Model& model, int depth) {
    sequence.prefill(runner, random_tokens(std::min(depth, model.memory().page_tokens)), 0, depth, ignore);
    sequence.repeat_first_page(model.memory().pages_for(depth));
  }

  Stream make_stream(const BenchCase& test) {
    Stream stream{{model_, test.depth + test.tokens()}};
    fill(stream.target, runner_, model_, test.depth);
    if (test.drafts == 0) return stream;
    if (draft_runner_)
      fill(stream.draft_model.emplace(*draft_model_, test.depth + test.tokens()), *draft_runner_, *draft_model_,
           test.depth);
    // A full shortlist, as late in a long answer.
    const int vocabulary = (draft_model_ != nullptr ? *draft_model_ : model_).vocabulary();
    stream.shortlist.emplace(vocabulary);
    for (int i = 0; i < Shortlist::kCapacity; ++i) stream.shortlist->add(vocabulary - 1 - i);
    return stream;
  }

  std::vector<Stream> make_streams(const BenchCase& test) {
    std::vector<Stream> streams;
    streams.reserve(test.streams);
    for (int i = 0; i < test.streams; ++i) streams.push_back(make_stream(test));
    return streams;
  }

  // Nearly all the time of sampling.
  void find_likeliest(std::span<const float> logits) const {
    std::vector<Candidate> likeliest;
    select_likeliest(model_.kernels, logits, SamplingOptions().top_k, likeliest);
  }

  void run(const BenchCase& test, std::vector<Stream>& streams) {
    for (const Stream& stream : streams)
      stream.target.prefill(runner_, random_tokens(test.prompt), test.depth, test.prompt - 1, ignore);
    int accepted = 0;
    for (int position = test.depth + test.prompt; position < test.depth + test.tokens(); position += 1 + accepted) {
      int drafts = std::min(test.drafts, test.depth + test.tokens() - position - 1);
      if (model_.kv.is_turbo_cache) drafts = std::min(drafts, kTurboBlockTokens - 1 - position % kTurboBlockTokens);
      for (Stream& stream : streams) stream.tokens = random_tokens(1 + drafts);
      if (draft_runner_ || model_.draft_head() != nullptr)
        for (int depth = 0; depth < drafts; ++depth) draft(streams, position, depth);
      std::vector<Span> spans;
      for (const Stream& stream : streams) {
        Span& span = spans.emplace_back(stream.target.span(stream.tokens, position, 1 + drafts));
        span.drafts_to_replay = accepted;
        span.unverified_tokens = drafts;
      }
      runner_.forward(spans, [](int /*span*/, int /*token*/, std::span<float> /*logits*/) {});
      accepted = drafts;
    }
  }

  // One round. The likeliest token is looked for, as a drafter must, but a random one is verified: a model with random
  // weights would repeat itself, and so keep the same experts in the processor's cache.
  void draft(std::vector<Stream>& streams, int position, int depth) {
    std::vector<Span> spans;
    for (Stream& stream : streams) {
      const ScratchSequence& sequence = stream.draft_model ? *stream.draft_model : stream.target;
      spans.push_back(sequence.span({&stream.tokens[depth], 1}, position + depth, 1));
      spans.back().shortlist = &stream.shortlist.value();
    }
    const auto sink = [&](int /*span*/, int /*token*/, std::span<float> logits) { find_likeliest(logits); };
    if (!draft_runner_) return runner_.forward_draft_head(spans, depth, sink);
    if (runner_.profile != nullptr) runner_.profile->since = Profile::Clock::now();
    draft_runner_->forward(spans, sink);
    if (runner_.profile != nullptr) runner_.profile->end(Phase::Draft);
  }

  [[nodiscard]] double drafter_step_bytes() const {
    if (draft_model_ != nullptr) return draft_step_bytes(*draft_model_, *draft_model_);
    return model_.draft_head() != nullptr ? draft_head_step_bytes(model_) : 0;
  }

  // Turns tokens/s into bytes/s of weights and KV cache, and into the target's multiply-adds/s with weights. A step
  // reads the weights once for all its tokens, and in a prefill only the last token goes on to the LM head.
  void count_work(const BenchCase& test, BenchResult& result) const {
    const Weights& weights = model_.weights();
    const int span_tokens = test.prompt > 0 ? std::min(test.prompt, model_.options.max_step_tokens) : 1 + test.drafts;
    const int step_tokens = test.prompt > 0 ? span_tokens : span_tokens * test.streams;
    result.step_seconds = step_tokens / result.mean;
    result.weight_bytes =
        (weights.sum_for_a_step(file_bytes, step_tokens) + test.drafts * drafter_step_bytes()) / step_tokens;
    const double all = weights.sum_for_a_step(multiply_adds);
    const double only_for_logits = weights.logits_only_multiply_adds(model_.config);
    const MemoryPlan& plan = model_.memory();
    const double depth = test.depth + test.tokens() / 2.0;
    const double kv_bytes = (double(plan.page_bytes) * depth +
                             double(plan.window_page_bytes) * std::min<double>(depth, plan.sliding_window)) /
                                plan.page_tokens +
                            double(plan.state_bytes);
    result.gigabytes = result.mean / 1e9 * (result.weight_bytes + kv_bytes / span_tokens);
    result.giga_multiply_adds =
        result.mean / 1e9 * (test.prompt > 0 ? all - only_for_logits * (1 - 1.0 / test.prompt) : all);
  }

  const Model& model_;
  const Model* draft_model_;
  ModelRunner runner_;
  std::optional<ModelRunner> draft_runner_;
  int repetitions_;
  std::mt19937 random_;  // NOLINT(cert-msc51-cpp): the same tokens in every run
};

}  // namespace ix
