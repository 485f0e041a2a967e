// Matrix products by format, ISA and batch size, and attention by cache type, on data far larger than the caches.
//   make build/kernel_bench && build/kernel_bench --benchmark_filter=avx2/Q4_K
#include <benchmark/benchmark.h>

#include "runtime/kernel_dispatch.h"
#include "runtime/model/thread_team.h"
#include "runtime/model/workspace.h"
#include "tests/support/random_weights.h"

namespace ix::testing {
namespace {

void report(benchmark::State& state, double bytes, double multiply_adds) {
  state.counters["GB"] = {bytes / 1e9, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["GMAC"] = {multiply_adds / 1e9, benchmark::Counter::kIsIterationInvariantRate};
}

void multiply(benchmark::State& state, const KernelTable* kernels, TypeInfo info) {
  constexpr int kColumns = 2048;
  const int tokens = static_cast<int>(state.range(0)), threads = default_threads();
  const size_t strip_bytes = info.bytes(size_t{kColumns} * kernels->strip_rows);
  const int strips = static_cast<int>((size_t{384} << 20) / strip_bytes / (1 + tokens / 16));
  std::mt19937 random(1);

  // Every strip is a copy of the first.
  const std::vector<uint8_t> rows = random_tensor(random, info.type, size_t{kColumns} * kernels->strip_rows);
  const Matrix source{info.type, strips * kernels->strip_rows, kColumns, nullptr};
  const Memory file(strips * strip_bytes), packed(kernels->packed_bytes(source));
  for (int strip = 0; strip < strips; ++strip) {
    std::memcpy(file.data() + strip * strip_bytes, rows.data(), strip_bytes);
    kernels->pack({info.type, source.rows, kColumns, file.data()}, strip, packed.data());
  }
  const Matrix matrix{info.type, source.rows, kColumns, packed.data(), true};

  ScratchRows input, scratch, out;
  input.reserve(1, kernels->input_bytes(matrix, tokens));
  scratch.reserve(threads, kernels->matmul_scratch_bytes(tokens));
  out.reserve(tokens, matrix.rows * sizeof(float));
  for (int t = 0; t < tokens; ++t)
    kernels->prepare_input(matrix, normal_floats(random, kColumns).data(), t, tokens, input[0]);
  const MatmulTask product{
      .main = {&matrix, input[0]}, .tokens = tokens, .out = out.rows().data, .out_stride = out.rows().stride};
  ThreadTeam team(threads);
  const auto run = [&](Worker& worker) {
    worker.parallel_for(strips, [&](int strip) { kernels->matmul(product, strip, scratch[worker.index]); });
  };
  team.run(threads, run);
  while (state.KeepRunning()) team.run(threads, run);
  report(state, double(strips) * double(strip_bytes), double(matrix.rows) * kColumns * tokens);
}

void attend(benchmark::State& state, const KernelTable* kernels, CacheType type) {
  constexpr int kDepth = 8192, kWidth = 128, kGroup = 2, kPages = kDepth / kPageTokens;
  const int tokens = static_cast<int>(state.range(0)), heads = tokens == 1 ? 96 : 16, threads = default_threads();
  const HeadLayout layout{type, type, kWidth, kWidth};
  const size_t head_bytes = kernels->head_bytes(layout);
  std::mt19937 random(1);
  ScratchRows memory, scratch, out;
  memory.reserve(kPages, heads * head_bytes);
  for (int slot = 0; slot < kPageTokens; ++slot)
    kernels->store_head(layout, normal_floats(random, kWidth).data(), normal_floats(random, kWidth).data(), slot,
                        memory[0]);
  std::vector<uint8_t*> pages;
  for (int page = 0; page < kPages; ++page) {
    pages.push_back(memory[page]);
    for (int head = page == 0 ? 1 : 0; head < heads; ++head)
      std::memcpy(memory[page] + head * head_bytes, memory[0], head_bytes);
  }
  constexpr size_t kStride = size_t{kGroup} * kWidth;
  const std::vector<float> queries = normal_floats(random, tokens * kStride);
  scratch.reserve(threads, kernels->attention_scratch_bytes(layout, tokens * kGroup));
  out.reserve(heads, queries.size() * sizeof(float));
  ThreadTeam team(threads);
  while (state.KeepRunning())
    team.run(threads, [&](Worker& worker) {
      worker.parallel_for(heads, [&](int head) {
        kernels->attend({layout, pages.data(), head * head_bytes, kDepth - tokens, tokens, kGroup, 0, 0.1f,
                         queries.data(), out.rows()[head], kStride, kStride},
                        scratch[worker.index]);
      });
    });
  report(state, double(heads) * kPages * double(head_bytes), 2.0 * heads * kDepth * tokens * kStride);
}

void register_all() {
  const auto with_tokens = [](benchmark::internal::Benchmark* benchmark, std::initializer_list<int> counts) {
    for (const int tokens : counts) benchmark->Arg(tokens);
    benchmark->UseRealTime()->Unit(benchmark::kMillisecond);
  };
  for (const KernelTable* usable : usable_kernels()) {
    const KernelTable* kernels = &with_permission(usable);
    for (const TypeInfo& info : kTensorTypes)
      if (kernels->supports(info.type))
        with_tokens(benchmark::RegisterBenchmark(fmt::format("{}/{}", kernels->name, info.name).c_str(), multiply,
                                                 kernels, info),
                    {1, 2, 3, 4, 6, 8, 32, 512});
    for (const CacheType type : {CacheType::F16, CacheType::Q8_0}) {
      const std::string name = fmt::format("{}/attention/{}", kernels->name, kCacheTypeNames[static_cast<int>(type)]);
      with_tokens(benchmark::RegisterBenchmark(name.c_str(), attend, kernels, type), {1, 24});
    }
  }
}

}  // namespace
}  // namespace ix::testing

int main(int argc, char** argv) {
  ix::testing::register_all();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
