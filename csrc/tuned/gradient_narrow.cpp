// The weights' gradient for few channels a group. Each weight's is the dot product of the output's gradient
// and a shifted copy of the input. A vector holds either channels, whose lanes stay apart, or pixels, whose
// lanes are added up after each block.
#include <algorithm>
#include <array>
#include <vector>

#include "tuned/blocks.h"
#include "tuned/copy_row.h"
#include "tuned/kernels.h"
#include "tuned/lanes.h"
#include "tuned/prefetch.h"

namespace convlab {
namespace {

// Each tap takes a general register for its offset. Several filters share each input that is loaded.
constexpr int kMostTaps = 10, kFilters = kRegisters / 8, kMostSharedTaps = 5;
constexpr int64_t kTermsPerSum = 256, kRowsPerSum = 32;  // these bound the growth of rounding error

// The vectors of a block: the gradient's follow each other, and the input's lie in a patch.
struct Walk {
  int64_t images, rows, vectors;
  int64_t image_step, row_step, step;
};

// sums[tap * kFilters + filter] = the sum over the walk of input[offsets[tap]] * upstream[filter *
// filter_step].
template <int kTaps, int kCount>
void dot(const Walk& walk, const float* input, const int64_t* offsets, const Vector* upstream,
         int64_t filter_step, Vector* result) {
  Vector sums[kTaps][kCount] = {};
  const int64_t step = walk.step;
  for (int64_t n = 0; n < walk.images; ++n) {
    for (int64_t y = 0; y < walk.rows; ++y) {
      const float* row = input + n * walk.image_step + y * walk.row_step;
      for (const Vector* end = upstream + walk.vectors; upstream != end; ++upstream, row += step) {
        Vector gradient[kCount];
        CONVLAB_UNROLL
        for (int f = 0; f < kCount; ++f) gradient[f] = upstream[f * filter_step];
        CONVLAB_UNROLL
        for (int t = 0; t < kTaps; ++t) {
          Vector value = load(row + offsets[t]);
          if (kCount > 1) keep_in_register(value);
          CONVLAB_UNROLL
          for (int f = 0; f < kCount; ++f) sums[t][f] += value * gradient[f];
        }
      }
    }
  }
  CONVLAB_UNROLL
  for (int i = 0; i < kTaps * kCount; ++i)
    result[i / kCount * kFilters + i % kCount] = sums[i / kCount][i % kCount];
}

template <int kCount, int... kIndex>
constexpr auto list_dots(std::integer_sequence<int, kIndex...>) {
  return std::array{dot<kIndex + 1, kCount>...};
}
constexpr auto kSingleDots = list_dots<1>(std::make_integer_sequence<int, kMostTaps>{});
constexpr auto kSharedDots = list_dots<kFilters>(std::make_integer_sequence<int, kMostSharedTaps>{});

// A depthwise 3x3 kernel has too few taps to repay staging, so channels-last tensors are read where they lie.
bool reads_in_place(const Problem& p) {
  return p.is_flat() && p.kernel_h == 3 && p.kernel_w == 3 && p.input.c == 1 && p.output.c == 1;
}

// Adds one row of the output, counted over the batch, to sums[vector of channels][tap].
void add_row_in_place(const Problem& p, const Operands<float>& operands, int64_t row, float* sums) {
  const int64_t image = row / p.out_h, y = row % p.out_h, top = y * p.stride_h - p.pad_top;
  const Span ys(top, p.dilation_h, p.in_h, 3);
  const Span xs[] = {{-p.pad_left, p.stride_w, p.in_w, p.out_w},
                     {p.dilation_w - p.pad_left, p.stride_w, p.in_w, p.out_w},
                     {2 * p.dilation_w - p.pad_left, p.stride_w, p.in_w, p.out_w}};
  const int64_t down = p.dilation_h * p.input.h, across = p.dilation_w * p.input.w,
                step = p.stride_w * p.input.w;
  // The outputs whose whole window is inside.
  const int64_t inner_begin = xs[0].begin, inner_end = ys.end - ys.begin == 3 ? xs[2].end : 0;
  for (int64_t first = 0; first < p.out_w; first += kTermsPerSum) {
    const int64_t end = std::min(p.out_w, first + kTermsPerSum);
    for (int64_t c = 0; c < p.groups; c += kWidth) {
      const int lanes = lanes_from(c, p.groups);
      const float* upstream = operands.weight + image * p.output.n + y * p.output.h + c;
      const int64_t corner = image * p.input.n + top * p.input.h - p.pad_left * p.input.w + c;
      Vector taps[9] = {};
      for (int64_t x = first; x < end; ++x) {
        const Vector gradient = load_first(upstream + x * p.output.w, lanes);
        const int64_t window = corner + x * step;
        prefetch<Use::kReadLater>(upstream, x * p.output.w + p.output.h);
        prefetch<Use::kReadLater>(operands.input, window + 2 * down + p.stride_h * p.input.h);
        const auto add = [&](const auto& is_inside) __attribute__((always_inline)) {
          CONVLAB_UNROLL
          for (int t = 0; t < 9; ++t) {
            if (is_inside(t / 3, t % 3))
              taps[t] +=
                  gradient * load_first(operands.input + (window + t / 3 * down + t % 3 * across), lanes);
          }
        };
        if (x >= inner_begin && x < inner_end) {
          add([](int, int) { return true; });
        } else {
          add([&](int i, int j) { return i >= ys.begin && i < ys.end && x >= xs[j].begin && x < xs[j].end; });
        }
      }
      CONVLAB_UNROLL
      for (int t = 0; t < 9; ++t) store(sums + 9 * c + t * kWidth, load(sums + 9 * c + t * kWidth) + taps[t]);
    }
  }
}

// A unit is what is staged at once: one vector of channels, or one group.
template <bool kChannelwise>
class Gradient {
 public:
  explicit Gradient(const Problem& p) : p_(p) {}

