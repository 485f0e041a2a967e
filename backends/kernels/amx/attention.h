// Attention's two products on AMX, for the caches of 8 bits and fewer. An F16 cache stays with the vector units, since
// AMX rounds its float sums otherwise.
#pragma once

#include "backends/kernels/amx/matrix_unit.h"
#include "backends/kernels/attention.h"

namespace ix {
namespace {

template <class Amx>
class AmxAttention {
 public:
  // A round is one group of dimensions of four vectors of keys.
  static void compute_scores(const uint8_t* keys, int key_dim, int vectors, const QueryGroup* groups,
                             QueryState* queries, int count) {
    constexpr int kGroup = CacheQ8::kKeyGroup;
    const uint8_t* scales = keys + CacheQ8::key_scales_at(key_dim);
    const int fours = ceil_div(vectors, kProducts);
    for_each_query_tile(count, kGroup, [&](MatrixUnit<Amx>& unit, int first, int rows) {
      const auto multiply = [&](int round) {
        const int group = round / fours, vector = round % fours * kProducts;
        const uint8_t* codes = keys + group * kGroup * kPageTokens + vector * sizeof(Words);
        unit.template load_left<0>(groups[group * count + first].codes, sizeof(QueryGroup));
        unit.template add_four_products<SignedSide::Left>([&](int v) { return codes + v * sizeof(Words); },
                                                          4 * kPageTokens);
      };
      const auto add_group = [&](int round, const Sums& sums) {
        const int group = round / fours, vector = round % fours * kProducts;
        Floats factors[kProducts];
        UNROLLED (int v = 0; v < kProducts; ++v)
          factors[v] = load_halves(scales + 2 * (group * kPageTokens + (vector + v) * kLanes));
        for (int q = 0; q < rows; ++q) {
          const QueryGroup& x = groups[group * count + first + q];
          Floats* scores = queries[first + q].scores + vector;
          UNROLLED (int v = 0; v < kProducts; ++v) {
            const Floats sum = to_floats(sums[v][q] + Ints(broadcast_word(x.zero_point_corrections))) * factors[v];
            scores[v] = multiply_add(sum, splat(x.scale), group == 0 ? Floats{} : scores[v]);
          }
        }
      };
      unit.run_rounds(ceil_div(key_dim, kGroup) * fours, multiply, add_group);
    });
  }

  // The softmax weights have 16 bits, and go as two planes. A round is both planes times two vectors of dimensions.
  static void add_q8_values(const uint8_t* values, QueryState* queries, int count, const SoftmaxState& state) {
    constexpr int kMaxVectors = 8;
    for (int q = 0; q < count; ++q) split_weights(queries[q]);
    for (int start = 0; start < state.width / kLanes; start += kMaxVectors) {
      const int vectors = smaller(kMaxVectors, state.width / kLanes - start);
      Words quads[kMaxVectors][kPageTokens / 4];
      for (int v = 0; v < vectors; ++v) pairs_to_quads(values + 2 * (start + v) * kLanes, state.width, quads[v]);
      for_each_query_tile(count, kPageTokens, [&](MatrixUnit<Amx>& unit, int first, int rows) {
        unit.template load_left<0>(planes_of(queries[first]), sizeof(QueryState));
        unit.template load_left<1>(planes_of(queries[first]) + kPageTokens, sizeof(QueryState));
        const auto multiply = [&](int round) {
          unit.template load_right<0>(quads[2 * round]);
          unit.template add_product<SignedSide::Right, 0, 0, 0>();
          unit.template add_product<SignedSide::Both, 1, 1, 0>();
          unit.template load_right<1>(quads[smaller(2 * round + 1, vectors - 1)]);
          unit.template add_product<SignedSide::Right, 2, 0, 1>();
          unit.template add_product<SignedSide::Both, 3, 1, 1>();
        };
        const auto add = [&](int round, const Sums& sums) {
          for (int v = 0; v < smaller(2, vectors - 2 * round); ++v)
            for (int q = 0; q < rows; ++q)
              queries[first + q].add_to(state.values(first + q)[start + 2 * round + v],
                                        join_planes(sums[2 * v][q], sums[2 * v + 1][q]));
        };
        unit.run_rounds(ceil_div(vectors, 2), multiply, add);
      });
    }
  }

  // These weights have 7 bits, and the values are unpacked to quads already. A round is four vectors of dimensions.
  static void add_turbo_values(const uint8_t* values, QueryState* queries, int count, const SoftmaxState& state) {
    const int vectors = state.width / kLanes;
    for_each_query_tile(count, kPageTokens, [&](MatrixUnit<Amx>& unit, int first, int rows) {
      unit.template load_left<0>(queries[first].scores, sizeof(QueryState));
      const auto multiply = [&](int round) {
        const auto vector_at = [&](int v) {
          return values + smaller(kProducts * round + v, vectors - 1) * sizeof(Words);
        };
        unit.template add_four_products<SignedSide::Both>(vector_at, 4 * state.width);
      };
      const auto add = [&](int round, const Sums& sums) {
        for (int v = 0; v < smaller(kProducts, vectors - kProducts * round); ++v)
          for (int q = 0; q < rows; ++q)
            queries[first + q].add_to(state.values(first + q)[kProducts * round + v], sums[v][q]);
      };
      unit.run_rounds(ceil_div(vectors, kProducts), multiply, add);
    });
  }

 private:
  static constexpr int kProducts = MatrixUnit<Amx>::kProducts;
  using Sums = typename MatrixUnit<Amx>::Sums;

  template <class Visit>
  INLINE static void for_each_query_tile(int queries, int depth, const Visit& visit) {
    MatrixUnit<Amx> unit;
    for (int first = 0; first < queries; first += kAmxRows) {
      const int rows = smaller(kAmxRows, queries - first);
      unit.set_shape(rows, depth);
      visit(unit, first, rows);
    }
  }

  // The weights take half of the place of the scores, and their planes take the other half.
  INLINE static uint8_t* planes_of(QueryState& query) {
    return reinterpret_cast<uint8_t*>(query.scores) + kPageTokens * sizeof(uint16_t);
  }

  INLINE static void split_weights(QueryState& query) {
    for (int at = 0; at < kPageTokens; at += kLanes) {
      const Words weights = load_shorts(reinterpret_cast<const uint16_t*>(query.scores) + at);
      store_low_bytes(planes_of(query) + at, weights);
      store_low_bytes(planes_of(query) + kPageTokens + at, weights >> 8);
    }
  }

  // A page holds the values of two positions together, and a tile needs four.
  INLINE static void pairs_to_quads(const uint8_t* pairs, int width, Words (&quads)[kPageTokens / 4]) {
    const auto pair = [&](int i) { return load_shorts(pairs + 2 * i * width); };
    for (int i = 0; i < kPageTokens / 4; ++i) quads[i] = pair(2 * i) | pair(2 * i + 1) << 16;
  }
};

template <class Amx>
constexpr PageProducts kAmxPageProducts = {kMinAmxRows, AmxAttention<Amx>::compute_scores,
                                           AmxAttention<Amx>::add_q8_values, AmxAttention<Amx>::add_turbo_values};

}  // namespace
}  // namespace ix
