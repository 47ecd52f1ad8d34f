// Every convolution kernel, behind one interface. The plan in convlab/ops chooses among them.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// What a problem asks of a kernel, as rough cycles of each kind. The plan weighs the kinds by constants that
// were fitted to measurements. Mirrored by convlab/ops/kernels.py.
struct Work {
  double arithmetic = 0, transforms = 0;
  double copies = 0;         // of whole vectors
  double scattered = 0;      // numbers moved one at a time
  double steps = 0;          // from one tile, row or block to the next
  double spills = 0;         // because what is reused outgrows a cache
  double checks = 0;         // that a transform's rounding is harmless
  double preparation = 0;    // which prepared weights save
  double scratch_bytes = 0;  // for each thread
  double prepared_bytes = 0;
  int64_t items = 0;   // the pieces that threads can share; none if the kernel cannot do the problem
  int64_t format = 0;  // problems with the same weights and format can share prepared weights

  double cycles() const { return arithmetic + transforms + copies + scattered + steps + spills; }
};

template <typename T>
struct Kernel {
  Work (*work)(const Problem&);
  // Null if the kernel always reads the weights in place. Otherwise it is optional.
  void (*prepare)(const Problem&, const T* weight, T* prepared, const Threads&);
  void (*run)(const Problem&, const Operands<T>&, const Threads&);
};

// Convolution by its definition. Only taps inside a window are multiplied, so a NaN spoils only the windows
// that hold it. Sums are taken in two levels, which keeps the error in float within 1e-5 of the largest
// output even for tens of thousands of taps.

// A vector holds neighbouring pixels of one row. Takes any problem, and suits few channels a group.
template <typename T>
Kernel<T> pixelwise_kernel();
// The same without packing. Takes wide contiguous rows, small kernels and one input channel a group.
template <typename T>
Kernel<T> streaming_kernel();
// A vector holds neighbouring channels of one pixel. Takes one input and one output channel a group, and in
// float an epilogue.
template <typename T>
Kernel<T> channelwise_kernel();
// A vector holds neighbouring output channels. Takes any problem, and suits many channels a group. Takes an
// epilogue.
Kernel<float> dense_kernel();

// Convolution through a transform. An output's rounding error is relative to the largest values of its tile.
// If the settings say `guarded`, outputs where that could exceed kErrorAllowed are computed directly,
// and so are sums of whole numbers.

// The share of an output's sum of |input x weight| that its error may reach.
inline constexpr double kErrorAllowed = 1e-3;

// Overlap-save. Takes images and signals at stride 1. The settings' tile is at least the dilated kernel. With
// L lanes a vector, either its height is 2L 2^a 3^b and its width L 2^a 3^b, or, for a kernel of one row, its
// height is 1 and its width 2L^2 2^a 3^b.
template <typename T>
Kernel<T> fft_kernel();
// Takes one group, and a width that is either strided or dilated, but not both. Takes an epilogue.
Kernel<float> winograd_kernel();

// The weights' gradient, by its definition.

// A vector holds neighbouring output channels. Takes any problem.
Kernel<float> dense_gradient_kernel();
// A vector holds neighbouring channels of one pixel. Takes one input and one output channel a group.
Kernel<float> channelwise_gradient_kernel();
// A vector holds neighbouring pixels of one row. Takes a stride of 1 along the rows.
Kernel<float> pixelwise_gradient_kernel();

// Calls body(begin, end) on ranges of the items, on as many threads as the work repays.
template <typename Body>
void share(const Threads& threads, const Work& work, const Body& body) {
  constexpr double kCyclesPerThread = 10'000;  // waking one costs a few microseconds
  const double cycles = work.cycles();
  const double grain =
      cycles < 2 * kCyclesPerThread ? work.items : work.items * kCyclesPerThread / cycles + 1;
  threads.parallel_for(work.items, static_cast<int64_t>(grain), body);
}

}  // namespace convlab

// Each part of the library holds one type, which CONVLAB_REAL names. The tests build both at once.
#ifdef CONVLAB_REAL
#define CONVLAB_INSTANTIATE(kernel) template Kernel<CONVLAB_REAL> kernel();
#else
#define CONVLAB_INSTANTIATE(kernel) \
  template Kernel<float> kernel();  \
  template Kernel<double> kernel();
#endif
