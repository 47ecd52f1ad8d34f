// Direct convolution with neighbouring pixels in a vector's lanes.
//
// The output is cut into blocks. A block's input is first copied into a small buffer, which adds the
// padding, separates the phases of a stride and avoids row lengths that collide in the cache. After that
// every tap is just an offset, whatever the arguments were.
#include <algorithm>
#include <numeric>
#include <vector>

#include "tuned/copy_row.h"
#include "tuned/direct_tile.h"
#include "tuned/kernels.h"

namespace convlab {
namespace {

constexpr bool kWindowFits = kRegisters > 2 * kLongTile;
// Longer chains are a little faster and much slower to compile, which only float repays.
template <typename T>
constexpr int kMaxChain = kWindowFits ? 64 / sizeof(T) : kRegisters - kLongTile - 1;
constexpr int64_t kBlockBytes = 20 << 10;  // leaves room in a 32 KB L1 cache for weights and output
constexpr int64_t kBlockVectors = 16;      // across a block of several rows

// One axis of the packed input. Under tap k, output i reads element i + shift(k) of phase k % phases.
struct Phases {
  int64_t taps, stride, dilation;
  int64_t phases = std::min(taps, stride / std::gcd(stride, dilation));

  int64_t shift(int64_t tap) const { return tap * dilation / stride; }
  int64_t origin(int64_t phase) const { return phase * dilation % stride; }
  int64_t halo() const { return shift(taps - 1); }
};

// The sizes of a block and of its packed input, which has a plane for each channel, tap in depth and
// pair of phases.
template <typename T>
struct Blocking {
  Phases y, x;
  bool along_row;  // a tile is consecutive vectors of one row, as signals need, and not a stack of rows
  int64_t rows, columns, pitch, plane, planes;

  explicit Blocking(const Problem& p)
      : y{p.kernel_h, p.stride_h, p.dilation_h}, x{p.kernel_w, p.stride_w, p.dilation_w} {
    const int64_t vectors = ceil_div(p.out_w, kLanes<T>);
    const int64_t work_along = p.out_h * tiled_length(vectors), work_down = tiled_length(p.out_h) * vectors;
    // Along a row only every kLanes-th tap can share a load, so stacks win unless they are half empty.
    along_row = p.kernel_h == 1 ? work_along <= work_down : 2 * work_along <= work_down;
    planes = p.group_inputs() * p.kernel_d * y.phases * x.phases;
    const int64_t budget = kBlockBytes / kVectorBytes / planes;  // vectors a plane
    int64_t across;
    if (along_row) {
      rows = 1;
      across = std::min(vectors, round_up(std::max<int64_t>(budget / (1 + y.halo()), 1), kLongTile));
    } else {
      const int64_t widest = std::clamp<int64_t>(budget / kLongTile, 4, kBlockVectors);
      across = ceil_div(vectors, ceil_div(vectors, widest));
      rows = std::min(p.out_h, std::max<int64_t>(budget / (across + 1) / kLongTile, 1) * kLongTile);
    }
    columns = across * kLanes<T>;
    // An odd number of vectors spreads the rows over all cache sets.
    pitch = (((along_row ? padded(across) : across) + ceil_div(x.halo(), kLanes<T>)) | 1) * kLanes<T>;
    plane = ((along_row ? 1 : padded(rows)) + y.halo()) * pitch;
  }

  // Room for the tiles of a full block and of any smaller one.
  static int64_t padded(int64_t length) {
    return std::max(tiled_length(length), round_up(length, kLongTile)) + 2;
  }

  int64_t tile_pitch() const { return along_row ? kLanes<T> : pitch; }

  template <typename Visit>
  int64_t chains(const Visit& visit) const {
    const Phases& axis = along_row ? x : y;
    return for_each_chain<kMaxChain<T>>(axis.taps, axis.stride * (along_row ? kLanes<T> : 1), axis.dilation,
                                        visit);
  }
};

struct Chain {
  int64_t input, weight;  // offsets of the first tap
};

// Chains of one length that one call sums in registers.
struct Run {
  int length;
  const Chain *begin, *end;
};

// Every tap of one output channel, as runs of chains.
template <typename T>
struct Schedule {
  std::vector<Chain> chains[kMaxChain<T>];
  std::vector<Run> runs;
  int64_t weight_step;

