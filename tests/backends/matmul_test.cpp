// The matmul kernels of each format and ISA against the reference dequantizers, dense and sparse.
#include <bit>
#include <numbers>
#include <set>

#include "runtime/platform/memory.h"
#include "tests/support/each_isa.h"
#include "tests/support/random_weights.h"

namespace ix::testing::matmul_test {

class Matmul : public EachIsa {
 protected:
  [[nodiscard]] std::vector<TypeInfo> formats() const {
    std::vector<TypeInfo> all;
    for (const TypeInfo& info : kTensorTypes)
      if (kernels.supports(info.type)) all.push_back(info);
    return all;
  }

  // A row of floats ends inside a block, and a row of any format ends inside a column range if its block size allows.
  static int odd_columns(const TypeInfo& info) {
    return info.block_values == 1 ? 333 : (512 / info.block_values + 1) * info.block_values;
  }

  [[nodiscard]] int strips(const Matrix& matrix) const {
    return (matrix.rows + kernels.strip_rows - 1) / kernels.strip_rows;
  }

  Matrix packed(const Matrix& matrix) {
    uint8_t* memory = buffers.emplace_back(kernels.packed_bytes(matrix)).data();
    for (int strip = 0; strip < strips(matrix); ++strip) kernels.pack(matrix, strip, memory);
    return {matrix.type, matrix.rows, matrix.columns, memory, true};
  }

  MatmulOperand operand(const Matrix& matrix, const float* x, int tokens) {
    uint8_t* input = buffers.emplace_back(kernels.input_bytes(matrix, tokens)).data();
    for (int t = 0; t < tokens; ++t) kernels.prepare_input(matrix, x + t * matrix.columns, t, tokens, input);
    return {&matrix, input};
  }

  std::vector<float> run(MatmulTask task, float before = NAN) {
    const int rows = task.main.matrix->rows;
    std::vector<float> out(size_t(task.tokens) * rows, before);
    task.out = out.data();
    task.out_stride = rows;
    AlignedBytes scratch(kernels.matmul_scratch_bytes(task.tokens));
    for (int strip = 0; strip < strips(*task.main.matrix); ++strip) kernels.matmul(task, strip, scratch.data());
    return out;
  }

  std::vector<float> times(const Matrix& matrix, const float* x, int tokens) {
    return run({.main = operand(matrix, x, tokens), .tokens = tokens});
  }

  // Each result is within `tolerance` of the exact one, relative to the root of the sum of its squared terms.
  void expect_close(const Matrix& matrix, const std::vector<float>& x, double tolerance) {
    const int tokens = int(x.size()) / matrix.columns;
    std::vector<float> w(size_t(matrix.rows) * matrix.columns);
    dequantize(matrix.type, matrix.data, w.data(), w.size());
    const std::vector<float> got = times(packed(matrix), x.data(), tokens);
    for (int t = 0; t < tokens; ++t)
      for (int row = 0; row < matrix.rows; ++row) {
        double sum = 0, squares = 0;
        for (int i = 0; i < matrix.columns; ++i) {
          const double term = double(w[row * matrix.columns + i]) * x[t * matrix.columns + i];
          sum += term;
          squares += term * term;
        }
        ASSERT_NEAR(got[t * matrix.rows + row], sum, tolerance * std::sqrt(squares) + 1e-30)
            << type_info(matrix.type).name << " token " << t << " row " << row;
      }
  }

  std::vector<AlignedBytes> buffers;
};

TEST_P(Matmul, OpensEveryWeightFormat) {
  using enum TensorType;
  const std::set others = {I8, I16, I32, I64, F64};
  for (const TypeInfo& info : kTensorTypes)
    EXPECT_NE(kernels.supports(info.type), others.contains(info.type)) << info.name;
}

TEST_P(Matmul, UnpacksEveryWeightAsTheOracleDoes) {
  for (const TypeInfo& info : formats()) {
    const int rows = 19, columns = std::max(64, info.block_values);
    const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(rows) * columns);
    std::vector<float> expected(size_t(rows) * columns), identity(size_t(columns) * columns);
    dequantize(info.type, bytes.data(), expected.data(), expected.size());
    for (int i = 0; i < columns; ++i) identity[i * columns + i] = 1;
    const std::vector<float> got = times(packed({info.type, rows, columns, bytes.data()}), identity.data(), columns);
    for (int row = 0; row < rows; ++row)
      for (int i = 0; i < columns; ++i)
        ASSERT_NEAR(got[i * rows + row], expected[row * columns + i], 1e-6) << info.name << " column " << i;
  }
}

