// Software prefetching. A core has only so many reads in flight, so prefetches must come evenly, never in bursts.
#pragma once

namespace ix {
namespace {

// A core reads four streams about a quarter faster than one.
constexpr int kStreams = 4;
constexpr int kCacheLineBits = 6;  // 64 bytes

// WebAssembly has no such instruction, so keeping count of what to fetch would be wasted there.
#ifdef __wasm__
constexpr bool kCanPrefetch = false;
#else
constexpr bool kCanPrefetch = true;
#endif

INLINE void prefetch(const uint8_t* from, int first, int end) {
  UNROLLED (int at = ceil_div(first, 64) * 64; at < end; at += 64) __builtin_prefetch(from + at);
}

// Each advance() prefetches the next cache line of each stream.
struct Prefetcher {
  static constexpr int kAdvanceBytes = 64 * kStreams;
  const uint8_t *at, *end;  // of the first stream
  size_t stride;

  INLINE void advance() {
    if constexpr (!kCanPrefetch) return;
    if (at >= end) return;
    UNROLLED (int stream = 0; stream < kStreams; ++stream) __builtin_prefetch(at + stream * stride);
    at += 64;
  }
};

// A prefetcher that spreads its lines evenly over work whose length is known.
struct PacedPrefetcher {
  static constexpr int kFractionBits = 16;
  const uint8_t* at;
  size_t stride;
  int pace;  // cache lines for each unit of work, in fixed point
  int owed = 0;

  INLINE void advance(int work) {
    if constexpr (!kCanPrefetch) return;
    // It seldom runs twice, so unrolling would only add branches.
    _Pragma("GCC unroll 1") for (owed += pace * work; owed > 0; owed -= 1 << kFractionBits, at += 64)
        UNROLLED (int stream = 0; stream < kStreams; ++stream) __builtin_prefetch(at + stream * stride);
  }
};

// A paced prefetcher for scattered runs of bytes, all of one length. It takes them four at a time, as four streams.
struct RunPrefetcher {
  static constexpr int kFractionBits = 16;
  static constexpr int kStepBytes = 128;  // of each stream: with one line at a time, keeping count costs too much
  const uint8_t *const *runs, *const *end;
  int run_bytes;
  int pace;  // steps for a unit of work, in fixed point
  int at = 0, owed = 0;

  INLINE void advance(int work) {
    if constexpr (!kCanPrefetch) return;
    for (owed += pace * work; owed > 0; owed -= 1 << kFractionBits) {
      if (runs == end) continue;
      UNROLLED (int stream = 0; stream < kStreams; ++stream) prefetch(runs[stream] + at, 0, kStepBytes);
      at += kStepBytes;
      if (at < run_bytes) continue;
      at = 0;
      runs += kStreams;
    }
  }
};

// Stops the compiler from hoisting loads out of a loop, only to spill them.
INLINE void compiler_barrier() { asm volatile("" ::: "memory"); }

}  // namespace
}  // namespace ix
