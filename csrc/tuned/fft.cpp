// Cuts a convolution into tiles, moves them in and out of the transform, and shares them among threads.
#include "tuned/fft.h"

#include <algorithm>
#include <atomic>
#include <functional>

#include "tuned/fft_transform.h"
#include "tuned/finite.h"
#include "tuned/prefetch.h"

namespace convlab {
namespace {

using fft::Point;

// Kernel spectra made in one go when they were not prepared. Mirrored by convlab/ops/fft.py.
constexpr int64_t kSpectraBytes = 8 << 20;
constexpr int64_t kPointsPerThread = 1 << 9;
// A tile of this size is worth sharing among threads that would otherwise wait.
constexpr int64_t kSharedTileBytes = 256 << 10;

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
    distribute((outputs.end - outputs.begin) * inputs, threads,
               [&](int64_t begin, int64_t end, const Threads& team) {
                 for (int64_t i = begin; i < end; ++i) {
                   read_kernel(weight + (outputs.begin + i / inputs) * p_.weight.n + i % inputs * p_.weight.c,
                               spectra + i * points_, team);
                   transform_.forward(spectra + i * points_, team);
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
    distribute(groups * tiles * shares, threads, [&](int64_t begin, int64_t end, const Threads& team) {
      Scratch<Point<T>> work(points_ * (one_to_one() ? 1 : 1 + p_.group_inputs()));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = first_group + task / shares / tiles, share = task % shares;
        const int64_t first = std::max(outputs.begin, group * p_.group_outputs());
        const int64_t count = std::min(outputs.end, (group + 1) * p_.group_outputs()) - first;
        const Range mine{first + count * share / shares, first + count * (share + 1) / shares};
        const Point<T>* kernels = spectra + (mine.begin - outputs.begin) * p_.group_inputs() * points_;
        if (!run_tile(operands, task / shares % tiles, group, mine, kernels, work.data(), team))
          finite = false;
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

  // Gives each thread its own tasks. If only one or two large ones are left over, all threads share those.
  void distribute(int64_t tasks, const Threads& threads,
                  const std::function<void(int64_t, int64_t, const Threads&)>& body) const {
    const bool large = points_ * int64_t{sizeof(Point<T>)} >= kSharedTileBytes;
    const int64_t rest = tasks % threads.count;
    const int64_t own = large && rest <= std::min(threads.count / 2, 2) ? tasks - rest : tasks;
    if (own > 0) {
      threads.parallel_for(own, ceil_div(kPointsPerThread, points_),
                           [&](int64_t begin, int64_t end) { body(begin, end, Threads{}); });
    }
    if (own < tasks) body(own, tasks, threads);
  }

  bool one_to_one() const { return p_.group_inputs() == 1 && p_.group_outputs() == 1; }

  // The tile's numbers, in row-major order, fill the real parts of its points and then the imaginary parts.
  // Calls `visit(vector, i)` on the i-th vector from number `first` on, for each i in `range`.
  template <typename Visit>
  CONVLAB_INLINE void for_vectors(Point<T>* tile, int64_t first, Range range, const Visit& visit) const {
    const int64_t half = points_ - first;
    for (int64_t i = range.begin; i < std::min(range.end, half); ++i) visit(tile[first + i].re, i);
    for (int64_t i = std::max(range.begin, half); i < range.end; ++i) visit(tile[i - half].im, i);
  }

  // Rows half a tile apart share their points, so the same thread reads both.
  void read_tile(Plane<const T> plane, int64_t top, int64_t left, Point<T>* tile, const Threads& team) const {
    team.parallel_for(points_, 1, [&](int64_t begin, int64_t end) {
      read_vectors(plane, top, left, tile, {begin, end});
      read_vectors(plane, top, left, tile, {points_ + begin, points_ + end});
    });
  }

  void read_vectors(Plane<const T> plane, int64_t top, int64_t left, Point<T>* tile, Range part) const {
    const int64_t vectors = tile_.width / kWidth;
    // The vectors that lie wholly inside the plane, and those that touch it.
    const auto clamp = [&](int64_t vector) { return std::clamp<int64_t>(vector, 0, vectors); };
    const Range touching{clamp(-left / kWidth), clamp(ceil_div(plane.width - left, kWidth))};
    Range whole{clamp(ceil_div(-left, kWidth)), clamp((plane.width - left) / kWidth)};
    if (plane.column_step != 1 || whole.end < whole.begin) whole = {touching.begin, touching.begin};

    const auto clear = [](Vec<T>& vector, int64_t) { vector = Vec<T>{}; };
    for (int64_t r = part.begin / vectors; r * vectors < part.end; ++r) {
      const auto fill = [&](Range range, const auto& visit) {
        const int64_t first = r * vectors;
        for_vectors(tile, first,
                    {std::max(range.begin, part.begin - first), std::min(range.end, part.end - first)},
                    visit);
      };
      if (top + r < 0 || top + r >= plane.height) {
        fill({0, vectors}, clear);
        continue;
      }
      const T* row = plane.data + (top + r) * plane.row_step;
      const int64_t ahead =
          (top + r + kRowsAhead < plane.height ? kRowsAhead * plane.row_step : kColumnsAhead) + left;
      fill(whole, [row, left, ahead](Vec<T>& vector, int64_t i) {
        prefetch<Use::kRead>(row, ahead + i * kWidth);
        vector = load(row + (left + i * kWidth));
      });
      if (whole.end - whole.begin == vectors) continue;
      for (const Range edge : {Range{0, touching.begin}, Range{touching.end, vectors}}) fill(edge, clear);
      for (const Range edge : {Range{touching.begin, whole.begin}, Range{whole.end, touching.end}}) {
        fill(edge, [&](Vec<T>& vector, int64_t i) { vector = read_edge(plane, row, left + i * kWidth); });
      }
    }
  }

  // The vector at column x of a row, which may reach into the padding or have gaps in memory.
  static Vec<T> read_edge(const Plane<const T>& plane, const T* row, int64_t x) {
    const int end = std::min<int64_t>(kWidth, plane.width - x);
    if (x >= 0 && plane.column_step == 1) return load_first(row + x, end);
    T numbers[kWidth] = {};
    for (int64_t k = std::max<int64_t>(0, -x); k < end; ++k) numbers[k] = row[(x + k) * plane.column_step];
    return load(numbers);
  }

  void read_kernel(const T* weight, Point<T>* tile, const Threads& team) const {
    if (p_.dilation_h == 1 && p_.dilation_w == 1) {
      return read_tile({weight, p_.kernel_h, p_.kernel_w, p_.weight.h, p_.weight.w}, 0, 0, tile, team);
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
  bool write_tile(Point<T>* tile, T bias, Plane<T> plane, const Threads& team) const {
    std::atomic<bool> finite{true};
    const Range rows{0, plane.height}, vectors{0, ceil_div(plane.width, kWidth)};
    const bool one_row = plane.height == 1;
    team.parallel_for(one_row ? vectors.end : rows.end, 1, [&](int64_t begin, int64_t end) {
      const Range part{begin, end};
      if (!write_vectors(tile, bias, plane, one_row ? rows : part, one_row ? part : vectors)) finite = false;
    });
    return finite;
  }

  bool write_vectors(Point<T>* tile, T bias, Plane<T> plane, Range rows, Range vectors) const {
    const T scale = T{1} / (points_ * kWidth);
    const int64_t whole =
        std::clamp(plane.column_step == 1 ? plane.width / kWidth : 0, vectors.begin, vectors.end);
    FiniteCheck<T> check;
    const auto finish = [&check, scale, bias](Vec<T> vector) {
      check.add(vector);
      return vector * scale + bias;
    };
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      T* row = plane.data + r * plane.row_step;
      const int64_t first = r * (tile_.width / kWidth);
      const int64_t ahead = r + kRowsAhead < plane.height ? kRowsAhead * plane.row_step : kColumnsAhead;
      for_vectors(tile, first, {vectors.begin, whole}, [&](Vec<T>& vector, int64_t i) {
        prefetch<Use::kWrite>(row, ahead + i * kWidth);
        store(row + i * kWidth, finish(vector));
      });
      for_vectors(tile, first, {whole, vectors.end}, [&](Vec<T>& vector, int64_t i) {
        const int count = std::min<int64_t>(kWidth, plane.width - i * kWidth);
        const Vec<T> result = finish(vector);
        if (plane.column_step == 1) return store_first(row + i * kWidth, result, count);
        for (int k = 0; k < count; ++k) row[(i * kWidth + k) * plane.column_step] = result[k];
      });
    }
    return check.all_finite();
  }

  bool run_tile(const Operands<T>& operands, int64_t index, int64_t group, Range outputs,
                const Point<T>* kernels, Point<T>* tile, const Threads& team) const {
    const int64_t n = index / tiles_w_ / tiles_h_, inputs = p_.group_inputs();
    const int64_t y = index / tiles_w_ % tiles_h_ * valid_h_, x = index % tiles_w_ * valid_w_;
    Point<T>* spectra = tile + points_;

    for (int64_t c = 0; c < inputs; ++c) {
      const T* channel = operands.input + n * p_.input.n + (group * inputs + c) * p_.input.c;
      Point<T>* target = one_to_one() ? tile : spectra + c * points_;
      read_tile({channel, p_.in_h, p_.in_w, p_.input.h, p_.input.w}, y - p_.pad_top, x - p_.pad_left, target,
                team);
      if (!one_to_one()) transform_.forward(target, team);
    }
    bool finite = true;
    for (int64_t o = outputs.begin; o < outputs.end; ++o, kernels += inputs * points_) {
      if (one_to_one()) {
        transform_.filter(tile, kernels, team);
      } else {
        transform_.filter_spectra(spectra, kernels, inputs, tile, team);
      }
      const Strides& out = p_.output;
      finite &= write_tile(tile, operands.bias ? operands.bias[o] : 0,
                           {operands.output + n * out.n + o * out.c + y * out.h + x * out.w,
                            std::min(valid_h_, p_.out_h - y), std::min(valid_w_, p_.out_w - x), out.h, out.w},
                           team);
    }
    return finite;
  }

  // A tile's rows are too short for the hardware to prefetch them in time. A signal has no further rows.
  static constexpr int64_t kRowsAhead = 4, kColumnsAhead = 2048 / sizeof(T);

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
