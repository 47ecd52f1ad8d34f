// Winograd's F(4x4, 3x3) for dense 3x3 convolutions in float: 36 multiplications for 16 outputs, not 144.
// Stride 1, dilation 1, one group; any padding and layout. An output's rounding error is relative to the
// largest values of its 6x6 tile, not of its own window.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// How many numbers winograd_prepare writes: about four times the weights.
int64_t winograd_prepared_size(const Problem& problem);

// `prepared` is aligned like a vector, and serves inputs of any size.
void winograd_prepare(const Problem& problem, const float* weight, float* prepared, const Threads& threads);

// `prepared` may be null. Returns false if an output is not finite: a NaN or an infinity has then spread over
// its tile, and the caller should use another algorithm.
bool winograd_conv(const Problem& problem, const Operands<float>& operands, const float* prepared,
                   const Threads& threads);

}  // namespace convlab
