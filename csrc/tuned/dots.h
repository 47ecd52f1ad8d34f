// Direct convolution as dot products of windows and filters, with neighbouring terms in a vector's lanes. It
// reads the weights in place, so it suits few pixels, where packing the weights would cost as much as the
// sums.
#pragma once

#include "tuned/problem.h"

namespace convlab {

// Rough cycles beyond those of the multiplications. Infinite if it cannot do the problem.
double dots_overhead(const Problem& p);

void convolve_by_dots(const Problem& p, const Operands<float>& operands, const Threads& threads);

}  // namespace convlab
