// Cuts a convolution into tiles, moves them in and out of the transform, and shares them among threads.
#include "tuned/fft.h"

#include <algorithm>
#include <atomic>

#include "tuned/fft_transform.h"
#include "tuned/finite.h"

namespace convlab {
namespace {

using fft::Point;

// Kernel spectra made in one go when they were not prepared. Mirrored by convlab/ops/fft.py.
constexpr int64_t kSpectraBytes = 8 << 20;
constexpr int64_t kPointsPerThread = 1 << 10;

struct Range {
  int64_t begin, end;
};

// One channel of a tensor.
template <typename T>
struct Plane {
  T* data;
  int64_t height, width, row_step, column_step;
};

template <typename T>
class Convolution {
 public:
  Convolution(const Problem& p, FftTile tile)
      : p_(p),
        tile_(tile),
        columns_(tile.height > 1 ? tile.width : folded_columns(tile.width)),
        transform_(tile.height * tile.width / columns_ / 2, columns_, tile.height == 1),
        points_(transform_.points()),
        valid_h_(tile.height - (p.kernel_h - 1) * p.dilation_h),
        valid_w_(tile.width - (p.kernel_w - 1) * p.dilation_w),
        tiles_h_(ceil_div(p.out_h, valid_h_)),
        tiles_w_(ceil_div(p.out_w, valid_w_)) {}

  void prepare(const T* weight, Range outputs, Point<T>* spectra, const Threads& threads) const {
    const int64_t inputs = p_.group_inputs();
    threads.parallel_for((outputs.end - outputs.begin) * inputs, grain(), [&](int64_t begin, int64_t end) {
      Scratch<Point<T>> band(transform_.band_points());
      for (int64_t i = begin; i < end; ++i) {
        read_kernel(weight + (outputs.begin + i / inputs) * p_.weight.n + i % inputs * p_.weight.c,
                    spectra + i * points_);
        transform_.forward(spectra + i * points_, band.data());
      }
    });
  }

  // `spectra` starts at the first of these output channels.
  bool run(const Operands<T>& operands, Range outputs, const Point<T>* spectra,
           const Threads& threads) const {
    const int64_t first_group = outputs.begin / p_.group_outputs();
    const int64_t groups = ceil_div(outputs.end, p_.group_outputs()) - first_group;
    const int64_t tiles = p_.batch * tiles_h_ * tiles_w_;
    // With too few tiles to go round, threads share a tile's output channels and each transforms its input.
    const int64_t shares =
        std::min(std::max<int64_t>(threads.count / (groups * tiles), 1), p_.group_outputs());
    std::atomic<bool> finite{true};
    threads.parallel_for(groups * tiles * shares, grain(), [&](int64_t begin, int64_t end) {
      Scratch<Point<T>> work(transform_.band_points() + points_ * (one_to_one() ? 1 : 1 + p_.group_inputs()));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = first_group + task / shares / tiles, share = task % shares;
        const int64_t first = std::max(outputs.begin, group * p_.group_outputs());
        const int64_t count = std::min(outputs.end, (group + 1) * p_.group_outputs()) - first;
        const Range mine{first + count * share / shares, first + count * (share + 1) / shares};
        const Point<T>* kernels = spectra + (mine.begin - outputs.begin) * p_.group_inputs() * points_;
        if (!run_tile(operands, task / shares % tiles, group, mine, kernels, work.data())) finite = false;
      }
    });
    return finite;
  }

  bool prepare_and_run(const Operands<T>& operands, const Threads& threads) const {
    const int64_t channel_points = p_.group_inputs() * points_;
    // Whole groups to each thread keep a kernel's spectrum in that thread's cache from first use to last.
    const bool by_group = p_.groups % threads.count == 0 || p_.groups >= 8 * threads.count;
    const Threads alone;
    const int64_t unit = by_group ? p_.group_outputs() : p_.out_channels;
    const int64_t chunk = std::clamp<int64_t>(kSpectraBytes / sizeof(Point<T>) / channel_points, 1, unit);
    std::atomic<bool> finite{true};
    threads.parallel_for(p_.out_channels / unit, 1, [&](int64_t begin, int64_t end) {
      Scratch<Point<T>> spectra(chunk * channel_points);
      for (int64_t first = begin * unit; first < end * unit; first += chunk) {
        const Range outputs{first, std::min(first + chunk, end * unit)};
        prepare(operands.weight, outputs, spectra.data(), by_group ? alone : threads);
        if (!run(operands, outputs, spectra.data(), by_group ? alone : threads)) finite = false;
      }
    });
    return finite;
  }

