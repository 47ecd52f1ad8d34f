// Direct convolution of wide planes with small kernels, which memory limits more than arithmetic does.
//
// A few rows are swept from left to right where they lie. With no packing phase, reading, arithmetic and
// writing overlap, in streams that the hardware prefetches.
#include <algorithm>
#include <utility>

#include "tuned/copy_row.h"
#include "tuned/kernels.h"

namespace convlab {
namespace {

constexpr int kRows = 4, kVectors = 2;
constexpr int kMaxKernel = 9;
constexpr int kMaxInputRows = kRows + kMaxKernel - 1;

template <typename T>
constexpr int kWidth = kVectors * kLanes<T>;

template <typename T>
struct Filter {
  T taps[kMaxKernel * kMaxKernel];  // column by column
  int64_t width;
  T bias;
};

// Computes `count` columns, at least kWidth. Output (y, x) reads inputs[y + ky][x + kx].
template <typename T, int kHeight>
void sweep(const T* const* inputs, T* const* outputs, int64_t count, const Filter<T>& filter) {
  for (int64_t next = 0; next < count; next += kWidth<T>) {
    const int64_t x = std::min(next, count - kWidth<T>);  // the last tile overlaps the one before it
    Vec<T> sums[kRows][kVectors];
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = broadcast(filter.bias);
    const T* taps = filter.taps;
    int64_t column = x;
    do {
      Vec<T> weights[kHeight];
      CONVLAB_UNROLL
      for (int k = 0; k < kHeight; ++k) weights[k] = broadcast(taps[k]);
      CONVLAB_UNROLL
      for (int row = 0; row < kRows + kHeight - 1; ++row) {
        CONVLAB_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Vec<T> value = load(inputs[row] + column + v * kLanes<T>);
          keep_in_register(value);
          CONVLAB_UNROLL
          for (int k = 0; k < kHeight; ++k) {
            if (row >= k && row - k < kRows) sums[row - k][v] += value * weights[k];
          }
        }
      }
      taps += kHeight;
    } while (++column < x + filter.width);
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors, v = i % kVectors;
      store(outputs[row] + x + v * kLanes<T>, sums[row][v]);
      __builtin_prefetch(outputs[row] + x + (v + 3 * kVectors) * kLanes<T>, 1);
    }
  }
}

template <typename T, int... kIndex>
auto sweep_for(int64_t height, std::integer_sequence<int, kIndex...>) {
  static constexpr decltype(&sweep<T, 1>) kTable[] = {sweep<T, kIndex + 1>...};
  return kTable[height - 1];
}

// The tile at one end of the rows, whose window reaches into the padding. It reads zero-padded copies of
// those ends, which are kept in a ring so that each row is copied once.
template <typename T>
class Edge {
 public:
  Edge(const Problem& p, int64_t left)
      : left(left), first_(left - p.pad_left), inside_(first_, 1, p.in_w, kWidth<T> + p.kernel_w - 1) {}

  CONVLAB_INLINE void copy(const T* source, int64_t y) {
    copy_row(source + first_ + inside_.begin, 1, inside_.end - inside_.begin, row(y) + inside_.begin);
  }
  T* row(int64_t y) { return ring_[y & (kRing - 1)]; }

  const int64_t left;

 private:
  static constexpr int kRing = 16;
  static_assert(kRing >= kMaxInputRows + kRows);
  const int64_t first_;
  const Span inside_;
  alignas(kVectorBytes) T ring_[kRing][round_up(kWidth<T> + kMaxKernel - 1, kLanes<T>)] = {};
};

int64_t pad_right(const Problem& p) { return p.out_w + p.kernel_w - 1 - p.pad_left - p.in_w; }

// The columns that lie between the edges' tiles.
template <typename T>
struct Middle {
  int64_t begin, count;

  explicit Middle(const Problem& p)
      : begin(p.pad_left > 0 ? kWidth<T> : 0), count(p.out_w - begin - (pad_right(p) > 0 ? kWidth<T> : 0)) {
    if (count > 0 && count < kWidth<T>) {
      begin = std::max({int64_t{0}, p.pad_left, begin + count - kWidth<T>});
      count = kWidth<T>;
    }
  }
};

template <typename T>
class Worker {
 public:
  explicit Worker(const Problem& p) : p_(p), spare_(2 * p.out_w + kMaxKernel) {
    std::fill_n(zeros(), p.out_w + kMaxKernel, T{0});
  }

