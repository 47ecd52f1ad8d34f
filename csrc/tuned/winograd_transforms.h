// The three transforms of F(4x4, 3x3), on vectors whose lanes are channels.
//
// They evaluate and interpolate at 0, +-kA, +-kB and infinity. Points nearer to 1 than the textbook's 1 and 2
// round several times less, and with FMA cost almost nothing more.
#pragma once

#include <cstdint>

#include "tuned/simd.h"

namespace convlab::winograd {

using Vector = Vec<float>;

inline constexpr int kTaps = 3, kOutputs = 4, kInputs = 6, kPositions = kInputs * kInputs;
inline constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

struct InputTransform {
  static constexpr int kFrom = kInputs, kTo = kInputs;
  static CONVLAB_INLINE void apply(const Vector* d, Vector* t) {
    const Vector even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const Vector even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    t[0] = even_a - kA2 * (d[2] - kB2 * d[0]);
    t[1] = even_a + kA * odd_a;
    t[2] = even_a - kA * odd_a;
    t[3] = even_b + kB * odd_b;
    t[4] = even_b - kB * odd_b;
    t[5] = (d[5] - kB2 * d[3]) - kA2 * odd_a;
  }
};

struct WeightTransform {
  static constexpr int kFrom = kTaps, kTo = kInputs;
  static CONVLAB_INLINE void apply(const Vector* g, Vector* t) {
    constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));
    const Vector even_a = kScaleA * g[0] + kScaleA * kA2 * g[2];
    const Vector even_b = kScaleB * g[0] + kScaleB * kB2 * g[2];
    t[0] = 1 / (kA2 * kB2) * g[0];
    t[1] = even_a + kScaleA * kA * g[1];
    t[2] = even_a - kScaleA * kA * g[1];
    t[3] = even_b + kScaleB * kB * g[1];
    t[4] = even_b - kScaleB * kB * g[1];
    t[5] = g[2];
  }
};

struct OutputTransform {
  static constexpr int kFrom = kInputs, kTo = kOutputs;
  static CONVLAB_INLINE void apply(const Vector* m, Vector* y) {
    const Vector sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = kA * gap_a + kB * gap_b;
    y[2] = kA2 * sum_a + kB2 * sum_b;
    y[3] = m[5] + kA2 * kA * gap_a + kB2 * kB * gap_b;
  }
};

// Applies a transform down the columns and then along the rows of a square. Both `read(row, column)` and
// `write(row, column, value)` are called in an order known at compile time.
template <typename Transform, typename Read, typename Write>
CONVLAB_INLINE void transform_square(const Read& read, const Write& write) {
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  Vector half[kTo][kFrom];
  CONVLAB_UNROLL
  for (int column = 0; column < kFrom; ++column) {
    Vector from[kFrom], to[kTo];
    CONVLAB_UNROLL
    for (int row = 0; row < kFrom; ++row) from[row] = read(row, column);
    Transform::apply(from, to);
    CONVLAB_UNROLL
    for (int row = 0; row < kTo; ++row) half[row][column] = to[row];
  }
  CONVLAB_UNROLL
  for (int row = 0; row < kTo; ++row) {
    Vector to[kTo];
    Transform::apply(half[row], to);
    CONVLAB_UNROLL
    for (int column = 0; column < kTo; ++column) write(row, column, to[column]);
  }
}

}  // namespace convlab::winograd
