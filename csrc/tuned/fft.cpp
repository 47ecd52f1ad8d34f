// Cuts a convolution into tiles, moves them in and out of the transform, and shares them among threads.
#include <algorithm>
#include <atomic>
#include <functional>
#include <vector>

#include "tuned/fft_fallback.h"
#include "tuned/fft_guard.h"
#include "tuned/fft_transform.h"
#include "tuned/kernels.h"
#include "tuned/prefetch.h"
#include "tuned/whole_numbers.h"

namespace convlab {
namespace {

using fft::Fallback;
using fft::Filter;
using fft::Largest;
using fft::Point;
using fft::Range;
using fft::Region;

// Kernel spectra made in one go when they were not prepared.
constexpr int64_t kSpectraBytes = 8 << 20;
constexpr int64_t kPointsPerThread = 1 << 9;
// A tile of this size is worth sharing among threads that would otherwise wait.
constexpr int64_t kSharedTileBytes = 256 << 10;

// Spectra and filters, from some output channel on.
template <typename T>
struct Kernels {
  Point<T>* spectra;
  Filter<T>* filters;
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
  explicit Convolution(const Problem& p)
      : p_(p),
        tile_{p.settings.tile_height, p.settings.tile_width},
        columns_(tile_.height > 1 ? tile_.width : folded_columns(tile_.width)),
        transform_(tile_.height * tile_.width / columns_ / 2, columns_, tile_.height == 1),
        points_(transform_.points()),
        valid_h_(tile_.height - (p.kernel_h - 1) * p.dilation_h),
        valid_w_(tile_.width - (p.kernel_w - 1) * p.dilation_w),
        tiles_h_(ceil_div(p.out_h, valid_h_)),
        tiles_w_(ceil_div(p.out_w, valid_w_)) {}

  // Prepared weights hold all the spectra, and then all the filters.
  Kernels<T> kernels_in(T* memory, int64_t outputs) const {
    Point<T>* spectra = reinterpret_cast<Point<T>*>(memory);
    return {spectra, reinterpret_cast<Filter<T>*>(spectra + outputs * p_.group_inputs() * points_)};
  }

  void prepare(const T* weight, Range outputs, Kernels<T> kernels, const Threads& threads) const {
    const int64_t inputs = p_.group_inputs();
    distribute((outputs.end - outputs.begin) * inputs, threads,
               [&](int64_t begin, int64_t end, const Threads& team) {
                 for (int64_t i = begin; i < end; ++i) {
                   const T* filter = weight + p_.filter(outputs.begin + i / inputs);
                   read_kernel(filter + i % inputs * p_.weight.c, kernels.spectra + i * points_, team);
                   transform_.forward(kernels.spectra + i * points_, team);
                   if (p_.settings.guarded && i % inputs == 0)
                     kernels.filters[i / inputs] = fft::measure_filter(p_, filter);
                 }
               });
  }

  // `kernels` start at the first of these output channels.
  void run(const Operands<T>& operands, Range outputs, Kernels<T> kernels, Fallback<T>& fallback,
           const Threads& threads) const {
    const int64_t first_group = outputs.begin / p_.group_outputs();
    const int64_t groups = ceil_div(outputs.end, p_.group_outputs()) - first_group;
    const int64_t tiles = p_.batch * tiles_h_ * tiles_w_;
    // With too few tiles to go round, threads share a tile's output channels and each transforms its input.
    const int64_t shares =
        std::min(std::max<int64_t>(threads.count / (groups * tiles), 1), p_.group_outputs());
    distribute(groups * tiles * shares, threads, [&](int64_t begin, int64_t end, const Threads& team) {
      Scratch<Point<T>> work(points_ * (one_to_one() ? 1 : 1 + p_.group_inputs()));
      for (int64_t task = begin; task < end && !fallback.takes_all(); ++task) {
        const int64_t group = first_group + task / shares / tiles, share = task % shares,
                      tile = task / shares % tiles;
        const int64_t first = std::max(outputs.begin, group * p_.group_outputs());
        const int64_t count = std::min(outputs.end, (group + 1) * p_.group_outputs()) - first;
        const int64_t y = tile / tiles_w_ % tiles_h_ * valid_h_, x = tile % tiles_w_ * valid_w_;
        Region region{tile / tiles_w_ / tiles_h_,
                      group,
                      y,
                      x,
                      std::min(valid_h_, p_.out_h - y),
                      std::min(valid_w_, p_.out_w - x),
                      {first + count * share / shares, first + count * (share + 1) / shares}};
        const int64_t skipped = region.channels.begin - outputs.begin;
        fallback.count_done(region);
        region.channels.begin +=
            run_tile(operands, region,
                     {kernels.spectra + skipped * p_.group_inputs() * points_, kernels.filters + skipped},
                     work.data(), team);
        if (region.channels.begin < region.channels.end) fallback.refuse(region);
      }
    });
  }

