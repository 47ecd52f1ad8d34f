#include "tuned/winograd_guard.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "tuned/copy_row.h"
#include "tuned/kernels.h"
#include "tuned/prefetch.h"

namespace convlab::winograd {
namespace {

// The level, as a share of a filter's mean |w|. Few weights fall short of it.
constexpr float kLevel = 1.0f / 12;
// The error, in roundings of |tile| |w|, by the number of transformed axes. Spikes and noise have given up to
// 13 and 27. Many identical channels give more, but then few weights are anywhere near as small as the level.
constexpr float kRoundings[] = {0, 20, 40};
// A pixel that is not zero counts for at least this much, as its squares may have underflowed.
constexpr float kLeastSquares = 1e-30f;
constexpr int64_t kRunPixels = 512, kCyclesPerThread = 10'000;

// Over all channels of each pixel of the input, in row-major order.
struct Maps {
  float *magnitudes, *squares;
};

// Neighbouring channels are summed in vectors, and then across the lanes for kWidth pixels at once.
void measure_interleaved(const float* source, int64_t channels, int64_t step, int64_t count, Maps maps) {
  constexpr int kAtOnce = 4;
  for (int64_t first = 0; first < count; first += kWidth) {
    Vector magnitudes[kWidth], squares[kWidth];
    CONVLAB_UNROLL
    for (int i = 0; i < kWidth; i += kAtOnce) {
      const float* pixels[kAtOnce];
      const auto add = [&](const auto& read) {
        CONVLAB_UNROLL
        for (int j = 0; j < kAtOnce; ++j) {
          const Vector value = read(pixels[j]);
          magnitudes[i + j] += magnitude(value), squares[i + j] += value * value;
        }
      };
      CONVLAB_UNROLL
      for (int j = 0; j < kAtOnce; ++j) {
        pixels[j] = source + std::min(first + i + j, count - 1) * step;
        prefetch<Use::kRead>(pixels[j], 2 * kWidth * step);
        const Vector value = load_first(pixels[j], lanes_from(0, channels));
        magnitudes[i + j] = magnitude(value), squares[i + j] = value * value;
      }
      int64_t c = kWidth;
      for (; c + kWidth <= channels; c += kWidth)
        add([&](const float* pixel) {
          prefetch<Use::kRead>(pixel + c, 2 * kWidth * step);
          return load(pixel + c);
        });
      if (c < channels) add([&](const float* pixel) { return load_first(pixel + c, channels - c); });
    }
    store(maps.magnitudes + first, sum_each<float>(magnitudes));
    store(maps.squares + first, sum_each<float>(squares));
  }
}

void measure_planes(const float* source, int64_t channels, const Strides& in, int64_t count, Maps maps) {
  constexpr int kAtOnce = 4;
  std::fill_n(maps.magnitudes, round_up(count, kWidth), 0.0f);
  std::fill_n(maps.squares, round_up(count, kWidth), 0.0f);
  float compact[kAtOnce][kRunPixels];
  for (int64_t c = 0; c < channels; c += kAtOnce) {
    const float* rows[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) {
      rows[i] = c + i < channels && in.w == 1 ? source + (c + i) * in.c : compact[i];
      if (c + i >= channels) {
        std::fill_n(compact[i], count, 0.0f);
      } else if (in.w != 1) {
        copy_row(source + (c + i) * in.c, in.w, count, compact[i]);
      }
    }
    for (int64_t x = 0; x < count; x += kWidth) {
      Vector sum = load(maps.magnitudes + x), square = load(maps.squares + x);
      CONVLAB_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const Vector value = load_first(rows[i] + x, lanes_from(x, count));
        sum += magnitude(value), square += value * value;
      }
      store(maps.magnitudes + x, sum), store(maps.squares + x, square);
    }
  }
}

void measure_input(const Problem& p, const float* input, Maps maps, const Threads& threads) {
  const Strides& in = p.input;
  // Rows that follow each other in memory are taken as one.
  const int64_t rows = in.h == p.in_w * in.w ? 1 : p.in_h, length = p.in_h * p.in_w / rows;
  const int64_t runs = ceil_div(length, kRunPixels), run_pixels = ceil_div(length, runs);
  const int64_t grain = ceil_div(kCyclesPerThread, 2 * run_pixels * ceil_div(p.in_channels, kWidth));
  threads.parallel_for(p.batch * p.in_d * rows * runs, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / runs, plane = row / rows, x = item % runs * run_pixels;
      const int64_t count = std::min(run_pixels, length - x);
      const float* source =
          input + plane / p.in_d * in.n + plane % p.in_d * in.d + row % rows * in.h + x * in.w;
      alignas(kVectorBytes) float magnitudes[kRunPixels], squares[kRunPixels];
      if (in.c == 1) {
        measure_interleaved(source, p.in_channels, in.w, count, {magnitudes, squares});
      } else {
        measure_planes(source, p.in_channels, in, count, {magnitudes, squares});
      }
      for (int64_t i = 0; i < count; i += kWidth) {
        const Vector sum = load(magnitudes + i), floor = sum > 0 ? broadcast(kLeastSquares) : Vector{};
        store_first(maps.magnitudes + row * length + x + i, sum, lanes_from(i, count));
        store_first(maps.squares + row * length + x + i, load(squares + i) + floor, lanes_from(i, count));
      }
    }
  });
}