  // Rows [begin, end) of one output plane.
  void convolve(const T* input, const Filter<T>& filter, T* output, int64_t begin, int64_t end) {
    const int height = kRows + p_.kernel_h - 1;
    int64_t copied = std::max<int64_t>(begin - p_.pad_top, 0);
    for (int64_t y = begin; y < end; y += kRows) {
      const int64_t top = y - p_.pad_top;
      // One sweep ahead, because loads that straddle fresh stores would have to wait for them.
      for (const int64_t last = std::min(top + height + kRows, p_.in_h); copied < last; ++copied) {
        if (padded_left_) left_.copy(input + copied * p_.input.h, copied);
        if (padded_right_) right_.copy(input + copied * p_.input.h, copied);
      }
      const auto sweep_columns = [&](int64_t left, int64_t count, const auto& row_at) {
        const T* inputs[kMaxInputRows];
        T* outputs[kRows];
        for (int i = 0; i < height; ++i)
          inputs[i] = top + i >= 0 && top + i < p_.in_h ? row_at(top + i) : zeros();
        for (int i = 0; i < kRows; ++i)
          outputs[i] = y + i < end ? output + (y + i) * p_.output.h + left : discarded();
        sweep_(inputs, outputs, count, filter);
      };
      if (padded_left_) sweep_columns(left_.left, kWidth<T>, [&](int64_t row) { return left_.row(row); });
      if (middle_.count > 0) {
        sweep_columns(middle_.begin, middle_.count,
                      [&](int64_t row) { return input + row * p_.input.h + middle_.begin - p_.pad_left; });
      }
      if (padded_right_) sweep_columns(right_.left, kWidth<T>, [&](int64_t row) { return right_.row(row); });
    }
  }

 private:
  T* discarded() const { return spare_.data(); }
  T* zeros() const { return spare_.data() + p_.out_w; }

  const Problem& p_;
  const bool padded_left_ = p_.pad_left > 0, padded_right_ = pad_right(p_) > 0;
  const Middle<T> middle_{p_};
  const decltype(&sweep<T, 1>) sweep_ =
      sweep_for<T>(p_.kernel_h, std::make_integer_sequence<int, kMaxKernel>{});
  Scratch<T> spare_;
  Edge<T> left_{p_, 0}, right_{p_, p_.out_w - kWidth<T>};
};

template <typename T>
Filter<T> filter_of(const Problem& p, const Operands<T>& operands, int64_t channel) {
  Filter<T> filter;
  filter.width = p.kernel_w;
  filter.bias = operands.bias ? operands.bias[channel] : T{0};
  const T* weight = operands.weight + p.filter(channel);
  for (int64_t kx = 0; kx < p.kernel_w; ++kx) {
    for (int64_t ky = 0; ky < p.kernel_h; ++ky)
      filter.taps[kx * p.kernel_h + ky] = weight[ky * p.weight.h + kx * p.weight.w];
  }
  return filter;
}

template <typename T>
bool applies(const Problem& p) {
  const bool dense = p.stride_h == 1 && p.stride_w == 1 && p.dilation_h == 1 && p.dilation_w == 1;
  const int64_t left = std::max<int64_t>(p.pad_left, 0), right = std::max<int64_t>(pad_right(p), 0);
  // Each edge's tile must hold all of its own padding and none of the other's.
  const bool edges_apart = std::max(left, right) <= kWidth<T> && left + kWidth<T> + right <= p.out_w;
  return p.is_flat() && dense && edges_apart && p.group_inputs() == 1 && p.input.w == 1 && p.output.w == 1 &&
         std::max(p.kernel_h, p.kernel_w) <= kMaxKernel;
}

template <typename T>
Work count_work(const Problem& p) {
  Work work;
  if (!applies<T>(p)) return work;
  const int edges = (p.pad_left > 0) + (pad_right(p) > 0);
  const double tiles = edges + ceil_div(std::max<int64_t>(Middle<T>(p).count, 0), kWidth<T>);
  const double column = kVectors * std::max(0.7 * kRows * p.kernel_h, 1.35 * (kRows + p.kernel_h - 1));
  work.items = p.batch * p.out_channels * ceil_div(p.out_h, kRows);
  work.arithmetic = work.items * tiles * p.kernel_w * column;
  work.copies = work.items * tiles * 2 * kRows * kVectors;
  work.steps = work.items * (30.0 + 70 * edges) + 150.0 * p.batch * p.out_channels;
  work.scratch_bytes = 2.0 * sizeof(T) * p.out_w;
  return work;
}

template <typename T>
void convolve(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  const int64_t sweeps = ceil_div(p.out_h, kRows);
  share(threads, count_work<T>(p), [&](int64_t begin, int64_t end) {
    Worker<T> worker(p);
    for (int64_t plane = begin / sweeps; plane * sweeps < end; ++plane) {
      const int64_t image = plane / p.out_channels, channel = plane % p.out_channels;
      worker.convolve(operands.input + image * p.input.n + channel / p.group_outputs() * p.input.c,
                      filter_of(p, operands, channel),
                      operands.output + image * p.output.n + channel * p.output.c,
                      std::max<int64_t>(begin - plane * sweeps, 0) * kRows,
                      std::min((end - plane * sweeps) * kRows, p.out_h));
    }
  });
}

}  // namespace

template <typename T>
Kernel<T> streaming_kernel() {
  return {count_work<T>, nullptr, convolve<T>};
}
CONVLAB_INSTANTIATE(streaming_kernel)

}  // namespace convlab