  Schedule(const Problem& p, const Blocking<T>& b) {
    const int64_t breadth = b.along_row ? p.kernel_h : p.kernel_w;
    const int64_t step = b.chains([&](int64_t first, int length) {
      std::vector<Chain>& list = chains[length - 1];
      if (list.empty()) list.reserve(breadth * p.kernel_d * p.group_inputs());
      const size_t start = list.size();
      for (int64_t other = 0; other < breadth; ++other) {
        const int64_t ky = b.along_row ? other : first, kx = b.along_row ? first : other;
        const int64_t phase = ky % b.y.phases * b.x.phases + kx % b.x.phases;
        list.push_back(
            {phase * b.plane + b.y.shift(ky) * b.pitch + b.x.shift(kx), ky * p.weight.h + kx * p.weight.w});
      }
      const auto repeat = [&](int64_t count, int64_t planes, int64_t weight_distance) {
        for (size_t i = start, end = start + (list.size() - start) * (count - 1); i < end; ++i) {
          list.push_back({list[i].input + planes * b.plane, list[i].weight + weight_distance});
        }
      };
      repeat(p.kernel_d, b.y.phases * b.x.phases, p.weight.d);
      repeat(p.group_inputs(), p.kernel_d * b.y.phases * b.x.phases, p.weight.c);
    });
    weight_step = step * (b.along_row ? p.weight.w : p.weight.h);
    for (int length = kMaxChain<T>; length > 0; --length) {
      const std::vector<Chain>& list = chains[length - 1];
      const size_t most = kTapsPerSum / length;
      for (size_t i = 0; i < list.size(); i += most) {
        runs.push_back({length, list.data() + i, list.data() + std::min(i + most, list.size())});
      }
    }
  }
};

template <typename T, int kOutputs, int kTaps>
struct SumRun {
  static void run(const Run& run, const T* input, int64_t pitch, const T* weight, int64_t weight_step,
                  const TileOutput<T>& output) {
    Tile<T, kOutputs, kTaps> tile(output);
    const Chain* chain = run.begin;
    do {
      Strided<T> taps(weight + chain->weight, weight_step);
      const auto weight_of = [&](int k) { return broadcast(*taps.next(k)); };
      if constexpr (kWindowFits) {
        tile.add_by_tap(input + chain->input, pitch, weight_of);
      } else {
        Vec<T> weights[kTaps];
        CONVLAB_UNROLL
        for (int k = 0; k < kTaps; ++k) weights[k] = weight_of(k);
        tile.add_by_input(input + chain->input, pitch, weights, ~0u);
      }
    } while (++chain != run.end);
    tile.finish(output);
  }
};

struct Block {
  int64_t image, group, z, top, left;
};

template <typename T>
class Worker {
 public:
  Worker(const Problem& p, const Operands<T>& operands, const Blocking<T>& blocking,
         const Schedule<T>& schedule)
      : p_(p), operands_(operands), b_(blocking), schedule_(schedule), packed_(b_.planes * b_.plane) {
    // Tiles overhang a block. What they compute there is dropped, but stray denormals would be slow.
    std::fill_n(packed_.data(), b_.planes * b_.plane, T{0});
  }

  void pack(const Block& block) {
    const int64_t rows = std::min(b_.rows, p_.out_h - block.top) + b_.y.halo();
    const int64_t columns = std::min(b_.columns, p_.out_w - block.left) + b_.x.halo();
    const int64_t pitch = b_.pitch, step = p_.stride_w * p_.input.w, row_step = p_.stride_h * p_.input.h;
    const T* group = operands_.input + block.image * p_.input.n + block.group * group_inputs_ * p_.input.c;
    T* plane = packed_.data();
    for (int64_t c = 0, kz = 0; c < group_inputs_; kz = kz + 1 < p_.kernel_d ? kz + 1 : (++c, 0)) {
      const int64_t z = block.z * p_.stride_d + kz * p_.dilation_d - p_.pad_front;
      const bool inside = z >= 0 && z < p_.in_d;
      const T* channel = group + c * p_.input.c + (inside ? z * p_.input.d : 0);
      for (int64_t phase_y = 0; phase_y < b_.y.phases; ++phase_y) {
        const int64_t top = block.top * p_.stride_h + b_.y.origin(phase_y) - p_.pad_top;
        const Span ys(top, p_.stride_h, p_.in_h, inside ? rows : 0);
        for (int64_t phase_x = 0; phase_x < b_.x.phases; ++phase_x, plane += b_.plane) {
          const int64_t left = block.left * p_.stride_w + b_.x.origin(phase_x) - p_.pad_left;
          const Span xs(left, p_.stride_w, p_.in_w, columns);
          const int64_t count = xs.end - xs.begin;
          int64_t source = (top + ys.begin * p_.stride_h) * p_.input.h + left * p_.input.w + xs.begin * step;
          for (int64_t y = 0; y < rows; ++y) {
            T* row = plane + y * pitch;
            if (y < ys.begin || y >= ys.end || count == 0) {
              clear(row, 0, columns);
              continue;
            }
            clear(row, 0, xs.begin);
            if (xs.end < columns) clear(row, xs.end / kLanes<T> * kLanes<T>, columns);
            copy_row(channel + source, step, count, row + xs.begin);
            source += row_step;
          }
        }
      }
    }
  }