  void prepare_and_run(const Operands<T>& operands, Fallback<T>& fallback, const Threads& threads) const {
    const int64_t channel_points = p_.group_inputs() * points_;
    // Whole groups to each thread keep a kernel's spectrum in that thread's cache from first use to last.
    const bool by_group = p_.groups % threads.count == 0 || p_.groups >= 8 * threads.count;
    const Threads alone;
    const int64_t unit = by_group ? p_.group_outputs() : p_.out_channels;
    const int64_t chunk = std::clamp<int64_t>(kSpectraBytes / sizeof(Point<T>) / channel_points, 1, unit);
    threads.parallel_for(p_.out_channels / unit, 1, [&](int64_t begin, int64_t end) {
      const Scratch<Point<T>> spectra(chunk * channel_points);
      const Scratch<Filter<T>> filters(chunk);
      for (int64_t first = begin * unit; first < end * unit && !fallback.takes_all(); first += chunk) {
        const Range outputs{first, std::min(first + chunk, end * unit)};
        prepare(operands.weight, outputs, {spectra.data(), filters.data()}, by_group ? alone : threads);
        run(operands, outputs, {spectra.data(), filters.data()}, fallback, by_group ? alone : threads);
      }
    });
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

  static void raise(std::atomic<T>& largest, T value) {
    for (T seen = largest; seen < value && !largest.compare_exchange_weak(seen, value);) continue;
  }

  // Returns the largest magnitude. Rows half a tile apart share their points, so the same thread reads both.
  T read_tile(Plane<const T> plane, int64_t top, int64_t left, Point<T>* tile, const Threads& team) const {
    std::atomic<T> largest{0};
    team.parallel_for(points_, 1, [&](int64_t begin, int64_t end) {
      for (const int64_t half : {int64_t{0}, points_}) {
        raise(largest, read_vectors(plane, top, left, tile, {half + begin, half + end}));
      }
    });
    return largest;
  }

  T read_vectors(Plane<const T> plane, int64_t top, int64_t left, Point<T>* tile, Range part) const {
    const int64_t vectors = tile_.width / kWidth;
    // The vectors that lie wholly inside the plane, and those that touch it.
    const auto clamp = [&](int64_t vector) { return std::clamp<int64_t>(vector, 0, vectors); };
    const Range touching{clamp(-left / kWidth), clamp(ceil_div(plane.width - left, kWidth))};
    Range whole{clamp(ceil_div(-left, kWidth)), clamp((plane.width - left) / kWidth)};
    if (plane.column_step != 1 || whole.end < whole.begin) whole = {touching.begin, touching.begin};

    const auto clear = [](Vec<T>& vector, int64_t) { vector = Vec<T>{}; };
    Largest<T> largest;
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
      fill(whole, [row, left, ahead, &largest](Vec<T>& vector, int64_t i) {
        prefetch<Use::kRead>(row, ahead + i * kWidth);
        largest.add(vector = load(row + (left + i * kWidth)));
      });
      if (whole.end - whole.begin == vectors) continue;
      for (const Range edge : {Range{0, touching.begin}, Range{touching.end, vectors}}) fill(edge, clear);
      for (const Range edge : {Range{touching.begin, whole.begin}, Range{whole.end, touching.end}}) {
        fill(edge, [&](Vec<T>& vector, int64_t i) {
          largest.add(vector = read_edge(plane, row, left + i * kWidth));
        });
      }
    }
    return largest.value();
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
      read_tile({weight, p_.kernel_h, p_.kernel_w, p_.weight.h, p_.weight.w}, 0, 0, tile, team);
      return;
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

  T largest_in(const Point<T>* tile, const Threads& team) const {
    std::atomic<T> result{0};
    team.parallel_for(points_, 1, [&](int64_t begin, int64_t end) {
      Largest<T> largest;
      for (const Point<T>* point = tile + begin; point != tile + end; ++point)
        largest.add(point->re), largest.add(point->im);
      raise(result, largest.value());
    });
    return result;
  }

  // Some outputs of one vector, each smaller than the least sum.
  struct Doubt {
    int32_t row;
    uint32_t lanes;
    int64_t column;
  };

  // Fills the plane from the tile's top left corner. Returns false if so many outputs are doubtful that they
  // are better computed together.
  bool write_tile(Point<T>* tile, T bias, Plane<T> plane, const Region& region,
                  const fft::Windows<T>& windows, T least, const Threads& team) const {
    std::atomic<bool> settled{true};
    const Range rows{0, plane.height}, vectors{0, ceil_div(plane.width, kWidth)};
    const bool one_row = plane.height == 1;
    const int64_t items = one_row ? vectors.end : rows.end;
    team.parallel_for(items, 1, [&](int64_t begin, int64_t end) {
      const Range part{begin, end};
      const int64_t count = rows.end * vectors.end / items * (end - begin);
      const Scratch<Doubt> doubts(count + 1);
      const Doubt* last = write_vectors(tile, bias, plane, one_row ? rows : part, one_row ? part : vectors,
                                        least, doubts.data());
      // A term here takes as long as several vectors of them do in a direct kernel.
      const int64_t allowed = count * (kWidth + p_.group_inputs() * p_.taps() / 16);
      int64_t terms = 0;
      for (const Doubt* doubt = doubts.data(); doubt != last; ++doubt) {
        uint32_t lanes =
            doubt->lanes & windows.unsettled(region.y + doubt->row, region.x + doubt->column, least);
        for (; lanes; lanes &= lanes - 1, terms += 8) {
          if (terms > allowed) return void(settled = false);
          const int64_t x = doubt->column + __builtin_ctz(lanes);
          if (T sum;
              x < plane.width && !windows.reaches(region.y + doubt->row, region.x + x, least, sum, terms)) {
            plane.data[doubt->row * plane.row_step + x * plane.column_step] = sum + bias;
          }
        }
      }
    });
    return settled;
  }

  // Returns the end of the doubts that it has listed.
  Doubt* write_vectors(Point<T>* tile, T bias, Plane<T> plane, Range rows, Range vectors, T least,
                       Doubt* doubts) const {
    const T scale = output_scale();
    const int64_t whole =
        std::clamp(plane.column_step == 1 ? plane.width / kWidth : 0, vectors.begin, vectors.end);
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      const auto finish = [&doubts, r, scale, bias, least](Vec<T> vector, int64_t i) {
        vector *= scale;
        // No branch, as it could not be predicted.
        const uint32_t lanes = lanes_below<T>(magnitude(vector), broadcast(least));
        *doubts = {static_cast<int32_t>(r), lanes, i * kWidth};
        doubts += lanes != 0;
        return vector + bias;
      };
      T* row = plane.data + r * plane.row_step;
      const int64_t first = r * (tile_.width / kWidth);
      const int64_t ahead = r + kRowsAhead < plane.height ? kRowsAhead * plane.row_step : kColumnsAhead;
      for_vectors(tile, first, {vectors.begin, whole}, [&](Vec<T>& vector, int64_t i) {
        prefetch<Use::kWrite>(row, ahead + i * kWidth);
        store(row + i * kWidth, finish(vector, i));
      });
      for_vectors(tile, first, {whole, vectors.end}, [&](Vec<T>& vector, int64_t i) {
        const int count = std::min<int64_t>(kWidth, plane.width - i * kWidth);
        const Vec<T> result = finish(vector, i);
        if (plane.column_step == 1) return store_first(row + i * kWidth, result, count);
        for (int k = 0; k < count; ++k) row[(i * kWidth + k) * plane.column_step] = result[k];
      });
    }
    return doubts;
  }

