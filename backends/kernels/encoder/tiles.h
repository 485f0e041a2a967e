// The microkernels of image encoders, in 8 bits and in floats. Both multiply a few rows, which are broadcast, by a
// token block, whose tokens lie in the lanes. The rows are a matrix's, or keys, or the dimensions of values.
#pragma once

#include "backends/kernels/elementwise.h"
#include "core/encoder_kernels.h"

namespace ix {
namespace {

constexpr int kBlockVectors = kBlockTokens / kLanes;
constexpr int kEncoderTileRows = 4, kEncoderTileVectors = kRegisters < 32 ? 2 : 4;

#ifndef IX_CARRIED_DOT
INLINE Ints dot_bytes_carried(Ints sum, Words codes, const int8_t* values, int quad) {
  return dot_bytes(sum, codes, values, quad);
}
#endif

// Floats with a lane for each row or token, [column][stride].
struct LaneMatrix {
  const float* data;
  int stride = kBlockTokens;

  [[nodiscard]] INLINE Floats at(int column, int vector) const {
    return load<Floats>(data + column * stride + vector * kLanes);
  }
};

// Each row and each token has a scale of its own for a run of columns, such as a group or a head.
//
// Without VNNI, the products of a run add up in 16 bits: columns 0 and 1 of each quad in one sum, and 2 and 3 in
// another. By the Cauchy-Schwarz inequality neither overflows while both operands' L2 norms over those columns are
// within sqrt(32767), so that is what the scales ensure. Typical codes then have an RMS of 30, and 32 products take
// two instructions.
struct Int8Tile {
  static constexpr int kZeroPoint = kSignedCodes ? 0 : 128;  // of the tokens' codes

  // A tile's rows are [quad][row][4 codes], and then this. Tokens are [quad][vector], and then their scales.
  struct RowTrailer {
    float scales[kEncoderTileRows];
    uint32_t zero_point_corrections[kEncoderTileRows];
  };

  static constexpr size_t tile_bytes(int columns) { return size_t(columns) * kEncoderTileRows + sizeof(RowTrailer); }
  static constexpr size_t token_bytes(int columns) { return (columns + sizeof(float)) * kBlockTokens; }

  // `meets_zero_point` is false if they will only multiply softmax weights.
  static void pack_rows(LaneMatrix in, int rows, int columns, bool meets_zero_point, uint8_t* out) {
    for (int vector = 0; vector * kLanes < rows; ++vector) {
      const Floats scale = scale_of(in, vector, columns, kNarrowSums && meets_zero_point), inverse = 1 / scale;
      const int lanes = smaller(kLanes, rows - vector * kLanes);
      const auto tile_of = [&](int lane) {
        return out + (vector * kLanes + lane) / kEncoderTileRows * tile_bytes(columns);
      };
      const auto row_of = [&](int lane) { return (vector * kLanes + lane) % kEncoderTileRows; };
      Words low = {}, high = {};  // sums of the codes plus 128
      for (int column = 0; column < columns; column += 4) {
        const Words codes = quad_of(in, vector, column, inverse, 128);
        low += (codes & 255) + (codes >> 8 & 255);
        high += (codes >> 16 & 255) + (codes >> 24);
        const Words signed_codes = codes ^ 0x80808080;
        for (int lane = 0; lane < lanes; ++lane)
          store(tile_of(lane) + column * kEncoderTileRows + 4 * row_of(lane), signed_codes[lane]);
      }
      const uint32_t zero_point = meets_zero_point ? kZeroPoint : 0, offset = 128 * columns / 2;
      low = (offset - low) * zero_point;
      high = (offset - high) * zero_point;
      const Words corrections = kNarrowSums ? (low & 0xffff) | high << 16 : low + high;
      for (int lane = 0; lane < lanes; ++lane) {
        auto& trailer = *reinterpret_cast<RowTrailer*>(tile_of(lane) + columns * kEncoderTileRows);
        trailer.scales[row_of(lane)] = scale[lane];
        trailer.zero_point_corrections[row_of(lane)] = corrections[lane];
      }
    }
  }

  // They will count `factor` times.
  static void pack_tokens(LaneMatrix in, int columns, float factor, uint8_t* out) {
    for (int vector = 0; vector < kBlockVectors; ++vector) {
      const Floats scale = scale_of(in, vector, columns, false), inverse = 1 / scale;
      for (int column = 0; column < columns; column += 4)
        store(token_quad(out, column, vector),
              quad_of(in, vector, column, inverse, 128) ^ (kSignedCodes ? 0x80808080 : 0));
      store(token_quad(out, columns, vector), scale * factor);
    }
  }

