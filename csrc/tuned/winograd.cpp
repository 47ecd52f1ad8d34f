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
#include "tuned/whole_numbers.h"
#include "tuned/winograd_few_tiles.h"
#include "tuned/winograd_guard.h"
#include "tuned/winograd_products.h"
#include "tuned/winograd_tiles.h"

namespace convlab {
namespace {

using namespace winograd;

// A run is a block's neighbouring tiles within one line of tiles.
constexpr int kRunColumns = 64, kStageStep = kRunColumns + 1, kStageRows = 6;
// Weights not prepared are transformed once if they fit here, and otherwise a slice at a time as they are
// used.
constexpr int64_t kTransformedWeightBytes = 24 << 20, kSliceChannels = 32;

// `taps` are those of one piece in row-major order, each null if the kernel has no such tap.
template <int kTaps, bool kTall>
void transform_filter(const Vector* const* taps, int64_t offset, Vector* target, int64_t step) {
  transform_tile<WeightTransform<kTaps>, kTall>(
      [&](int y, int x) { return taps[y * kTaps + x] ? taps[y * kTaps + x][offset] : Vector{}; },
      [&](int, int, Vector value) { *std::exchange(target, target + step) = value; });
}

struct Transforms {
  int tall, wide;  // the taps of a piece
  decltype(&read_tiles<3, true>) read;
  decltype(&write_tiles<3, true>) write;
  decltype(&transform_filter<3, true>) filter;
};

template <int kTaps, bool kTall>
constexpr Transforms kTransforms{kTall ? kTaps : 1, kTaps, read_tiles<kTaps, kTall>,
                                 write_tiles<kTaps, kTall>, transform_filter<kTaps, kTall>};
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
  // Whether prepared weights are the filters as [vector][piece][channel][tap], for multiply_few_tiles.
  bool has_few_tiles = tiles <= kFewTiles && t.y.taps == 3 && !weights_stay_in_cache();
  int64_t prepared_size = has_few_tiles ? packed.vectors * terms * kFilterTaps : size;
  // In a volume, a block then moves through the depth, and only one of the planes under it is new each time.
  int64_t plane_tiles = t.y.tiles * t.x.tiles, plane_blocks = ceil_div(plane_tiles, tiles_per_block());
  bool sweeps_depth = p.kernel_d > 1 && p.stride_d == 1 && p.dilation_d == 1 &&
                      plane_tiles >= tiles_per_block();
  int64_t blocks = sweeps_depth ? p.batch * p.out_d * plane_blocks : ceil_div(tiles, tiles_per_block());

  int panel_vectors(int64_t panel) const {
    return std::min<int64_t>(kPanelVectors, ceil_div(p.out_channels - panel * kPanel, kWidth));
  }
  int64_t tile_bytes() const { return t.positions * (t.pieces * in_vectors + kPanelVectors) * kVectorBytes; }
  bool weights_stay_in_cache() const { return size * kVectorBytes <= p.settings.l2_bytes * 5 / 8; }
  bool fetches_input() const {
    const bool dense_rows = p.input.c == 1 && p.input.w == p.in_channels && t.x.step == 1;
    return dense_rows && weights_stay_in_cache() &&
           p.in_pixels() * p.in_channels * int64_t{sizeof(float)} > p.settings.l2_bytes / 2;
  }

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
    if (has_few_tiles) return tiles;
    if (sweeps_depth) return ceil_div(plane_tiles, plane_blocks);
    return ceil_div(tiles, shares() == 1 && blocks < 8 * threads ? round_up(blocks, threads) : blocks);
  }

  // The first of a block's tiles, and their number.
  std::pair<int64_t, int64_t> block(int64_t index) const {
    const int64_t most = block_tiles();
    if (!sweeps_depth) return {index * most, std::min(most, tiles - index * most)};
    const int64_t column = index / p.out_d, plane = column / plane_blocks * p.out_d + index % p.out_d;
    const int64_t first = column % plane_blocks * most;
    return {plane * plane_tiles + first, std::min(most, plane_tiles - first)};
  }