  T output_scale() const { return T{1} / (points_ * kWidth); }

  // Returns how many of the region's channels are done. The guard leaves the rest to a direct kernel.
  int64_t run_tile(const Operands<T>& operands, const Region& r, Kernels<T> kernels, Point<T>* tile,
                   const Threads& team) const {
    const int64_t inputs = p_.group_inputs(), count = r.channels.end - r.channels.begin;
    const T* group = operands.input + r.image * p_.input.n + r.group * inputs * p_.input.c;
    Point<T>* spectra = tile + points_;
    T largest_input = 0;
    for (int64_t c = 0; c < inputs; ++c) {
      Point<T>* target = one_to_one() ? tile : spectra + c * points_;
      const Plane<const T> plane{group + c * p_.input.c, p_.in_h, p_.in_w, p_.input.h, p_.input.w};
      largest_input =
          std::max(largest_input, read_tile(plane, r.y - p_.pad_top, r.x - p_.pad_left, target, team));
      if (p_.settings.guarded && std::isinf(largest_input)) return 0;
      if (!one_to_one()) transform_.forward(target, team);
    }
    for (int64_t done = 0; done < count; ++done) {
      const Point<T>* spectrum = kernels.spectra + done * inputs * points_;
      if (one_to_one()) {
        transform_.filter(tile, spectrum, team);
      } else {
        transform_.filter_spectra(spectra, spectrum, inputs, tile, team);
      }
      const int64_t o = r.channels.begin + done;
      const Filter<T> filter = p_.settings.guarded ? kernels.filters[done] : Filter<T>{};
      const T least = p_.settings.guarded
                          ? fft::least_sum(largest_input, filter, largest_in(tile, team) * output_scale())
                          : 0;
      const Strides& out = p_.output;
      const Plane<T> plane{operands.output + r.image * out.n + o * out.c + r.y * out.h + r.x * out.w,
                           r.height, r.width, out.h, out.w};
      if (!std::isfinite(least) ||
          !write_tile(tile, operands.bias ? operands.bias[o] : 0, plane, r,
                      {p_, group, operands.weight + p_.filter(o), filter}, least, team)) {
        return done;
      }
    }
    return count;
  }

