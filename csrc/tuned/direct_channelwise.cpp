// Depthwise convolution with neighbouring channels in a vector's lanes.
//
// All lanes meet the padding at once, so taps that fall in it are skipped and not multiplied by zero. That
// is most of them when the kernel is as large as the map. Channels-last tensors are used where they lie;
// others are transposed, one vector of channels at a time.
#include <algorithm>
#include <vector>

#include "tuned/depthwise_3x3.h"
#include "tuned/direct_tile.h"
#include "tuned/epilogue.h"
#include "tuned/kernels.h"

namespace convlab {
namespace {

// The chain's weights and one input take the registers that the accumulators leave.
constexpr int kMaxChain = std::min(8, kRegisters - kLongTile - 1);

// Beyond this many taps an input is read so often that a compact copy, which the cache holds better, pays.
constexpr int64_t kMostTapsInPlace = 49;

template <typename T>
constexpr bool kTakesEpilogue = std::is_same_v<T, float>;

template <typename T>
Finisher finisher_of(const Operands<T>& operands) {
  if constexpr (kTakesEpilogue<T>) return Finisher(operands);
  return {};
}

// One vector of channels for each pixel.
template <typename T>
struct Pixels {
  T* data;
  int64_t row, column;  // strides
};

// Convolution is symmetric in its operands, so a tile can as well hold a chain of inputs and slide over
// the weights. Holding the narrower of the two keeps the chains full.
bool holds_inputs(const Problem& p) { return p.in_w < p.kernel_w && p.stride_w == 1 && p.dilation_w == 1; }

// A chain, as one tile of a row of the output meets it.
struct Run {
  int length;
  uint32_t present;     // which of the values that it slides over exist
  int64_t column, tap;  // where it starts in the input's row and in the kernel's
};

// The runs of each tile, which are the same for every row and channel.
struct Schedule {
  struct RowTile {
    int64_t left;
    bool is_long;
    size_t begin, end;
  };
  std::vector<RowTile> tiles;
  std::vector<Run> runs;
  bool inputs_held;
  int64_t column_step = -1, tap_step = -1;  // held inputs go backwards, so that the outputs go forwards

  explicit Schedule(const Problem& p) : inputs_held(holds_inputs(p)) {
    for (int64_t left = 0; left < p.out_w;) {
      const bool is_long = takes_long_tile(p.out_w - left);
      const int64_t width = std::min<int64_t>(is_long ? kLongTile : kShortTile, p.out_w - left);
      const size_t begin = runs.size();
      if (inputs_held) {
        for_each_chain<kMaxChain>(p.in_w, 1, 1, [&](int64_t first, int length) {
          const int64_t column = first + length - 1, tap = column - left + p.pad_left;
          add(length, Span(p.kernel_w - 1 - tap, 1, p.kernel_w, width + length - 1), column, tap);
        });
      } else {
        column_step = p.stride_w;
        tap_step =
            for_each_chain<kMaxChain>(p.kernel_w, p.stride_w, p.dilation_w, [&](int64_t tap, int length) {
              const int64_t column = left * p.stride_w + tap * p.dilation_w - p.pad_left;
              add(length, Span(column, p.stride_w, p.in_w, width + length - 1), column, tap);
            });
      }
      if (runs.size() == begin) runs.push_back({1, 0, 0, 0});  // all padding, but the bias is still due
      tiles.push_back({left, is_long, begin, runs.size()});
      left += width;
    }
  }

