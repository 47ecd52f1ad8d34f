// The three transforms of F(5, 2), F(4, 3) and F(3, 4), on vectors whose lanes are channels.
//
// They evaluate and interpolate at 0, +-kA, +-kB and infinity. Points nearer to 1 than the textbook's 1 and 2
// round several times less, and with FMA cost almost nothing more.
#pragma once

#include "tuned/lanes.h"
#include "tuned/winograd_tiling.h"

namespace convlab::winograd {

inline constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

struct Identity {
  static constexpr int kFrom = 1, kTo = 1;
  static CONVLAB_INLINE void apply(const Vector* from, Vector* to) { to[0] = from[0]; }
};

struct InputTransform {
  static constexpr int kFrom = 6, kTo = 6;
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

template <int kTaps>
struct WeightTransform {
  static constexpr int kFrom = kTaps, kTo = 6;

  // At plus and minus the point.
  static CONVLAB_INLINE void evaluate(const Vector* g, float point, float scale, Vector* t) {
    Vector even = scale * g[0], odd = g[1];
    if constexpr (kTaps > 2) even += scale * point * point * g[2];
    if constexpr (kTaps > 3) odd += point * point * g[3];
    t[0] = even + scale * point * odd;
    t[1] = even - scale * point * odd;
  }

  static CONVLAB_INLINE void apply(const Vector* g, Vector* t) {
    t[0] = 1 / (kA2 * kB2) * g[0];
    evaluate(g, kA, 1 / (2 * kA2 * (kA2 - kB2)), t + 1);
    evaluate(g, kB, 1 / (2 * kB2 * (kB2 - kA2)), t + 3);
    t[5] = g[kTaps - 1];
  }
};

template <int kTaps>
struct OutputTransform {
  static constexpr int kFrom = 6, kTo = outputs_for(kTaps);
  static CONVLAB_INLINE void apply(const Vector* m, Vector* y) {
    const Vector sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = kA * gap_a + kB * gap_b;
    y[2] = kA2 * sum_a + kB2 * sum_b;
    if constexpr (kTo > 3) y[3] = kA2 * kA * gap_a + kB2 * kB * gap_b;
    if constexpr (kTo > 4) y[4] = kA2 * kA2 * sum_a + kB2 * kB2 * sum_b;
    y[kTo - 1] += m[5];
  }
};

// Applies a transform down the columns, if `kTall`, and then along the rows of a tile. Both
// `read(row, column)` and `write(row, column, value)` are called in an order known at compile time.
template <typename Along, bool kTall, typename Read, typename Write>
CONVLAB_INLINE void transform_tile(const Read& read, const Write& write) {
  using Down = std::conditional_t<kTall, Along, Identity>;
  Vector half[Down::kTo][Along::kFrom];
  CONVLAB_UNROLL
  for (int column = 0; column < Along::kFrom; ++column) {
    Vector from[Down::kFrom], to[Down::kTo];
    CONVLAB_UNROLL
    for (int row = 0; row < Down::kFrom; ++row) from[row] = read(row, column);
    Down::apply(from, to);
    CONVLAB_UNROLL
    for (int row = 0; row < Down::kTo; ++row) half[row][column] = to[row];
  }
  CONVLAB_UNROLL
  for (int row = 0; row < Down::kTo; ++row) {
    Vector to[Along::kTo];
    Along::apply(half[row], to);
    CONVLAB_UNROLL
    for (int column = 0; column < Along::kTo; ++column) write(row, column, to[column]);
  }
}

}  // namespace convlab::winograd