  // A tile's rows are too short for the hardware to prefetch them in time. A signal has no further rows.
  static constexpr int64_t kRowsAhead = 4, kColumnsAhead = 2048 / sizeof(T);

  const Problem& p_;
  struct {
    int64_t height, width;
  } tile_;
  int64_t columns_;
  fft::Transform<T> transform_;
  int64_t points_, valid_h_, valid_w_, tiles_h_, tiles_w_;
};

template <typename T>
Work count_work(const Problem& p) {
  const int64_t height = p.settings.tile_height, width = p.settings.tile_width;
  const int64_t valid_h = height + 1 - p.height().span(1), valid_w = width + 1 - p.width().span(1);
  const int64_t tiles = p.batch * ceil_div(p.out_h, valid_h) * ceil_div(p.out_w, valid_w);
  const double tile_bytes = 1.0 * height * width * sizeof(T), points = tile_bytes / sizeof(Point<T>);
  const double kernels = 1.0 * p.out_channels * p.group_inputs(),
               transforms = 1.0 * tiles * (p.in_channels + p.out_channels);
  const double passes = points * std::log2(height * width) * 3;
  const double working_bytes = tile_bytes * (kernels / p.groups + p.group_inputs());
  const double misses = 10 * working_bytes / (working_bytes + p.settings.l2_bytes);
  const double inputs = 1.0 * p.in_pixels() * p.in_channels, outputs = 1.0 * p.out_pixels() * p.out_channels;
  const bool one_to_one = p.group_inputs() == 1 && p.group_outputs() == 1;
  Work work;
  work.items = tile_bytes >= kSharedTileBytes ? p.settings.threads : tiles * p.out_channels;
  work.arithmetic = 4 * tiles * kernels * points;
  work.transforms = transforms * passes;
  work.copies = 4 * transforms * points;
  work.scattered = 3 * ((p.input.w == 1 ? 0 : inputs) + (p.output.w == 1 ? 0 : outputs));
  // Making the twiddle factors comes first.
  work.steps = transforms * (600 + 14 * height) + 60 * (height > 1 ? height + width : points / 4);
  work.spills = (transforms + tiles * kernels) * points * misses;
  work.checks = p.settings.guarded ? 2 * tiles * p.out_channels * points + 0.2 * outputs : 0;
  // Spectra are made a chunk of output channels at a time, and the input is transformed anew for each chunk.
  const double chunks =
      std::min<double>(std::ceil(kernels / p.groups * tile_bytes / kSpectraBytes), p.group_outputs());
  work.preparation =
      (kernels + (chunks - 1) * tiles * p.in_channels) * (passes + points * (4 + misses) + 600 + 14 * height);
  work.prepared_bytes = kernels * tile_bytes + 1.0 * p.out_channels * sizeof(Filter<T>);
  work.format = height << 32 | width;
  // Only as many threads as there are planes or tiles take scratch.
  work.scratch_bytes = (std::max<double>(kSpectraBytes, p.group_inputs() * tile_bytes) +
                        (one_to_one ? 1.25 : 1.25 + p.group_inputs()) * tile_bytes) *
                       std::min(1.0, 1.0 * tiles * p.groups / p.settings.threads);
  return work;
}

template <typename T>
void prepare(const Problem& p, const T* weight, T* prepared, const Threads& threads) {
  const Convolution<T> convolution(p);
  convolution.prepare(weight, {0, p.out_channels}, convolution.kernels_in(prepared, p.out_channels), threads);
}

template <typename T>
void convolve(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  Fallback<T> fallback(p, operands);
  if (p.settings.guarded && has_whole_filter(p, operands.weight) && may_have_whole_window(p, operands.input))
    return fallback.run_all(threads);
  const Convolution<T> convolution(p);
  if (T* prepared = const_cast<T*>(operands.prepared)) {
    convolution.run(operands, {0, p.out_channels}, convolution.kernels_in(prepared, p.out_channels), fallback,
                    threads);
  } else {
    convolution.prepare_and_run(operands, fallback, threads);
  }
  fallback.finish(threads);
}

}  // namespace

template <typename T>
Kernel<T> fft_kernel() {
  return {count_work<T>, prepare<T>, convolve<T>};
}
CONVLAB_INSTANTIATE(fft_kernel)

}  // namespace convlab
