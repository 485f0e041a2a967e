// Weight repacking. A panel is one block from each of kLanes rows, transposed in 32-bit words: lane r of word i is
// bytes 4i to 4i + 3 of row r's block. So a format's unpacker is scalar bit-twiddling done for all the rows at once,
// each lane of a dot product is one output, and a repacked matrix is as large as it was in the file.
#pragma once

namespace ix {
namespace {

// A block whose size is no multiple of four has one or two spare bytes (its scale) at one end. They follow the words.
enum class Spare { First, Last };

struct Panel {
  const uint8_t* bytes;

  INLINE void open(const uint8_t* at) { bytes = at; }
  [[nodiscard]] INLINE Words word(int i) const { return load<Words>(bytes + i * sizeof(Words)); }
  // The F16 scale in the spare bytes of a block of so many words.
  [[nodiscard]] INLINE Floats half_after(int words) const { return load_halves(bytes + words * sizeof(Words)); }
};

// `count` bits of each byte, moved from bit `from` to bit `to`.
INLINE Words bits(Words words, int from, int count, int to = 0) {
  return (from >= to ? words >> (from - to) : words << (to - from)) & (0x01010101u * ((1u << count) - 1) << to);
}

// `count` bits of each word, moved from bit `from` to bit `to`.
INLINE Words field(Words words, int from, int count, int to = 0) {
  return (from >= to ? words >> (from - to) : words << (to - from)) & (((1u << count) - 1) << to);
}

// Four consecutive fields of `count` bits, spread to a byte each.
INLINE Words spread(Words words, int from, int count) {
  Words bytes = {};
  UNROLLED (int i = 0; i < 4; ++i) bytes |= field(words, from + i * count, count, 8 * i);
  return bytes;
}

INLINE Words minus(Words bytes, uint8_t amount) { return Words(Bytes(bytes) - amount); }

template <int BlockBytes, Spare End>
void pack_panels(const uint8_t* const* rows, size_t offset, int blocks, uint8_t* out) {
  constexpr int kWords = BlockBytes / 4, kSpare = BlockBytes % 4;
  constexpr int kWordsAt = End == Spare::First ? kSpare : 0, kSpareAt = End == Spare::First ? 0 : 4 * kWords;
  for (int b = 0; b < blocks; ++b, offset += BlockBytes, out += BlockBytes * kLanes) {
    for (int next = 0; next < kWords; next += 4) {
      const int word = smaller(next, kWords - 4);  // the last four may overlap those before
      Words four[4];
      transpose_words(rows, offset + kWordsAt + 4 * word, four);
      UNROLLED (int i = 0; i < 4; ++i) store(out + (word + i) * sizeof(Words), four[i]);
    }
    UNROLLED (int lane = 0; lane < kLanes; ++lane)
      std::memcpy(out + kWords * sizeof(Words) + lane * kSpare, rows[lane] + offset + kSpareAt, kSpare);
  }
}

inline void read_block(const uint8_t* panel, int block_bytes, Spare end, int lane, uint8_t* out) {
  const int words = block_bytes / 4, spare = block_bytes % 4;
  uint8_t* words_out = end == Spare::First ? out + spare : out;
  for (int i = 0; i < words; ++i) std::memcpy(words_out + 4 * i, panel + 4 * (i * kLanes + lane), 4);
  std::memcpy(end == Spare::First ? out : out + 4 * words, panel + words * sizeof(Words) + lane * spare, spare);
}

inline void write_block(const uint8_t* in, int block_bytes, Spare end, int lane, uint8_t* panel) {
  const int words = block_bytes / 4, spare = block_bytes % 4;
  const uint8_t* words_in = end == Spare::First ? in + spare : in;
  for (int i = 0; i < words; ++i) std::memcpy(panel + 4 * (i * kLanes + lane), words_in + 4 * i, 4);
  std::memcpy(panel + words * sizeof(Words) + lane * spare, end == Spare::First ? in : in + 4 * words, spare);
}

}  // namespace
}  // namespace ix