// Each code in each byte of a word, beside zeros, which a NaN would otherwise spoil.
TEST_P(Matmul, UnpacksEveryFp8Code) {
  constexpr int kCodes = 256, kColumns = 4;
  std::vector<uint8_t> bytes(size_t{kCodes} * kColumns * kColumns);
  for (int row = 0; row < kCodes * kColumns; ++row) bytes[row * kColumns + row / kCodes] = row % kCodes;
  const Matrix matrix = packed({TensorType::F8_E4M3, kCodes * kColumns, kColumns, bytes.data()});
  const std::vector<float> ones(size_t{2} * kColumns, 1);
  for (const int tokens : {1, 2}) {
    const std::vector<float> got = times(matrix, ones.data(), tokens);
    for (size_t i = 0; i < got.size(); ++i) {
      const uint8_t code = i % kCodes;
      float expected = 0;
      dequantize(TensorType::F8_E4M3, &code, &expected, 1);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(got[i]) : got[i] == expected) << "code " << int{code};
    }
  }
}

TEST_P(Matmul, MatchesTheOracleOnOddSizes) {
  for (const TypeInfo& info : formats())
    for (const int rows : {1, 67}) {
      const int columns = odd_columns(info);
      const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(rows) * columns);
      const Matrix matrix{info.type, rows, columns, bytes.data()};
      std::vector<float> x = normal_floats(random, 7 * columns);
      if (info.type == TensorType::BF16) {  // some CPUs round the activations, so only short ones are exact
        expect_close(matrix, x, 0.008);
        for (float& value : x) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffff0000);
      }
      expect_close(matrix, x, info.block_values == 1 ? 1e-5 : 0.07);
    }
}

// The largest codes times the largest activations are what overflows a 16-bit sum.
TEST_P(Matmul, ExtremeCodesAndActivationsDoNotOverflow) {
  for (const TypeInfo& info : formats()) {
    if (info.block_values == 1) continue;
    const int columns = info.block_values;
    std::vector<uint8_t> bytes;
    std::vector<float> row(columns);
    for (const uint8_t fill : {0x00, 0x7f, 0x80, 0xff, 0x88, 0xaa})
      for (const bool scales_first : {true, false}) {
        std::vector<uint8_t> block(info.block_bytes, fill);
        std::fill_n(scales_first ? block.begin() : block.end() - 4, info.block_bytes < 64 && scales_first ? 2 : 4,
                    0x33);
        dequantize(info.type, block.data(), row.data(), columns);
        if (std::all_of(row.begin(), row.end(), [](float w) { return std::abs(w) < 1e6; }))
          bytes.insert(bytes.end(), block.begin(), block.end());
      }
    std::vector<float> x;
    for (const int period : {1, 2, 4, 1000})
      for (const float sign : {1.0f, -1.0f})
        for (int i = 0; i < columns; ++i) x.push_back(i / period % 2 == 0 ? sign : -sign);
    expect_close({info.type, int(bytes.size()) / info.block_bytes, columns, bytes.data()}, x,
                 0.02 * std::sqrt(columns));
  }
}

TEST_P(Matmul, ATokensResultIsTheSameInAnyBatchAndWithoutPacking) {
  for (const TypeInfo& info : formats()) {
    const int rows = 37, columns = odd_columns(info), most = 19;
    const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(rows) * columns);
    const Matrix mapped{info.type, rows, columns, bytes.data()}, matrix = packed(mapped);
    const std::vector<float> x = normal_floats(random, most * columns), all = times(matrix, x.data(), most);
    for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13}) {
      const std::vector<float> expected(all.end() - tokens * rows, all.end());
      EXPECT_EQ(times(matrix, &x[(most - tokens) * columns], tokens), expected) << info.name << ", " << tokens;
      EXPECT_EQ(times(mapped, &x[(most - tokens) * columns], tokens), expected) << info.name << " mapped, " << tokens;
    }
  }
}