  Work work() const {
    const double vectors = 1.0 * units_ * p_.out_pixels() / p_.out_w *
                           ceil_div(p_.out_w, blocks_.largest.columns) * row_vectors(blocks_.largest);
    const double shared = filters_ / kFilters * kFilters, channels = lanes(0);
    const Lanes upstream{lanes(0), p_.output.c, 1, p_.output.w};
    Work work;
    work.items = blocks_.count() * units_;
    work.arithmetic = vectors * terms_ * shared;
    work.transforms = vectors * std::max<int64_t>(terms_, 4) * (filters_ - shared);
    work.copies = units_ * planes_ * blocks_.copies(channels) + vectors * filters_ * upstream.copies();
    work.scattered = units_ * planes_ * blocks_.scattered(channels) +
                     vectors * filters_ * (kChannelwise ? upstream.scattered() : kWidth * (p_.output.w > 1));
    work.steps = units_ * planes_ * 30 * blocks_.staged_rows() +
                 work.items * (200 + 8.0 * terms_ * filters_) +
                 vectors / row_vectors(blocks_.largest) * filters_ * (10 + terms_ / 2);
    work.preparation = 3.0 * weights_ * p_.settings.threads;
    work.scratch_bytes = double{sizeof(float)} * (planes_ * blocks_.patch_size() + weights_) +
                         1.0 * filters_ * filter_step_ * kVectorBytes + 2.0 * sizeof(int64_t) * terms_;
    if (in_place_) {
      work.items = p_.batch * p_.out_h;
      work.copies = work.scattered = 0;
      work.steps = work.items * (100 + 60.0 * units_);
    }
    return work;
  }

  void run(const Operands<float>& operands, const Threads& threads) const {
    Work parts = work();
    const int64_t items = std::exchange(parts.items, std::min<int64_t>(parts.items, threads.count));
    // Each part has sums of its own, so that the result does not depend on which thread is first.
    std::vector<float> sums(parts.items * weights_);
    const auto add = in_place_ ? &Gradient::add_rows : &Gradient::add_items;
    share(threads, parts, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        (this->*add)(operands, items * part / parts.items, items * (part + 1) / parts.items,
                     &sums[part * weights_]);
      }
    });
    for (int64_t part = 1; part < parts.items; ++part) {
      for (int64_t i = 0; i < weights_; ++i) sums[i] += sums[part * weights_ + i];
    }
    const Strides& w = p_.weight;
    const std::vector<int64_t> places = offsets(w.c, w.d, w.h, w.w);
    for (int64_t o = 0; o < p_.out_channels; ++o) {
      float* filter = operands.output + p_.filter(o);
      const float* sum = &sums[o / kStep * terms_ * kStep + o % kStep];
      for (int64_t t = 0; t < terms_; ++t) filter[places[t]] = sum[t * kStep];
    }
  }

 private:
  static constexpr int kStep = kChannelwise ? kWidth : 1;  // between a filter's sums

  int lanes(int64_t unit) const { return kChannelwise ? lanes_from(unit * kWidth, p_.groups) : 1; }
  int64_t row_vectors(const Block& block) const { return ceil_div(block.columns * kStep, kWidth); }

  std::vector<int64_t> offsets(int64_t channel, int64_t depth, int64_t row, int64_t column) const {
    std::vector<int64_t> list;
    for (int64_t c = 0; c < planes_; ++c) {
      for (int64_t z = 0; z < p_.kernel_d; ++z) {
        for (int64_t y = 0; y < p_.kernel_h; ++y) {
          for (int64_t x = 0; x < p_.kernel_w; ++x)
            list.push_back(c * channel + z * depth + y * row + x * column);
        }
      }
    }
    return list;
  }