  // One output channel of the block that was packed last.
  void convolve(const Block& block, int64_t channel) {
    const int64_t rows = std::min(b_.rows, p_.out_h - block.top);
    const int64_t columns = std::min(b_.columns, p_.out_w - block.left);
    const Strides& out = p_.output;
    T* origin = operands_.output + block.image * out.n + channel * out.c + block.z * out.d +
                block.top * out.h + block.left * out.w;
    weight_ = operands_.weight + block.group * p_.weight_group +
              (channel - block.group * group_outputs_) * p_.weight.n;
    bias_ = operands_.bias ? operands_.bias[channel] : T{0};
    if (b_.along_row) {
      for (int64_t x = 0; x < columns;) {
        const bool is_long = takes_long_tile(ceil_div(columns - x, kLanes<T>));
        const int64_t width = (is_long ? kLongTile : kShortTile) * kLanes<T>;
        if (out.w == 1 && x + width <= columns) {
          sum_tile(is_long, packed_.data() + x, origin + x, kLanes<T>);
        } else {
          sum_tile(is_long, packed_.data() + x, sums_, kLanes<T>);
          write_row(sums_, std::min(width, columns - x), origin + x * out.w);
        }
        x += width;
      }
      return;
    }
    for (int64_t y = 0; y < rows;) {
      const bool is_long = takes_long_tile(rows - y);
      const int64_t height = is_long ? kLongTile : kShortTile;
      for (int64_t x = 0; x < columns; x += kLanes<T>) {
        const T* input = packed_.data() + y * b_.pitch + x;
        T* target = origin + y * out.h + x * out.w;
        if (out.w == 1 && y + height <= rows && x + kLanes<T> <= columns) {
          sum_tile(is_long, input, target, out.h);
        } else {
          sum_tile(is_long, input, sums_, kLanes<T>);
          write_rows(std::min(height, rows - y), std::min<int64_t>(kLanes<T>, columns - x), target);
        }
      }
      y += height;
    }
  }

 private:
  // Whole vectors, so `begin` is a multiple of kLanes and the end is rounded up.
  static CONVLAB_INLINE void clear(T* row, int64_t begin, int64_t end) {
    Vec<T> zero{};
    keep_in_register(zero);  // or this becomes a call to memset, for what is mostly one store
    for (int64_t x = begin; x < end; x += kLanes<T>) store(row + x, zero);
  }

  CONVLAB_INLINE void sum_tile(bool is_long, const T* input, T* target, int64_t pitch) {
    TileOutput<T> output{broadcast(bias_), nullptr, sums_, kLanes<T>};
    for (const Run& run : schedule_.runs) {
      if (&run == &schedule_.runs.back()) output.target = target, output.pitch = pitch;
      tile_kernel<SumRun, T, kMaxChain<T>>(is_long, run.length)(run, input, b_.tile_pitch(), weight_,
                                                                schedule_.weight_step, output);
      output.earlier = sums_;
    }
  }

  void write_row(const T* source, int64_t count, T* target) const {
    const int64_t step = p_.output.w;
    if (step == 1) return copy_row(source, 1, count, target);
    int64_t x = 0;
    for (; x + 4 <= count; x += 4, target += 4 * step) {
      CONVLAB_UNROLL
      for (int i = 0; i < 4; ++i) target[i * step] = source[x + i];
    }
    for (; x < count; ++x, target += step) *target = source[x];
  }

