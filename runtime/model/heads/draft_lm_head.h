// The LM head of a draft step. It gives logits to a few thousand likely tokens and bans the rest. Those are the tokens
// of the best clusters, where the head has clusters, or else the common tokens and the sequence's shortlist.
#pragma once

#include <numeric>

#include "core/logits_processor.h"
#include "runtime/model/heads/lm_head.h"

namespace ix {

// The bytes of weights that one draft step of one sequence reads, at most. `drafter` is a draft model or a draft head,
// and `owner` is whichever has the LM head that it uses.
inline double draft_step_bytes(const ModelPlan& drafter, const ModelPlan& owner) {
  const DraftHeadWeights& w = owner.weights().draft;
  const Matrix& resident = owner.weights().output.matrix;
  const int vocabulary = std::max(w.lm_head.rows, resident.rows);
  const int rows = w.centroids.exists() ? vocabulary / w.centroids.matrix.rows * w.top_clusters
                                        : std::min(vocabulary, common_tokens(vocabulary) + Shortlist::kCapacity);
  const Weights& weights = drafter.weights();
  return weights.sum_for_a_step(file_bytes) - double(file_bytes(weights.output.matrix)) +
         double(row_bytes(resident)) * rows;
}

class DraftLmHead {
 public:
  // `owner` is the model or the draft head whose LM head this is.
  explicit DraftLmHead(const Model& owner)
      : model_(owner),
        kernels_(owner.kernels),
        draft_(owner.weights().draft),
        resident_(owner.weights().output),
        all_rows_(draft_.lm_head.rows > 0 ? draft_.lm_head : resident_.matrix),
        projector_(owner, {&resident_, &draft_.centroids}) {}

  // Each span has a shortlist, and wants one row of logits or none.
  void reserve(Batch batch) {
    const size_t rows = batch.size();
    const int max_scores = has_clusters() ? all_rows_.rows : Shortlist::kCapacity;
    projector_.reserve(static_cast<int>(rows));
    logits_.reserve(rows, sizeof(float) * all_rows_.rows);
    scores_.reserve(rows, sizeof(float) * max_scores);
    inputs_.reserve(rows, kernels_.input_bytes(all_rows_, 1));
    scratch_.reserve(model_.max_threads(), kernels_.matmul_scratch_bytes(1));
    choices_.resize(std::max(rows, choices_.size()));
    strip_counts_.resize(rows);
    for (size_t row = 0; row < rows; ++row) {
      assert(batch[row].shortlist != nullptr && batch[row].logits <= 1);
      choices_[row].strips.reserve(ceil_div(max_scores, kernels_.strip_rows) + 2 * draft_.top_clusters);
      choices_[row].clusters.resize(draft_.centroids.matrix.rows);
      if (!has_clusters()) batch[row].shortlist->reserve(all_rows_, kernels_);
    }
  }

  // `hidden` is normalized already.
  void run(Step& step, Rows hidden, const LogitsSink& sink) {
    if (step.tokens.empty()) return;
    const int vocabulary = all_rows_.rows, common = has_clusters() ? 0 : common_tokens(vocabulary);
    if (has_clusters()) {
      projector_.run(step, {hidden}, {{&draft_.centroids, scores_.rows()}});
    } else {
      const int strips = ceil_div(common, kernels_.strip_rows);
      projector_.run(step, {hidden}, {{.linear = &resident_, .out = logits_.rows(), .max_strips = strips}});
    }
    step.worker.parallel_for(step.size(), [&](int row) {
      soft_cap(logits_.rows()[row], common);
      std::fill(logits_.rows()[row] + common, logits_.rows()[row] + vocabulary, kBannedLogit);
      kernels_.prepare_input(all_rows_, hidden[row], 0, 1, inputs_[row]);
      if (has_clusters()) {
        choose_clusters(scores_.rows()[row], choices_[row]);
      } else {
        choose_shortlist(*step.tokens[row].span->shortlist, choices_[row]);
      }
      strip_counts_[row] = static_cast<int>(choices_[row].strips.size());
    });
    step.worker.parallel_for_parts(std::span(strip_counts_).first(step.size()), [&](size_t row, int i) {
      score_strip(row, choices_[row].strips[i], scratch_[step.worker.index]);
    });
    step.worker.parallel_for(step.size(), [&](int row) {
      const BatchToken& token = step.tokens[row];
      sink(static_cast<int>(token.span - step.batch.data()), token.index, {logits_.rows()[row], size_t(vocabulary)});
    });
    step.end_phase(Phase::Logits);
  }