  void add(int length, Span present, int64_t column, int64_t tap) {
    if (present.begin < present.end)
      runs.push_back({length, (1u << present.end) - (1u << present.begin), column, tap});
  }
};

struct Steps {
  int64_t row, column;
};

// How to go through the kernel's rows that fall inside the input.
struct Walk {
  int64_t rows;
  Steps sliding, held;
};

template <typename T, int kOutputs, int kTaps>
struct SumRun {
  static void run(const Walk& walk, const T* sliding, const T* held, uint32_t present,
                  const TileOutput<T>& output, const Finisher* clamper) {
    Tile<T, kOutputs, kTaps> tile(output);
    for (int64_t rows = walk.rows; rows > 0; --rows, sliding += walk.sliding.row, held += walk.held.row) {
      Vec<T> chain[kTaps];
      Strided<T> links(held, walk.held.column);
      CONVLAB_UNROLL
      for (int k = 0; k < kTaps; ++k) chain[k] = load(links.next(k));
      asm("" : "+r"(present));  // or each bit's test is hoisted out of the loop, into a spilled variable
      tile.add_by_input(sliding, walk.sliding.column, chain, present);
    }
    tile.add_earlier(output);
    if constexpr (kTakesEpilogue<T>) {
      if (clamper) {
        CONVLAB_UNROLL
        for (int i = 0; i < kOutputs; ++i) tile.sums[i] = clamper->clamp(tile.sums[i]);
      }
    }
    tile.write(output);
  }
};

// Row y of the output, for `channels` channels. `weight` has all taps of one vector after another.
template <typename T>
void convolve_row(const Problem& p, const Schedule& schedule, int64_t y, const Pixels<const T>& input,
                  const T* weight, const T* bias, const Pixels<T>& output, int64_t channels,
                  const Finisher& finisher) {
  const int64_t top = y * p.stride_h - p.pad_top, kernel_size = p.kernel_h * p.kernel_w;
  const Span taps(top, p.dilation_h, p.in_h, p.kernel_h);
  Walk walk{taps.end - taps.begin,
            {p.dilation_h * input.row, schedule.column_step * input.column},
            {p.kernel_w * kLanes<T>, schedule.tap_step * kLanes<T>}};
  if (schedule.inputs_held) std::swap(walk.sliding, walk.held);
  const T* first_row = input.data + (top + taps.begin * p.dilation_h) * input.row;
  weight += taps.begin * p.kernel_w * kLanes<T>;
  const int lanes = std::min<int64_t>(channels, kLanes<T>);
  // A residual is rare here, and is not worth its code in every tile.
  const Finisher* const clamper = finisher.tile_clamps && !finisher.has_residual() ? &finisher : nullptr;
  alignas(kVectorBytes) T sums[kLongTile * kLanes<T>];
  for (const Schedule::RowTile& tile : schedule.tiles) {
    const int64_t width = tile.is_long ? kLongTile : kShortTile;
    const int64_t count = std::min(width, p.out_w - tile.left);
    const bool whole = lanes == kLanes<T> && count == width;
    for (int64_t next = 0; next < channels; next += kLanes<T>) {
      const int64_t channel = std::min(next, channels - lanes);  // the last vector overlaps the one before
      T* target = output.data + y * output.row + tile.left * output.column + channel;
      TileOutput<T> sink{bias ? load_first(bias + channel, lanes) : Vec<T>{}, nullptr, sums, kLanes<T>};
      for (size_t i = tile.begin; i < tile.end; ++i) {
        const Run& run = schedule.runs[i];
        if (whole && i + 1 == tile.end) sink.target = target, sink.pitch = output.column;
        const T* sliding = first_row + run.column * input.column + channel;
        const T* held = weight + next * kernel_size + run.tap * kLanes<T>;
        if (schedule.inputs_held) std::swap(sliding, held);
        tile_kernel<SumRun, T, kMaxChain>(tile.is_long, run.length)(walk, sliding, held, run.present, sink,
                                                                    i + 1 == tile.end ? clamper : nullptr);
        sink.earlier = sums;
      }
      for (int64_t x = 0; !whole && x < count; ++x) {
        store_first(target + x * output.column, load(sums + x * kLanes<T>), lanes);
      }
      if constexpr (kTakesEpilogue<T>) {
        if (!clamper) finisher.in_memory(target, lanes, count, output.column);
      }
    }
  }
}

// Copies `count` neighbouring pixels from each of `lanes` planes into one vector a pixel.
template <typename T>
void interleave(const T* planes, int64_t plane_stride, int lanes, int64_t count, T* target) {
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    const int pixels = std::min<int64_t>(kLanes<T>, count - first);
    Vec<T> square[kLanes<T>];
    const T* source = planes + first;
    CONVLAB_UNROLL
    for (int c = 0; c < kLanes<T>; ++c) {
      square[c] = c < lanes ? load_first(source, pixels) : Vec<T>{};
      advance(source, plane_stride);
    }
    transpose<T>(square);
    CONVLAB_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < pixels) store(target + (first + i) * kLanes<T>, square[i]);
    }
  }
}

// The reverse of interleave. The source has room for a whole number of squares.
template <typename T>
void separate(const T* source, int64_t count, T* planes, int64_t plane_stride, int lanes) {
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    const int pixels = std::min<int64_t>(kLanes<T>, count - first);
    Vec<T> square[kLanes<T>];
    CONVLAB_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = load(source + (first + i) * kLanes<T>);
    transpose<T>(square);
    T* target = planes + first;
    CONVLAB_UNROLL
    for (int c = 0; c < kLanes<T>; ++c) {
      if (c < lanes) store_first(target, square[c], pixels);
      advance(target, plane_stride);
    }
  }
}