 private:
  static constexpr int kWidth = kLanes<T>;

  // Rows long enough to amortise a pass's overhead, and short enough for a band to stay in L1.
  static int64_t folded_columns(int64_t length) {
    int64_t columns = kWidth;
    while (columns < 64 && length % (4 * columns * kWidth) == 0) columns *= 2;
    return columns;
  }

  int64_t grain() const { return ceil_div(kPointsPerThread, points_); }
  bool one_to_one() const { return p_.group_inputs() == 1 && p_.group_outputs() == 1; }

  // The tile's numbers, in row-major order, fill the real parts of its points and then the imaginary parts.
  // Calls `visit(vector, i)` on the i-th vector from number `first` on, for each i in `range`.
  template <typename Visit>
  CONVLAB_INLINE void for_vectors(Point<T>* tile, int64_t first, Range range, const Visit& visit) const {
    const int64_t half = points_ - first;
    for (int64_t i = range.begin; i < std::min(range.end, half); ++i) visit(tile[first + i].re, i);
    for (int64_t i = std::max(range.begin, half); i < range.end; ++i) visit(tile[i - half].im, i);
  }

  void read_tile(Plane<const T> plane, int64_t top, int64_t left, Point<T>* tile) const {
    const int64_t vectors = tile_.width / kWidth;
    // The vectors that lie wholly inside the plane, and those that touch it.
    const auto clamp = [&](int64_t vector) { return std::clamp<int64_t>(vector, 0, vectors); };
    const Range touching{clamp(-left / kWidth), clamp(ceil_div(plane.width - left, kWidth))};
    Range whole{clamp(ceil_div(-left, kWidth)), clamp((plane.width - left) / kWidth)};
    if (plane.column_step != 1 || whole.end < whole.begin) whole = {touching.begin, touching.begin};

    const auto clear = [](Vec<T>& vector, int64_t) { vector = Vec<T>{}; };
    for (int64_t r = 0; r < tile_.height; ++r) {
      if (top + r < 0 || top + r >= plane.height) {
        for_vectors(tile, r * vectors, {0, vectors}, clear);
        continue;
      }
      const T* row = plane.data + (top + r) * plane.row_step;
      const int64_t ahead = (top + r + kRowsAhead < plane.height ? kRowsAhead * plane.row_step : 0) + left;
      for_vectors(tile, r * vectors, whole, [row, left, ahead](Vec<T>& vector, int64_t i) {
        __builtin_prefetch(row + (ahead + i * kWidth));
        vector = load(row + (left + i * kWidth));
      });
      for (const Range edge : {Range{0, touching.begin}, Range{touching.end, vectors}}) {
        for_vectors(tile, r * vectors, edge, clear);
      }
      for (const Range edge : {Range{touching.begin, whole.begin}, Range{whole.end, touching.end}}) {
        for_vectors(tile, r * vectors, edge, [&](Vec<T>& vector, int64_t i) {
          const int64_t x = left + i * kWidth, end = std::min<int64_t>(kWidth, plane.width - x);
          vector = Vec<T>{};
          for (int64_t k = std::max<int64_t>(0, -x); k < end; ++k)
            vector[k] = row[(x + k) * plane.column_step];
        });
      }
    }
  }

  void read_kernel(const T* weight, Point<T>* tile) const {
    if (p_.dilation_h == 1 && p_.dilation_w == 1) {
      return read_tile({weight, p_.kernel_h, p_.kernel_w, p_.weight.h, p_.weight.w}, 0, 0, tile);
    }
    std::fill_n(tile, points_, Point<T>{});
    for (int64_t y = 0; y < p_.kernel_h; ++y) {
      for (int64_t x = 0; x < p_.kernel_w; ++x) {
        const int64_t at = y * p_.dilation_h * tile_.width + x * p_.dilation_w;
        for_vectors(tile, at / kWidth, {0, 1}, [&](Vec<T>& vector, int64_t) {
          vector[at % kWidth] = weight[y * p_.weight.h + x * p_.weight.w];
        });
      }
    }
  }

