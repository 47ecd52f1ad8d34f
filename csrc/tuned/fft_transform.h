// The Fourier transform of one real tile, arranged for convolution.
//
// A real tile of 2R rows is held as R complex rows, its lower half in the imaginary parts. That maps real
// polynomials modulo y^2R + 1 to complex ones modulo y^R - i, so a real transform costs half a complex one
// and needs no untangling pass. Products then wrap around with a change of sign, but overlap-save discards
// whatever wraps around.
//
// The passes down the columns run depth first, so each works in the smallest cache that can hold its block.
// They end in bands of kLanes rows. A band is transposed, to make each of its columns one vector, and is then
// transformed along the rows, multiplied and transformed back while it is still in the nearest cache.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tuned/fft_passes.h"
#include "tuned/problem.h"

namespace convlab::fft {

template <typename T>
class Transform {
 public:
  static constexpr int kBand = kLanes<T>;

  // `rows` complex rows of `columns` numbers; both are kLanes times 2^a 3^b. If `folded`, the rows are
  // consecutive pieces of one signal, and the transform is one-dimensional.
  Transform(int64_t rows, int64_t columns, bool folded) : columns_(columns), bands_(rows / kBand) {
    std::vector<double> turns = append_passes(down_, {0.25}, bands_, columns);
    append_passes(within_band_, turns, kBand, columns / kBand);
    for (double& turn : turns) turn /= kBand;
    append_passes(along_, folded ? turns : std::vector<double>{0}, columns, 1);
    if (folded) make_twist();
  }

  int64_t points() const { return bands_ * columns_; }

  // Transforms `tile` in place. Point (r, c) of a tile is at r * columns / kLanes + c / kLanes.
  void forward(Point<T>* tile, const Threads& team) const {
    walk<true, false>(tile, team, [&](int64_t index, Point<T>* rows, Point<T>* band) {
      forward_band(index, rows, band);
      std::memcpy(rows, band, columns_ * sizeof(Point<T>));
    });
  }

  // Replaces `tile` with its correlation with the kernel whose spectrum is given, times the tile's size / 2.
  void filter(Point<T>* tile, const Point<T>* kernel, const Threads& team) const {
    walk<true, true>(tile, team, [&](int64_t index, Point<T>* rows, Point<T>* band) {
      forward_band(index, rows, band);
      multiply<false>(band, band, kernel + index * columns_);
      inverse_band(index, band, rows);
    });
  }

  // The same for a sum over channels, from consecutive spectra of tiles and of kernels.
  void filter_spectra(const Point<T>* spectra, const Point<T>* kernels, int64_t channels, Point<T>* tile,
                      const Threads& team) const {
    walk<false, true>(tile, team, [&](int64_t index, Point<T>* rows, Point<T>* band) {
      const int64_t first = index * columns_;
      multiply<false>(band, spectra + first, kernels + first);
      for (int64_t c = 1; c < channels; ++c) {
        multiply<true>(band, spectra + c * points() + first, kernels + c * points() + first);
      }
      inverse_band(index, band, rows);
    });
  }

 private:
  // Folded rows differ in their turns, by the same amounts in every band. Scaling each column by a power of
  // that difference gives all the rows of a band one turn, and so the same twiddles.
  void make_twist() {
    std::vector<Pass<T>> unused;
    const std::vector<double> offsets = append_passes(unused, {0}, kBand, 1);
    twist_.resize(columns_);
    for (int lane = 0; lane < kBand; ++lane) {
      const std::complex<double> step = unit(offsets[lane] / columns_);
      std::complex<double> power = 1;
      for (int64_t column = 0; column < columns_; ++column, power *= step) {
        twist_[column].re[lane] = power.real();
        twist_[column].im[lane] = power.imag();
      }
    }
  }

  using VisitBand = std::function<void(int64_t index, Point<T>* rows, Point<T>* band)>;