// AMX takes a large batch in another way, unless a block's sum may be too large for a float to hold exactly. Peaks keep
// the activations' other codes small, and level activations make them all the largest.
TEST_P(Matmul, ALargeBatchGivesEachTokenItsOwnResultWhateverTheSizeOfTheSums) {
  constexpr int kTokens = 67, kRows = 21;
  for (const TypeInfo& info : formats())
    for (const bool has_peaks : {true, false}) {
      if (info.block_values == 1) continue;
      const int columns = odd_columns(info);
      std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(kRows) * columns);
      for (int at = 0; at < info.block_bytes; ++at) bytes[at] |= at >= 4 && at < info.block_bytes - 2 ? 0x7e : 0;
      const Matrix matrix = packed({info.type, kRows, columns, bytes.data()});
      std::vector<float> x = normal_floats(random, size_t(kTokens) * columns, has_peaks ? 1 : 0.02);
      for (size_t i = 0; i < x.size(); ++i) x[i] += has_peaks ? (i % 256 == 9 ? 40 : 0) : 1;
      std::vector<float> one_by_one;
      for (int t = 0; t < kTokens; ++t)
        for (const float value : times(matrix, &x[t * columns], 1)) one_by_one.push_back(value);
      const std::vector<float> together = times(matrix, x.data(), kTokens);
      EXPECT_EQ(std::memcmp(together.data(), one_by_one.data(), sizeof(float) * together.size()), 0)
          << info.name << (has_peaks ? " with peaks" : "");
    }
}

TEST_P(Matmul, PanelsGiveWhatStripsGiveAndSlicesAddUpToIt) {
  for (const TypeInfo& info : formats()) {
    const int rows = 83, columns = odd_columns(info);
    const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(2 * rows) * columns);
    const Matrix mapped{info.type, rows, columns, bytes.data()}, up = packed(mapped);
    const Matrix gate = packed({info.type, rows, columns, &bytes[rows * info.bytes(columns)]});
    const std::vector<float> x = normal_floats(random, 10 * columns), bias = normal_floats(random, rows);
    const auto expect_same_by_panels = [&](MatmulTask task) {
      if (kernels.matmul_panel == nullptr) return;
      std::vector<float> out(rows, 2.5f);
      task.out = out.data();
      for (int panel = 0; panel * kernels.panel_rows < rows; ++panel) kernels.matmul_panel(task, panel);
      EXPECT_EQ(out, run(task, 2.5f)) << info.name;
    };
    MatmulTask fused{.main = operand(up, x.data(), 1), .gate = operand(gate, x.data(), 1), .tokens = 1};
    fused.main.bias = bias.data();
    fused.accumulate = true;
    expect_same_by_panels(fused);

    std::vector<float> sums(rows);
    for (int slice = 0; slice < 3; ++slice) {
      const auto sliced = [&](const Matrix& matrix, int tokens) {
        return MatmulTask{.main = operand(matrix, x.data(), tokens), .tokens = tokens, .slice = slice, .slices = 3};
      };
      expect_same_by_panels(sliced(up, 1));
      const std::vector<float> part = run(sliced(up, 1)), batch = run(sliced(up, 10));
      EXPECT_EQ(run(sliced(mapped, 1)), part) << info.name;
      EXPECT_EQ(std::vector(batch.begin(), batch.begin() + rows), part) << info.name;
      for (int row = 0; row < rows; ++row) sums[row] += part[row];
    }
    const std::vector<float> whole = times(up, x.data(), 1);
    for (int row = 0; row < rows; ++row) ASSERT_NEAR(sums[row], whole[row], 1e-4) << info.name;
  }
}

