// Flash attention for an image encoder, with a lane for each query: for each page, scores = K Q^T, the softmax weights,
// then out += V^T P. In 8 bits, both products run on the tile of the linear layers.
//
// Keys and values are stored less their page's mean, as in SageAttention. Neighbouring patches are much alike, so the
// codes are spent on what tells them apart. The means' own part is computed in floats.
#pragma once

#include "backends/kernels/encoder/tiles.h"

namespace ix {
namespace {

template <class Tile>
class EncoderFlashAttention {
 public:
  static size_t page_bytes(int head_dim) { return Page(head_dim).bytes; }

  static void store_page(float* keys, float* values, int head_dim, uint8_t* page) {
    const Page layout(head_dim);
    subtract_means(keys, head_dim, reinterpret_cast<float*>(page));
    subtract_means(values, head_dim, reinterpret_cast<float*>(page + layout.value_means));
    Tile::pack_rows({keys}, kBlockTokens, head_dim, true, page + layout.keys);
    alignas(64) float by_key[kBlockTokens * kMaxEncoderHeadDim];
    transpose_group(values, kBlockTokens, head_dim, by_key, kMaxEncoderHeadDim);
    Tile::pack_rows({by_key, kMaxEncoderHeadDim}, head_dim, kBlockTokens, false, page + layout.values);
  }

  static void attend(const EncoderAttention& task) {
    EncoderFlashAttention attention(task);
    const uint8_t* page = task.pages;
    for (int first = 0; first < task.tokens; first += kBlockTokens, page += attention.layout_.bytes)
      attention.add_page(page, smaller(kBlockTokens, task.tokens - first));
    attention.finish();
  }

 private:
  // Offsets in bytes. The keys' means come first.
  struct Page {
    size_t value_means, keys, values, bytes;

    explicit Page(int head_dim)
        : value_means(sizeof(float) * head_dim),
          keys(2 * value_means),
          values(keys + kBlockTokens / kEncoderTileRows * Tile::tile_bytes(head_dim)),
          bytes(round_up(values + head_dim / kEncoderTileRows * Tile::tile_bytes(kBlockTokens), 64)) {}
  };

  // A page's largest score may exceed the reference by this much before the state is rescaled, which makes that rare.
  static constexpr float kRescaleThreshold = 24;
  static constexpr float kNoScore = -1e30f;

  explicit EncoderFlashAttention(const EncoderAttention& task) : task_(task), layout_(task.head_dim) {
    Tile::pack_tokens({task.queries}, task.head_dim, task.scale * kLog2E, packed_queries_);
    std::memset(out_, 0, sizeof(float) * task.head_dim * kBlockTokens);
    for (int v = 0; v < kBlockVectors; ++v) reference_[v] = splat(kNoScore);
  }

  static void subtract_means(float* block, int head_dim, float* means) {
    auto* row = reinterpret_cast<Floats*>(block);
    for (int dim = 0; dim < head_dim; ++dim, row += kBlockVectors) {
      Floats sums = {};
      for (int v = 0; v < kBlockVectors; ++v) sums += row[v];
      means[dim] = reduce_sum(sums) / kBlockTokens;
      for (int v = 0; v < kBlockVectors; ++v) row[v] -= means[dim];
    }
  }

  void add_page(const uint8_t* page, int keys) {
    const uint8_t* next = page + layout_.bytes;
    multiply_rows<Tile>(page + layout_.keys, kBlockTokens, packed_queries_, task_.head_dim, next + layout_.keys,
                        scores_, [](int /*key*/, int /*vector*/) { return Floats{}; });
    for (int i = keys * kBlockVectors; i < kBlockTokens * kBlockVectors; ++i) scores_[i] = splat(kNoScore);
    for (size_t at = 0; at < layout_.keys; at += 64) __builtin_prefetch(next + at);

    Floats mean_scores[kBlockVectors] = {}, page_sums[kBlockVectors];
    const auto* key_means = reinterpret_cast<const float*>(page);
    for (int dim = 0; dim < task_.head_dim; ++dim)
      UNROLLED (int v = 0; v < kBlockVectors; ++v)
        mean_scores[v] = multiply_add(LaneMatrix{task_.queries}.at(dim, v), splat(key_means[dim]), mean_scores[v]);
    for (int v = 0; v < kBlockVectors; ++v) page_sums[v] = softmax_step(v, mean_scores[v] * (task_.scale * kLog2E));

    const auto* value_means = reinterpret_cast<const float*>(page + layout_.value_means);
    multiply_rows<Tile>(page + layout_.values, task_.head_dim, packed_weights_, kBlockTokens, next + layout_.values,
                        out_, [&](int dim, int v) {
                          return multiply_add(page_sums[v], splat(value_means[dim]), out_[dim * kBlockVectors + v]);
                        });
  }

  // For one vector of queries: turns the page's scores into packed weights, and returns their sum. They are taken
  // relative to the page's own largest, so that a page of little weight keeps its precision.
  INLINE Floats softmax_step(int v, Floats mean_score) {
    Floats* scores = scores_ + v;
    Floats maxima[4], sums[2] = {}, squares[2] = {};
    UNROLLED (int i = 0; i < 4; ++i) maxima[i] = scores[i * kBlockVectors];
    for (int key = 4; key < kBlockTokens; key += 4)
      UNROLLED (int i = 0; i < 4; ++i) maxima[i] = larger(maxima[i], scores[(key + i) * kBlockVectors]);
    const Floats largest = larger(larger(maxima[0], maxima[1]), larger(maxima[2], maxima[3]));
    for (int key = 0; key < kBlockTokens; key += 4)
      UNROLLED (int i = 0; i < 4; ++i) {
        const Floats weight = Tile::exp2(scores[(key + i) * kBlockVectors] - largest);
        scores[(key + i) * kBlockVectors] = weight;
        sums[i / 2] += weight;
        squares[i / 2] = multiply_add(weight, weight, squares[i / 2]);
      }
    const Floats page_max = largest + mean_score;
    if (any_above(page_max - reference_[v], kRescaleThreshold)) rescale(v, larger(page_max, reference_[v]));
    const Floats factor = fast_exp2(page_max - reference_[v]);
    Tile::pack_softmax({reinterpret_cast<const float*>(scores_)}, v, larger(squares[0], squares[1]), factor,
                       packed_weights_);
    const Floats sum = (sums[0] + sums[1]) * factor;
    sums_[v] += sum;
    return sum;
  }

  void rescale(int v, Floats reference) {
    const Floats correction = fast_exp2(reference_[v] - reference);
    reference_[v] = reference;
    sums_[v] *= correction;
    for (int dim = 0; dim < task_.head_dim; ++dim) out_[dim * kBlockVectors + v] *= correction;
  }

  void finish() {
    for (int v = 0; v < kBlockVectors; ++v) sums_[v] = 1 / sums_[v];
    for (int i = 0; i < task_.head_dim * kBlockVectors; ++i)
      store(task_.queries + i * kLanes, out_[i] * sums_[i % kBlockVectors]);
  }

  const EncoderAttention task_;
  const Page layout_;
  // Scores are multiplied by log2(e). The sums are of 2^(score - reference).
  Floats reference_[kBlockVectors], sums_[kBlockVectors] = {};
  alignas(64) Floats scores_[kBlockTokens * kBlockVectors];
  alignas(64) uint8_t packed_weights_[Tile::token_bytes(kBlockTokens)];
  alignas(64) uint8_t packed_queries_[Tile::token_bytes(kMaxEncoderHeadDim)];
  alignas(64) Floats out_[kMaxEncoderHeadDim * kBlockVectors];
};

}  // namespace
}  // namespace ix
