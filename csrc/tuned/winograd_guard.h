// Finds the outputs whose rounding error under Winograd could exceed kErrorAllowed, before any is computed.
//
// An output's error is at most a constant times |tile| |w|, in Euclidean norms over all channels. What it is
// allowed is a share of S, the sum of |x w| over its window. For any level t,
//
//   S >= t sum |x| - |window| |shortfall|,  where shortfall = max(t - |w|, 0),
//
// so two sums over each window settle the matter for all output channels at once. An all-zero window in a
// tile that is not, and any tile with a NaN or an infinity, fails the test.
//
// The test is too strict for sparse inputs under pruned filters. So a pixel that fails it gets a second
// chance, in which a few of the largest terms of S are added up for each output channel.
#pragma once

#include <cstdint>

#include "tuned/panels.h"
#include "tuned/winograd_tiling.h"

namespace convlab::winograd {

// The largest squared norms among some filters, in units of each filter's level.
struct FilterNorms {
  float weights = 0, shortfall = 0;

  void include(const FilterNorms& other);
};

// Writes the reciprocal of each filter's level to `scales`.
FilterNorms measure_filters(const Panel& panel, int64_t depth, const Vector* packed, Vector* scales);

struct Filters {
  FilterNorms norms;
  const Vector *packed, *scales;
};

// Sets the flag of each doubtful pixel of the output, in row-major order, and returns how many there are.
int64_t flag_doubtful(const Problem& p, const Tiling& tiling, const Filters& filters, const float* input,
                      uint8_t* flags, const Threads& threads);

double guard_cycles(const Problem& p);

}  // namespace convlab::winograd
