// Keeps the FFT's rounding error within kErrorAllowed of each output's sum of |input x weight|.
//
// All outputs of a tile share one bound on their error, and so one least sum that makes it harmless. Nearly
// every output is itself larger than that. Each of the others has its window's terms added up until they
// reach the least sum, which mostly takes a few. If they never do, that has computed the output directly.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tuned/kernels.h"
#include "tuned/simd.h"

namespace convlab::fft {

// What the guard knows of one output channel's weights. It is kept among the prepared weights.
template <typename T>
struct Filter {
  T norm;
  int32_t channel, row, column;  // of a heavy tap, where sums start
};

// Tracks the largest magnitude in some vectors. NaN counts as the largest of all.
template <typename T>
class Largest {
 public:
  CONVLAB_INLINE void add(Vec<T> value) {
    const Bits<T> bits = reinterpret_cast<Bits<T>>(magnitude(value));
    bits_ = bits > bits_ ? bits : bits_;
  }

  T value() const {
    Bits<T> bits = bits_;
    CONVLAB_UNROLL
    for (int stage = 0; stage < __builtin_ctz(kLanes<T>); ++stage) {
      const Bits<T> even = shuffle<EverySecond<0>>(bits, bits), odd = shuffle<EverySecond<1>>(bits, bits);
      bits = even > odd ? even : odd;
    }
    const T largest = reinterpret_cast<Vec<T>>(bits)[0];
    return std::isnan(largest) ? std::numeric_limits<T>::infinity() : largest;
  }

 private:
  Bits<T> bits_{};
};

// Weights are scaled by the largest, so that squares neither overflow nor vanish.
template <typename T>
Filter<T> measure_filter(const Problem& p, const T* weight) {
  const Strides& w = p.weight;
  const auto for_vectors = [&](const auto& visit) {
    for (int64_t c = 0; c < p.group_inputs(); ++c) {
      for (int64_t y = 0; y < p.kernel_h; ++y) {
        const T* row = weight + c * w.c + y * w.h;
        const int64_t step = w.w == 1 ? kLanes<T> : 1;
        for (int64_t x = 0; x < p.kernel_w; x += step) {
          visit(load_first(row + x * w.w, std::min(step, p.kernel_w - x)), c, y, x);
        }
      }
    }
  };
  Largest<T> largest;
  for_vectors([&](Vec<T> taps, int64_t, int64_t, int64_t) { largest.add(taps); });
  Filter<T> filter{largest.value(), -1, 0, 0};
  if (filter.norm < std::numeric_limits<T>::min() || std::isinf(filter.norm)) return {filter.norm, 0, 0, 0};
  const T scale = 1 / filter.norm;
  Vec<T> squares{};
  for_vectors([&](Vec<T> taps, int64_t c, int64_t y, int64_t x) {
    const Vec<T> square = (taps * scale) * (taps * scale);
    squares += square;
    if (filter.channel >= 0) return;
    if (const uint32_t heavy = lanes_below<T>(broadcast(T{0.5}), square)) {
      filter.channel = c, filter.row = y, filter.column = x + __builtin_ctz(heavy);
    }
  });
  filter.norm *= std::sqrt(sum_lanes<T>(squares));
  return filter;
}

// The least sum of |input x weight| that makes a tile's error harmless. The error comes from rounding the
// input's spectrum, which the filter then amplifies, and from rounding the result. The most that spikes,
// tones, constants and noise have given is 12 roundings.
template <typename T>
T least_sum(T largest_input, const Filter<T>& filter, T largest_output) {
  constexpr T kRoundings = 16, kUnit = std::numeric_limits<T>::epsilon() / 2;
  return kRoundings * kUnit / T{kErrorAllowed} * (largest_input * filter.norm + largest_output);
}

// One output channel of one image.
template <typename T>
struct Windows {
  const Problem& p;
  const T *input, *weight;  // the first channel of the group, and the filter
  const Filter<T>& filter;
  int64_t first_row = filter.row * p.dilation_h - p.pad_top,
          first_column = filter.column * p.dilation_w - p.pad_left;
  T heavy = weight[filter.channel * p.weight.c + filter.row * p.weight.h + filter.column * p.weight.w];

  // Of the vector of outputs from (y, x) on, those that the heavy tap's term alone does not settle.
  CONVLAB_INLINE uint32_t unsettled(int64_t y, int64_t x, T least) const {
    const int64_t row = y + first_row, column = x + first_column;
    if (p.input.w != 1 || row < 0 || row >= p.in_h || column < 0 || column + kLanes<T> > p.in_w) return ~0u;
    const Vec<T> terms = load(input + filter.channel * p.input.c + row * p.input.h + column) * heavy;
    return lanes_below<T>(magnitude(terms), broadcast(least));
  }

  // Whether the terms of output (y, x) reach `least`. If not, `sum` is that output. Counts the terms.
  bool reaches(int64_t y, int64_t x, T least, T& sum, int64_t& terms) const {
    const int64_t top = y - p.pad_top, left = x - p.pad_left, channels = p.group_inputs();
    const Span ys(top, p.dilation_h, p.in_h, p.kernel_h), xs(left, p.dilation_w, p.in_w, p.kernel_w);
    const auto next = [](int64_t i, int64_t begin, int64_t end) { return i + 1 < end ? i + 1 : begin; };
    double total = 0;
    T size = 0;
    int64_t c = filter.channel, ky = std::max(ys.begin, std::min<int64_t>(filter.row, ys.end - 1));
    int64_t kx = std::max(xs.begin, std::min<int64_t>(filter.column, xs.end - 1));
    for (int64_t i = 0; i < channels; ++i, c = next(c, 0, channels)) {
      for (int64_t j = ys.begin; j < ys.end; ++j, ky = next(ky, ys.begin, ys.end)) {
        const T* pixels = input + c * p.input.c + (top + ky * p.dilation_h) * p.input.h;
        const T* taps = weight + c * p.weight.c + ky * p.weight.h;
        for (int64_t k = xs.begin; k < xs.end; ++k, kx = next(kx, xs.begin, xs.end), ++terms) {
          const T term = pixels[(left + kx * p.dilation_w) * p.input.w] * taps[kx * p.weight.w];
          total += term;
          if ((size += std::abs(term)) >= least) return true;
        }
      }
    }
    sum = total;
    return false;
  }
};

}  // namespace convlab::fft
