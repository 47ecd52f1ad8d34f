#pragma once

#include <cstdint>

// out[x] += tap * in[x * stride] for x in [begin, end)
inline void axpy(float* __restrict out, const float* in, float tap, int64_t stride, int64_t begin,
                 int64_t end) {
  if (stride == 1) {
    for (int64_t x = begin; x < end; ++x) out[x] += tap * in[x];
  } else {
    for (int64_t x = begin; x < end; ++x) out[x] += tap * in[x * stride];
  }
}
