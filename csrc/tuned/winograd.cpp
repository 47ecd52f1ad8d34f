// Winograd's minimal filtering for dense layers: at 3x3, 36 multiplications for 16 outputs and not 144.
//
// Tiles are taken a block at a time, so that the transformed tiles never leave L2. For each panel of output
// channels, one small matrix product for each position in a tile (tiles x input channels x panel) is followed
// by the output transform.
#include <algorithm>
#include <utility>
#include <vector>

#include "tuned/direct_dense.h"
#include "tuned/kernels.h"
#include "tuned/panels.h"
#include "tuned/winograd_guard.h"
#include "tuned/winograd_products.h"
#include "tuned/winograd_transforms.h"

namespace convlab {
namespace {

using namespace winograd;

// A run is a block's neighbouring tiles within one line of tiles.
constexpr int kRunColumns = 64, kStageStep = kRunColumns + 1, kStageRows = 6;
// Weights not prepared are transformed once if they fit here, and otherwise a slice at a time as they are
// used.
constexpr int64_t kTransformedWeightBytes = 24 << 20, kSliceChannels = 32;

// Distances within a tile, in numbers.
struct Steps {
  int64_t row, column;
};

template <bool kTall>
void read_tile(const float* source, Steps from, Vector* target, int64_t step) {
  transform_tile<InputTransform, kTall>(
      [&](int y, int x) {
        const float* pixel = source + x * from.column + y * from.row;
        if (x >= 2) prefetch<Use::kRead>(pixel, 4 * from.column);
        return load(pixel);
      },
      [&](int, int, Vector value) { *std::exchange(target, target + step) = value; });
}

template <int kTaps, bool kTall>
void write_tile(const Vector* sums, int64_t step, const Vector& shared_bias, float* target, Steps to,
                const Finisher& shared_finisher) {
  const Vector bias = shared_bias;
  const Finisher finisher = shared_finisher;
  transform_tile<OutputTransform<kTaps>, kTall>(
      [&](int y, int x) { return sums[(y * 6 + x) * step]; },
      [&](int y, int x, Vector value) {
        float* pixel = target + y * to.row + x * to.column;
        prefetch<Use::kWrite>(pixel, outputs_for(kTaps) * to.column);
        if (finisher.tile_adds)
          prefetch<Use::kRead>(finisher.residual_at(pixel), outputs_for(kTaps) * to.column);
        store(pixel, finisher.in_registers(value + bias, pixel));
      });
}

// `taps` are those of one piece in row-major order, each null if the kernel has no such tap.
template <int kTaps, bool kTall>
void transform_filter(const Vector* const* taps, int64_t offset, Vector* target, int64_t step) {
  transform_tile<WeightTransform<kTaps>, kTall>(
      [&](int y, int x) { return taps[y * kTaps + x] ? taps[y * kTaps + x][offset] : Vector{}; },
      [&](int, int, Vector value) { *std::exchange(target, target + step) = value; });
}

struct Transforms {
  int tall, wide;  // the taps of a piece
  decltype(&read_tile<true>) read;
  decltype(&write_tile<3, true>) write;
  decltype(&transform_filter<3, true>) filter;
};

template <int kTaps, bool kTall>
constexpr Transforms kTransforms{kTall ? kTaps : 1, kTaps, read_tile<kTall>, write_tile<kTaps, kTall>,
                                 transform_filter<kTaps, kTall>};
constexpr Transforms kChoices[] = {kTransforms<3, true>,  kTransforms<2, true>,  kTransforms<4, true>,
                                   kTransforms<3, false>, kTransforms<2, false>, kTransforms<4, false>};

// A position's matrix is followed by a spare vector, lest they all fall into the same sets of the cache.
int64_t position_step(int64_t vectors) { return vectors | 1; }

// The sizes that follow from a choice of transforms. Sizes of memory are in vectors.
struct Layout {
  const Problem& p;
  const Transforms& transforms;
  Tiling t{p, transforms.tall, transforms.wide};
  Panels packed{p};
  int64_t tiles = p.batch * p.out_d * t.y.tiles * t.x.tiles, panels = ceil_div(p.out_channels, kPanel);
  int64_t in_vectors = ceil_div(p.in_channels, kWidth), terms = t.pieces * p.in_channels;
  int64_t panel_size = t.positions * position_step(terms * panel_vectors(0)), size = panels * panel_size;
  int64_t filters_size = packed.size() + packed.vectors;
  int64_t blocks = ceil_div(tiles, tiles_per_block());

