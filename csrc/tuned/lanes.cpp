#include "tuned/lanes.h"

#include "tuned/copy_row.h"

namespace convlab {

void gather_lanes(const float* source, const Lanes& shape, float* target, int64_t pitch) {
  const auto [lanes, lane_step, count, step] = shape;
  if (lane_step == 1 || lanes == 1) {
    for (int64_t j = 0; j < count; ++j) store(target + j * pitch, load_first(source + j * step, lanes));
    return;
  }
  for (int64_t j = 0; j < count; j += kWidth) {
    const int length = lanes_from(j, count);
    const float* rows = source + j * step;
    int64_t row_step = lane_step;
    Vector compact[kWidth], square[kWidth];
    if (step != 1) {
      for (int i = 0; i < lanes; ++i) copy_row(rows + i * lane_step, step, length, numbers(compact + i));
      rows = numbers(compact), row_step = kWidth;
    }
    CONVLAB_UNROLL
    for (int i = 0; i < kWidth; ++i)
      square[i] = i < lanes ? load_first(rows + i * row_step, length) : Vector{};
    transpose<float>(square);
    CONVLAB_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if (i < length) store(target + (j + i) * pitch, square[i]);
    }
  }
}

void scatter_lanes(const float* source, int64_t pitch, float* target, const Lanes& shape) {
  const auto [lanes, lane_step, count, step] = shape;
  if (lane_step == 1) {
    for (int64_t j = 0; j < count; ++j) store_first(target + j * step, load(source + j * pitch), lanes);
  } else if (step == 1 && count > 2) {
    for (int64_t j = 0; j < count; j += kWidth) {
      const int length = lanes_from(j, count);
      Vector square[kWidth];
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = i < length ? load(source + (j + i) * pitch) : Vector{};
      transpose<float>(square);
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) store_first(target + i * lane_step + j, square[i], length);
      }
    }
  } else {
    // One lane at a time, because planes are often a power of two apart, and would share a set of the cache.
    for (int i = 0; i < lanes; ++i) {
      for (int64_t j = 0; j < count; ++j) target[i * lane_step + j * step] = source[j * pitch + i];
    }
  }
}

}  // namespace convlab
