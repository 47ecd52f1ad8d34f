// The register tile of the pixelwise and channelwise kernels: a line of accumulators and a chain of taps,
// arranged so that output i under tap k reads input i + k. Each input is then loaded once and feeds every
// tap.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuned/problem.h"
#include "tuned/simd.h"

namespace convlab {

// Eight accumulators hide the latency of two FMA units; fourteen divide the usual map sizes.
inline constexpr int kShortTile = 8;
inline constexpr int kLongTile = kRegisters == 32 ? 14 : kShortTile;

// Accumulators restart from zero after this many taps, which bounds the growth of rounding error.
inline constexpr int kTapsPerSum = 256;

// Whether a long tile is the better way to start covering this many outputs.
constexpr bool takes_long_tile(int64_t outputs) {
  return outputs > 2 * kShortTile || (outputs > kShortTile && outputs <= kLongTile);
}

// How many outputs tiles compute in order to cover this many.
constexpr int64_t tiled_length(int64_t outputs) {
  const int64_t whole = std::max<int64_t>(0, ceil_div(outputs - 2 * kShortTile, kLongTile)) * kLongTile;
  const int64_t rest = outputs - whole;
  return whole + (takes_long_tile(rest) ? kLongTile : round_up(rest, kShortTile));
}

// Divides the taps along one axis into chains, for a tile whose outputs are `spacing` apart. Calls
// visit(first tap, length) on each, and returns the distance between a chain's taps.
template <int kMaxChain, typename Visit>
int64_t for_each_chain(int64_t taps, int64_t spacing, int64_t dilation, const Visit& visit) {
  const int64_t step = spacing % dilation == 0 ? spacing / dilation : taps;
  for (int64_t start = 0; start < std::min(step, taps); ++start) {
    int64_t left = ceil_div(taps - start, step), first = start;
    for (int64_t chains = ceil_div(left, kMaxChain); chains > 0; --chains) {
      const int64_t length = ceil_div(left, chains);
      visit(first, static_cast<int>(length));
      first += length * step;
      left -= length;
    }
  }
  return step;
}

// Without the barrier, compilers precompute every address of the tile and spill them.
template <typename T>
CONVLAB_INLINE void advance(T*& pointer, int64_t distance) {
  pointer += distance;
  asm("" : "+r"(pointer));
}

// Yields start + i * step for i = 0, 1, 2, ... in turn, with one addition for every three addresses.
template <typename T>
struct Strided {
  const T* base;
  int64_t step_bytes;

  CONVLAB_INLINE Strided(const T* start, int64_t step) : base(start), step_bytes(step * int64_t{sizeof(T)}) {}

  CONVLAB_INLINE const T* next(int i) {
    if (i % 3 == 0) {
      if (i > 0) base = at(3);
      asm("" : "+r"(base), "+r"(step_bytes));
    }
    return at(i % 3);
  }

  CONVLAB_INLINE const T* at(int steps) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(base) + steps * step_bytes);
  }
};

// Where a tile's sums go: target = sums + (earlier, if there is one, or else the bias).
template <typename T>
struct TileOutput {
  Vec<T> bias;
  const T* earlier;  // consecutive vectors
  T* target;
  int64_t pitch;
};

template <typename T, int kOutputs, int kTaps>
struct Tile {
  Vec<T> sums[kOutputs];

  CONVLAB_INLINE explicit Tile(const TileOutput<T>& output) {
    const Vec<T> start = output.earlier ? Vec<T>{} : output.bias;
    CONVLAB_UNROLL
    for (int i = 0; i < kOutputs; ++i) sums[i] = start;
  }

  // Input by input, with every weight in a register. Input j is at input + j * pitch; it is zero, and is
  // skipped unread, unless bit j of `present` is set.
  CONVLAB_INLINE void add_by_input(const T* input, int64_t pitch, const Vec<T>* weights, uint32_t present) {
    Strided<T> inputs(input, pitch);
    CONVLAB_UNROLL
    for (int j = 0; j < kOutputs + kTaps - 1; ++j) {
      const T* source = inputs.next(j);
      if (__builtin_expect(present >> j & 1, 1)) {
        Vec<T> value = load(source);
        keep_in_register(value);
        CONVLAB_UNROLL
        for (int k = 0; k < kTaps; ++k) {
          if (j >= k && j - k < kOutputs) sums[j - k] += value * weights[k];
        }
      }
    }
  }

  // Tap by tap, with a sliding window of inputs in registers. That takes two registers an output, but
  // neighbouring FMAs never depend on each other, and the chain can be of any length.
  template <typename Weight>
  CONVLAB_INLINE void add_by_tap(const T* input, int64_t pitch, const Weight& weight_of) {
    Strided<T> inputs(input, pitch);
    Vec<T> window[kOutputs + kTaps - 1];
    CONVLAB_UNROLL
    for (int k = 0; k < kTaps; ++k) {
      const Vec<T> weight = weight_of(k);
      CONVLAB_UNROLL
      for (int i = 0; i < kOutputs; ++i) {
        if (k == 0 || i == kOutputs - 1) {
          window[i + k] = load(inputs.next(i + k));
          keep_in_register(window[i + k]);
        }
        sums[i] += window[i + k] * weight;
      }
    }
  }

  CONVLAB_INLINE void finish(const TileOutput<T>& output) { add_earlier(output), write(output); }

  CONVLAB_INLINE void add_earlier(const TileOutput<T>& output) {
    if (const T* earlier = output.earlier) {
      CONVLAB_UNROLL
      for (int i = 0; i < kOutputs; ++i) sums[i] += load(earlier + i * kLanes<T>);
    }
  }

  CONVLAB_INLINE void write(const TileOutput<T>& output) {
    T* target = output.target;
    const int64_t pitch = output.pitch;
    CONVLAB_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      store(target, sums[i]);
      advance(target, pitch);
    }
  }
};

// Kernel<T, outputs, taps>::run for a tile's length and a chain's, both known only at run time.
template <template <typename, int, int> class Kernel, typename T, int... kIndex>
CONVLAB_INLINE auto tile_kernel(bool is_long, int taps, std::integer_sequence<int, kIndex...>) {
  static constexpr decltype(&Kernel<T, kShortTile, 1>::run) kTable[2][sizeof...(kIndex)] = {
      {Kernel<T, kShortTile, kIndex + 1>::run...}, {Kernel<T, kLongTile, kIndex + 1>::run...}};
  return kTable[is_long][taps - 1];
}

template <template <typename, int, int> class Kernel, typename T, int kMaxChain>
CONVLAB_INLINE auto tile_kernel(bool is_long, int taps) {
  return tile_kernel<Kernel, T>(is_long, taps, std::make_integer_sequence<int, kMaxChain>{});
}

}  // namespace convlab