  Work work() const;
};

Work Layout::work() const {
  const double count = sweeps_depth ? blocks : ceil_div(tiles, block_tiles()), out_vectors = packed.vectors;
  const double new_planes = sweeps_depth ? (1 + (p.kernel_d - 1.0) / p.out_d) / p.kernel_d : 1;
  const double reads = new_planes * tiles * t.pieces * in_vectors * shares(), writes = tiles * out_vectors;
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
  work.spills = weights_stay_in_cache() ? 0 : count * prepared_size * kVectorBytes / 32;
  if (has_few_tiles)
    work.arithmetic = (t.positions * (tiles > 1 ? round_up(tiles, 2) : 1) + 80) * terms * out_vectors;
  work.checks = p.settings.guarded ? guard_cycles(p) : 0;
  work.preparation = packed.packing_cycles() + 4.0 * size + 4.0 * packed.size();
  work.prepared_bytes = (1.0 + filters_size + prepared_size) * kVectorBytes;
  work.format = ((p.stride_h << 24 | p.stride_w) << 8 | (&transforms - kChoices)) << 1 | has_few_tiles;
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
    const Work work = Layout{p, transforms}.work();
    const double cycles = work.cycles() + 2 * work.spills;  // the fitted prices weigh spills threefold
    if (!best || cycles < least) best = &transforms, least = cycles;
  }
  return best;
}

// The taps of one piece in the packed weights, for the vector of output channels that starts at `channel`.
struct PieceTaps {
  const Vector* taps[4 * 4];  // of the first input channel
  int64_t step;               // to the next one

  PieceTaps(const Layout& l, const Vector* packed, int64_t channel, int64_t piece) {
    const Problem& p = l.p;
    const Tiling::Piece at = l.t.piece(piece);
    const Panel source = l.packed.holding(channel);
    step = source.vectors;
    for (int i = 0; i < l.t.y.taps * l.t.x.taps; ++i) {
      const int64_t y = l.t.y.first_tap(at.y) + i / l.t.x.taps * p.stride_h;
      const int64_t x = l.t.x.first_tap(at.x) + i % l.t.x.taps * p.stride_w;
      const int64_t term = ((at.z * p.kernel_h + y) * p.kernel_w + x) * p.in_channels;
      const int64_t offset = source.offset + term * step + (channel - source.channel) / kWidth;
      taps[i] = y < p.kernel_h && x < p.kernel_w ? packed + offset : nullptr;
    }
  }
};

// Writes target[position][term][vector of the panel] for `count` input channels of a piece from `first` on.
void transform_weights(const Layout& l, const Vector* packed, int64_t panel, int64_t piece, int64_t first,
                       int64_t count, Vector* target, int64_t step) {
  const int vectors = l.panel_vectors(panel);
  for (int v = 0; v < vectors; ++v) {
    const PieceTaps source(l, packed, panel * kPanel + v * kWidth, piece);
    for (int64_t c = 0; c < count; ++c)
      l.transforms.filter(source.taps, (first + c) * source.step, target + c * vectors + v, step);
  }
}

// Writes target[channel][tap] for `count` input channels from `first` on.
void list_filters(const PieceTaps& source, int64_t first, int64_t count, Vector* target) {
  for (int64_t c = first; c < first + count; ++c) {
    for (int i = 0; i < kFilterTaps; ++i)
      *target++ = source.taps[i] ? source.taps[i][c * source.step] : Vector{};
  }
}

