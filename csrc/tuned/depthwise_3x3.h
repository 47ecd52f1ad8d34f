// The commonest depthwise kernel has so few taps that starting a tile costs as much as computing it. So one
// vector of channels sweeps whole rows, with all nine weights in registers.
#pragma once

#include <cstdint>

#include "tuned/epilogue.h"
#include "tuned/problem.h"

namespace convlab {

inline bool is_3x3(const Problem& p) {
  return p.kernel_h == 3 && p.kernel_w == 3 && p.dilation_h == 1 && p.dilation_w == 1 &&
         p.stride_h == p.stride_w && p.stride_w <= 2;
}

// kRows rows of the output from `y` on, of one channels-last image. `weights` has the taps of one vector
// after another, and the last vector overlaps the one before.
template <int kStride, int kRows>
void sweep_3x3(const Problem& p, const float* input, const float* weights, const float* biases, float* output,
               int64_t y, const Finisher& finisher) {
  constexpr int kInputRows = (kRows - 1) * kStride + 3;
  const int64_t top = y * kStride - p.pad_top, in_w = p.in_w, out_w = p.out_w;
  const Span ys(top, 1, p.in_h, kInputRows);
  const uint32_t present = (1 << ys.end) - (1 << ys.begin);
  const int64_t in_row = p.input.h, in_column = p.input.w, out_row = p.output.h, out_column = p.output.w;
  const bool clamps = finisher.tile_clamps && !finisher.has_residual();
  for (int64_t next = 0; next < p.groups; next += kWidth, weights += 9 * kWidth) {
    const int64_t channel = std::min(next, p.groups - kWidth);
    const Vector bias = biases ? load(biases + channel) : Vector{};
    Vector taps[9];
    CONVLAB_UNROLL
    for (int i = 0; i < 9; ++i) taps[i] = load(weights + i * kWidth);
    // sums[k] are those of the outputs whose tap k meets the next column.
    Vector sums[3][kRows], done[kRows];
    CONVLAB_UNROLL
    for (int i = 0; i < 3 * kRows; ++i) sums[i / kRows][i % kRows] = bias;
    int64_t column = -p.pad_left, offset = top * in_row + column * in_column + channel;
    // Bit k of `used` says whether tap k has an output for this column.
    const auto add_column = [&](int used) __attribute__((always_inline)) {
      uint32_t rows = column >= 0 && column < in_w ? present : 0;
      asm("" : "+r"(rows));  // or each bit's test is hoisted out of the loop, into a spilled variable
      CONVLAB_UNROLL
      for (int i = 0; i < kInputRows; ++i) {
        if (__builtin_expect(!(rows >> i & 1), 0)) continue;
        Vector value = load(input + (offset + i * in_row));
        keep_in_register(value);
        CONVLAB_UNROLL
        for (int j = 0; j < 3 * kRows; ++j) {
          const int r = j / 3, k = j % 3, row = i - r * kStride;
          if (used >> k & 1 && row >= 0 && row < 3) sums[k][r] += value * taps[3 * row + k];
        }
      }
      CONVLAB_UNROLL
      for (int r = 0; r < kRows; ++r) {
        done[r] = sums[2][r], sums[2][r] = sums[1][r], sums[1][r] = sums[0][r], sums[0][r] = bias;
      }
      ++column, offset += in_column;
    };
    add_column(0b001);
    if (kStride == 1) add_column(0b011);
    float* const first = output + y * out_row + channel;
    for (int64_t x = 0; x < out_w; ++x) {
      if (kStride == 2) add_column(0b010);
      add_column(kStride == 1 ? 0b111 : 0b101);
      CONVLAB_UNROLL
      for (int r = 0; r < kRows; ++r) {
        store(first + x * out_column + r * out_row, clamps ? finisher.clamp(done[r]) : done[r]);
      }
    }
    for (int r = 0; !clamps && r < kRows; ++r)
      finisher.in_memory(first + r * out_row, kWidth, out_w, out_column);
  }
}

// Rows [begin, end), counted over the whole batch.
inline void convolve_3x3(const Problem& p, const Operands<float>& operands, const float* weights,
                         int64_t begin, int64_t end) {
  static constexpr decltype(&sweep_3x3<1, 1>) kSweeps[2][2] = {{sweep_3x3<1, 1>, sweep_3x3<1, 2>},
                                                               {sweep_3x3<2, 1>, sweep_3x3<2, 2>}};
  const Finisher finisher(operands);
  for (int64_t rows; begin < end; begin += rows) {
    const int64_t image = begin / p.out_h, y = begin % p.out_h;
    rows = std::min({int64_t{2}, end - begin, p.out_h - y});
    kSweeps[p.stride_w - 1][rows - 1](p, operands.input + image * p.input.n, weights, operands.bias,
                                      operands.output + image * p.output.n, y, finisher);
  }
}

}  // namespace convlab
