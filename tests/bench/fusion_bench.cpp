// An FFN's gate and up on one thread, fused and as three passes. It needs no library, so that WebAssembly can run it.
#include <algorithm>
#include <chrono>

#include "runtime/kernel_dispatch.h"
#include "tests/support/random_weights.h"

namespace ix::testing {
namespace {

constexpr int kWidth = 2048, kNeurons = 8192;

struct Packed {
  Packed(const KernelTable& kernels, std::mt19937& random, TensorType type)
      : matrix{type, kNeurons, kWidth}, bytes(kernels.packed_bytes(matrix)) {
    const std::vector<uint8_t> strip = random_tensor(random, type, size_t{kWidth} * kernels.strip_rows);
    std::vector<uint8_t> rows;
    for (int row = 0; row < kNeurons; row += kernels.strip_rows) rows.insert(rows.end(), strip.begin(), strip.end());
    matrix.data = rows.data();
    for (int i = 0; i < kNeurons / kernels.strip_rows; ++i) kernels.pack(matrix, i, bytes.data());
    matrix.data = bytes.data();
    matrix.is_repacked = true;
  }

  Matrix matrix;
  AlignedBytes bytes;
};

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void compare(const KernelTable& kernels, TensorType type, int tokens) {
  std::mt19937 random(1);
  const Packed gate(kernels, random, type), up(kernels, random, type);
  AlignedBytes input(kernels.input_bytes(up.matrix, tokens)), scratch(kernels.matmul_scratch_bytes(tokens));
  for (int t = 0; t < tokens; ++t)
    kernels.prepare_input(up.matrix, normal_floats(random, kWidth).data(), t, tokens, input.data());
  std::vector<float> gates(size_t{kNeurons} * tokens), out(gates.size());
  const auto multiply = [&](const Matrix& main, const Matrix* gating, float* to) {
    const MatmulTask product{{&main, input.data()}, {gating, input.data()}, tokens, to, kNeurons};
    for (int i = 0; i < kNeurons / kernels.strip_rows; ++i) kernels.matmul(product, i, scratch.data());
  };
  std::vector<double> ratios(31);
  for (double& ratio : ratios)
    ratio = seconds([&] {
              multiply(gate.matrix, nullptr, gates.data());
              multiply(up.matrix, nullptr, out.data());
              kernels.gate(out.data(), gates.data(), Gating::Silu, static_cast<int>(out.size()), out.data());
            }) /
            seconds([&] { multiply(up.matrix, &gate.matrix, out.data()); });
  std::ranges::sort(ratios);
  fmt::print("{} {}, {} tokens: fused is {:.3f} times as fast (quartiles {:.3f} and {:.3f})\n", kernels.name,
             type_info(type).name, tokens, ratios[15], ratios[7], ratios[23]);
}

}  // namespace
}  // namespace ix::testing

int main() try {
  for (const ix::TensorType type : {ix::TensorType::Q8_0, ix::TensorType::Q4_K})
    for (const int tokens : {1, 64}) ix::testing::compare(ix::pick_kernels(""), type, tokens);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