  void stage_upstream(const Block& block, int64_t unit, const float* source, Vector* target) const {
    const Strides& out = p_.output;
    const int64_t vectors = row_vectors(block);
    for (int64_t f = 0; f < filters_; ++f) {
      const float* channel = source + (unit * filters_ + f) * kStep * out.c;
      Vector* row = target + f * filter_step_;
      for_each_row(block, out, [&](int64_t offset, int64_t) {
        if (kChannelwise) {
          gather_lanes(channel + offset, {lanes(unit), out.c, block.columns, out.w}, numbers(row), kWidth);
        } else {
          row[vectors - 1] = Vector{};
          copy_row(channel + offset, out.w, block.columns, numbers(row));
        }
        row += vectors;
      });
    }
  }

  void add_rows(const Operands<float>& operands, int64_t begin, int64_t end, float* sums) const {
    for (; begin < end; begin += kRowsPerSum) {
      std::vector<float> part(weights_);
      for (int64_t row = begin; row < std::min(end, begin + kRowsPerSum); ++row)
        add_row_in_place(p_, operands, row, part.data());
      for (int64_t i = 0; i < weights_; i += kWidth) store(sums + i, load(sums + i) + load(&part[i]));
    }
  }

  void add_items(const Operands<float>& operands, int64_t begin, int64_t end, float* sums) const {
    const Strides& patch = blocks_.patch;
    const int64_t plane = round_up(blocks_.patch_size(), kWidth);
    const std::vector<int64_t> taps =
        offsets(plane, patch.d, p_.dilation_h * patch.h, p_.dilation_w * patch.w);
    const Scratch<float> input(planes_ * plane);
    const Scratch<Vector> upstream(filters_ * filter_step_);
    // A row's last vector of pixels overhangs it. There it meets zeros, so it must not be NaN.
    if (!kChannelwise) std::fill_n(input.data(), planes_ * plane, 0.0f);
    for (int64_t item = begin; item < end; ++item) {
      const Block block = blocks_[item / units_];
      const int64_t unit = item % units_;
      for (int64_t c = 0; c < planes_; ++c) {
        blocks_.stage(block, operands.input + (unit * planes_ + c) * kStep * p_.input.c, lanes(unit),
                      input.data() + c * plane);
      }
      stage_upstream(block, unit, operands.weight, upstream.data());
      const Walk walk{block.images,          block.rows,          row_vectors(block), patch.n,
                      p_.stride_h * patch.h, p_.stride_w * kWidth};
      for (int64_t f = 0, count; f < filters_; f += count) {
        count = f + kFilters <= filters_ ? kFilters : 1;
        add_filters(walk, input.data(), taps.data(), upstream.data() + f * filter_step_, count,
                    sums + (unit * filters_ + f) * terms_ * kStep);
      }
    }
  }

  void add_filters(const Walk& walk, const float* input, const int64_t* taps, const Vector* upstream,
                   int64_t count, float* sums) const {
    for (int64_t first = 0, tiles = ceil_div(terms_, count > 1 ? kMostSharedTaps : kMostTaps); tiles > 0;
         --tiles) {
      const int64_t length = ceil_div(terms_ - first, tiles);
      Vector result[kMostTaps * kFilters];
      (count > 1 ? kSharedDots[length - 1] : kSingleDots[length - 1])(walk, input, taps + first, upstream,
                                                                      filter_step_, result);
      for (int64_t t = 0; t < length; ++t, ++first) {
        if (kChannelwise) {
          store(sums + first * kWidth, load(sums + first * kWidth) + result[t * kFilters]);
        } else {
          for (int f = 0; f < count; ++f)
            sums[f * terms_ + first] += sum_lanes<float>(result[t * kFilters + f]);
        }
      }
    }
  }

  const Problem& p_;
  const bool in_place_ = kChannelwise && reads_in_place(p_);
  const int64_t units_ = ceil_div(p_.groups, kStep), planes_ = p_.group_inputs(),
                filters_ = p_.group_outputs();
  const int64_t terms_ = planes_ * p_.taps(), weights_ = units_ * kStep * filters_ * terms_;
  // A block's gradient and one patch share the L1 cache.
  const Blocks blocks_{p_, kStep,
                       kChannelwise          ? 3072 / kWidth
                       : filters_ < kFilters ? 3072
                                             : 1024,
                       p_.settings.l2_bytes / 4, units_};
  const int64_t filter_step_ =
      (blocks_.largest.images * blocks_.largest.rows * row_vectors(blocks_.largest)) | 1;
};

template <bool kChannelwise>
Work count_work(const Problem& p) {
  const bool applies =
      kChannelwise ? p.in_channels == p.groups && p.out_channels == p.groups : p.stride_w == 1;
  return applies ? Gradient<kChannelwise>(p).work() : Work{};
}

template <bool kChannelwise>
void differentiate(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  Gradient<kChannelwise>(p).run(operands, threads);
}

}  // namespace

Kernel<float> channelwise_gradient_kernel() { return {count_work<true>, nullptr, differentiate<true>}; }
Kernel<float> pixelwise_gradient_kernel() { return {count_work<false>, nullptr, differentiate<false>}; }

}  // namespace convlab