  // Fills the plane from the tile's top left corner. Returns whether all of that was finite.
  bool write_tile(Point<T>* tile, T bias, Plane<T> plane) const {
    const T scale = T{1} / (points_ * kWidth);
    const int64_t whole = plane.column_step == 1 ? plane.width / kWidth : 0;
    FiniteCheck<T> check;
    const auto finish = [&check, scale, bias](Vec<T> vector) {
      check.add(vector);
      return vector * scale + bias;
    };
    for (int64_t r = 0; r < plane.height; ++r) {
      T* row = plane.data + r * plane.row_step;
      const int64_t first = r * (tile_.width / kWidth);
      const int64_t ahead = r + kRowsAhead < plane.height ? kRowsAhead * plane.row_step : 0;
      for_vectors(tile, first, {0, whole}, [&](Vec<T>& vector, int64_t i) {
        __builtin_prefetch(row + ahead + i * kWidth, 1);
        store(row + i * kWidth, finish(vector));
      });
      for_vectors(tile, first, {whole, ceil_div(plane.width, kWidth)}, [&](Vec<T>& vector, int64_t i) {
        const int count = std::min<int64_t>(kWidth, plane.width - i * kWidth);
        const Vec<T> result = finish(vector);
        if (plane.column_step == 1) return store_first(row + i * kWidth, result, count);
        for (int k = 0; k < count; ++k) row[(i * kWidth + k) * plane.column_step] = result[k];
      });
    }
    return check.all_finite();
  }

  bool run_tile(const Operands<T>& operands, int64_t index, int64_t group, Range outputs,
                const Point<T>* kernels, Point<T>* work) const {
    const int64_t n = index / tiles_w_ / tiles_h_, inputs = p_.group_inputs();
    const int64_t y = index / tiles_w_ % tiles_h_ * valid_h_, x = index % tiles_w_ * valid_w_;
    Point<T>*band = work, *tile = band + transform_.band_points(), *spectra = tile + points_;

    for (int64_t c = 0; c < inputs; ++c) {
      const T* channel = operands.input + n * p_.input.n + (group * inputs + c) * p_.input.c;
      Point<T>* target = one_to_one() ? tile : spectra + c * points_;
      read_tile({channel, p_.in_h, p_.in_w, p_.input.h, p_.input.w}, y - p_.pad_top, x - p_.pad_left, target);
      if (!one_to_one()) transform_.forward(target, band);
    }
    bool finite = true;
    for (int64_t o = outputs.begin; o < outputs.end; ++o, kernels += inputs * points_) {
      if (one_to_one()) {
        transform_.filter(tile, kernels, band);
      } else {
        transform_.filter_spectra(spectra, kernels, inputs, tile, band);
      }
      const Strides& out = p_.output;
      finite &=
          write_tile(tile, operands.bias ? operands.bias[o] : 0,
                     {operands.output + n * out.n + o * out.c + y * out.h + x * out.w,
                      std::min(valid_h_, p_.out_h - y), std::min(valid_w_, p_.out_w - x), out.h, out.w});
    }
    return finite;
  }

  // A tile's rows are too short for the hardware to prefetch them in time.
  static constexpr int64_t kRowsAhead = 4;

  const Problem& p_;
  FftTile tile_;
  int64_t columns_;
  fft::Transform<T> transform_;
  int64_t points_, valid_h_, valid_w_, tiles_h_, tiles_w_;
};

}  // namespace

template <typename T>
void fft_prepare(const Problem& problem, FftTile tile, const T* weight, T* spectra, const Threads& threads) {
  const Convolution<T> convolution(problem, tile);
  convolution.prepare(weight, {0, problem.out_channels}, reinterpret_cast<Point<T>*>(spectra), threads);
}

template <typename T>
bool fft_conv(const Problem& problem, FftTile tile, const Operands<T>& operands, const T* spectra,
              const Threads& threads) {
  const Convolution<T> convolution(problem, tile);
  if (!spectra) return convolution.prepare_and_run(operands, threads);
  return convolution.run(operands, {0, problem.out_channels}, reinterpret_cast<const Point<T>*>(spectra),
                         threads);
}

template void fft_prepare(const Problem&, FftTile, const float*, float*, const Threads&);
template void fft_prepare(const Problem&, FftTile, const double*, double*, const Threads&);
template bool fft_conv(const Problem&, FftTile, const Operands<float>&, const float*, const Threads&);
template bool fft_conv(const Problem&, FftTile, const Operands<double>&, const double*, const Threads&);

}  // namespace convlab