  int panel_vectors(int64_t panel) const {
    return std::min<int64_t>(kPanelVectors, ceil_div(p.out_channels - panel * kPanel, kWidth));
  }
  int64_t tile_bytes() const { return t.positions * (t.pieces * in_vectors + kPanelVectors) * kVectorBytes; }
  bool weights_stay_in_cache() const { return size * kVectorBytes <= p.settings.l2_bytes * 5 / 8; }

  // Every block reads all the weights. While those fit in L2, small blocks leave them there; beyond that, a
  // block is as large as L2 allows.
  int64_t tiles_per_block() const {
    if (weights_stay_in_cache()) return t.y.taps > 1 ? kMostTiles : 2 * kMostTiles;
    return round_up(std::max<int64_t>(p.settings.l2_bytes * 5 / 8 / tile_bytes(), 16), kMostTiles);
  }

  // With too few blocks to go round, threads share a block's panels, and each transforms its input.
  int64_t shares() const { return std::clamp<int64_t>(p.settings.threads / blocks, 1, panels); }
  int64_t block_tiles() const {
    const int64_t threads = p.settings.threads;
    return ceil_div(tiles, shares() == 1 && blocks < 8 * threads ? round_up(blocks, threads) : blocks);
  }

  Work work() const;
};

Work Layout::work() const {
  const double count = ceil_div(tiles, block_tiles()), out_vectors = packed.vectors;
  const double reads = 1.0 * tiles * t.pieces * in_vectors * shares(), writes = tiles * out_vectors;
  const double read_pixels = t.y.points * t.x.outputs, written_pixels = t.y.outputs * t.x.outputs;
  const Lanes in{lanes_from(0, p.in_channels), p.input.c, 1, t.x.step * p.input.w};
  const Lanes out{lanes_from(0, p.out_channels), p.output.c, 1, t.x.spacing * p.output.w};
  Work work;
  work.items = count * shares();
  work.arithmetic =
      count * std::max<int64_t>(round_up(block_tiles(), 2), 3) * t.positions * terms * out_vectors;
  work.transforms = t.positions * (t.y.taps > 1 ? 6 : 4) * (reads + 0.7 * writes);
  work.copies = (p.input.c == 1 ? 0.5 : in.copies()) * reads * read_pixels +
                (p.output.c == 1 ? 0.5 : out.copies()) * writes * written_pixels;
  work.scattered = in.scattered() * reads * read_pixels + out.scattered() * writes * written_pixels;
  work.steps = 3.0 * t.positions * writes + 150 * (reads + writes) / std::min<int64_t>(t.x.line_tiles, 12);
  work.spills = weights_stay_in_cache() ? 0 : count * size * kVectorBytes / 32;
  work.checks = p.settings.guarded ? guard_cycles(p) : 0;
  work.preparation = packed.packing_cycles() + 4.0 * size + 4.0 * packed.size();
  work.prepared_bytes = (1.0 + filters_size + size) * kVectorBytes;
  work.scratch_bytes = 1.0 * round_up(block_tiles(), 2) * tile_bytes() + 20.0 * p.width().span(p.out_w) +
                       (1.0 * packed.size() * kVectorBytes + 8.0 * p.in_pixels()) / p.settings.threads;
  return work;
}

bool is_transformable(const Axis& axis) {
  return axis.taps > axis.stride && (axis.stride == 1 || axis.dilation == 1);
}

// The cheapest transforms, or null if none applies.
const Transforms* choose_transforms(const Problem& p) {
  const Transforms* best = nullptr;
  double least = 0;
  if (p.groups > 1 || !is_transformable(p.width())) return best;
  for (const Transforms& transforms : kChoices) {
    if (transforms.tall > 1 && !is_transformable(p.height())) continue;
    const double cycles = Layout{p, transforms}.work().cycles();
    if (!best || cycles < least) best = &transforms, least = cycles;
  }
  return best;
}

// Writes target[position][term][vector of the panel] for `count` input channels of a piece from `first` on.
void transform_weights(const Layout& l, const Vector* packed, int64_t panel, int64_t piece, int64_t first,
                       int64_t count, Vector* target, int64_t step) {
  const Problem& p = l.p;
  const Tiling::Piece at = l.t.piece(piece);
  const int vectors = l.panel_vectors(panel);
  for (int v = 0; v < vectors; ++v) {
    const int64_t channel = panel * kPanel + v * kWidth;
    const Panel source = l.packed.holding(channel);
    const Vector* taps[4 * 4];
    for (int i = 0; i < l.t.y.taps * l.t.x.taps; ++i) {
      const int64_t y = l.t.y.first_tap(at.y) + i / l.t.x.taps * p.stride_h;
      const int64_t x = l.t.x.first_tap(at.x) + i % l.t.x.taps * p.stride_w;
      const int64_t term = ((at.z * p.kernel_h + y) * p.kernel_w + x) * p.in_channels + first;
      const int64_t offset = source.offset + term * source.vectors + (channel - source.channel) / kWidth;
      taps[i] = y < p.kernel_h && x < p.kernel_w ? packed + offset : nullptr;
    }
    for (int64_t c = 0; c < count; ++c)
      l.transforms.filter(taps, c * source.vectors, target + c * vectors + v, step);
  }
}

// Prepared weights are the filters' norms, the packed weights, the filters' scales, and the transformed
// weights. Doubtful outputs are computed from the packed ones.
struct Weights : Filters {
  const Vector* transformed;  // may be null
};

Weights make_weights(const Layout& l, const float* weight, Vector* packed, Vector* transformed,
                     const Threads& threads) {
  Work work;
  work.items = l.packed.count(), work.copies = l.packed.packing_cycles();
  std::vector<FilterNorms> norms(work.items);
  Vector* scales = packed + l.packed.size();
  share(threads, work, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Panel panel = l.packed[i];
      l.packed.pack(panel, weight, packed + panel.offset);
      if (l.p.settings.guarded)
        norms[i] =
            measure_filters(panel, l.packed.depth, packed + panel.offset, scales + panel.channel / kWidth);
    }
  });
  for (const FilterNorms& other : norms) norms[0].include(other);
  if (!transformed) return {{norms[0], packed, scales}, nullptr};
  work.items = l.panels, work.copies = 4.0 * l.size;
  share(threads, work, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t channels = l.p.in_channels, vectors = l.panel_vectors(panel);
      for (int64_t piece = 0; piece < l.t.pieces; ++piece) {
        transform_weights(l, packed, panel, piece, 0, channels,
                          transformed + panel * l.panel_size + piece * channels * vectors,
                          position_step(l.terms * vectors));
      }
    }
  });
  return {{norms[0], packed, scales}, transformed};
}

