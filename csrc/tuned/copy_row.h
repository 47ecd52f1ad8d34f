// Copies a row whose elements may have gaps between them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuned/simd.h"

namespace convlab {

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

}  // namespace convlab