  void write_rows(int64_t rows, int count, T* target) const {
    const int64_t pitch = p_.output.h;
    if (p_.output.w == 1) {
      for (int64_t y = 0; y < rows; ++y) store_first(target + y * pitch, load(sums_ + y * kLanes<T>), count);
    } else {
      for (int64_t y = 0; y < rows; ++y) write_row(sums_ + y * kLanes<T>, count, target + y * pitch);
    }
  }

  const Problem& p_;
  const Operands<T>& operands_;
  const Blocking<T>& b_;
  const Schedule<T>& schedule_;
  const int64_t group_inputs_ = p_.group_inputs(), group_outputs_ = p_.group_outputs();
  Scratch<T> packed_;
  const T* weight_ = nullptr;
  T bias_ = 0;
  alignas(kVectorBytes) T sums_[kLongTile * kLanes<T>];
};

template <typename T>
Work count_work(const Problem& p) {
  const Blocking<T> b(p);
  // A chain is bound by its FMAs, two a cycle, or by its loads, which mostly straddle two cache lines.
  double chains = 0, count = 0;
  b.chains([&](int64_t, int length) { chains += std::max(0.5 * length, 1.0 + length / 10.0), ++count; });
  const double breadth = 1.0 * p.group_inputs() * p.kernel_d * (b.along_row ? p.kernel_h : p.kernel_w);
  const int64_t across = ceil_div(p.out_w, kLanes<T>), planes = p.batch * p.out_d;
  const double vectors = 1.0 * planes * p.out_channels *
                         (b.along_row ? p.out_h * tiled_length(across) : tiled_length(p.out_h) * across);
  const int64_t blocks = planes * ceil_div(p.out_h, b.rows) * ceil_div(p.out_w, b.columns);
  const double packed_planes = 1.0 * p.groups * blocks * b.planes,
               rows = packed_planes * (b.rows + b.y.halo());
  const double packed = rows * ceil_div(std::min(b.columns, p.out_w) + b.x.halo(), kLanes<T>);
  const int64_t step = p.input.w * p.stride_w;
  Work work;
  work.items = p.out_channels * blocks;
  work.scratch_bytes = double{sizeof(T)} * b.planes * b.plane + 2.0 * sizeof(Chain) * count * breadth;
  work.arithmetic = vectors * 1.2 * chains * breadth;
  work.copies = 3 * vectors + (step <= 3 ? 2.5 * step * packed : 0);
  work.scattered = (step <= 3 ? 0 : 2 * kLanes<T> * packed) +
                   (p.output.w == 1 ? 0 : 1.7 * p.out_pixels() * p.out_channels);
  work.steps = 100.0 * work.items + 100 * packed_planes + 14 * rows;
  work.transforms = work.scratch_bytes / kVectorBytes * p.settings.threads;  // setting up
  // With many channels even the smallest block outgrows the L1 cache.
  work.spills = work.scratch_bytes > 2 * kBlockBytes ? 0.3 * work.arithmetic : 0;
  return work;
}

template <typename T>
void convolve(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  const Blocking<T> blocking(p);
  const Schedule<T> schedule(p, blocking);
  const int64_t down = ceil_div(p.out_h, blocking.rows), across = ceil_div(p.out_w, blocking.columns);
  // Interleaved channels share cache lines, so a block's groups are then done together.
  const bool groups_together = p.output.w > 1;
  const auto block_at = [&](int64_t index) {
    const auto take = [&](int64_t count) { return std::exchange(index, index / count) % count; };
    Block block{};
    if (groups_together) block.group = take(p.groups);
    block.left = take(across) * blocking.columns;
    block.top = take(down) * blocking.rows;
    block.z = take(p.out_d);
    if (!groups_together) block.group = take(p.groups);
    block.image = index;
    return block;
  };
  // An item is one output channel of one block.
  const int64_t outputs = p.group_outputs();
  share(threads, count_work<T>(p), [&](int64_t begin, int64_t end) {
    Worker<T> worker(p, operands, blocking, schedule);
    for (int64_t index = begin / outputs, item = begin; item < end; ++index) {
      const Block block = block_at(index);
      worker.pack(block);
      for (; item < std::min(end, (index + 1) * outputs); ++item) {
        worker.convolve(block, (block.group - index) * outputs + item);
      }
    }
  });
}

}  // namespace

template <typename T>
Kernel<T> pixelwise_kernel() {
  return {count_work<T>, nullptr, convolve<T>};
}
CONVLAB_INSTANTIATE(pixelwise_kernel)

}  // namespace convlab
