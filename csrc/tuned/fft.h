// Overlap-save convolution through the FFT, for large kernels. Stride 1; any dilation, groups and layout.
// An output's rounding error is relative to the largest values of its tile, not of its own window.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// The transform's size, at least the dilated kernel's. With L lanes a vector, either height is 2L 2^a 3^b and
// width is L 2^a 3^b, or, for a kernel of one row, height is 1 and width is 2L^2 2^a 3^b.
struct FftTile {
  int64_t height, width;
};

// Writes a spectrum of height * width numbers for each kernel. `spectra` is aligned like a vector.
template <typename T>
void fft_prepare(const Problem& problem, FftTile tile, const T* weight, T* spectra, const Threads& threads);

// `spectra` comes from fft_prepare, or is null. Returns false if an output is not finite: a NaN or an
// infinity has then spread over its tile, and the caller should use another algorithm.
template <typename T>
bool fft_conv(const Problem& problem, FftTile tile, const Operands<T>& operands, const T* spectra,
              const Threads& threads);

}  // namespace convlab