struct Run {
  int64_t image, z, y, x;  // of its first output
  int64_t first;           // within the block
  int tiles;
};

// One thread's share of the work, and its scratch space.
class Worker {
 public:
  Worker(const Layout& layout, const Operands<float>& operands, const Weights& weights)
      : l_(layout), operands_(operands), weights_(weights) {}

  void read_block(int64_t first, int64_t count) {
    count_ = count;
    list_runs(first);
    for (const Run& run : runs_) {
      for (int64_t piece = 0; piece < t_.pieces; ++piece) read_run(run, piece);
    }
    // Products take tiles in pairs. Left uninitialised, an odd one's partner could hold slow subnormals.
    for (int64_t c = 0; count % 2 && c < t_.pieces * l_.in_vectors; ++c) {
      for (int i = 0; i < t_.positions; ++i) inputs_[i * input_step_ + c * capacity_ + count] = Vector{};
    }
  }

  void write_panel(int64_t panel) {
    const int vectors = l_.panel_vectors(panel);
    if (weights_.transformed) {
      multiply_slice(weights_.transformed + panel * l_.panel_size, 0, t_.pieces, p_.in_channels, vectors);
    }
    for (int64_t piece = 0; !weights_.transformed && piece < t_.pieces; ++piece) {
      for (int64_t c = 0; c < p_.in_channels; c += kSliceChannels) {
        const int64_t channels = std::min(kSliceChannels, p_.in_channels - c);
        transform_weights(l_, weights_.packed, panel, piece, c, channels, slice_,
                          position_step(channels * vectors));
        multiply_slice(slice_, piece * l_.in_vectors + c / kWidth, 1, channels, vectors);
      }
    }
    for (const Run& run : runs_) {
      for (int v = 0; v < vectors; ++v) {
        write_run(run, panel * kPanel + v * kWidth, sums_ + run.first * vectors + v, vectors);
      }
    }
  }