// Adds up some of a pixel's terms, to show that every output channel's S reaches a bound.
class SecondChance {
 public:
  SecondChance(const Problem& p, const Filters& filters, const float* input)
      : p_(p), filters_(filters), input_(input) {
    for (int64_t i = 0; most_taps_ > 0 && i < packing_.count(); ++i) panels_.push_back(packing_[i]);
  }

  // `bound` is in units of each filter's level. Inputs up to `small` are not worth a term.
  bool passes(int64_t plane, int64_t y, int64_t x, float bound, float small) {
    if (most_taps_ == 0 || !std::isfinite(bound)) return false;
    list_terms(plane, y, x, bound, small);
    return std::all_of(panels_.begin(), panels_.end(),
                       [&](const Panel& panel) { return reaches(panel, bound); });
  }

 private:
  static constexpr int kMostTerms = 128, kEnoughTerms = 24, kTermsAtOnce = 4;

  // From the middle of the kernel on, where weights tend to be largest.
  void list_terms(int64_t plane, int64_t y, int64_t x, float bound, float small) {
    const Strides& in = p_.input;
    const int64_t channels = p_.in_channels, taps = p_.taps();
    int count = 0;
    float total = 0;
    for (int64_t i = 0, seen = 0;
         i < taps && seen < most_taps_ && (count < kEnoughTerms || 3 * total < bound); ++i) {
      const int64_t tap = (taps / 2 + i) % taps, row = tap / p_.kernel_w;
      const int64_t depth = plane % p_.out_d * p_.stride_d + row / p_.kernel_h * p_.dilation_d - p_.pad_front;
      const int64_t top = y * p_.stride_h + row % p_.kernel_h * p_.dilation_h - p_.pad_top;
      const int64_t left = x * p_.stride_w + tap % p_.kernel_w * p_.dilation_w - p_.pad_left;
      if (depth < 0 || depth >= p_.in_d || top < 0 || top >= p_.in_h || left < 0 || left >= p_.in_w) continue;
      const float* pixel = input_ + plane / p_.out_d * in.n + depth * in.d + top * in.h + left * in.w;
      for (int64_t c = 0; c < channels && count < kMostTerms; c += kWidth) {
        Vector values;
        const int lanes = lanes_from(c, channels);
        if (in.c == 1) {
          values = load_first(pixel + c, lanes);
        } else {
          values = Vector{};
          copy_row(pixel + c * in.c, in.c, lanes, numbers(&values));
        }
        values = magnitude(values);
        for (uint32_t large = lanes_below<float>(broadcast(small), values); large;
             large &= large - 1, ++count) {
          terms_[count] = tap * channels + c + __builtin_ctz(large);
          total += values_[count] = values[__builtin_ctz(large)];
        }
      }
      ++seen;
    }
    for (; count % kTermsAtOnce; ++count) terms_[count] = 0, values_[count] = 0;
    count_ = count;
  }