TEST_P(Matmul, PackingKeepsEveryByteOfARow) {
  for (const TypeInfo& info : formats()) {
    const int rows = 67, columns = odd_columns(info);
    const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(rows) * columns);
    const Matrix matrix = packed({info.type, rows, columns, bytes.data()});
    std::vector<uint8_t> back(bytes.size());
    for (int row = 0; row < rows; ++row) kernels.read_row(matrix, row, &back[row * info.bytes(columns)]);
    EXPECT_EQ(back, bytes) << info.name;

    const Memory rewritten(kernels.packed_bytes(matrix));
    for (int row = 0; row < rows; ++row)
      kernels.write_row(matrix, row, &bytes[row * info.bytes(columns)], rewritten.data());
    const std::vector<float> x = normal_floats(random, columns);
    EXPECT_EQ(times({info.type, rows, columns, rewritten.data(), true}, x.data(), 1), times(matrix, x.data(), 1))
        << info.name;
  }
}

TEST_P(Matmul, FusesGateBiasAndResidual) {
  const int rows = 45, columns = 256, tokens = 3;
  const auto up_bytes = random_tensor(random, TensorType::Q4_K, rows * columns);
  const auto gate_bytes = random_tensor(random, TensorType::Q8_0, rows * columns, 40);
  const Matrix up{TensorType::Q4_K, rows, columns, up_bytes.data()};
  const Matrix gate{TensorType::Q8_0, rows, columns, gate_bytes.data()};
  const auto x = normal_floats(random, tokens * columns), up_bias = normal_floats(random, rows);
  const auto gate_bias = normal_floats(random, rows);
  const std::vector<float> ups = times(up, x.data(), tokens), gates = times(gate, x.data(), tokens);
  MatmulTask task{.main = operand(up, x.data(), tokens),
                  .gate = operand(gate, x.data(), tokens),
                  .tokens = tokens,
                  .accumulate = true};
  task.main.bias = up_bias.data();
  task.gate.bias = gate_bias.data();
  const std::vector<float> got = run(task, 2.5f);
  for (size_t i = 0; i < got.size(); ++i) {
    const double g = gates[i] + gate_bias[i % rows];
    const double expected = 2.5 + (ups[i] + up_bias[i % rows]) * g / (1 + std::exp(-g));
    ASSERT_NEAR(got[i], expected, 2e-6 * (3 + std::abs(expected)));
  }
}

TEST_P(Matmul, GatheredRowsGiveTheirOwnResults) {
  for (const TypeInfo& info : formats()) {
    const int rows = 150, columns = odd_columns(info);
    const std::vector<uint8_t> bytes = random_tensor(random, info.type, size_t(rows) * columns);
    const std::vector<float> x = normal_floats(random, columns);
    const std::vector<float> all = times({info.type, rows, columns, bytes.data()}, x.data(), 1);
    std::vector<int> row_indices;
    std::vector<float> expected;
    for (int row = 0; row < rows; ++row)
      if (random() % 2 == 0) {
        row_indices.push_back(row);
        expected.push_back(all[row]);
      }
    EXPECT_EQ(
        times({info.type, int(row_indices.size()), columns, bytes.data(), false, row_indices.data()}, x.data(), 1),
        expected)
        << info.name;
  }
}

class ByInput : public Matmul {
 protected:
  [[nodiscard]] std::vector<TypeInfo> maskable() const {
    std::vector<TypeInfo> all = formats();
    std::erase_if(all, [&](const TypeInfo& info) { return kernels.code_bits(info.type) == 0; });
    return all;
  }

  Matrix by_input(const Matrix& matrix) {
    uint8_t* memory = buffers.emplace_back(kernels.by_input_bytes(matrix), 0).data();
    kernels.pack_by_input(matrix, 0, strips(matrix), memory);
    return {matrix.type, matrix.rows, matrix.columns, memory, true};
  }

  // A few rows over and over, which are quicker to draw.
  Matrix random_matrix(const TypeInfo& info, int rows, int columns) {
    const std::vector<uint8_t> few = random_tensor(random, info.type, size_t{37} * columns);
    const size_t size = rows * info.bytes(columns);
    uint8_t* bytes = buffers.emplace_back(size).data();
    for (size_t i = 0; i < size; ++i) bytes[i] = few[i % few.size()];
    return {info.type, rows, columns, bytes};
  }