// Prepared weights are the filters' norms and whether one is whole, the packed weights, the filters' scales,
// and the transformed weights. Doubtful outputs are computed from the packed ones.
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
      for (int64_t i = 0; l.has_few_tiles && i < vectors * l.t.pieces; ++i) {
        list_filters(PieceTaps(l, packed, panel * kPanel + i / l.t.pieces * kWidth, i % l.t.pieces), 0,
                     channels,
                     transformed + (panel * kPanelVectors * l.t.pieces + i) * channels * kFilterTaps);
      }
      for (int64_t piece = 0; !l.has_few_tiles && piece < l.t.pieces; ++piece) {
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

  // `follows` says that the last block had the same tiles of the plane before.
  void read_block(int64_t first, int64_t count, bool follows) {
    const int64_t plane_pieces = t_.y.pieces * t_.x.pieces;
    count_ = count;
    list_runs(first, count, runs_);
    first_piece_ = follows ? (first_piece_ + plane_pieces) % t_.pieces : 0;
    for (int64_t piece = follows ? t_.pieces - plane_pieces : 0; piece < t_.pieces; ++piece) {
      Vector* target = inputs_ + slot(piece) * capacity_;
      const Tiling::Piece at = t_.piece(piece);
      for (const Run& run : runs_) read_run(run, at, target + run.first);
      // Products take tiles in pairs. Left uninitialised, an odd one's partner could hold slow subnormals.
      for (int64_t c = 0; count % 2 && c < l_.in_vectors; ++c) {
        for (int i = 0; i < t_.positions; ++i) target[i * input_step_ + c * capacity_ + count] = Vector{};
      }
    }
  }

  // Once the weights are in the cache, the products fetch the next block's input in their place.
  void expect_block(int64_t first, int64_t count, bool follows) {
    const Strides& in = p_.input;
    rows_ahead_.clear();
    if (!l_.fetches_input() || !weights_.transformed) return;
    list_runs(first, count, next_runs_);
    int64_t bytes = 0;
    for (const Run& run : next_runs_) {
      const int64_t top = t_.y.first_input(run.y, 0), left = t_.x.first_input(run.x, 0);
      const int64_t length = (run.tiles * t_.x.outputs + p_.kernel_w - 1) * in.w * sizeof(float);
      for (int64_t z = follows ? p_.kernel_d - 1 : 0; z < p_.kernel_d; ++z) {
        const int64_t corner =
            run.image * in.n + t_.z.first_input(run.z, z) * in.d + top * in.h + left * in.w;
        for (int y = 0; y < t_.y.points; ++y, bytes += length) {
          const intptr_t begin =
              reinterpret_cast<intptr_t>(operands_.input) + (corner + y * in_.row) * int64_t{sizeof(float)};
          rows_ahead_.push_back({begin, begin + length});
        }
      }
    }
    std::reverse(rows_ahead_.begin(), rows_ahead_.end());
    const int64_t products = l_.panels * t_.positions * ceil_div(count_, kMostTiles);
    input_fetch_step_ = std::min<int64_t>(
        64, ceil_div(bytes, l_.terms * std::max<int64_t>(products - rows_ahead_.size(), 1)));
  }

  void write_panel(int64_t panel) {
    const int vectors = l_.panel_vectors(panel);
    if (l_.has_few_tiles) {
      for (int v = 0; v < vectors; ++v) multiply_by_filters(panel * kPanelVectors + v, sums_ + v, vectors);
    } else if (weights_.transformed) {
      multiply_slice(weights_.transformed + panel * l_.panel_size, slot(0), t_.pieces, p_.in_channels,
                     vectors, false);
    } else {
      for (int64_t piece = 0; piece < t_.pieces; ++piece) {
        for (int64_t c = 0; c < p_.in_channels; c += kSliceChannels) {
          const int64_t channels = std::min(kSliceChannels, p_.in_channels - c);
          transform_weights(l_, weights_.packed, panel, piece, c, channels, slice_,
                            position_step(channels * vectors));
          multiply_slice(slice_, slot(piece) + c / kWidth, 1, channels, vectors, piece + c > 0);
        }
      }
    }
    for (const Run& run : runs_) {
      for (int v = 0; v < vectors; ++v) {
        write_run(run, panel * kPanel + v * kWidth, {sums_ + run.first * vectors + v, vectors, sum_step_});
      }
    }
  }

 private:
  // The pieces' inputs lie in a ring. This counts the vectors of channels that come before a piece's.
  int64_t slot(int64_t piece) const { return (first_piece_ + piece) % t_.pieces * l_.in_vectors; }

  void list_runs(int64_t first, int64_t count, std::vector<Run>& runs) const {
    const int64_t most = (kRunColumns + 1 - t_.x.taps) / t_.x.outputs;
    runs.clear();
    for (int64_t done = 0; done < count; done += runs.back().tiles) {
      const int64_t row = (first + done) / t_.x.tiles, column = (first + done) % t_.x.tiles,
                    plane = row / t_.y.tiles;
      const int tiles = std::min({t_.x.line_tiles - column % t_.x.line_tiles, count - done, most});
      runs.push_back({plane / p_.out_d, plane % p_.out_d, t_.y.first_output(row % t_.y.tiles),
                      t_.x.first_output(column), done, tiles});
    }
  }

  void read_run(const Run& run, const Tiling::Piece& at, Vector* target) {
    const Strides& in = p_.input;
    const int64_t z = t_.z.first_input(run.z, at.z), top = t_.y.first_input(run.y, at.y);
    const int64_t left = t_.x.first_input(run.x, at.x), columns = run.tiles * t_.x.outputs + t_.x.taps - 1;
    const Span ys(top, t_.y.step, p_.in_h, z >= 0 && z < p_.in_d ? t_.y.points : 0),
        xs(left, t_.x.step, p_.in_w, columns);
    const float* corner = operands_.input + run.image * in.n + z * in.d + top * in.h + left * in.w;
    for (int64_t c = 0; c < p_.in_channels; c += kWidth, corner += kWidth * in.c, target += capacity_) {
      const int lanes = lanes_from(c, p_.in_channels);
      if (in.c == 1) {
        l_.transforms.read(corner, {in_, run.tiles, lanes, ys, xs}, target, input_step_);
        continue;
      }
      for (int64_t r = ys.begin; r < ys.end && xs.begin < xs.end; ++r) {
        gather_lanes(corner + r * in_.row + xs.begin * in_.column,
                     {lanes, in.c, xs.end - xs.begin, in_.column},
                     numbers(stage_ + r * kStageStep + xs.begin), kWidth);
      }
      l_.transforms.read(numbers(stage_), {kStageSteps, run.tiles, kWidth, ys, xs}, target, input_step_);
    }
  }

  void multiply_by_filters(int64_t vector, Vector* sums, int tile_step) {
    for (int64_t piece = 0; piece < t_.pieces; ++piece) {
      const PieceTaps source(l_, weights_.packed, vector * kWidth, piece);
      for (int64_t c = 0; c < p_.in_channels; c += kSliceChannels) {
        const int64_t channels = std::min(kSliceChannels, p_.in_channels - c);
        const int64_t term = vector * l_.terms + piece * p_.in_channels + c;
        if (!weights_.transformed) list_filters(source, c, channels, slice_);
        multiply_few_tiles({inputs_ + (slot(piece) + c / kWidth) * capacity_, input_step_, capacity_,
                            weights_.transformed ? weights_.transformed + term * kFilterTaps : slice_,
                            channels, sums, sum_step_, tile_step, piece + c > 0},
                           count_);
      }
    }
  }

  // `first` counts the vectors of input channels that come before the slice in the ring.
  void multiply_slice(const Vector* weights, int64_t first, int64_t pieces, int64_t channels, int vectors,
                      bool accumulate) {
    const int64_t ring = t_.pieces * l_.in_vectors;
    const int64_t step = position_step(pieces * channels * vectors);
    const int pairs = ceil_div(count_, 2), parts = ceil_div(pairs, kMostTiles / 2);
    const int fetch_step = ceil_div(vectors * kVectorBytes, parts);
    const int least_pairs = pairs / parts, larger_parts = pairs % parts;
    for (int position = 0; position < t_.positions; ++position, weights += step) {
      TileProduct product{inputs_ + position * input_step_ + first * capacity_,
                          capacity_,
                          ring - first,
                          ring,
                          weights,
                          pieces,
                          channels,
                          sums_ + position * sum_step_,
                          accumulate,
                          step * kVectorBytes,
                          fetch_step};
      for (int part = 0; part < parts; ++part) {
        const int my_pairs = least_pairs + (part < larger_parts);
        if (!rows_ahead_.empty()) {
          auto& [next, end] = rows_ahead_.back();
          product.fetch = next - reinterpret_cast<intptr_t>(weights), product.fetch_step = input_fetch_step_;
          if ((next += pieces * channels * input_fetch_step_) >= end) rows_ahead_.pop_back();
        }
        kMultipliers[vectors - 1][my_pairs - 1](product);
        product.inputs += 2 * my_pairs;
        product.sums += 2 * my_pairs * vectors;
        product.fetch += pieces * channels * fetch_step;
      }
    }
  }

  void write_run(const Run& run, int64_t channel, const Sums& sums) {
    const Strides& out = p_.output;
    const int lanes = lanes_from(channel, p_.out_channels);
    const Span ys(run.y, t_.y.spacing, p_.out_h, t_.y.outputs),
        xs(run.x, t_.x.spacing, p_.out_w, run.tiles * t_.x.outputs);
    // Under dilation, the last tile of a line may hold no output.
    if (ys.end == 0 || xs.end == 0) return;
    const Vector bias = operands_.bias ? load_first(operands_.bias + channel, lanes) : Vector{};
    float* target = operands_.output + run.image * out.n + channel * out.c + run.z * out.d + run.y * out.h +
                    run.x * out.w;
    if (out.c == 1)
      return l_.transforms.write(sums, bias, target, {out_, run.tiles, lanes, ys, xs}, finisher_);
    l_.transforms.write(sums, bias, numbers(stage_), {kStageSteps, run.tiles, kWidth, ys, xs}, kNoFinisher);
    for (int r = 0; r < ys.end; ++r) {
      finisher_.scatter(numbers(stage_ + r * kStageStep), kWidth, target + r * out_.row,
                        {lanes, out.c, xs.end, out_.column});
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
  std::vector<Run> runs_, next_runs_;
  std::vector<std::pair<intptr_t, intptr_t>>
      rows_ahead_;  // addresses yet to be fetched, the first at the back
  int64_t input_fetch_step_ = 0;
  int64_t count_ = 0, first_piece_ = 0;
};

void transform_and_multiply(const Layout& l, const Operands<float>& operands, const Weights& weights,
                            const Threads& threads) {
  const int64_t shares = l.shares();
  share(threads, l.work(), [&](int64_t begin, int64_t end) {
    Worker worker(l, operands, weights);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task / shares, part = task % shares;
      const auto [first, count] = l.block(block);
      const auto follows = [&](int64_t index) {
        return l.sweeps_depth && shares == 1 && index % l.p.out_d > 0;
      };
      worker.read_block(first, count, task > begin && follows(block));
      if (shares == 1 && task > begin && task + 1 < end) {
        const auto [next_first, next_count] = l.block(block + 1);
        worker.expect_block(next_first, next_count, follows(block + 1));
      }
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
  prepared[0] = norms.weights, prepared[1] = norms.shortfall, prepared[2] = has_whole_filter(p, weight);
}

bool must_be_exact(const Problem& p, const Operands<float>& operands) {
  if (!p.settings.guarded) return false;
  const bool is_whole = operands.prepared ? operands.prepared[2] != 0 : has_whole_filter(p, operands.weight);
  return is_whole && may_have_whole_window(p, operands.input);
}

void convolve(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  if (must_be_exact(p, operands)) {
    Operands<float> direct = operands;
    if (direct.prepared) direct.prepared += kWidth;  // the packed weights
    return dense_conv(p, direct, nullptr, threads);
  }
  const Layout l{p, *choose_transforms(p)};
  const bool transforms_first =
      !l.has_few_tiles && l.blocks > 1 && l.size * kVectorBytes <= kTransformedWeightBytes;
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
