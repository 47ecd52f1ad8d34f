// Convolution by its definition, in register tiles. Takes any Problem, and is at its best with few input
// channels a group: images, signals and depthwise layers. Only taps inside a window are ever multiplied,
// so a NaN spoils only the windows that hold it. Sums are taken in two levels, which keeps the error in
// float within 1e-5 of the largest output even for tens of thousands of taps.
#pragma once

#include <limits>

#include "tuned/problem.h"

namespace convlab {

// What a kernel expects a problem to take on one thread. Mirrored by convlab/ops/direct.py.
struct Estimate {
  double cycles;
  double scratch_bytes;
  int64_t items;  // the pieces that threads can share
};

// A kernel must not be given a problem for which this is its estimate.
inline constexpr Estimate kInapplicable{std::numeric_limits<double>::infinity(), 0, 1};

// Runs the cheapest of the kernels below. T is float or double.
template <typename T>
void direct_conv(const Problem& p, const Operands<T>& operands, const Threads& threads);
template <typename T>
Estimate direct_estimate(const Problem& p, int threads);

// A vector holds neighbouring pixels of one row. Takes any Problem.
template <typename T>
void pixelwise_conv(const Problem& p, const Operands<T>& operands, const Threads& threads);
template <typename T>
Estimate pixelwise_estimate(const Problem& p);

// The same without packing. Takes wide contiguous rows, small kernels and one input channel a group.
template <typename T>
void streaming_conv(const Problem& p, const Operands<T>& operands, const Threads& threads);
template <typename T>
Estimate streaming_estimate(const Problem& p);

// A vector holds neighbouring channels of one pixel. Takes one input and one output channel a group.
template <typename T>
void channelwise_conv(const Problem& p, const Operands<T>& operands, const Threads& threads);
template <typename T>
Estimate channelwise_estimate(const Problem& p);

}  // namespace convlab