 private:
  // The rows of the LM head that only one sequence reads.
  struct Choice {
    const Matrix* matrix = nullptr;
    std::span<const Token> tokens;  // one for each row of the matrix
    std::vector<int> strips;
    std::vector<int> clusters;  // the best first
  };

  [[nodiscard]] bool has_clusters() const { return draft_.centroids.exists(); }
  [[nodiscard]] int cluster_size() const { return all_rows_.rows / draft_.centroids.matrix.rows; }

  void choose_clusters(float* scores, Choice& choice) const {
    choice.matrix = &resident_.matrix;
    choice.tokens = *draft_.clustered_tokens;
    choice.strips.clear();
    if (!are_finite({scores, choice.clusters.size()})) return;
    std::iota(choice.clusters.begin(), choice.clusters.end(), 0);
    const std::span best = std::span(choice.clusters).first(draft_.top_clusters);
    std::ranges::partial_sort(choice.clusters, choice.clusters.begin() + draft_.top_clusters, std::greater(),
                              [&](int cluster) { return scores[cluster]; });
    std::ranges::sort(best);
    for (const int cluster : best) {
      const int first = cluster * cluster_size(), end = ceil_div(first + cluster_size(), kernels_.strip_rows);
      for (int strip = first / kernels_.strip_rows; strip < end; ++strip)
        if (choice.strips.empty() || choice.strips.back() != strip) choice.strips.push_back(strip);
    }
  }

  void choose_shortlist(Shortlist& shortlist, Choice& choice) const {
    shortlist.copy_rows(all_rows_, kernels_);
    choice.matrix = &shortlist.matrix();
    choice.tokens = shortlist.tokens();
    choice.strips.resize(ceil_div(static_cast<int>(choice.tokens.size()), kernels_.strip_rows));
    std::iota(choice.strips.begin(), choice.strips.end(), 0);
  }

  void score_strip(size_t row, int strip, uint8_t* scratch) const {
    const Choice& choice = choices_[row];
    float *scores = scores_.rows()[row], *logits = logits_.rows()[row];
    kernels_.matmul({.main = {choice.matrix, inputs_[row], nullptr, resident_.scales[0]}, .tokens = 1, .out = scores},
                    strip, scratch);
    const int first = strip * kernels_.strip_rows;
    const int end = std::min(static_cast<int>(choice.tokens.size()), first + kernels_.strip_rows);
    for (int i = first; !resident_.bias.empty() && i < end; ++i) scores[i] += resident_.bias[choice.tokens[i]];
    soft_cap(scores + first, end - first);
    for (int i = first; i < end; ++i) logits[choice.tokens[i]] = scores[i];
  }

  void soft_cap(float* logits, int count) const {
    if (const float cap = model_.config.logit_softcap; cap > 0) kernels_.soft_cap(logits, cap, count);
  }

  const Model& model_;
  const KernelTable& kernels_;
  const DraftHeadWeights& draft_;
  const Linear& resident_;  // starts with the common tokens' rows, or has all the rows by cluster
  const Matrix& all_rows_;  // by token
  Projector projector_;
  std::vector<Choice> choices_;    // [row]
  std::vector<int> strip_counts_;  // [row]
  ScratchRows logits_;             // [row][vocabulary]
  ScratchRows scores_;             // [row][cluster], and then [row][row of the choice's matrix]
  ScratchRows inputs_, scratch_;
};

}  // namespace ix
