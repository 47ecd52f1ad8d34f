// Small pieces that the direct kernels share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuned/direct.h"
#include "tuned/simd.h"

namespace convlab {

// The indices i in [0, count) for which start + i * stride lies in [0, size).
struct Span {
  int64_t begin, end;

  Span(int64_t start, int64_t stride, int64_t size, int64_t count) {
    const auto steps = [&](int64_t distance) {
      return std::clamp<int64_t>(stride == 1 ? distance : ceil_div(distance, stride), 0, count);
    };
    begin = steps(-start);
    end = steps(size - start);
  }
};

// Every third lane of three vectors takes two shuffles: the lanes from the first two, then the rest.
struct ThirdsOfFirstTwo {
  static constexpr int source(int lane, int lanes) { return 3 * lane < 2 * lanes ? 3 * lane : 0; }
};
struct ThirdsOfLast {
  static constexpr int source(int lane, int lanes) { return 3 * lane < 2 * lanes ? lane : 3 * lane - lanes; }
};

// Copies `count` elements that lie `step` apart.
template <typename T>
CONVLAB_INLINE void copy_row(const T* source, int64_t step, int64_t count, T* target) {
  constexpr int kStep = kLanes<T>;
  int64_t i = 0;
  if (step == 1) {
    for (; i + kStep <= count; i += kStep) store(target + i, load(source + i));
    if (i < count) store_first(target + i, load_first(source + i, count - i), count - i);
  } else if (step == 2) {
    for (; i + kStep < count; i += kStep) {
      store(target + i, shuffle<EverySecond<0>>(load(source + 2 * i), load(source + 2 * i + kStep)));
    }
    const int rest = 2 * (count - i) - 1, low = std::min(rest, kStep);
    const Vec<T> first = load_first(source + 2 * i, low),
                 second = load_first(source + 2 * i + low, rest - low);
    store_first(target + i, shuffle<EverySecond<0>>(first, second), count - i);
  } else {
    // Interleaved colour images are common enough for a loop of their own.
    for (; step == 3 && i + kStep < count; i += kStep) {
      const Vec<T> first = shuffle<ThirdsOfFirstTwo>(load(source + 3 * i), load(source + 3 * i + kStep));
      store(target + i, shuffle<ThirdsOfLast>(first, load(source + 3 * i + 2 * kStep)));
    }
    for (; i < count; ++i) target[i] = source[i * step];
  }
}

// Calls body(begin, end) on ranges of the items, on as many threads as the work repays.
template <typename Body>
void share(const Threads& threads, const Estimate& work, const Body& body) {
  constexpr double kCyclesPerThread = 20'000;  // waking one costs a few microseconds
  const double grain =
      work.cycles < 2 * kCyclesPerThread ? work.items : work.items * kCyclesPerThread / work.cycles + 1;
  threads.parallel_for(work.items, static_cast<int64_t>(grain), body);
}

// Cycles to read the input and write the output once, by the cache level that can hold both.
template <typename T>
double memory_cycles(const Problem& p) {
  const double lines = p.batch *
                       (1.0 * p.in_channels * p.in_h * p.in_w + 1.0 * p.out_channels * p.out_h * p.out_w) *
                       sizeof(T) / 64;
  return lines * (lines < (768 << 10) / 64 ? 1.5 : lines < (12 << 20) / 64 ? 6.5 : 11);
}

}  // namespace convlab