  bool reaches(const Panel& panel, float bound) const {
    for (int v = 0; v < panel.vectors; ++v) {
      const Vector *weights = filters_.packed + panel.offset + v,
                   scale = filters_.scales[panel.channel / kWidth + v];
      Vector sum{};
      // A filter of zeros has an infinite scale, and passes as NaN.
      for (int i = 0; lanes_below<float>(sum * scale, broadcast(bound)); i += kTermsAtOnce) {
        if (i == count_) return false;
        Vector part{};
        CONVLAB_UNROLL
        for (int j = 0; j < kTermsAtOnce; ++j)
          part += values_[i + j] * magnitude(weights[terms_[i + j] * panel.vectors]);
        sum += part;
      }
    }
    return true;
  }

  const Problem& p_;
  const Filters& filters_;
  const float* const input_;
  const Panels packing_{p_};
  // Looking through the taps must stay a small share of computing the pixel directly.
  const int64_t most_taps_ = p_.taps() * p_.out_channels / (p_.input.c == 1 ? 128 : 512);
  std::vector<Panel> panels_;
  int count_ = 0;
  int64_t terms_[kMostTerms + kWidth + kTermsAtOnce];
  float values_[kMostTerms + kWidth + kTermsAtOnce];
};

// Tests the outputs of one row of tiles after another.
class Judge {
 public:
  Judge(const Problem& p, const Tiling& tiling, const Filters& filters, const float* input, Maps maps)
      : p_(p), t_(tiling), maps_(maps), second_chance_(p, filters, input) {
    const FilterNorms& norms = filters.norms;
    const float error = kRoundings[1 + (t_.y.taps > 1)] * 0x1p-24 / kErrorAllowed;
    // (a + b)^2 <= 1.5 a^2 + 3 b^2, which saves the square roots.
    window_factor_ = 1.5f * norms.shortfall;
    tile_factor_ = 3 * error * error * norms.weights;
    for (int64_t piece = 0; piece < t_.x.pieces; ++piece) {
      for (int j = 0; j < t_.x.points; ++j) {
        tile_columns_.push_back(t_.x.first_tap(piece) * p.dilation_w + j * t_.x.step);
      }
    }
  }

  int64_t flag_row(int64_t plane, int64_t tile_row, uint8_t* flags) {
    const int64_t top = t_.y.first_output(tile_row);
    sources_.clear();
    for (int64_t piece = 0; piece < t_.y.pieces; ++piece) {
      add_sources(plane, t_.y.first_input(top, piece), t_.y.step, t_.y.points);
    }
    set_limits();
    int64_t found = 0;
    for (int64_t i = 0, rows = t_.y.existing(top, t_.y.outputs); i < rows; ++i) {
      const int64_t y = top + i * t_.y.spacing;
      sources_.clear();
      add_sources(plane, y * p_.stride_h - p_.pad_top, p_.dilation_h, p_.kernel_h);
      sum_windows();
      for (int64_t x = 0; x < p_.out_w; x += kWidth) {
        const Vector sum = load(magnitudes_ + x), limit = load(limits_ + x);
        const uint32_t safe = lanes_below<float>(window_factor_ * load(squares_ + x) + limit, sum * sum) |
                              lanes_below<float>(limit, Vector{});
        for (uint32_t rest = ~safe & ((1u << lanes_from(x, p_.out_w)) - 1); rest; rest &= rest - 1) {
          const int64_t at = x + __builtin_ctz(rest);
          // Failures come in crowds, and a crowd is not worth the time.
          const bool tries = magnitudes_[at] > 0 && (failures_ < 8 || ++failures_ % 16 == 0);
          if (tries && second_chance_.passes(plane, y, at, std::sqrt(limits_[at] / 3),
                                             0.3f * squares_[at] / magnitudes_[at])) {
            failures_ = 0;
            continue;
          }
          failures_ += tries;
          flags[(plane * p_.out_h + y) * p_.out_w + at] = 1;
          ++found;
        }
      }
    }
    return found;
  }