 private:
  void list_runs(int64_t first) {
    const int64_t most = (kRunColumns + 1 - t_.x.taps) / t_.x.outputs;
    runs_.clear();
    for (int64_t done = 0; done < count_; done += runs_.back().tiles) {
      const int64_t row = (first + done) / t_.x.tiles, column = (first + done) % t_.x.tiles,
                    plane = row / t_.y.tiles;
      const int tiles = std::min({t_.x.line_tiles - column % t_.x.line_tiles, count_ - done, most});
      runs_.push_back({plane / p_.out_d, plane % p_.out_d, t_.y.first_output(row % t_.y.tiles),
                       t_.x.first_output(column), done, tiles});
    }
  }

  // Copies some columns of a run's input, padding included, to the stage.
  void stage_input(const float* corner, int lanes, Span ys, Span xs, int64_t first, int64_t end) {
    const int64_t begin = std::clamp(xs.begin, first, end), stop = std::clamp(xs.end, begin, end);
    Vector zero{};
    keep_in_register(zero);  // or the loops become calls to memset, for what is mostly one store
    for (int r = 0; r < t_.y.points; ++r) {
      Vector* row = stage_ + r * kStageStep;
      const bool inside = r >= ys.begin && r < ys.end && begin < stop;
      if (inside) {
        gather_lanes(corner + r * in_.row + begin * in_.column, {lanes, p_.input.c, stop - begin, in_.column},
                     numbers(row + begin), kWidth);
      }
      for (int64_t x = first; x < begin; ++x) row[x] = zero;
      for (int64_t x = inside ? stop : begin; x < end; ++x) row[x] = zero;
    }
  }

  void read_run(const Run& run, int64_t piece) {
    const Strides& in = p_.input;
    const Tiling::Piece at = t_.piece(piece);
    const int64_t z = t_.z.first_input(run.z, at.z), top = t_.y.first_input(run.y, at.y);
    const int64_t left = t_.x.first_input(run.x, at.x), columns = run.tiles * t_.x.outputs + t_.x.taps - 1;
    const Span ys(top, t_.y.step, p_.in_h, z >= 0 && z < p_.in_d ? t_.y.points : 0),
        xs(left, t_.x.step, p_.in_w, columns);
    const float* corner = operands_.input + run.image * in.n + z * in.d + top * in.h + left * in.w;
    Vector* target = inputs_ + piece * l_.in_vectors * capacity_ + run.first;
    for (int64_t c = 0; c < p_.in_channels; c += kWidth, corner += kWidth * in.c, target += capacity_) {
      const int lanes = lanes_from(c, p_.in_channels);
      const bool rows_usable = in.c == 1 && lanes == kWidth && ys.end - ys.begin == t_.y.points;
      if (!rows_usable) stage_input(corner, lanes, ys, xs, 0, columns);
      for (int64_t t = 0, x = 0; t < run.tiles; ++t, x += t_.x.outputs) {
        if (rows_usable && x >= xs.begin && x + t_.x.points <= xs.end) {
          l_.transforms.read(corner + x * in_.column, in_, target + t, input_step_);
          continue;
        }
        if (rows_usable) stage_input(corner, lanes, ys, xs, x, x + t_.x.points);
        l_.transforms.read(numbers(stage_ + x), kStageSteps, target + t, input_step_);
      }
    }
  }

