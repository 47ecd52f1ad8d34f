// The register tile of Winograd's matrix products.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "tuned/lanes.h"
#include "tuned/prefetch.h"
#include "tuned/problem.h"

namespace convlab::winograd {

// 14 tiles x 2 vectors = 28 accumulators, leaving 4 of 32 registers for the weights and the input.
inline constexpr int kPanelVectors = 2, kPanel = kPanelVectors * kWidth, kMostTiles = kRegisters / 2 - 2;

// sums[tile][vector] (+)= the sum over pieces and channels of
// inputs[piece][channel / kWidth][tile][channel % kWidth] times weights[piece][channel][vector].
struct TileProduct {
  const Vector* inputs;
  int64_t input_step;
  int64_t before_wrap, ring;  // after so many steps, the inputs go back by the length of their ring
  const Vector* weights;
  int64_t pieces, channels;
  Vector* sums;
  bool accumulate;
  // What is needed next is fetched meanwhile: from this many bytes after `weights`, a step for each channel.
  int64_t fetch, fetch_step;
};

template <int kTiles, int kVectors>
void multiply_tiles(const TileProduct& product) {
  // Accumulators restart from zero after this many vectors of channels, which bounds the growth of rounding
  // error when all channels are alike.
  constexpr int kVectorsPerSum = 128 / kWidth;
  const Vector *inputs = product.inputs, *weights = product.weights;
  const char* origin = reinterpret_cast<const char*>(weights);
  const int64_t fetch_step = product.fetch_step;
  int64_t before_wrap = product.before_wrap;
  int64_t fetch = product.fetch, left = product.channels, todo = product.pieces * ceil_div(left, kWidth);
  for (bool accumulate = product.accumulate; todo > 0; accumulate = true) {
    Vector sums[kTiles][kVectors];
    CONVLAB_UNROLL
    for (int i = 0; i < kTiles * kVectors; ++i) sums[i / kVectors][i % kVectors] = Vector{};
    for (const int64_t stop = std::max<int64_t>(todo - kVectorsPerSum, 0); todo > stop; --todo) {
      const float *input = numbers(inputs), *const end = input + std::min<int64_t>(left, kWidth);
      do {
        Vector weight[kVectors];
        CONVLAB_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          weight[v] = *weights++;
          if (v * kVectorBytes % 64 == 0) prefetch<Use::kReadLater>(origin, fetch + v * kVectorBytes);
        }
        fetch += fetch_step;
        CONVLAB_UNROLL
        for (int t = 0; t < kTiles; ++t) {
          const Vector value = broadcast(input[t * kWidth]);
          CONVLAB_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[t][v] += value * weight[v];
        }
      } while (++input != end);
      inputs += product.input_step;
      if (--before_wrap == 0) inputs -= product.ring * product.input_step;
      left = left > kWidth ? left - kWidth : product.channels;
    }
    Vector* target = product.sums;
    if (accumulate) {
      CONVLAB_UNROLL
      for (int i = 0; i < kTiles * kVectors; ++i) sums[i / kVectors][i % kVectors] += target[i];
    }
    CONVLAB_UNROLL
    for (int i = 0; i < kTiles * kVectors; ++i) target[i] = sums[i / kVectors][i % kVectors];
  }
}

// Indexed by [vectors - 1][pairs of tiles - 1].
template <int... kPair>
constexpr auto list_multipliers(std::integer_sequence<int, kPair...>) {
  return std::array{std::array{multiply_tiles<2 * kPair + 2, 1>...},
                    std::array{multiply_tiles<2 * kPair + 2, 2>...}};
}
constexpr auto kMultipliers = list_multipliers(std::make_integer_sequence<int, kMostTiles / 2>{});

}  // namespace convlab::winograd