  // By the sparse GEMV if the tokens are few enough. The last phase takes so many strips at a time.
  std::vector<float> run_masked(MatmulTask task, int part_strips = 3, float before = NAN) {
    const Matrix& matrix = *task.main.matrix;
    std::vector<float> out(size_t(task.tokens) * matrix.rows, before);
    task.out = out.data();
    task.out_stride = matrix.rows;
    AlignedBytes scratch(kernels.by_input_scratch_bytes(task.tokens, std::max(part_strips, kInterleavedStrips)));
    for (MatmulOperand* operand : {&task.main, &task.gate}) {
      if (operand->matrix == nullptr || task.tokens > kernels.sparse_tokens) continue;
      const size_t bytes = sizeof(float) * kernels.partial_floats(matrix, task.tokens);
      operand->partials = reinterpret_cast<float*>(buffers.emplace_back(bytes, 0xff).data());
      for (int slice = 0; slice * kSliceInputs < matrix.columns; ++slice)
        for (int first = 0; first < strips(matrix); first += kInterleavedStrips)
          kernels.multiply_slice(*operand, task.tokens, slice, first,
                                 std::min(first + kInterleavedStrips, strips(matrix)), scratch.data());
    }
    for (int first = 0; first < strips(matrix); first += part_strips)
      kernels.matmul_by_input(task, first, std::min(first + part_strips, strips(matrix)), scratch.data());
    return out;
  }

  std::vector<float> masked_times(const Matrix& matrix, const float* x, int tokens, int part_strips = 3) {
    return run_masked({.main = operand(matrix, x, tokens), .tokens = tokens}, part_strips);
  }

  // Tokens with ever fewer live inputs. The last has the largest activations throughout.
  std::vector<float> sparse_tokens(int columns) {
    std::vector<float> x;
    for (const unsigned percent_live : {100, 90, 70, 40, 15, 3, 0, 50})
      for (const float value : normal_floats(random, columns)) x.push_back(random() % 100 < percent_live ? value : 0);
    x.resize(x.size() + columns, 1);
    return x;
  }
  static constexpr int kTokens = 9;
};

TEST_P(ByInput, OneSliceEqualsTheDenseProductWithThoseInputsZeroed) {
  ASSERT_EQ(maskable().size(), 12);
  for (const TypeInfo& info : maskable()) {
    const Matrix file = random_matrix(info, kernels.strip_rows + 3, kSliceInputs);
    const std::vector<float> x = sparse_tokens(file.columns);
    EXPECT_EQ(masked_times(by_input(file), x.data(), kTokens), times(file, x.data(), kTokens)) << info.name;
  }
}

// The slices are added up in another order than the dense product's blocks.
TEST_P(ByInput, SeveralSlicesEqualItButForRoundingAndAreTheSameInAnyBatch) {
  for (const TypeInfo& info : maskable()) {
    const int rows = (kInterleavedStrips + 2) * kernels.strip_rows + 3, columns = 2 * kSliceInputs + info.block_values;
    const Matrix file = random_matrix(info, rows, columns), matrix = by_input(file);
    const std::vector<float> x = sparse_tokens(columns);
    const std::vector<float> dense = times(file, x.data(), kTokens), all = masked_times(matrix, x.data(), kTokens);
    for (size_t i = 0; i < dense.size(); ++i)
      ASSERT_NEAR(all[i], dense[i], 2e-6 * (10 + std::abs(dense[i]))) << info.name;
    for (const auto& [first, tokens] :
         {std::pair{0, 1}, {1, 2}, {3, 1}, {4, 4}, {8, 1}, {1, 8}, {2, 3}, {3, 6}, {0, 7}})
      EXPECT_EQ(masked_times(matrix, &x[first * columns], tokens, first + 1),
                std::vector(all.begin() + first * rows, all.begin() + (first + tokens) * rows))
          << info.name << ", tokens from " << first;
  }
}