  // `first` counts the vectors of input channels that come before the slice.
  void multiply_slice(const Vector* weights, int64_t first, int64_t pieces, int64_t channels, int vectors) {
    const int64_t step = position_step(pieces * channels * vectors);
    const int pairs = ceil_div(count_, 2), parts = ceil_div(pairs, kMostTiles / 2);
    const int fetch_step = ceil_div(vectors * kVectorBytes, parts);
    const int least_pairs = pairs / parts, larger_parts = pairs % parts;
    for (int position = 0; position < t_.positions; ++position, weights += step) {
      TileProduct product{inputs_ + position * input_step_ + first * capacity_,
                          capacity_,
                          weights,
                          pieces,
                          channels,
                          sums_ + position * sum_step_,
                          first > 0,
                          step * kVectorBytes,
                          fetch_step};
      for (int part = 0; part < parts; ++part) {
        const int my_pairs = least_pairs + (part < larger_parts);
        kMultipliers[vectors - 1][my_pairs - 1](product);
        product.inputs += 2 * my_pairs;
        product.sums += 2 * my_pairs * vectors;
        product.fetch += pieces * channels * fetch_step;
      }
    }
  }

  void write_run(const Run& run, int64_t channel, const Vector* sums, int tile_step) {
    const Strides& out = p_.output;
    const int lanes = lanes_from(channel, p_.out_channels);
    const int64_t width = t_.x.outputs, rows = t_.y.existing(run.y, t_.y.outputs);
    const int64_t columns = t_.x.existing(run.x, run.tiles * width);
    const Vector bias = operands_.bias ? load_first(operands_.bias + channel, lanes) : Vector{};
    float* target = operands_.output + run.image * out.n + channel * out.c + run.z * out.d + run.y * out.h +
                    run.x * out.w;
    const int direct = out.c == 1 && lanes == kWidth && rows == t_.y.outputs ? columns / width : 0;

    for (int t = 0; t < direct; ++t) {
      l_.transforms.write(sums + t * tile_step, sum_step_, bias, target + t * width * out_.column, out_,
                          finisher_);
    }
    for (int r = 0; r < rows && direct > 0; ++r) {
      finisher_.after_store(target + r * out_.row, kWidth, direct * width, out_.column);
    }
    for (int t = direct; t < run.tiles; ++t) {
      l_.transforms.write(sums + t * tile_step, sum_step_, bias, numbers(stage_ + (t - direct) * width),
                          kStageSteps, kNoFinisher);
    }
    for (int r = 0; r < rows && direct * width < columns; ++r) {
      finisher_.scatter(numbers(stage_ + r * kStageStep), kWidth,
                        target + r * out_.row + direct * width * out_.column,
                        {lanes, out.c, columns - direct * width, out_.column});
    }
  }

  static constexpr Steps kStageSteps{kStageStep * kWidth, kWidth};
  static constexpr Finisher kNoFinisher{};

