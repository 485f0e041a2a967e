// The runs of bytes that a kernel reads of a matrix that is stored by input, for the kernel and for its prefetcher.
#pragma once

#include "backends/kernels/bands.h"

namespace ix {
namespace {

// Small batches have kernels only for even numbers of tokens. An odd batch repeats its last token.
constexpr int tile_tokens(int tokens) { return tokens == 1 ? 1 : int(round_up(tokens, 2)); }

// Lists what a kernel will read of some strips of a slice, in MaskedPass's order. The scales and the tails are cut into
// pieces as long as an input's run, so that one prefetcher takes them all.
class RunList {
 public:
  RunList(const Band& band, int first_strip, int end_strip)
      : band_(band), a_(band.kernels.arithmetic), first_strip_(first_strip) {
    const Planes planes{band.kernels.bits};
    run_at_ = planes.high_at(first_strip);
    run_bytes_ = int(planes.low_at(end_strip - 1) + sizeof(Words) - run_at_);
    scale_bytes_ = a_.integer_scales ? (end_strip - first_strip) * int(sizeof(Words)) : 0;
    tail_bytes_ = (end_strip - first_strip) * kStripPanels * int(InputBlock::tail_bytes(a_));
  }

  [[nodiscard]] const uint8_t* const* runs() const { return runs_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int scale_runs() const { return ceil_div(scale_bytes_, run_bytes_); }
  [[nodiscard]] int tail_runs() const { return ceil_div(tail_bytes_, run_bytes_); }

  // Lists only the live inputs, and fills in a LiveGroup for each group. `input` has the block's activations.
  void add_live(int index, const uint8_t* input, int tokens, LiveGroup* groups) {
    add_block(index, [&](const uint8_t* first_run, int g) {
      const int8_t* values = reinterpret_cast<const int8_t*>(input) + g * a_.group;
      // Nothing is prefetched while the list is made, so its speed counts. With a constant, the inner loop goes away.
      if (tokens == 1 || kSmallBatchTokens == 1) return add_live_inputs(first_run, values, 1, groups[g]);
      add_live_inputs(first_run, values, tokens, groups[g]);
    });
  }

  void add_all(int index) {
    add_block(index, [&](const uint8_t* first_run, int /*group*/) {
      for (int i = 0; i < a_.group; ++i) runs_[size_++] = first_run + i * band_.pitch;
    });
  }

  // It reaches the end of the list after `work` units of work.
  [[nodiscard]] RunPrefetcher prefetcher(int work) {
    // A kernel's last quad and the prefetcher's may reach past the end.
    for (int i = 0; size_ > 0 && i < kStreams; ++i) runs_[size_ + i] = runs_[size_ - 1];
    const int bytes = int(run_at_ % 64) + run_bytes_;
    const int64_t steps = int64_t{size_} * ceil_div(bytes, RunPrefetcher::kStepBytes);
    const int pace = int((steps << RunPrefetcher::kFractionBits) / kStreams / work) + 1;
    return {runs_, runs_ + round_up(size_, kStreams), bytes, pace};
  }

 private:
  // No format has as many pieces as inputs. Q2_K has the most, 36 for every 64.
  static constexpr int kMaxRuns = 2 * kSliceInputs;

  template <class AddInputs>
  INLINE void add_block(int index, AddInputs add_inputs) {
    const InputBlock block = band_.at(index);
    for (int g = 0; g < a_.groups; ++g) {
      add_inputs(block.codes(a_) + g * a_.group * block.pitch + run_at_, g);
      add_pieces(block.scales(g, first_strip_), scale_bytes_);
    }
    add_pieces(block.tail(a_, first_strip_ * kStripPanels), tail_bytes_);
  }

  INLINE void add_live_inputs(const uint8_t* run, const int8_t* __restrict values, int tokens,
                              LiveGroup& __restrict live) {
    const uint8_t** __restrict runs = runs_ + size_;
    const size_t stride = band_.format.activation_bytes, pitch = band_.pitch;
    int count = 0, sums[kSmallBatchTokens] = {};
    // Each input is written, and the next overwrites it unless it is live: a branch would be unpredictable.
    for (int i = 0, size = a_.group; i < size; ++i, run += pitch) {
      int any = 0;
      for (int t = 0; t < tile_tokens(tokens); ++t) {
        const int8_t value = values[smaller(t, tokens - 1) * stride + i];
        live.values[t][count] = value;
        sums[t] += value;
        any |= value;
      }
      runs[count] = run;
      count += any != 0 ? 1 : 0;
    }
    for (int t = 0; t < tile_tokens(tokens); ++t) {
      store(live.values[t] + count, Vector<int8_t, 16>{});
      live.sums[t] = sums[t];
    }
    live.count = larger(count, 1);
    size_ += live.count;
  }

  void add_pieces(const uint8_t* start, int bytes) {
    for (int at = 0; at < bytes; at += run_bytes_) runs_[size_++] = start + larger(0, smaller(at, bytes - run_bytes_));
  }

  const Band& band_;
  const Arithmetic a_;
  const int first_strip_;
  size_t run_at_;
  int run_bytes_, scale_bytes_, tail_bytes_;
  int size_ = 0;
  const uint8_t* runs_[kMaxRuns];
};

}  // namespace
}  // namespace ix
