// Winograd's products for a map of very few tiles, such as 7x7. Each transformed weight is then used so
// little that fetching it takes longer than making it. So the 3x3 filters, which are a quarter of the size,
// are transformed in registers, one row of positions at a time.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "tuned/prefetch.h"
#include "tuned/winograd_transforms.h"

namespace convlab::winograd {

// Narrower vectors spend more time on each byte of weights, so they wait for memory only with fewer tiles.
inline constexpr int kFewTiles = kVectorBytes / 16;
inline constexpr int kFilterTaps = 9;

// For one vector of output channels, sums[position][tile] (+)= the sum over the channels of
// inputs[position][channel / kWidth][tile][channel % kWidth] times the transform of filters[channel].
struct FewTilesProduct {
  const Vector* inputs;
  int64_t input_position, input_step;
  const Vector* filters;
  int64_t channels;  // so few that the filters stay in L1 for all six rows
  Vector* sums;
  int64_t sum_position, sum_tile;
  bool accumulate;
};

// WeightTransform<3> is this value times scale_at, which is applied to the sums.
template <int kPoint, typename Tap>
CONVLAB_INLINE Vector value_at(const Tap& tap) {
  if (kPoint == 0 || kPoint == 5) return tap(kPoint ? 2 : 0);
  constexpr float kSize = kPoint < 3 ? kA : kB;
  return kPoint % 2 ? tap(0) + kSize * (tap(1) + kSize * tap(2)) : tap(0) - kSize * (tap(1) - kSize * tap(2));
}

constexpr float scale_at(int point) {
  constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2)), kAtB = 1 / (2 * kB2 * (kB2 - kA2));
  return point == 0 ? 1 / (kA2 * kB2) : point == 5 ? 1 : point < 3 ? kAtA : kAtB;
}

template <int kTiles, int kRow, int... kColumn>
void multiply_row(const FewTilesProduct& product, std::integer_sequence<int, kColumn...>) {
  Vector sums[6][kTiles] = {};
  const Vector* filter = product.filters;
  // Each row fetches a sixth of the filters that come next.
  constexpr int kFetchStep = kFilterTaps * kWidth / 6;
  const float* const next = numbers(filter + kFilterTaps * product.channels);
  int64_t fetch = kRow * kFetchStep * product.channels;
  const Vector* const first = product.inputs + 6 * kRow * product.input_position;
  const float* const inputs[] = {numbers(first + kColumn * product.input_position)...};
  for (int64_t c = 0; c < product.channels; c += kWidth) {
    int64_t i = c * product.input_step;
    for (const int64_t end = i + lanes_from(c, product.channels); i < end; ++i, filter += kFilterTaps) {
      asm("" : "+r"(i));  // so that all positions share one index
      prefetch<Use::kReadLater>(next, fetch), prefetch<Use::kReadLater>(next, fetch + kFetchStep / 2);
      fetch += kFetchStep;
      Vector half[3];
      CONVLAB_UNROLL
      for (int x = 0; x < 3; ++x) {
        half[x] = value_at<kRow>([&](int y) { return filter[3 * y + x]; });
        keep_in_register(half[x]);
      }
      const auto add = [&](int column, Vector weight) __attribute__((always_inline)) {
        CONVLAB_UNROLL
        for (int t = 0; t < kTiles; ++t) sums[column][t] += inputs[column][i + t * kWidth] * weight;
      };
      (add(kColumn, value_at<kColumn>([&](int x) { return half[x]; })), ...);
    }
  }
  const int64_t position = product.sum_position, tile = product.sum_tile;
  Vector* const target = product.sums + 6 * kRow * position;
  const bool accumulate = product.accumulate;
  CONVLAB_UNROLL
  for (int k = 0; k < 6 * kTiles; ++k) {
    Vector& sum = target[k / kTiles * position + k % kTiles * tile];
    sum =
        scale_at(kRow) * scale_at(k / kTiles) * sums[k / kTiles][k % kTiles] + (accumulate ? sum : Vector{});
  }
}

template <int kTiles, int... kRow>
void multiply_rows(const FewTilesProduct& product, std::integer_sequence<int, kRow...> points) {
  (multiply_row<kTiles, kRow>(product, points), ...);
}

// Beyond one tile, the inputs must hold a multiple of two.
inline void multiply_few_tiles(const FewTilesProduct& product, int64_t tiles) {
  constexpr std::make_integer_sequence<int, 6> kPoints;
  if (tiles == 1) return multiply_rows<1>(product, kPoints);
  if (tiles == 2) return multiply_rows<std::min(2, kFewTiles)>(product, kPoints);
  multiply_rows<kFewTiles>(product, kPoints);
}

}  // namespace convlab::winograd
