// Notices NaN and infinity among the vectors that a kernel stores.
#pragma once

#include "tuned/simd.h"

namespace convlab {

template <typename T>
class FiniteCheck {
 public:
  // x - x is all zero bits (or only a sign) for a finite x, and NaN otherwise.
  CONVLAB_INLINE void add(Vec<T> value) { seen_ |= reinterpret_cast<Bits>(value - value); }

  bool all_finite() const {
    const Vec<T> seen = reinterpret_cast<Vec<T>>(seen_);
    bool finite = true;
    for (int lane = 0; lane < kLanes<T>; ++lane) finite &= seen[lane] == 0;
    return finite;
  }

 private:
  using Bits = decltype(Vec<T>{} < Vec<T>{});
  Bits seen_{};
};

}  // namespace convlab