// Copies `lanes` channels of a map with any strides into consecutive vectors, one a pixel.
template <typename T>
void pack(const T* source, const Strides& strides, int64_t height, int64_t width, int lanes, T* target) {
  const bool rows_dense = strides.w == 1 || width == 1;
  if (strides.c != 1 && rows_dense && (strides.h == width || height == 1)) {
    return interleave(source, strides.c, lanes, height * width, target);
  }
  for (int64_t y = 0; y < height; ++y, source += strides.h, target += width * kLanes<T>) {
    if (strides.c == 1) {
      for (int64_t x = 0; x < width; ++x)
        store(target + x * kLanes<T>, load_first(source + x * strides.w, lanes));
    } else if (rows_dense) {
      interleave(source, strides.c, lanes, width, target);
    } else {
      for (int64_t x = 0; x < width; ++x) {
        for (int c = 0; c < kLanes<T>; ++c) {
          target[x * kLanes<T> + c] = c < lanes ? source[c * strides.c + x * strides.w] : T{0};
        }
      }
    }
  }
}

template <typename T>
void pack_weights(const Problem& p, const T* weight, int64_t channel, int lanes, T* target) {
  const Strides strides{0, p.weight_group, 0, p.weight.h, p.weight.w};
  pack(weight + channel * p.weight_group, strides, p.kernel_h, p.kernel_w, lanes, target);
}

template <typename T>
bool works_in_place(const Problem& p) {
  return p.input.c == 1 && p.output.c == 1 && p.groups >= kLanes<T> &&
         p.kernel_h * p.kernel_w <= kMostTapsInPlace;
}

template <typename T>
Work count_work(const Problem& p);

template <typename T>
int64_t prepared_size(const Problem& p) {
  return round_up(p.groups, kLanes<T>) * p.taps();
}

// Only for working in place.
template <typename T>
void prepare(const Problem& p, const T* weight, T* prepared, const Threads&) {
  for (int64_t c = 0; c < p.groups; c += kLanes<T>) {
    pack_weights(p, weight, std::min(c, p.groups - kLanes<T>), kLanes<T>, prepared + c * p.taps());
  }
}

// Row by row through all channels, which is the order of channels-last memory.
template <typename T>
void convolve_in_place(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  const Scratch<T> own(operands.prepared ? 0 : prepared_size<T>(p));
  if (!operands.prepared) prepare(p, operands.weight, own.data(), threads);
  const T* const weights = operands.prepared ? operands.prepared : own.data();
  if constexpr (std::is_same_v<T, float>) {
    if (is_3x3(p)) {
      return share(threads, count_work<T>(p),
                   [&](int64_t begin, int64_t end) { convolve_3x3(p, operands, weights, begin, end); });
    }
  }
  const Schedule schedule(p);
  const Finisher finisher = finisher_of(operands);
  share(threads, count_work<T>(p), [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t image = item / p.out_h;
      convolve_row<T>(p, schedule, item % p.out_h, {operands.input + image * p.input.n, p.input.h, p.input.w},
                      weights, operands.bias, {operands.output + image * p.output.n, p.output.h, p.output.w},
                      p.groups, finisher);
    }
  });
}

bool has_dense_planes(const Problem& p) {
  return (p.output.w == 1 || p.out_w == 1) && (p.output.h == p.out_w || p.out_h == 1);
}

// `separate` for planes with gaps, such as one phase of a transposed convolution.
template <typename T>
void spread(const Problem& p, const T* source, int lanes, T* planes, const Finisher& finisher) {
  const int64_t width = p.out_w, step = p.output.w;
  for (int64_t y = 0; y < p.out_h; ++y, source += width * kLanes<T>) {
    for (int c = 0; c < lanes; ++c) {
      T* row = planes + c * p.output.c + y * p.output.h;
      _Pragma("GCC unroll 4") for (int64_t x = 0; x < width; ++x) row[x * step] = source[x * kLanes<T> + c];
      if constexpr (kTakesEpilogue<T>) finisher.in_memory(row, 1, width, step);
    }
  }
}

// In elements: the packed input, weights and output of one vector of channels.
template <typename T>
struct PackedSizes {
  int64_t input, weight, output;

  explicit PackedSizes(const Problem& p)
      : input(p.in_h * p.in_w * kLanes<T>),
        weight(p.kernel_h * p.kernel_w * kLanes<T>),
        output(p.output.c == 1 ? 0 : round_up(p.out_h * p.out_w, kLanes<T>) * kLanes<T>) {}

  int64_t total() const { return input + weight + output; }
};

