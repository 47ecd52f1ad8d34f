// Reads tiles of a channels-last tensor into the transformed domain, and writes them back from it.
#pragma once

#include <cstdint>
#include <utility>

#include "tuned/epilogue.h"
#include "tuned/prefetch.h"
#include "tuned/winograd_transforms.h"

namespace convlab::winograd {

// Distances within a tile, in numbers.
struct Steps {
  int64_t row, column;
};

// Neighbouring tiles of one line, for one vector of channels. Only these rows, columns and lanes exist.
struct Line {
  Steps steps;
  int tiles, lanes;
  Span rows, columns;
};

// Position i of tile t goes to target[t + i * step].
template <int kTaps, bool kTall>
void read_tiles(const float* source, const Line& line, Vector* target, int64_t step) {
  constexpr int kOutputs = outputs_for(kTaps);
  static constexpr Vector kPadding{};
  const int lanes = line.lanes;
  const bool has_rows = line.rows.end - line.rows.begin == (kTall ? 6 : 1);
  for (int64_t t = 0, left = 0; t < line.tiles; ++t, left += kOutputs) {
    Steps from = line.steps;
    Vector* next = target + t;
    asm volatile("" : "+r"(from.row), "+r"(from.column), "+r"(step));  // or 72 offsets are kept on the stack
    const float* corner = source + left * from.column;
    const auto write = [&](int, int, Vector value) { *std::exchange(next, next + step) = value; };
    if (has_rows && left >= line.columns.begin && left + 6 <= line.columns.end) {
      transform_tile<InputTransform, kTall>(
          [&](int y, int x) {
            const float* pixel = corner + x * from.column + y * from.row;
            if (x >= 6 - kOutputs) prefetch<Use::kRead>(pixel, (kTall ? 1 : 4) * kOutputs * from.column);
            return load_first(pixel, lanes);
          },
          write);
      continue;
    }
    const Span xs(left - line.columns.begin, 1, line.columns.end - line.columns.begin, 6);
    const uint32_t rows = (1 << line.rows.end) - (1 << line.rows.begin),
                   columns = (1 << xs.end) - (1 << xs.begin);
    transform_tile<InputTransform, kTall>(
        [&](int y, int x) {
          const bool exists = rows >> y & columns >> x & 1;
          return load_first(exists ? corner + x * from.column + y * from.row : numbers(&kPadding), lanes);
        },
        write);
  }
}

// Position i of tile t is at sums[t * tile_step + i * step].
struct Sums {
  const Vector* first;
  int64_t tile_step, step;
};

template <int kTaps, bool kTall>
void write_tiles(Sums sums, Vector bias, float* target, const Line& line, const Finisher& finisher) {
  constexpr int kColumns = outputs_for(kTaps), kRows = kTall ? kColumns : 1;
  const int lanes = line.lanes, rows = line.rows.end;
  for (int64_t t = 0, left = 0; t < line.tiles; ++t, left += kColumns, sums.first += sums.tile_step) {
    Steps to = line.steps;
    asm volatile("" : "+r"(to.row), "+r"(to.column), "+r"(sums.step));
    Vector values[kRows][kColumns];
    transform_tile<OutputTransform<kTaps>, kTall>(
        [&](int y, int x) { return sums.first[(y * 6 + x) * sums.step]; },
        [&](int y, int x, Vector value) { values[y][x] = value + bias; });
    const int64_t columns = line.columns.end - left, ahead = (kTall ? 1 : 4) * kColumns * to.column;
    const auto each = [&](auto* corner, const auto& visit) __attribute__((always_inline)) {
      CONVLAB_UNROLL
      for (int y = 0; y < kRows; ++y) {
        auto* pixel = corner + y * to.row;
        CONVLAB_UNROLL
        for (int x = 0; x < kColumns; ++x, pixel += to.column) {
          if (__builtin_expect((y == 0 || y < rows) && x < columns, 1)) visit(values[y][x], pixel);
        }
      }
    };
    float* const corner = target + left * to.column;
    if (finisher.tile_adds) {
      each(finisher.residual_at(corner), [&](Vector& value, const float* pixel) {
        prefetch<Use::kRead>(pixel, ahead);
        value += load_first(pixel, lanes);
      });
    }
    if (finisher.tile_clamps) {
      CONVLAB_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i) {
        values[i / kColumns][i % kColumns] = finisher.clamp(values[i / kColumns][i % kColumns]);
      }
    }
    each(corner, [&](Vector& value, float* pixel) {
      prefetch<Use::kWrite>(pixel, ahead);
      store_first(pixel, value, lanes);
    });
  }
  for (int y = 0; y < rows; ++y) {
    finisher.after_store(target + y * line.steps.row, lanes, line.columns.end, line.steps.column);
  }
}

}  // namespace convlab::winograd