  // One vector of a page's softmax weights, of which the largest is about 1. They need no zero point. `squares` is the
  // larger of their two sums of squares.
  INLINE static void pack_softmax(LaneMatrix in, int vector, Floats squares, Floats factor, uint8_t* out) {
    constexpr float kLargestCode = kSignedCodes ? 126 : 254;
    const Floats inverse = kNarrowSums ? max_norm(kBlockTokens) / square_root(squares) : splat(kLargestCode);
    for (int key = 0; key < kBlockTokens; key += 4)
      store(token_quad(out, key, vector), quad_of(in, vector, key, inverse, 0));
    store(token_quad(out, kBlockTokens, vector), factor / inverse);
  }

  // 2^x for x up to 0, within 0.2%, which is finer than the codes.
  INLINE static Floats exp2(Floats x) {
    x = larger(x, splat(-30.0f));
    const Floats rounded = x + kRounder, fraction = x - (rounded - kRounder);
    const Floats power =
        multiply_add(multiply_add(splat(0.23842894f), fraction, splat(0.70344801f)), fraction, splat(1.00044314f));
    return Floats(Words(power) + (Words(rounded) << 23));
  }

  // out[row][vector] = start(row, vector) + the product, for one tile from `first_vector` on.
  template <class Start>
  INLINE static void multiply(const uint8_t* rows, const uint8_t* tokens, int columns, int first_vector, Floats* out,
                              const Start& start) {
    const auto& trailer = *reinterpret_cast<const RowTrailer*>(rows + columns * kEncoderTileRows);
    const auto* codes = reinterpret_cast<const int8_t*>(rows);
    const Words* x = reinterpret_cast<const Words*>(tokens) + first_vector;
    Ints sums[kEncoderTileRows][kEncoderTileVectors];
    UNROLLED (int r = 0; r < kEncoderTileRows; ++r)
      UNROLLED (int v = 0; v < kEncoderTileVectors; ++v)
        sums[r][v] = Ints(broadcast_word(trailer.zero_point_corrections + r));
    _Pragma("GCC unroll 1") for (int column = 0; column < columns; column += kEncoderHeadUnit)
        UNROLLED (int quad = 0; quad < kEncoderHeadUnit / 4; ++quad, x += kBlockVectors, codes += 4 * kEncoderTileRows)
            UNROLLED (int r = 0; r < kEncoderTileRows; ++r) UNROLLED (int v = 0; v < kEncoderTileVectors; ++v)
                sums[r][v] = dot_bytes_carried(sums[r][v], x[v], codes, r);
    UNROLLED (int r = 0; r < kEncoderTileRows; ++r)
      UNROLLED (int v = 0; v < kEncoderTileVectors; ++v)
        out[r * kBlockVectors + first_vector + v] = multiply_add(to_floats(widen(sums[r][v])) * Floats(x[v]),
                                                                 splat(trailer.scales[r]), start(r, first_vector + v));
  }

 private:
  INLINE static uint8_t* token_quad(uint8_t* tokens, int column, int vector) {
    return tokens + column * kBlockTokens + vector * sizeof(Words);
  }

  // Rounding moves each of the columns / 2 codes of a sum by up to a half.
  INLINE static float max_norm(int columns) { return 181 - __builtin_sqrtf(float(columns) / 8); }

  INLINE static Floats magnitudes(Floats values) { return Floats(Ints(values) & INT32_MAX); }

  // With `limits_pairs`, two neighbouring codes times 255 stay within 16 bits, where the instruction would saturate.
  INLINE static Floats scale_of(LaneMatrix in, int vector, int columns, bool limits_pairs) {
    Floats largest[2] = {}, squares[2] = {};
    for (int column = 0; column < columns; column += 4)
      UNROLLED (int half = 0; half < 2; ++half) {
        const Floats a = in.at(column + 2 * half, vector), b = in.at(column + 2 * half + 1, vector);
        largest[half] = larger(largest[half], larger(magnitudes(a), magnitudes(b)));
        if (limits_pairs) largest[half] = larger(largest[half], magnitudes(a + b));
        squares[half] += multiply_add(a, a, b * b);
      }
    const Floats least = larger(larger(largest[0], largest[1]) * (1.0f / 127), splat(1e-20f));
    const Floats by_norm = square_root(larger(squares[0], squares[1])) / max_norm(columns);
    // What is not a number goes into the scale, so that it is noticed.
    return (kNarrowSums ? larger(least, by_norm) : least) + (squares[0] + squares[1]) * 0.0f;
  }

