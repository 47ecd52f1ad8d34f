// Moves numbers between tensors of any strides and vectors whose lanes are channels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuned/simd.h"

namespace convlab {

using Vector = Vec<float>;
inline constexpr int kWidth = kLanes<float>;

// How many lanes of the vector that starts at channel `first` have a channel.
inline int lanes_from(int64_t first, int64_t total) { return std::min<int64_t>(kWidth, total - first); }

inline float* numbers(Vector* vectors) { return reinterpret_cast<float*>(vectors); }
inline const float* numbers(const Vector* vectors) { return reinterpret_cast<const float*>(vectors); }

// In a tensor, lane i of vector j is at i * lane_step + j * step.
struct Lanes {
  int lanes;
  int64_t lane_step, count, step;

  // Rough cycles to move each vector.
  double copies() const { return lane_step == 1 || lanes == 1 ? 2 : 7; }
  double scattered() const { return lane_step == 1 || lanes == 1 || step == 1 ? 0 : lanes; }
};

// Writes whole vectors `pitch` apart, in order, with zeros in the lanes that have no channel.
void gather_lanes(const float* source, const Lanes& lanes, float* target, int64_t pitch);

// Reads whole vectors `pitch` apart.
void scatter_lanes(const float* source, int64_t pitch, float* target, const Lanes& lanes);

}  // namespace convlab