 private:
  // These rows of the input, in each plane that an output plane reads.
  void add_sources(int64_t plane, int64_t top, int64_t step, int64_t count) {
    const int64_t image = plane / p_.out_d, front = plane % p_.out_d * p_.stride_d - p_.pad_front;
    const Span zs(front, p_.dilation_d, p_.in_d, p_.kernel_d), ys(top, step, p_.in_h, count);
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      const int64_t first_row = (image * p_.in_d + front + z * p_.dilation_d) * p_.in_h + top;
      for (int64_t y = ys.begin; y < ys.end; ++y) sources_.push_back((first_row + y * step) * p_.in_w);
    }
  }

  // Adds up the source rows of both maps in the padded lines.
  void sum_sources() {
    const Maps maps{maps_.magnitudes - p_.pad_left, maps_.squares - p_.pad_left}, lines = lines_;
    const int64_t *const first = sources_.data(), *const last = first + sources_.size(), end = inside_.end;
    const auto sum = [&](int64_t x, const auto& read) {
      Vector magnitudes{}, squares{};
      for (const int64_t* row = first; row != last; ++row) {
        magnitudes += read(maps.magnitudes + *row + x), squares += read(maps.squares + *row + x);
      }
      store(lines.magnitudes + x, magnitudes), store(lines.squares + x, squares);
    };
    int64_t x = inside_.begin;
    for (; x + kWidth <= end; x += kWidth) sum(x, [](const float* source) { return load(source); });
    if (x < end) sum(x, [&](const float* source) { return load_first(source, end - x); });
  }

  void sum_windows() {
    sum_sources();
    const Maps lines = lines_, windows{magnitudes_, squares_};
    const int64_t last = (p_.out_w - 1) * p_.stride_w, span = p_.width().span(1), dilation = p_.dilation_w;
    for (int64_t x = 0; x <= last; x += kWidth) {
      Vector magnitudes{}, squares{};
      for (int64_t at = x; at < x + span; at += dilation) {
        magnitudes += load(lines.magnitudes + at), squares += load(lines.squares + at);
      }
      store(windows.magnitudes + x, magnitudes), store(windows.squares + x, squares);
    }
    for (float* sums : {magnitudes_, squares_}) {
      if (p_.stride_w > 1) copy_row(sums, p_.stride_w, p_.out_w, sums);
    }
  }

  // A tile of zeros is exact, and gets a negative limit.
  void set_limits() {
    sum_sources();
    // Summing at every column, in vectors, is quicker than at each tile's first alone.
    const int64_t spacing = t_.x.spacing, outputs = t_.x.outputs, stride = p_.stride_w, width = p_.out_w;
    const float factor = tile_factor_, exact = std::isfinite(factor) ? -1 : factor;
    for (int64_t x = 0; x <= (width - 1) * stride; x += kWidth) {
      Vector squares{};
      for (const int64_t column : tile_columns_) squares += load(lines_.squares + x + column);
      store(squares_ + x, squares == 0 ? broadcast(exact) : factor * squares);
    }
    for (int64_t start = 0; start < std::min(spacing, width); ++start) {
      for (int64_t left = start; left < width; left += outputs * spacing) {
        const float limit = squares_[left * stride];
        if (spacing == 1) {
          store(limits_ + left, broadcast(limit));
          limits_[left + outputs - 1] = limit;  // a tile may be one wider than a vector
        } else {
          for (int64_t i = 0; i < outputs; ++i) limits_[left + i * spacing] = limit;
        }
      }
    }
  }

  const Problem& p_;
  const Tiling& t_;
  const Maps maps_;
  SecondChance second_chance_;
  int64_t failures_ = 0;  // of the second chance, in a row
  float window_factor_, tile_factor_;
  const int64_t reach_ = p_.width().span(p_.out_w) + t_.x.points * t_.x.step;
  const int64_t length_ = round_up(reach_, kWidth) + 2 * kWidth;
  const Span inside_{-p_.pad_left, 1, p_.in_w, reach_};
  std::vector<Vector> buffer_ = std::vector<Vector>(5 * length_ / kWidth);
  const Maps lines_{numbers(buffer_.data()), numbers(buffer_.data()) + length_};
  // For each output of a row.
  float *const magnitudes_ = lines_.squares + length_, *const squares_ = magnitudes_ + length_,
               *const limits_ = squares_ + length_;
  std::vector<int64_t> sources_, tile_columns_;
};

}  // namespace