  // Four columns' codes plus `offset`, which makes each a byte. Their rounders add up to a constant.
  INLINE static Words quad_of(LaneMatrix in, int vector, int column, Floats inverse, float offset) {
    Words quad = Words{} - Words(splat(kRounder)) * 0x01010101;
    UNROLLED (int i = 0; i < 4; ++i)
      quad += Words(multiply_add(in.at(column + i, vector), inverse, splat(kRounder + offset))) << 8 * i;
    return quad;
  }
};

// The same interface. A tile's rows are [column][row], and tokens are [column][vector].
struct FloatTile {
  static constexpr size_t tile_bytes(int columns) { return sizeof(float) * columns * kEncoderTileRows; }
  static constexpr size_t token_bytes(int columns) { return sizeof(float) * columns * kBlockTokens; }

  static void pack_rows(LaneMatrix in, int rows, int columns, bool /*meets_zero_point*/, uint8_t* out) {
    for (int row = 0; row < rows; row += kEncoderTileRows)
      for (int column = 0; column < columns; ++column, out += tile_bytes(1))
        std::memcpy(out, in.data + column * in.stride + row, tile_bytes(1));
  }

  static void pack_tokens(LaneMatrix in, int columns, float factor, uint8_t* out) {
    for (int i = 0; i < columns * kBlockVectors; ++i)
      store(out + i * sizeof(Floats), in.at(i / kBlockVectors, i % kBlockVectors) * factor);
  }

  INLINE static void pack_softmax(LaneMatrix in, int vector, Floats /*squares*/, Floats factor, uint8_t* out) {
    for (int key = 0; key < kBlockTokens; ++key)
      store(out + (key * kBlockVectors + vector) * sizeof(Floats), in.at(key, vector) * factor);
  }

  INLINE static Floats exp2(Floats x) { return fast_exp2(x); }

  template <class Start>
  INLINE static void multiply(const uint8_t* rows, const uint8_t* tokens, int columns, int first_vector, Floats* out,
                              const Start& start) {
    const auto* w = reinterpret_cast<const float*>(rows);
    const Floats* x = reinterpret_cast<const Floats*>(tokens) + first_vector;
    Floats sums[kEncoderTileRows][kEncoderTileVectors];
    UNROLLED (int r = 0; r < kEncoderTileRows; ++r)
      UNROLLED (int v = 0; v < kEncoderTileVectors; ++v) sums[r][v] = start(r, first_vector + v);
    _Pragma("GCC unroll 2") for (int column = 0; column < columns; ++column, x += kBlockVectors, w += kEncoderTileRows)
        UNROLLED (int r = 0; r < kEncoderTileRows; ++r) UNROLLED (int v = 0; v < kEncoderTileVectors; ++v) sums[r][v] =
            multiply_add(x[v], splat(w[r]), sums[r][v]);
    UNROLLED (int r = 0; r < kEncoderTileRows; ++r)
      UNROLLED (int v = 0; v < kEncoderTileVectors; ++v) out[r * kBlockVectors + first_vector + v] = sums[r][v];
  }
};

// out[row][vector] = start(row, vector) + rows * tokens. While it runs, as many bytes are prefetched from `next`.
template <class Tile, class Start>
INLINE void multiply_rows(const uint8_t* packed, int rows, const uint8_t* tokens, int columns, const uint8_t* next,
                          Floats* out, const Start& start) {
  const size_t tile_bytes = Tile::tile_bytes(columns);
  for (int row = 0; row < rows; row += kEncoderTileRows, packed += tile_bytes, next += tile_bytes) {
    for (size_t at = 0; at < tile_bytes; at += 64) __builtin_prefetch(next + at);
    _Pragma("GCC unroll 1") for (int vector = 0; vector < kBlockVectors; vector += kEncoderTileVectors) Tile::multiply(
        packed, tokens, columns, vector, out + row * kBlockVectors, [&](int r, int v) { return start(row + r, v); });
  }
}

// From [row][stride] to [column][out_stride], for kGroupSize columns. Rows up to a whole vector repeat the last.
inline void transpose_group(const float* in, size_t stride, int rows, float* out, int out_stride) {
  for (int first = 0; first < rows; first += kLanes) {
    const uint8_t* each[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      each[lane] = reinterpret_cast<const uint8_t*>(in + smaller(first + lane, rows - 1) * stride);
    for (int column = 0; column < kGroupSize; column += 4) {
      Words four[4];
      transpose_words(each, column * sizeof(float), four);
      UNROLLED (int i = 0; i < 4; ++i) store(out + (column + i) * out_stride + first, four[i]);
    }
  }
}

}  // namespace
}  // namespace ix
