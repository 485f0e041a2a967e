// The SIMD vector types, and the operations that the compiler's vector extensions give on any ISA. A wrapper defines
// IX_LANES, the number of 32-bit lanes, before it includes this.
//
// All backend code is in an unnamed namespace: each backend compiles it for its own ISA, and the linker must never
// choose between the copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if IX_LANES > 1
#define UNROLL _Pragma("GCC unroll 64")
#else
#define UNROLL  // unrolled, the scalar kernels take over a minute to compile
#endif
#define UNROLLED UNROLL for
#ifdef __wasm_simd128__  // a module's size counts, so there the rare formats and the loops that gain little stay rolled
#define UNROLLED_IF_COMMON _Pragma("unroll kIsCommon ? 64 : 1") for
#define UNROLL_IF_NATIVE _Pragma("unroll 1")
#define ONE_COPY_IN_WASM [[gnu::noinline]]
#else
#define UNROLLED_IF_COMMON UNROLLED
#define UNROLL_IF_NATIVE UNROLL
#define ONE_COPY_IN_WASM
#endif
#define INLINE [[gnu::always_inline]] inline
#if __has_cpp_attribute(gnu::noclone)
#define ONE_COPY [[gnu::noinline, gnu::noclone]]
#else
#define ONE_COPY [[gnu::noinline]]
#endif

namespace ix {
namespace {

constexpr int kLanes = IX_LANES;
#if IX_LANES == 16 || (IX_LANES == 4 && defined(__aarch64__))
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int Count>
using Vector [[gnu::vector_size(sizeof(T) * Count)]] = T;
using Floats = Vector<float, kLanes>;
using Ints = Vector<int32_t, kLanes>;
using Words = Vector<uint32_t, kLanes>;
using Bytes = Vector<uint8_t, 4 * kLanes>;

template <class T>
INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// The lanes at these indices, counting through `a` and then `b`. GCC 11 has only its own builtin.
template <int... Places, class V>
INLINE V shuffle_lanes(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Places...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Places...});
#endif
}

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Words splat(uint32_t value) { return value - Words{}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// Compilers make one instruction of this.
INLINE Floats square_root(Floats values) {
  UNROLLED (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}

// These also take vectors. If either is NaN, the result is the second.
template <class T>
INLINE constexpr T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

// A horizontal reduction, by halves.
template <int Count, class Combine>
INLINE float reduce(Vector<float, Count> values, Combine combine) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    using Half = Vector<float, Count / 2>;
    return reduce<Count / 2>(combine(load<Half>(&values), load<Half>(reinterpret_cast<Half*>(&values) + 1)), combine);
  }
}

INLINE float reduce_sum(Floats values) {
  return reduce<kLanes>(values, [](auto a, auto b) { return a + b; });
}

INLINE float reduce_max(Floats values) {
  return reduce<kLanes>(values, [](auto a, auto b) { return larger(a, b); });
}

constexpr int ceil_div(int size, int unit) { return (size + unit - 1) / unit; }
constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// 1.5 * 2^23. Adding it to a small float rounds it to an integer, which is then in the low bits.
constexpr float kRounder = 12582912.0f;

struct FloatPair {
  Floats low, high;
};

}  // namespace
}  // namespace ix
