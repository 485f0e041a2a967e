// The reference logits of llama-perplexity's --kl-divergence-base: a header, the tokens, then one record of
// log-probabilities for each scored position. Only the second half of each chunk is scored.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/token.h"

namespace ix {

struct LogitsHeader {
  char magic[8] = {'_', 'l', 'o', 'g', 'i', 't', 's', '_'};
  int32_t context = 0, vocabulary = 0, chunks = 0;

  [[nodiscard]] int first_scored() const { return context / 2; }
  [[nodiscard]] int scored() const { return context - 1 - first_scored(); }  // in each chunk
  [[nodiscard]] size_t record_bytes() const { return 2 * sizeof(float) + (size_t(vocabulary) + 1) / 2 * 4; }
};

// A record is a scale, the least log-probability, and a 16-bit code for each token.
struct LogitsRecord {
  static constexpr float kRange = 16;  // below the likeliest token; the rest are clamped
  float scale = 0, least = 0;
  const uint8_t* codes;

  explicit LogitsRecord(const uint8_t* bytes) : codes(bytes + 2 * sizeof(float)) {
    std::memcpy(&scale, bytes, sizeof scale);
    std::memcpy(&least, bytes + sizeof scale, sizeof least);
  }

  [[nodiscard]] float log_probability(size_t token) const {
    return scale * float(codes[2 * token] | codes[2 * token + 1] << 8) + least;
  }

  static void write(std::span<const float> log_probabilities, uint8_t* out) {
    const auto [lowest, highest] = std::minmax_element(log_probabilities.begin(), log_probabilities.end());
    const float least = std::max(*lowest, *highest - kRange);
    const float header[] = {(*highest - least) / UINT16_MAX, least};
    std::memcpy(out, header, sizeof header);
    out += sizeof header;
    for (const float value : log_probabilities) {
      const long code = value > least ? std::lrint((value - least) / header[0]) : 0;
      *out++ = code & 255;
      *out++ = code >> 8;
    }
  }
};

struct LogitsFile {
  LogitsHeader header;
  std::vector<Token> tokens;
  const uint8_t* records = nullptr;

  LogitsFile(std::span<const uint8_t> file, const std::string& name) {
    if (file.size() < sizeof header || std::memcmp(file.data(), header.magic, sizeof header.magic) != 0)
      fail("{} is not a logits file; write one with --kl-divergence-base alone", name);
    std::memcpy(&header, file.data(), sizeof header);
    const bool sensible = header.context >= 3 && header.vocabulary > 0 && header.chunks > 0;
    if (!sensible || (file.size() - sizeof header) / header.chunks <
                         header.context * sizeof(Token) + header.scored() * header.record_bytes())
      fail("the logits file {} is cut short or damaged; write it again", name);
    tokens.resize(size_t(header.context) * header.chunks);
    std::memcpy(tokens.data(), file.data() + sizeof header, tokens.size() * sizeof(Token));
    records = file.data() + sizeof header + tokens.size() * sizeof(Token);
  }

  [[nodiscard]] LogitsRecord record(int chunk, int index) const {
    assert(chunk >= 0 && chunk < header.chunks && index >= 0 && index < header.scored());
    return LogitsRecord(records + (size_t(chunk) * header.scored() + index) * header.record_bytes());
  }
};

}  // namespace ix
