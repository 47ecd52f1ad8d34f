// The dense kernel for some of the output's pixels only.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// `chosen` has a flag for each pixel of the output, in row-major order. Null chooses them all.
void dense_conv(const Problem& p, const Operands<float>& operands, const uint8_t* chosen,
                const Threads& threads);

}  // namespace convlab