// One vector of channels at a time, from a packed copy of its whole map.
template <typename T>
void convolve_packed(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  const Schedule schedule(p);
  const PackedSizes<T> sizes(p);
  const Finisher finisher = finisher_of(operands), later;
  share(threads, count_work<T>(p), [&](int64_t begin, int64_t end) {
    const Scratch<T> scratch(sizes.total());
    T *input = scratch.data(), *weight = input + sizes.input, *packed_output = weight + sizes.weight;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t channel = item / p.batch * kLanes<T>, image = item % p.batch;
      const int lanes = std::min<int64_t>(kLanes<T>, p.groups - channel);
      if (item == begin || image == 0) pack_weights(p, operands.weight, channel, lanes, weight);
      pack(operands.input + image * p.input.n + channel * p.input.c, p.input, p.in_h, p.in_w, lanes, input);
      T* output = operands.output + image * p.output.n + channel * p.output.c;
      const Pixels<T> target = sizes.output ? Pixels<T>{packed_output, p.out_w * kLanes<T>, kLanes<T>}
                                            : Pixels<T>{output, p.output.h, p.output.w};
      T bias[kLanes<T>] = {};
      if (operands.bias) std::copy_n(operands.bias + channel, lanes, bias);
      for (int64_t y = 0; y < p.out_h; ++y) {
        convolve_row<T>(p, schedule, y, {input, p.in_w * kLanes<T>, kLanes<T>}, weight, bias, target,
                        sizes.output ? kLanes<T> : lanes, sizes.output ? later : finisher);
      }
      if (!sizes.output) continue;
      if (!has_dense_planes(p)) {
        spread(p, packed_output, lanes, output, finisher);
        continue;
      }
      separate(packed_output, p.out_h * p.out_w, output, p.output.c, lanes);
      if constexpr (kTakesEpilogue<T>) finisher.in_memory(output, p.out_h * p.out_w, lanes, p.output.c);
    }
  });
}

// The share of taps along one axis that fall inside the input, from a sample of the outputs.
double share_inside(int64_t size, int64_t outputs, int64_t taps, int64_t stride, int64_t dilation,
                    int64_t pad) {
  constexpr int kSamples = 8;
  double inside = 0;
  for (int i = 0; i < kSamples; ++i) {
    const Span span(outputs * (2 * i + 1) / (2 * kSamples) * stride - pad, dilation, size, taps);
    inside += span.end - span.begin;
  }
  return inside / (kSamples * taps);
}

template <typename T>
void convolve(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  (works_in_place<T>(p) ? convolve_in_place<T> : convolve_packed<T>)(p, operands, threads);
}

template <typename T>
Work count_work(const Problem& p) {
  Work work;
  if (!p.is_flat() || p.in_channels != p.groups || p.out_channels != p.groups) return work;
  double chains = 0, runs = 0;
  for_each_chain<kMaxChain>(p.kernel_w, p.stride_w, p.dilation_w, [&](int64_t, int length) {
    chains += std::max(0.5 * length, 1.0 + length / 10.0);
    ++runs;
  });
  chains *= p.kernel_h * share_inside(p.in_h, p.out_h, p.kernel_h, p.stride_h, p.dilation_h, p.pad_top) *
            share_inside(p.in_w, p.out_w, p.kernel_w, p.stride_w, p.dilation_w, p.pad_left);
  const int64_t vectors = ceil_div(p.groups, kLanes<T>);
  const double rows = 1.0 * vectors * p.batch * p.out_h;
  work.arithmetic = rows * tiled_length(p.out_w) * (holds_inputs(p) ? 1.3 : 1.5) * chains;
  work.steps = rows * (70 + tiled_length(p.out_w) * 2.5 * runs);
  work.transforms = 7.0 * vectors * p.taps();
  work.scratch_bytes = 2.0 * sizeof(Run) * runs * ceil_div(p.out_w, kShortTile);
  const PackedSizes<T> sizes(p);
  if (works_in_place<T>(p)) {
    work.items = p.batch * p.out_h;
    work.prepared_bytes = double{sizeof(T)} * prepared_size<T>(p);
    work.scratch_bytes += double{sizeof(T)} * vectors * sizes.weight;
    return work;
  }
  const double packed_bytes = sizeof(T) * sizes.total();
  work.items = vectors * p.batch;
  work.copies = work.items * packed_bytes / kVectorBytes * (p.input.c == 1 ? 4 : 7);
  work.spills = packed_bytes > 0.75 * p.settings.l2_bytes ? work.copies : 0;
  work.scattered = p.input.c == 1 || p.input.w == 1 ? 0 : 1.0 * work.items * sizes.input;
  if (p.output.c != 1 && !has_dense_planes(p)) {
    // Scalar stores take the place of the transposition. Each lane reads the packed map anew.
    constexpr double kL1Bytes = 32 << 10;
    work.copies += work.items * sizes.output * ((packed_bytes > kL1Bytes ? 1.4 : 0.5) - 7.0 / kLanes<T>);
  }
  work.scratch_bytes += packed_bytes;
  return work;
}

}  // namespace

template <typename T>
Kernel<T> channelwise_kernel() {
  return {count_work<T>, prepare<T>, convolve<T>};
}
CONVLAB_INSTANTIATE(channelwise_kernel)

}  // namespace convlab
