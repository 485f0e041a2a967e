// One process's part of a batch: every Nth row, so that long and short rows spread evenly.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace ix {

struct Shard {
  static constexpr int kMax = 1 << 16;

  int index = 0, count = 1;

  [[nodiscard]] int64_t rows_of(int64_t rows) const { return (rows + count - 1 - index) / count; }

  // out.csv becomes out.0-of-2.csv.
  [[nodiscard]] std::string file_for(std::filesystem::path output) const {
    if (count > 1) output.replace_extension(fmt::format("{}-of-{}{}", index, count, output.extension().string()));
    return output.string();
  }
};

}  // namespace ix
