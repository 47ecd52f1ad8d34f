// Vectors of float or double, as wide as the target allows, through the compiler's vector extensions.
// One source serves AVX-512, AVX2, SSE2 and NEON. `a * b + c` becomes one FMA under -ffp-contract=fast.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX__)
#include <immintrin.h>
#endif

#define CONVLAB_INLINE inline __attribute__((always_inline))
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#if defined(__clang__)
#define CONVLAB_UNROLL _Pragma("unroll")
#else
#define CONVLAB_UNROLL _Pragma("GCC unroll 64")
#endif

namespace convlab {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX__)
inline constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <typename T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
  typedef T unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
};

template <typename T>
using Vec = typename VectorOf<T>::type;

template <typename T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T>
CONVLAB_INLINE Vec<T> load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(source);
}

template <typename T>
CONVLAB_INLINE void store(T* target, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(target) = value;
}

// x - 0 is x for every x, so this folds to a plain broadcast; 0 + x would not, because of -0.
template <typename T>
CONVLAB_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};
}

#if defined(__AVX__) && !defined(__AVX512F__)
template <typename T>
CONVLAB_INLINE __m256i first_lanes(int count) {
  static constexpr int32_t kRamp[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(kRamp + 8 - count * int{sizeof(T) / 4}));
}
#endif

// The first `count` lanes (0 to kLanes) from memory and zeros in the rest. Reads nothing beyond them.
template <typename T>
CONVLAB_INLINE Vec<T> load_first(const T* source, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    return _mm512_maskz_loadu_ps((1u << count) - 1, source);
  } else {
    return _mm512_maskz_loadu_pd((1u << count) - 1, source);
  }
#elif defined(__AVX__)
  if constexpr (sizeof(T) == 4) {
    return _mm256_maskload_ps(source, first_lanes<T>(count));
  } else {
    return _mm256_maskload_pd(source, first_lanes<T>(count));
  }
#else
  if (count == kLanes<T>) return load(source);
  Vec<T> value{};
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    if (lane < count) value[lane] = source[lane];
  }
  return value;
#endif
}

// Writes the first `count` lanes (0 to kLanes) and nothing beyond them.
template <typename T>
CONVLAB_INLINE void store_first(T* target, Vec<T> value, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(target, (1u << count) - 1, value);
  } else {
    _mm512_mask_storeu_pd(target, (1u << count) - 1, value);
  }
#else
  // AVX's masked store is microcoded on AMD, so it is no better than this.
  if (count == kLanes<T>) return store(target, value);
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    if (lane < count) target[lane] = value[lane];
  }
#endif
}

// The integers that comparing two vectors gives.
template <typename T>
using Bits = decltype(Vec<T>{} < Vec<T>{});

template <typename V>
CONVLAB_INLINE V magnitude(V value) {
  using Integers = decltype(value < value);
  return reinterpret_cast<V>(reinterpret_cast<Integers>(value) & ~reinterpret_cast<Integers>(-V{}));
}

// Stops the compiler from folding a load into each of its users, which would repeat the load.
template <typename V>
CONVLAB_INLINE void keep_in_register(V& value) {
  V copy = value;  // given an array's element, GCC would also store it to the stack each time
#if defined(__x86_64__)
  asm("" : "+v"(copy));
#elif defined(__aarch64__)
  asm("" : "+w"(copy));
#endif
  value = copy;
}

// Both keep a NaN in `value`.
template <typename V>
CONVLAB_INLINE V at_least(V value, V low) {
  keep_in_register(low);  // or GCC compares and blends, where one instruction would do
  return low > value ? low : value;
}

template <typename V>
CONVLAB_INLINE V at_most(V value, V high) {
  keep_in_register(high);
  return high < value ? high : value;
}

// Bit i says whether lane i of `a` is less than that of `b`.
template <typename T>
CONVLAB_INLINE uint32_t lanes_below(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
  } else {
    return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ);
  }
#elif defined(__AVX__)
  if constexpr (sizeof(T) == 4) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
  } else {
    return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ));
  }
#else
  const Bits<T> below = a < b;
  uint32_t lanes = 0;
  CONVLAB_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) lanes |= below[lane] & 1 << lane;
  return lanes;
#endif
}

namespace detail {

template <typename Pattern, typename V, int... kLane>
CONVLAB_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(kLane, sizeof...(kLane))...});
#endif
}

}  // namespace detail

// Lane i of the result is lane Pattern::source(i, lanes) of a and b laid end to end.
template <typename Pattern, typename V>
CONVLAB_INLINE V shuffle(V a, V b) {
  return detail::shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// Every second lane, starting at kFirst.
template <int kFirst>
struct EverySecond {
  static constexpr int source(int lane, int) { return 2 * lane + kFirst; }
};

// a0 b0 a1 b1 ... from the lower (kHalf = 0) or upper (kHalf = 1) halves.
template <int kHalf>
struct Interleave {
  static constexpr int source(int lane, int lanes) { return lane / 2 + kHalf * lanes / 2 + lane % 2 * lanes; }
};

// Consecutive lanes, starting at kFirst.
template <int kFirst>
struct Slide {
  static constexpr int source(int lane, int) { return lane + kFirst; }
};

// Lane i of the result is the sum of the lanes of rows[i], for a square of kLanes vectors, which is spoilt.
template <typename T>
CONVLAB_INLINE Vec<T> sum_each(Vec<T>* rows) {
  CONVLAB_UNROLL
  for (int stage = 1; stage <= __builtin_ctz(kLanes<T>); ++stage) {
    CONVLAB_UNROLL
    for (int i = 0; i < kLanes<T> / 2; ++i) {
      if (i >= kLanes<T> >> stage) continue;
      const Vec<T> a = rows[2 * i], b = rows[2 * i + 1];
      rows[i] = shuffle<EverySecond<0>>(a, b) + shuffle<EverySecond<1>>(a, b);
    }
  }
  return rows[0];
}

template <typename T>
CONVLAB_INLINE T sum_lanes(Vec<T> value) {
  CONVLAB_UNROLL
  for (int stage = 0; stage < __builtin_ctz(kLanes<T>); ++stage) {
    value = shuffle<EverySecond<0>>(value, value) + shuffle<EverySecond<1>>(value, value);
  }
  return value[0];
}

// Transposes a square of kLanes vectors in place.
template <typename T>
CONVLAB_INLINE void transpose(Vec<T>* rows) {
  constexpr int kHalf = kLanes<T> / 2;
  CONVLAB_UNROLL
  for (int stage = 0; stage < __builtin_ctz(kLanes<T>); ++stage) {
    Vec<T> mixed[kLanes<T>];
    CONVLAB_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      mixed[2 * i] = shuffle<Interleave<0>>(rows[i], rows[i + kHalf]);
      mixed[2 * i + 1] = shuffle<Interleave<1>>(rows[i], rows[i + kHalf]);
    }
    CONVLAB_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = mixed[i];
  }
}

}  // namespace convlab
