#include "tuned/dots.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "tuned/epilogue.h"
#include "tuned/kernels.h"
#include "tuned/lanes.h"
#include "tuned/prefetch.h"

namespace convlab {
namespace {

// A tile's filters stay in L1 while the windows pass, so it has more of those.
constexpr int kFilters = 6, kPixels = kRegisters / 8;
// No lane then adds more than 256 terms, and this much of a tile's filters fits in L1.
constexpr int64_t kTermsPerSum = 1024;

int64_t terms_of(const Problem& p) { return p.in_channels * p.taps(); }

// Whether a filter's numbers lie side by side, with the channels first or last.
bool has_dense_filters(const Problem& p) {
  const Strides& w = p.weight;
  const auto has_steps = [&](int64_t channel, int64_t tap) {
    return (p.in_channels == 1 || w.c == channel) && (p.kernel_w == 1 || w.w == tap) &&
           (p.kernel_h == 1 || w.h == tap * p.kernel_w) &&
           (p.kernel_d == 1 || w.d == tap * p.kernel_w * p.kernel_h);
  };
  return has_steps(p.taps(), 1) || has_steps(1, p.in_channels);
}

bool reads_in_place(const Problem& p) { return p.taps() == 1 && p.input.c == 1 && !p.is_padded(); }

struct Pixel {
  int64_t image, z, y, x;

  Pixel(const Problem& p, int64_t index)
      : image(index / p.out_w / p.out_h / p.out_d),
        z(index / p.out_w / p.out_h % p.out_d),
        y(index / p.out_w % p.out_h),
        x(index % p.out_w) {}

  int64_t in(const Strides& s) const { return image * s.n + z * s.d + y * s.h + x * s.w; }
};

// Calls visit(offset in a filter, offset in the input) on the first channel of each tap inside the input.
template <typename Visit>
void for_each_tap(const Problem& p, const Pixel& pixel, const Visit& visit) {
  const int64_t front = pixel.z * p.stride_d - p.pad_front, top = pixel.y * p.stride_h - p.pad_top,
                left = pixel.x * p.stride_w - p.pad_left;
  const Span zs(front, p.dilation_d, p.in_d, p.kernel_d), ys(top, p.dilation_h, p.in_h, p.kernel_h),
      xs(left, p.dilation_w, p.in_w, p.kernel_w);
  const Strides &in = p.input, &w = p.weight;
  for (int64_t z = zs.begin; z < zs.end; ++z) {
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      for (int64_t x = xs.begin; x < xs.end; ++x) {
        visit(z * w.d + y * w.h + x * w.w, pixel.image * in.n + (front + z * p.dilation_d) * in.d +
                                               (top + y * p.dilation_h) * in.h +
                                               (left + x * p.dilation_w) * in.w);
      }
    }
  }
}

// Copies a window in the order of a filter's numbers.
void unfold(const Problem& p, const Pixel& pixel, const float* input, float* window) {
  const int64_t channels = p.in_channels, from_step = p.input.c, to_step = p.weight.c;
  std::fill_n(window, terms_of(p), 0.0f);
  for_each_tap(p, pixel, [&](int64_t to, int64_t from) {
    if (from_step == 1 && to_step == 1) {
      std::copy_n(input + from, channels, window + to);
    } else {
      for (int64_t c = 0; c < channels; ++c) window[to + c * to_step] = input[from + c * from_step];
    }
  });
}

struct Tile {
  const float* filters[kFilters];
  const float* const* windows;
  int64_t begin, end;    // of the terms
  const float* fetched;  // weights to come, a line of which is fetched with each vector of terms
};

// Writes the sums as [pixel][filter], and whole vectors of them.
template <int kCount>
void multiply_tile(const Tile& tile, Vector* results) {
  constexpr int kSums = kCount * kFilters;
  Vector sums[kCount][kFilters] = {};
  const auto add = [&](int64_t term, const auto& read) __attribute__((always_inline)) {
    Vector inputs[kCount];
    CONVLAB_UNROLL
    for (int i = 0; i < kCount; ++i) {
      inputs[i] = read(tile.windows[i] + term);
      keep_in_register(inputs[i]);
    }
    CONVLAB_UNROLL
    for (int f = 0; f < kFilters; ++f) {
      Vector weights = read(tile.filters[f] + term);
      keep_in_register(weights);
      CONVLAB_UNROLL
      for (int i = 0; i < kCount; ++i) sums[i][f] += inputs[i] * weights;
    }
  };
  const int64_t rest = (tile.end - tile.begin) % kWidth, end = tile.end - rest;
  if (rest) add(end, [&](const float* numbers) { return load_first(numbers, rest); });
  for (int64_t term = tile.begin; term < end; term += kWidth) {
    prefetch<Use::kReadLater>(tile.fetched, term);
    add(term, [](const float* numbers) { return load(numbers); });
  }
  CONVLAB_UNROLL
  for (int first = 0; first < kSums; first += kWidth) {
    Vector rows[kWidth];
    CONVLAB_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      rows[i] = first + i < kSums ? sums[(first + i) / kFilters][(first + i) % kFilters] : Vector{};
    }
    *results++ = sum_each<float>(rows);
  }
}

