// Takes each head of a recurrent mixer through a batch's tokens, and keeps its state. Prefill uses the same recurrence
// as decode, not a chunked form, so that both give the same bits.
//
// A state matrix cannot be rolled back when a draft token is rejected. So unverified tokens run on a copy of it, and
// the state keeps only their records. The next step replays those that were accepted (Span::drafts_to_replay).
#pragma once

#include <cassert>

#include "runtime/model/model.h"
#include "runtime/model/step.h"
#include "runtime/model/workspace.h"

namespace ix {

// exp(exponent), but 0 where a state that it multiplies could become subnormal, which is slow.
inline float decay_of(float exponent) {
  constexpr float kMinExponent = -60;
  return exponent < kMinExponent ? 0 : rounded::exp(exponent);
}

// Some consecutive tokens of one head, after the convolution.
struct RecurrentTile {
  static constexpr int kMaxTokens = 32;  // their keys and queries stay in the L1 cache beside the state matrix
  static_assert(kMaxTokens >= kMaxRecurrentDrafts);

  int head;
  float* matrix;
  Rows records, convolved;  // [token of the tile]
  int tokens;
  int replayed;   // how many of the first tokens are replayed drafts, which have no row and want no output
  int first_row;  // token t of the tile, unless it is replayed, has row first_row + t of the step
};

class RecurrentScan {
 public:
  RecurrentScan(const Model& model, const RecurrentStateLayout& layout, int convolved_size)
      : model_(model), layout_(layout) {
    const size_t threads = model.max_threads();
    matrix_copies_.reserve(threads, sizeof(float) * layout.matrix_floats);
    records_.reserve(threads, sizeof(float) * (layout.history() + RecurrentTile::kMaxTokens) * layout.record_floats);
    convolved_.reserve(threads * RecurrentTile::kMaxTokens, sizeof(float) * convolved_size);
  }

  // make_record(head, row, record) gathers a token's inputs to a head, and finish(tile) computes the head's outputs.
  template <class MakeRecord, class Finish>
  void run(Step& step, const std::vector<float>& conv, const MakeRecord& make_record, const Finish& finish) const {
    assert(step.layer <= step.config.last_storing_layer);  // so no token has been dropped yet
    const auto spans = static_cast<int>(step.batch.size());
    step.worker.parallel_for(layout_.heads * spans, [&](int item) {
      run_head(step, step.batch[item % spans], item / spans, conv, make_record, finish);
    });
    step.end_phase(Phase::Recur);
  }

 private:
  template <class MakeRecord, class Finish>
  void run_head(const Step& step, const Span& span, int head, const std::vector<float>& conv,
                const MakeRecord& make_record, const Finish& finish) const {
    const int thread = step.worker.index, history = layout_.history();
    const size_t record_floats = layout_.record_floats;
    const float* head_conv = &conv[size_t(head) * layout_.conv_kernel * layout_.conv_channels];
    auto* matrix = reinterpret_cast<float*>(span.state + model_.kv.head_offset(step.layer, head));
    // Both start with the convolution's history. Then come the replayed tokens in one, and the tile's in the other.
    const Rows stored{matrix + layout_.matrix_floats, record_floats}, records{records_.rows()[thread], record_floats};
    const Rows convolved = convolved_.rows().from_row(size_t(thread) * RecurrentTile::kMaxTokens);
    if (span.cache_index == 0) std::fill(matrix, stored[history], 0);
    std::copy(stored[0], stored[history], records[0]);

    // Tokens are counted from the first replayed one. No tile has both committed and unverified tokens.
    const int first_row =
        std::ranges::lower_bound(step.tokens, &span, {}, &BatchToken::span)->row - span.drafts_to_replay;
    const int end = span.drafts_to_replay + span.size(), committed = end - span.unverified_tokens;
    for (int first = 0; first < end;) {
      const int count = std::min(RecurrentTile::kMaxTokens, (first < committed ? committed : end) - first);
      const int replayed = std::max(0, span.drafts_to_replay - first);
      for (int t = 0; t < count; ++t) {
        if (t < replayed) {
          std::copy_n(stored[history + first + t], record_floats, records[history + t]);
        } else {
          make_record(head, first_row + first + t, records[history + t]);
        }
        model_.kernels.conv1d(records[t], record_floats, head_conv, layout_.conv_kernel, layout_.conv_channels,
                              convolved[t]);
      }
      if (first == committed) {
        std::copy_n(matrix, layout_.matrix_floats, matrix_copies_.rows()[thread]);
        matrix = matrix_copies_.rows()[thread];
      }
      finish(RecurrentTile{head, matrix, records.from_row(history), convolved, count, replayed, first_row + first});
      if (first < committed) std::copy(records[count], records[count + history], records[0]);
      first += count;
    }
    std::copy(records[0], records[history + span.unverified_tokens], stored[0]);
  }

  const Model& model_;
  const RecurrentStateLayout layout_;
  ScratchRows matrix_copies_, records_, convolved_;  // for each thread
};

}  // namespace ix
