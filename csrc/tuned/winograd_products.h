// The register tile of Winograd's matrix products.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "tuned/lanes.h"
#include "tuned/prefetch.h"

namespace convlab::winograd {

// 14 tiles x 2 vectors = 28 accumulators, leaving 4 of 32 registers for the weights and the input.
inline constexpr int kPanelVectors = 2, kPanel = kPanelVectors * kWidth, kMostTiles = kRegisters / 2 - 2;

// sums[tile][vector] (+)= the sum over pieces and channels of
// inputs[piece][channel / kWidth][tile][channel % kWidth] times weights[piece][channel][vector].
struct TileProduct {
  const Vector* inputs;
  int64_t input_step;
  const Vector* weights;
  int64_t pieces, channels;
  Vector* sums;
  bool accumulate;
  // Weights to come are fetched meanwhile: from this many bytes after `weights`, a step for each channel.
  int64_t fetch, fetch_step;
};

template <int kTiles, int kVectors>
void multiply_tiles(const TileProduct& product) {
  Vector sums[kTiles][kVectors];
  CONVLAB_UNROLL
  for (int i = 0; i < kTiles * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = product.accumulate ? product.sums[i] : Vector{};
  }
  const Vector *inputs = product.inputs, *weights = product.weights;
  const char* origin = reinterpret_cast<const char*>(weights);
  int64_t fetch = product.fetch;
  const int64_t fetch_step = product.fetch_step;
  for (int64_t piece = 0; piece < product.pieces; ++piece) {
    for (int64_t left = product.channels; left > 0; left -= kWidth, inputs += product.input_step) {
      const float* input = reinterpret_cast<const float*>(inputs);
      for (const float* end = input + std::min<int64_t>(left, kWidth); input != end; ++input) {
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
      }
    }
  }
  Vector* target = product.sums;
  CONVLAB_UNROLL
  for (int i = 0; i < kTiles * kVectors; ++i) target[i] = sums[i / kVectors][i % kVectors];
}

// Indexed by [vectors - 1][pairs of tiles - 1].
template <int... kPair>
constexpr auto list_multipliers(std::integer_sequence<int, kPair...>) {
  return std::array{std::array{multiply_tiles<2 * kPair + 2, 1>...},
                    std::array{multiply_tiles<2 * kPair + 2, 2>...}};
}
constexpr auto kMultipliers = list_multipliers(std::make_integer_sequence<int, kMostTiles / 2>{});

}  // namespace convlab::winograd
