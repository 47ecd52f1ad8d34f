// The butterfly passes of a complex FFT whose points are whole vectors, so that no pass needs a shuffle.
//
// A block of n points is a polynomial modulo x^n - e(turn), where e(t) = exp(2 pi i t). A pass of radix R
// splits it into R blocks of n / R points, the k-th with turn (turn + k) / R. One twiddle thus serves a whole
// block, and the spectrum is left in scrambled order, which a convolution never needs to undo.
#pragma once

#include <complex>
#include <cstdint>
#include <vector>

#include "tuned/simd.h"

namespace convlab::fft {

template <typename T>
struct Point {
  Vec<T> re, im;
};

template <typename T>
CONVLAB_INLINE Point<T> operator+(Point<T> a, Point<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <typename T>
CONVLAB_INLINE Point<T> operator-(Point<T> a, Point<T> b) {
  return {a.re - b.re, a.im - b.im};
}

// a * b, or a * conj(b).
template <bool kConjugate, typename T>
CONVLAB_INLINE Point<T> times(Point<T> a, Point<T> b) {
  if constexpr (kConjugate) return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
  return {a.re * b.re - a.im * b.im, a.im * b.re + a.re * b.im};
}

// A discrete Fourier transform of kRadix points, in place. The inverse is not scaled.
template <int kRadix, bool kInverse, typename T>
CONVLAB_INLINE void butterfly(Point<T>* x) {
  if constexpr (kRadix == 2) {
    const Point<T> sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  } else if constexpr (kRadix == 3) {
    constexpr T kSine = (kInverse ? -1 : 1) * 0.86602540378443864676;
    const Point<T> sum = x[1] + x[2], gap = x[1] - x[2];
    const Point<T> middle{x[0].re - T{0.5} * sum.re, x[0].im - T{0.5} * sum.im};
    x[0] = x[0] + sum;
    x[1] = {middle.re - kSine * gap.im, middle.im + kSine * gap.re};
    x[2] = {middle.re + kSine * gap.im, middle.im - kSine * gap.re};
  } else {
    static_assert(kRadix == 4);
    const Point<T> even_sum = x[0] + x[2], even_gap = x[0] - x[2];
    const Point<T> odd_sum = x[1] + x[3], odd_gap = x[1] - x[3];
    x[0] = even_sum + odd_sum;
    x[2] = even_sum - odd_sum;
    x[kInverse ? 3 : 1] = {even_gap.re - odd_gap.im, even_gap.im + odd_gap.re};
    x[kInverse ? 1 : 3] = {even_gap.re + odd_gap.im, even_gap.im - odd_gap.re};
  }
}

// One pass over consecutive blocks of kRadix * span points, with kRadix - 1 twiddles a block.
// A block has `span` butterflies, of which the first `count` are done.
template <int kRadix, bool kInverse, typename T>
void run_pass(Point<T>* data, int64_t blocks, int64_t span, int64_t count, const std::complex<T>* twiddles) {
  for (; blocks > 0; --blocks, twiddles += kRadix - 1, data += kRadix * span - count) {
    Point<T> twiddle[kRadix];
    CONVLAB_UNROLL
    for (int k = 1; k < kRadix; ++k) {
      twiddle[k] = {broadcast(twiddles[k - 1].real()), broadcast(twiddles[k - 1].imag())};
    }
    for (const Point<T>* end = data + count; data != end; ++data) {
      Point<T> x[kRadix];
      CONVLAB_UNROLL
      for (int k = 0; k < kRadix; ++k) {
        x[k] = {data[k * span].re, data[k * span].im};
        keep_in_register(x[k].re);
        keep_in_register(x[k].im);
        if (k > 0 && !kInverse) x[k] = times<false>(x[k], twiddle[k]);
      }
      butterfly<kRadix, kInverse>(x);
      CONVLAB_UNROLL
      for (int k = 0; k < kRadix; ++k) {
        if (k > 0 && kInverse) x[k] = times<true>(x[k], twiddle[k]);
        data[k * span].re = x[k].re;
        data[k * span].im = x[k].im;
      }
    }
  }
}

inline std::complex<double> unit(double turn) { return std::polar(1.0, 6.283185307179586477 * turn); }

// All the blocks at one depth of the splitting.
template <typename T>
struct Pass {
  int radix;
  int64_t span;
  std::vector<std::complex<T>> twiddles;

  // `data` holds the blocks from number `first` on.
  template <bool kInverse>
  void run(Point<T>* data, int64_t first, int64_t blocks, int64_t count) const {
    const auto pass = radix == 4   ? run_pass<4, kInverse, T>
                      : radix == 3 ? run_pass<3, kInverse, T>
                                   : run_pass<2, kInverse, T>;
    pass(data, blocks, span, count, twiddles.data() + first * (radix - 1));
  }
};

// Appends the passes that split each block, given by its turn, into `parts` (2^a 3^b) blocks of `span`
// points. Returns the turns of those.
template <typename T>
std::vector<double> append_passes(std::vector<Pass<T>>& passes, std::vector<double> turns, int64_t parts,
                                  int64_t span) {
  while (parts > 1) {
    // The early passes are the ones that miss the cache, so they get the most work for each load.
    const int radix = parts % 4 == 0 ? 4 : parts % 3 == 0 ? 3 : 2;
    parts /= radix;
    Pass<T> pass{radix, parts * span, std::vector<std::complex<T>>(turns.size() * (radix - 1))};
    std::vector<double> split(turns.size() * radix);
    for (size_t block = 0; block < turns.size(); ++block) {
      const std::complex<double> root = unit(turns[block] / radix);
      std::complex<double> power = root;
      for (int k = 0; k < radix - 1; ++k, power *= root) pass.twiddles[block * (radix - 1) + k] = power;
      for (int k = 0; k < radix; ++k) split[block * radix + k] = (turns[block] + k) / radix;
    }
    passes.push_back(std::move(pass));
    turns = std::move(split);
  }
  return turns;
}

}  // namespace convlab::fft
