// Max pooling for compiled models. Torch's own always writes the indices too, which nobody reads there.
#pragma once

#include "tuned/problem.h"

namespace convlab {

// The problem's kernel is the pooling window. Both tensors are channels-last, and a NaN wins its windows.
void max_pool(const Problem& p, const float* input, float* output, const Threads& threads);

}  // namespace convlab