template <int... kIndex>
constexpr auto list_tiles(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_tile<kIndex + 1>...};
}
constexpr auto kTiles = list_tiles(std::make_integer_sequence<int, kPixels>{});

struct Windows {
  std::vector<const float*> inputs;
  std::vector<int64_t> targets;
};

// The output channels from `first` on, of every pixel.
void convolve_filters(const Problem& p, const Operands<float>& operands, const Windows& windows,
                      int64_t first) {
  const int64_t filters = std::min<int64_t>(kFilters, p.out_channels - first), terms = terms_of(p);
  const int64_t pixels = p.out_pixels(), tiles = ceil_div(pixels, kPixels), channel_step = p.output.c;
  const int64_t sum_terms = round_up(ceil_div(terms, ceil_div(terms, kTermsPerSum)), kWidth);
  Tile tile;
  for (int f = 0; f < kFilters; ++f) {
    tile.filters[f] = operands.weight + (first + std::min<int64_t>(f, filters - 1)) * p.weight.n;
  }
  for (tile.begin = 0; tile.begin < terms; tile.begin = tile.end) {
    tile.end = std::min(tile.begin + sum_terms, terms);
    for (int64_t index = 0, pixel = 0; index < tiles; ++index) {
      const int64_t count = pixels / tiles + (index < pixels % tiles);
      const int64_t ahead =
          std::min(first + kFilters + std::min<int64_t>(index, kFilters - 1), p.out_channels - 1);
      tile.windows = windows.inputs.data() + pixel;
      tile.fetched = operands.weight + ahead * p.weight.n;
      Vector results[ceil_div(kPixels * kFilters, kWidth)];
      kTiles[count - 1](tile, results);
      for (const float* sums = numbers(results); sums != numbers(results) + count * kFilters;
           sums += kFilters) {
        float* output = operands.output + windows.targets[pixel++] + first * channel_step;
        for (int64_t f = 0; f < filters; ++f, output += channel_step) {
          *output = sums[f] + (tile.begin > 0 ? *output : 0);
        }
      }
    }
  }
  // The bias comes last, so that sums of whole numbers are exact before it.
  const Finisher finisher(operands);
  for (const int64_t target : windows.targets) {
    float* const output = operands.output + target + first * channel_step;
    for (int64_t f = 0; operands.bias && f < filters; ++f)
      output[f * channel_step] += operands.bias[first + f];
    finisher.in_memory(output, 1, filters, channel_step);
  }
}

}  // namespace

double dots_overhead(const Problem& p) {
  const double pixels = 1.0 * p.out_pixels(), numbers = pixels * terms_of(p);
  // Every few filters read all the windows.
  if (p.groups > 1 || !has_dense_filters(p) || numbers * sizeof(float) > p.settings.l2_bytes / 2) {
    return std::numeric_limits<double>::infinity();
  }
  constexpr double kCyclesPerSum = 5;
  const double copying = reads_in_place(p) ? 0 : p.input.c == 1 && p.weight.c == 1 ? 4.0 / kWidth : 3;
  return kCyclesPerSum * pixels * p.out_channels * ceil_div(terms_of(p), kTermsPerSum) + copying * numbers;
}

void convolve_by_dots(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  // An odd number of vectors apart, so that the windows fall into different sets of the cache.
  const int64_t pixels = p.out_pixels(), pitch = (ceil_div(terms_of(p), kWidth) | 1) * kWidth;
  const Scratch<float> unfolded(reads_in_place(p) ? 0 : pixels * pitch);
  Windows windows{std::vector<const float*>(pixels), std::vector<int64_t>(pixels)};
  for (int64_t index = 0; index < pixels; ++index) {
    const Pixel pixel(p, index);
    windows.targets[index] = pixel.in(p.output);
    if (reads_in_place(p)) {
      for_each_tap(p, pixel, [&](int64_t, int64_t from) { windows.inputs[index] = operands.input + from; });
    } else {
      unfold(p, pixel, operands.input, unfolded.data() + index * pitch);
      windows.inputs[index] = unfolded.data() + index * pitch;
    }
  }
  Work work;
  work.items = ceil_div(p.out_channels, kFilters);
  work.arithmetic = 1.0 * round_up(pixels, kPixels) * p.out_channels * ceil_div(terms_of(p), kWidth);
  share(threads, work, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) convolve_filters(p, operands, windows, item * kFilters);
  });
}

}  // namespace convlab