  const Layout& l_;
  const Operands<float>& operands_;
  const Weights& weights_;
  const Finisher finisher_{operands_};
  const Problem& p_ = l_.p;
  const Tiling& t_ = l_.t;
  const Steps in_{t_.y.step * p_.input.h, t_.x.step * p_.input.w};
  const Steps out_{t_.y.spacing * p_.output.h, t_.x.spacing * p_.output.w};
  const int64_t capacity_ = round_up(l_.block_tiles(), 2);
  const int64_t input_step_ = position_step(capacity_ * t_.pieces * l_.in_vectors);
  const int64_t sum_step_ = position_step(capacity_ * l_.panel_vectors(0));
  const int64_t slice_step_ = weights_.transformed ? 0 : position_step(kSliceChannels * kPanelVectors);
  const Scratch<Vector> scratch_{t_.positions * (input_step_ + sum_step_ + slice_step_) +
                                 kStageRows * kStageStep};
  Vector* const inputs_ = scratch_.data();                     // [position][piece][channel / kWidth][tile]
  Vector* const sums_ = inputs_ + t_.positions * input_step_;  // [position][tile][vector of the panel]
  Vector* const stage_ =
      sums_ + t_.positions * sum_step_;  // [row][column]: pixels not read or written in place
  Vector* const slice_ = stage_ + kStageRows * kStageStep;
  std::vector<Run> runs_;
  int64_t count_ = 0;
};

void transform_and_multiply(const Layout& l, const Operands<float>& operands, const Weights& weights,
                            const Threads& threads) {
  const int64_t shares = l.shares(), block_tiles = l.block_tiles();
  share(threads, l.work(), [&](int64_t begin, int64_t end) {
    Worker worker(l, operands, weights);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / shares * block_tiles, part = task % shares;
      worker.read_block(first, std::min(block_tiles, l.tiles - first));
      for (int64_t panel = l.panels * part / shares; panel < l.panels * (part + 1) / shares; ++panel) {
        worker.write_panel(panel);
      }
    }
  });
}

Work count_work(const Problem& p) {
  const Transforms* transforms = choose_transforms(p);
  if (!transforms) return {};
  Work work = Layout{p, *transforms}.work();
  if (p.settings.guarded)
    work.scratch_bytes = std::max(work.scratch_bytes, dense_kernel().work(p).scratch_bytes);
  return work;
}

void prepare(const Problem& p, const float* weight, float* prepared, const Threads& threads) {
  const Layout l{p, *choose_transforms(p)};
  Vector* packed = reinterpret_cast<Vector*>(prepared) + 1;
  const FilterNorms norms = make_weights(l, weight, packed, packed + l.filters_size, threads).norms;
  prepared[0] = norms.weights, prepared[1] = norms.shortfall;
}

void convolve(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  const Layout l{p, *choose_transforms(p)};
  const bool transforms_first = l.blocks > 1 && l.size * kVectorBytes <= kTransformedWeightBytes;
  const Scratch<Vector> own(operands.prepared ? 0 : l.filters_size + transforms_first * l.size);
  Weights weights;
  if (const float* prepared = operands.prepared) {
    const Vector* packed = reinterpret_cast<const Vector*>(prepared) + 1;
    weights = {{{prepared[0], prepared[1]}, packed, packed + l.packed.size()}, packed + l.filters_size};
  } else {
    weights = make_weights(l, operands.weight, own.data(),
                           transforms_first ? own.data() + l.filters_size : nullptr, threads);
  }
  std::vector<uint8_t> doubtful(p.settings.guarded ? p.out_pixels() : 0);
  const int64_t count =
      doubtful.empty() ? 0 : flag_doubtful(p, l.t, weights, operands.input, doubtful.data(), threads);
  if (count == 0) return transform_and_multiply(l, operands, weights, threads);

  // Once enough pixels must be computed directly, transforming the rest saves nothing.
  const bool all_direct =
      l.work().cycles() >= dense_kernel().work(p).cycles() * (1 - 1.2 * count / p.out_pixels());
  if (!all_direct) transform_and_multiply(l, operands, weights, threads);
  Operands<float> direct = operands;
  direct.prepared = numbers(weights.packed);
  dense_conv(p, direct, all_direct ? nullptr : doubtful.data(), threads);
}

}  // namespace

Kernel<float> winograd_kernel() { return {count_work, prepare, convolve}; }

}  // namespace convlab