// NaN is kept, and then fails every test.
void FilterNorms::include(const FilterNorms& other) {
  if (std::isnan(other.weights) || other.weights > weights) weights = other.weights;
  shortfall = std::max(shortfall, other.shortfall);
}

FilterNorms measure_filters(const Panel& panel, int64_t depth, const Vector* packed, Vector* kept_scales) {
  // Narrower panels measure their last vector again, so that these loops have independent sums to unroll.
  int64_t places[kTileVectors];
  for (int v = 0; v < kTileVectors; ++v) places[v] = std::min(v, panel.vectors - 1);
  const Vector* const end = packed + depth * panel.vectors;
  Vector totals[kTileVectors] = {}, scales[kTileVectors], weights[kTileVectors] = {},
         shortfalls[kTileVectors] = {};
  for (const Vector* term = packed; term != end; term += panel.vectors) {
    CONVLAB_UNROLL
    for (int v = 0; v < kTileVectors; ++v) totals[v] += magnitude(term[places[v]]);
  }
  for (int v = 0; v < kTileVectors; ++v) scales[v] = depth / kLevel / totals[v];
  for (const Vector* term = packed; term != end; term += panel.vectors) {
    CONVLAB_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const Vector weight = magnitude(term[places[v]]) * scales[v], gap = weight < 1 ? 1 - weight : Vector{};
      weights[v] += weight * weight;
      shortfalls[v] += gap * gap;
    }
  }
  std::copy_n(scales, panel.vectors, kept_scales);
  FilterNorms norms;
  for (int64_t o = 0; o < panel.channels; ++o) {
    const int64_t v = o / kWidth, lane = o % kWidth;
    // A filter of zeros is exact, and one that is nearly so underflows anyway.
    if (!(totals[v][lane] < depth * 1e-36f)) norms.include({weights[v][lane], shortfalls[v][lane]});
  }
  return norms;
}

int64_t flag_doubtful(const Problem& p, const Tiling& tiling, const Filters& filters, const float* input,
                      uint8_t* flags, const Threads& threads) {
  const Scratch<float> scratch(2 * p.in_pixels());
  const Maps maps{scratch.data(), scratch.data() + p.in_pixels()};
  measure_input(p, input, maps, threads);
  std::atomic<int64_t> found{0};
  const int64_t grain = ceil_div(kCyclesPerThread, tiling.y.outputs * (100 + 2 * p.out_w));
  threads.parallel_for(p.batch * p.out_d * tiling.y.tiles, grain, [&](int64_t begin, int64_t end) {
    Judge judge(p, tiling, filters, input, maps);
    int64_t own = 0;
    for (int64_t row = begin; row < end; ++row)
      own += judge.flag_row(row / tiling.y.tiles, row % tiling.y.tiles, flags);
    found += own;
  });
  return found;
}

double guard_cycles(const Problem& p) {
  const double windows = 1.0 * (p.kernel_d * p.kernel_h + p.kernel_w) * p.stride_w / kWidth;
  return p.in_pixels() * (3.0 * p.in_channels / kWidth + 4) +
         p.out_pixels() * (3 * windows + 1 + 100.0 / p.out_w);
}

}  // namespace convlab::winograd