TEST_P(ByInput, PartsMayCrossFromOneBandOfRowsIntoTheNext) {
  for (const TensorType type : {TensorType::Q4_0, TensorType::Q5_0}) {
    const Matrix file = random_matrix(type_info(type), 2 * kBandRows + 104, 64), matrix = by_input(file);
    ASSERT_LT(kernels.band_strips(file), strips(file));
    const std::vector<float> x = sparse_tokens(file.columns);
    for (const int tokens : {1, 3, kTokens})
      EXPECT_EQ(masked_times(matrix, x.data(), tokens, 7), times(file, x.data(), tokens)) << tokens;
  }
}

TEST_P(ByInput, FusesGateBiasAndResidual) {
  const int rows = 2 * kernels.strip_rows + 5, columns = 256;
  const Matrix up = random_matrix(type_info(TensorType::Q4_K), rows, columns), up_by_input = by_input(up);
  const Matrix gate = random_matrix(type_info(TensorType::Q8_0), rows, columns), gate_by_input = by_input(gate);
  const std::vector<float> x = sparse_tokens(columns), biases = normal_floats(random, 2 * rows);
  for (const int tokens : {1, kTokens}) {
    MatmulTask task{.main = operand(up, x.data(), tokens),
                    .gate = operand(gate, x.data(), tokens),
                    .tokens = tokens,
                    .accumulate = true};
    task.main.bias = biases.data();
    task.main.scale = 0.5f;
    task.gate.bias = biases.data() + rows;
    const std::vector<float> dense = run(task, 2.5f);
    task.main.matrix = &up_by_input;
    task.gate.matrix = &gate_by_input;
    EXPECT_EQ(run_masked(task, 2, 2.5f), dense);
  }
}

// Gathered inputs share a 16-bit sum with other neighbours than those that the activations were scaled for.
TEST_P(ByInput, ExtremeCodesAndActivationsDoNotOverflow) {
  for (const TypeInfo& info : maskable())
    for (const uint8_t fill : {0x7f, 0xff, 0x00})
      for (const int gap : {1, 2, 4}) {
        std::vector<uint8_t> block(info.block_bytes, fill);
        std::fill_n(block.begin(), info.type == TensorType::Q8_0 ? 2 : 4, 0x33);
        std::fill_n(block.end() - 4, 4, 0x33);
        std::vector<float> x(2 * info.block_values);
        for (size_t i = 0; i < x.size(); i += gap) x[i] = i < x.size() / 2 ? 1 : -1;
        const Matrix file{info.type, 1, info.block_values, block.data()};
        for (const int tokens : {1, 2})
          EXPECT_EQ(masked_times(by_input(file), x.data(), tokens), times(file, x.data(), tokens))
              << info.name << ", gap " << gap;
      }
}

TEST_P(ByInput, InputsThatScoreBelowTheThresholdBecomeZero) {
  std::vector<float> x = normal_floats(random, 101), saliency = normal_floats(random, 101), got(x.size());
  for (float& value : saliency) value = std::abs(value);
  x.back() = NAN;
  kernels.mask(x.data(), saliency.data(), 0.3f, int(x.size()), got.data());
  for (size_t i = 0; i + 1 < x.size(); ++i) EXPECT_EQ(got[i], std::abs(x[i]) * saliency[i] < 0.3f ? 0 : x[i]);
  EXPECT_TRUE(std::isnan(got.back()));
}

TEST_P(Matmul, ActivationFunctionsFollowTheirFormulas) {
  const std::vector<float> gates = normal_floats(random, 101, 3);
  std::vector<float> got(gates.size());
  for (const Gating gating : {Gating::Silu, Gating::GeluTanh}) {
    kernels.activate(gates.data(), gating, int(gates.size()), got.data());
    for (size_t i = 0; i < gates.size(); ++i) {
      const double g = gates[i];
      const double exact = gating == Gating::Silu
                               ? g / (1 + std::exp(-g))
                               : g / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g)));
      EXPECT_NEAR(got[i], exact, 1e-5);
    }
  }
}

TEST_ON_EACH_ISA_AND_AMX_MODEL(Matmul);
TEST_ON_EACH_ISA(ByInput);

}  // namespace ix::testing::matmul_test
