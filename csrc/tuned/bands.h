// Runs several layers over one band of rows after another, so that what passes between them stays in L2.
#pragma once

#include <vector>

#include "tuned/kernels.h"

namespace convlab {

// A layer on images, with a channels-last output. Every row of the output must meet a row of the input, and
// the kernel's prepared weights must suit any number of rows.
struct BandedLayer {
  const Kernel<float>* kernel;
  const Problem* problem;
  Operands<float> operands;
};

// Each layer reads the one before. Only the first has an input, and only the last an output or a residual.
void run_in_bands(const std::vector<BandedLayer>& layers, const Threads& threads);

}  // namespace convlab
