// A direct sum of whole numbers is exact, and people rely on that: they count a mask's pixels with it, and
// compare the count with `==`. A transform rounds, so a guarded one leaves such problems to a direct kernel.
//
// Ask about the weights first. A learned filter is ruled out by its first tap, and the input is never read.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "tuned/problem.h"
#include "tuned/simd.h"

namespace convlab {
namespace detail {

// Adding 2^23 to a float's magnitude rounds its fraction away. From there on, every float is whole.
template <typename T, typename V>
CONVLAB_INLINE auto is_whole(V size) {
  constexpr T kLarge = 1 / std::numeric_limits<T>::epsilon();
  return (size + kLarge - kLarge == size) | (size >= kLarge);
}

template <typename T>
bool is_whole_filter(const Problem& p, const T* filter) {
  const Strides& w = p.weight;
  bool is_zero = true;
  for (int64_t c = 0; c < p.group_inputs(); ++c) {
    for (int64_t z = 0; z < p.kernel_d; ++z) {
      for (int64_t y = 0; y < p.kernel_h; ++y) {
        for (int64_t x = 0; x < p.kernel_w; ++x) {
          const T size = std::abs(filter[c * w.c + z * w.d + y * w.h + x * w.w]);
          if (!is_whole<T>(size)) return false;
          is_zero &= size == 0;
        }
      }
    }
  }
  return !is_zero;  // a pruned filter gives zeros under a transform too
}

// No window that meets the input has fewer taps inside it.
inline int64_t fewest_taps(const Axis& axis) {
  const auto inside = [&](int64_t output) {
    const Span taps(output * axis.stride - axis.pad, 1, axis.inputs, axis.taps);
    return taps.end - taps.begin;
  };
  return axis.dilation > 1 ? 1 : std::max<int64_t>(1, std::min(inside(0), inside(axis.outputs - 1)));
}

struct WholeCount {
  int64_t all = 0;
  bool has_nonzero = false;

  template <typename T>
  void add(const T* line, int64_t length, int64_t step) {
    Bits<T> whole{}, nonzero{};
    int64_t i = 0;
    for (; step == 1 && i + kLanes<T> <= length; i += kLanes<T>) {
      const Vec<T> size = magnitude(load(line + i));
      whole -= is_whole<T>(size), nonzero |= is_whole<T>(size) & (size > 0);
    }
    for (int lane = 0; i > 0 && lane < kLanes<T>; ++lane)
      all += whole[lane], has_nonzero |= nonzero[lane] != 0;
    for (; i < length; ++i) {
      if (const T size = std::abs(line[i * step]); is_whole<T>(size)) ++all, has_nonzero |= size > 0;
    }
  }
};

}  // namespace detail

template <typename T>
bool has_whole_filter(const Problem& p, const T* weight) {
  for (int64_t channel = 0; channel < p.out_channels; ++channel) {
    if (detail::is_whole_filter(p, weight + p.filter(channel))) return true;
  }
  return false;
}

// Whether the input has enough whole numbers to fill a window, besides one of zeros, which the guards keep
// exact. So a NaN or a fraction in one place does not cost the rest of a mask its exactness.
template <typename T>
bool may_have_whole_window(const Problem& p, const T* input) {
  struct Dimension {
    int64_t size, step;
  };
  const Strides& in = p.input;
  Dimension order[] = {
      {p.in_w, in.w}, {p.in_h, in.h}, {p.in_d, in.d}, {p.in_channels, in.c}, {p.batch, in.n}};
  if (in.c == 1 && in.w != 1) std::rotate(order, order + 3, order + 4);
  for (int i = 1; i < 5; ++i) {
    if (order[i].step == order[0].size * order[0].step) order[0].size *= std::exchange(order[i].size, 1);
  }
  const int64_t window = p.group_inputs() * detail::fewest_taps(p.depth()) * detail::fewest_taps(p.height()) *
                         detail::fewest_taps(p.width());
  constexpr int64_t kStretch = 4096;  // after which a mask is recognised
  detail::WholeCount count;
  for (int64_t line = 0; line < order[1].size * order[2].size * order[3].size * order[4].size; ++line) {
    const T* start = input;
    for (int64_t i = 1, rest = line; i < 5; rest /= order[i++].size)
      start += rest % order[i].size * order[i].step;
    for (int64_t first = 0; first < order[0].size; first += kStretch) {
      count.add(start + first * order[0].step, std::min(kStretch, order[0].size - first), order[0].step);
      if (count.has_nonzero && count.all >= window) return true;
    }
  }
  return false;
}

}  // namespace convlab