  // The team shares each of the first passes, until there are enough blocks for each thread to take its own.
  template <bool kForward, bool kInverse>
  void walk(Point<T>* tile, const Threads& team, const VisitBand& visit) const {
    size_t shared = 0;
    int64_t blocks = 1;
    while (shared < down_.size() && blocks % team.count && blocks < 4 * team.count)
      blocks *= down_[shared++].radix;

    for (size_t depth = 0; kForward && depth < shared; ++depth) share_pass<false>(down_[depth], tile, team);
    team.parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
      Scratch<Point<T>> band(columns_);
      for (int64_t index = begin; index < end; ++index) {
        descend<kForward, kInverse>(tile + index * (points() / blocks), shared, index, band.data(), visit);
      }
    });
    for (size_t depth = shared; kInverse && depth > 0; --depth)
      share_pass<true>(down_[depth - 1], tile, team);
  }

  template <bool kInverse>
  void share_pass(const Pass<T>& pass, Point<T>* tile, const Threads& team) const {
    team.parallel_for(pass.span, 1, [&](int64_t begin, int64_t end) {
      pass.template run<kInverse>(tile + begin, 0, points() / (pass.radix * pass.span), end - begin);
    });
  }

  template <bool kForward, bool kInverse>
  void descend(Point<T>* block, size_t depth, int64_t index, Point<T>* band, const VisitBand& visit) const {
    if (depth == down_.size()) return visit(index, block, band);
    const Pass<T>& pass = down_[depth];
    if (kForward) pass.template run<false>(block, index, 1, pass.span);
    for (int k = 0; k < pass.radix; ++k) {
      descend<kForward, kInverse>(block + k * pass.span, depth + 1, index * pass.radix + k, band, visit);
    }
    if (kInverse) pass.template run<true>(block, index, 1, pass.span);
  }

  template <bool kInverse>
  void run_on_band(const std::vector<Pass<T>>& passes, int64_t index, Point<T>* data) const {
    for (size_t i = 0; i < passes.size(); ++i) {
      const Pass<T>& pass = passes[kInverse ? passes.size() - 1 - i : i];
      const int64_t blocks = static_cast<int32_t>(columns_) / static_cast<int32_t>(pass.radix * pass.span);
      pass.template run<kInverse>(data, index * blocks, blocks, pass.span);
    }
  }

  void forward_band(int64_t index, Point<T>* rows, Point<T>* band) const {
    run_on_band<false>(within_band_, index, rows);
    const int64_t squares = columns_ / kBand;
    for (int64_t s = 0; s < squares; ++s) transpose_square(rows + s, squares, band + s * kBand, 1);
    if (!twist_.empty()) {
      for (int64_t c = 0; c < columns_; ++c) band[c] = times<false>(band[c], twist_[c]);
    }
    run_on_band<false>(along_, twist_.empty() ? 0 : index, band);
  }

  void inverse_band(int64_t index, Point<T>* band, Point<T>* rows) const {
    run_on_band<true>(along_, twist_.empty() ? 0 : index, band);
    if (!twist_.empty()) multiply<false>(band, band, twist_.data());
    const int64_t squares = columns_ / kBand;
    for (int64_t s = 0; s < squares; ++s) transpose_square(band + s * kBand, 1, rows + s, squares);
    run_on_band<true>(within_band_, index, rows);
  }

  static void transpose_square(const Point<T>* source, int64_t source_step, Point<T>* target,
                               int64_t target_step) {
    for (const auto part : {&Point<T>::re, &Point<T>::im}) {
      Vec<T> square[kBand];
      CONVLAB_UNROLL
      for (int i = 0; i < kBand; ++i) square[i] = source[i * source_step].*part;
      transpose<T>(square);
      CONVLAB_UNROLL
      for (int i = 0; i < kBand; ++i) target[i * target_step].*part = square[i];
    }
  }

  // Conjugating a kernel's spectrum turns convolution into the correlation that torch computes.
  template <bool kAccumulate>
  void multiply(Point<T>* band, const Point<T>* a, const Point<T>* conjugated) const {
    for (int64_t c = 0, columns = columns_; c < columns; ++c) {
      Point<T> product = times<true>(a[c], conjugated[c]);
      if (kAccumulate) product = product + band[c];
      band[c].re = product.re;
      band[c].im = product.im;
    }
  }

  int64_t columns_, bands_;
  std::vector<Pass<T>> down_, within_band_, along_;
  std::vector<Point<T>> twist_;
};

}  // namespace convlab::fft
