// Tiles are taken a block at a time, so that the transformed tiles never leave L2. For each panel of output
// channels, 36 small matrix products (tiles x input channels x panel) are followed by the output transform.
#include "tuned/winograd.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "tuned/finite.h"
#include "tuned/prefetch.h"
#include "tuned/winograd_transforms.h"

namespace convlab {
namespace {

using namespace winograd;

constexpr int kWidth = kLanes<float>;
// 14 tiles x 2 vectors = 28 accumulators, leaving 4 of 32 registers for the weights and the input.
constexpr int kPanelVectors = 2, kPanel = kPanelVectors * kWidth, kMostTiles = kRegisters / 2 - 2;
// A run is a block's neighbouring tiles within one row of tiles.
constexpr int kRunTiles = 15, kRunColumns = 64;
// Weights not prepared are transformed once if they fit here, and otherwise a slice at a time as they are
// used.
constexpr int64_t kTransformedWeightBytes = 24 << 20, kSliceChannels = 32;

// Lane i of target[j] is source[i * lane_step + j * step], for i < lanes and j < count. Other lanes are zero.
// May write on to the next multiple of kWidth vectors.
void gather_lanes(const float* source, int64_t lane_step, int lanes, int64_t step, int count,
                  Vector* target) {
  if (lane_step == 1) {
    for (int j = 0; j < count; ++j) target[j] = load_first(source + j * step, lanes);
  } else if (step == 1) {
    for (int j = 0; j < count; j += kWidth) {
      Vector square[kWidth];
      const int length = std::min(kWidth, count - j);
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        square[i] = i < lanes ? load_first(source + i * lane_step + j, length) : Vector{};
      }
      transpose<float>(square);
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) target[j + i] = square[i];
    }
  } else {
    for (int j = 0; j < count; ++j) {
      target[j] = Vector{};
      for (int i = 0; i < lanes; ++i) target[j][i] = source[i * lane_step + j * step];
    }
  }
}

// The reverse, for a target in which the lanes or the vectors are neighbours.
void scatter_lanes(const Vector* source, int count, float* target, int64_t lane_step, int lanes,
                   int64_t step) {
  if (lane_step == 1) {
    for (int j = 0; j < count; ++j) store_first(target + j * step, source[j], lanes);
  } else if (step == 1) {
    for (int j = 0; j < count; j += kWidth) {
      Vector square[kWidth];
      const int length = std::min(kWidth, count - j);
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = source[j + i];
      transpose<float>(square);
      CONVLAB_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) store_first(target + i * lane_step + j, square[i], length);
      }
    }
  } else {
    for (int j = 0; j < count; ++j) {
      for (int i = 0; i < lanes; ++i) target[i * lane_step + j * step] = source[j][i];
    }
  }
}

int lanes_from(int64_t first, int64_t total) { return std::min<int64_t>(kWidth, total - first); }

int panel_vectors(const Problem& p, int64_t panel) {
  return std::min<int64_t>(kPanelVectors, ceil_div(p.out_channels - panel * kPanel, kWidth));
}

// A position's matrix is followed by a spare vector, lest all 36 fall into the same sets of the cache.
int64_t position_step(int64_t vectors) { return vectors | 1; }

int64_t panel_size(const Problem& p) {
  return kPositions * position_step(p.in_channels * panel_vectors(p, 0));
}

// Writes target[position][channel][vector of the panel] for `count` input channels from `first` on.
void transform_weights(const Problem& p, const float* weight, int64_t panel, int64_t first, int64_t count,
                       Vector* target) {
  const int vectors = panel_vectors(p, panel);
  const int64_t step = position_step(count * vectors);
  const bool taps_adjacent = p.weight.w == 1 && p.weight.h == kTaps && p.weight.c == kTaps * kTaps;
  const int channel_step = taps_adjacent ? kTaps * kTaps : 1, tap_step = taps_adjacent ? 1 : kWidth;
  for (int64_t c = 0; c < count; c += kWidth) {
    for (int v = 0; v < vectors; ++v) {
      const int64_t output = panel * kPanel + v * kWidth;
      const int lanes = lanes_from(output, p.out_channels), channels = lanes_from(c, count);
      const float* source = weight + output * p.weight.n + (first + c) * p.weight.c;
      Vector taps[kTaps * kTaps * kWidth];
      if (taps_adjacent) {
        gather_lanes(source, p.weight.n, lanes, 1, channels * kTaps * kTaps, taps);
      } else {
        for (int tap = 0; tap < kTaps * kTaps; ++tap) {
          gather_lanes(source + tap / kTaps * p.weight.h + tap % kTaps * p.weight.w, p.weight.n, lanes,
                       p.weight.c, channels, taps + tap * kWidth);
        }
      }
      for (int k = 0; k < channels; ++k) {
        Vector* next = target + (c + k) * vectors + v;
        transform_square<WeightTransform>(
            [&](int y, int x) {
              // Meanwhile fetch lane k's part of the next round.
              const int64_t tap = taps_adjacent ? (y * kTaps + x) * kWidth : y * p.weight.h + x * p.weight.w;
              prefetch<Use::kReadLater>(source, k * p.weight.n + kWidth * p.weight.c + tap);
              return taps[k * channel_step + (y * kTaps + x) * tap_step];
            },
            [&](int, int, Vector value) { *std::exchange(next, next + step) = value; });
      }
    }
  }
}

// sums[tile][vector] (+)= the sum over channels of inputs[channel / kWidth][tile][channel % kWidth] times
// weights[channel][vector].
struct Product {
  const Vector* inputs;
  int64_t input_step;
  const Vector* weights;
  int64_t channels;
  Vector* sums;
  bool accumulate;
  // Weights to come are fetched meanwhile: from this many bytes after `weights`, a step for each channel.
  int64_t fetch, fetch_step;
};

template <int kTiles, int kVectors>
void multiply(const Product& product) {
  Vector sums[kTiles][kVectors];
  CONVLAB_UNROLL
  for (int i = 0; i < kTiles * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = product.accumulate ? product.sums[i] : Vector{};
  }
  const Vector *inputs = product.inputs, *weights = product.weights;
  const char* origin = reinterpret_cast<const char*>(weights);
  int64_t fetch = product.fetch;
  const int64_t fetch_step = product.fetch_step;
  for (int64_t left = product.channels; left > 0; left -= kWidth, inputs += product.input_step) {
    const float* input = reinterpret_cast<const float*>(inputs);
    for (const float* end = input + std::min<int64_t>(left, kWidth); input != end; ++input) {
      Vector weight[kVectors];
      CONVLAB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weight[v] = *weights++;
        if (v * kVectorBytes % 64 == 0) prefetch<Use::kReadLater>(origin, fetch + v * kVectorBytes);
      }
      fetch += fetch_step;
      CONVLAB_UNROLL
      for (int t = 0; t < kTiles; ++t) {
        const Vector value = broadcast(input[t * kWidth]);
        CONVLAB_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[t][v] += value * weight[v];
      }
    }
  }
  Vector* target = product.sums;
  CONVLAB_UNROLL
  for (int i = 0; i < kTiles * kVectors; ++i) target[i] = sums[i / kVectors][i % kVectors];
}

// Indexed by [vectors - 1][pairs of tiles - 1].
template <int... kPair>
constexpr auto list_multipliers(std::integer_sequence<int, kPair...>) {
  return std::array{std::array{multiply<2 * kPair + 2, 1>...}, std::array{multiply<2 * kPair + 2, 2>...}};
}
constexpr auto kMultipliers = list_multipliers(std::make_integer_sequence<int, kMostTiles / 2>{});

struct Run {
  int64_t image, y, x;  // of its first output
  int64_t first;        // within the block
  int tiles;
};

// One thread's share of the work, and its scratch space.
class Worker {
 public:
  Worker(const Problem& p, const Operands<float>& operands, int64_t block_tiles, int64_t slice)
      : p_(p),
        operands_(operands),
        slice_(slice),
        capacity_(round_up(block_tiles, 2)),
        input_step_(position_step(capacity_ * ceil_div(p.in_channels, kWidth))),
        sum_step_(position_step(capacity_ * panel_vectors(p, 0))),
        scratch_(kPositions * (input_step_ + sum_step_ + position_step(slice * kPanelVectors)) +
                 kInputs * kStageStep),
        inputs_(scratch_.data()),
        sums_(inputs_ + kPositions * input_step_),
        stage_(sums_ + kPositions * sum_step_),
        slice_weights_(stage_ + kInputs * kStageStep) {}

  void read_block(int64_t first, int64_t count) {
    first_ = first;
    count_ = count;
    for_runs([&](const Run& run) {
      for (int64_t c = 0; c < p_.in_channels; c += kWidth) read_run(run, c);
    });
    // Products take tiles in pairs. Left uninitialised, an odd one's partner could hold slow subnormals.
    for (int64_t c = 0; count % 2 && c * kWidth < p_.in_channels; ++c) {
      for (int i = 0; i < kPositions; ++i) inputs_[i * input_step_ + c * capacity_ + count] = Vector{};
    }
  }

  void write_panel(int64_t panel, const Vector* prepared) {
    const int vectors = panel_vectors(p_, panel);
    if (prepared) {
      multiply_slice(prepared + panel * panel_size(p_), 0, p_.in_channels, vectors);
    } else {
      for (int64_t c = 0; c < p_.in_channels; c += slice_) {
        const int64_t channels = std::min(slice_, p_.in_channels - c);
        transform_weights(p_, operands_.weight, panel, c, channels, slice_weights_);
        multiply_slice(slice_weights_, c, channels, vectors);
      }
    }
    for_runs([&](const Run& run) {
      for (int v = 0; v < vectors; ++v) {
        write_run(run, panel * kPanel + v * kWidth, sums_ + run.first * vectors + v, vectors);
      }
    });
  }

  bool all_finite() const { return check_.all_finite(); }

 private:
  // Room for a run's columns, its padding, and what gather_lanes writes beyond them.
  static constexpr int kStageStep = kRunColumns + kWidth + 1;

  template <typename Visit>
  void for_runs(const Visit& visit) const {
    const int64_t across = ceil_div(p_.out_w, kOutputs), down = ceil_div(p_.out_h, kOutputs);
    for (int64_t done = 0; done < count_;) {
      const int64_t row = (first_ + done) / across, column = (first_ + done) % across;
      const int tiles = std::min({across - column, count_ - done, int64_t{kRunTiles}});
      visit(Run{row / down, row % down * kOutputs, column * kOutputs, done, tiles});
      done += tiles;
    }
  }

  // Copies a window of the input, padding included, to the stage.
  void stage_input(const float* channels, int lanes, int64_t top, int64_t left, int columns) {
    const int begin = std::clamp<int64_t>(-left, 0, columns);
    const int end = std::clamp<int64_t>(p_.in_w - left, begin, columns);
    for (int r = 0; r < kInputs; ++r) {
      Vector* row = stage_ + r * kStageStep;
      const bool inside = top + r >= 0 && top + r < p_.in_h && begin < end;
      if (inside) {
        gather_lanes(channels + (top + r) * p_.input.h + (left + begin) * p_.input.w, p_.input.c, lanes,
                     p_.input.w, end - begin, row + begin);
      }
      for (int x = 0; x < begin; ++x) row[x] = Vector{};
      for (int x = inside ? end : begin; x < columns; ++x) row[x] = Vector{};
    }
  }

  void read_run(const Run& run, int64_t channel) {
    const int lanes = lanes_from(channel, p_.in_channels);
    const float* channels = operands_.input + run.image * p_.input.n + channel * p_.input.c;
    const float* stage = reinterpret_cast<const float*>(stage_);
    const int64_t top = run.y - p_.pad_top, left = run.x - p_.pad_left;
    const bool rows_usable = p_.input.c == 1 && lanes == kWidth && top >= 0 && top + kInputs <= p_.in_h;
    if (!rows_usable) stage_input(channels, lanes, top, left, run.tiles * kOutputs + kTaps - 1);

    Vector* target = inputs_ + channel / kWidth * capacity_ + run.first;
    for (int t = 0; t < run.tiles; ++t) {
      const int64_t x = left + t * kOutputs;
      if (!rows_usable) {
        read_tile(stage + t * kOutputs * kWidth, kStageStep * kWidth, kWidth, target + t);
      } else if (x >= 0 && x + kInputs <= p_.in_w) {
        read_tile(channels + top * p_.input.h + x * p_.input.w, p_.input.h, p_.input.w, target + t);
      } else {
        stage_input(channels, lanes, top, x, kInputs);
        read_tile(stage, kStageStep * kWidth, kWidth, target + t);
      }
    }
  }

  void read_tile(const float* source, int64_t row_step, int64_t column_step, Vector* target) const {
    const int64_t step = input_step_;
    transform_square<InputTransform>(
        [&](int y, int x) {
          const float* pixel = source + x * column_step + y * row_step;
          if (x >= kTaps - 1) prefetch<Use::kRead>(pixel, kOutputs * column_step);
          return load(pixel);
        },
        [&](int, int, Vector value) { *std::exchange(target, target + step) = value; });
  }

  void multiply_slice(const Vector* weights, int64_t first, int64_t channels, int vectors) {
    const int64_t step = position_step(channels * vectors);
    const int pairs = ceil_div(count_, 2), parts = ceil_div(pairs, kMostTiles / 2);
    const int fetch_step = ceil_div(vectors * kVectorBytes, parts);
    const int least_pairs = pairs / parts, larger_parts = pairs % parts;
    for (int position = 0; position < kPositions; ++position, weights += step) {
      Product product{inputs_ + position * input_step_ + first / kWidth * capacity_,
                      capacity_,
                      weights,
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
        product.fetch += channels * fetch_step;
      }
    }
  }

  void write_run(const Run& run, int64_t channel, const Vector* sums, int tile_step) {
    const Strides& out = p_.output;
    const int lanes = lanes_from(channel, p_.out_channels);
    const Vector bias = operands_.bias ? load_first(operands_.bias + channel, lanes) : Vector{};
    float* target = operands_.output + run.image * out.n + channel * out.c + run.y * out.h + run.x * out.w;
    const int rows = std::min<int64_t>(kOutputs, p_.out_h - run.y);
    const int columns = std::min<int64_t>(run.tiles * kOutputs, p_.out_w - run.x);
    const int direct = out.c == 1 && lanes == kWidth && rows == kOutputs ? columns / kOutputs : 0;

    for (int t = 0; t < direct; ++t) {
      write_tile(sums + t * tile_step, bias, target + t * kOutputs * out.w, out.h, out.w);
    }
    for (int t = direct; t < run.tiles; ++t) {
      float* stage = reinterpret_cast<float*>(stage_ + (t - direct) * kOutputs);
      write_tile(sums + t * tile_step, bias, stage, kStageStep * kWidth, kWidth);
    }
    for (int r = 0; r < rows && direct < run.tiles; ++r) {
      scatter_lanes(stage_ + r * kStageStep, columns - direct * kOutputs,
                    target + r * out.h + direct * kOutputs * out.w, out.c, lanes, out.w);
    }
  }

  void write_tile(const Vector* sums, Vector bias, float* target, int64_t row_step, int64_t column_step) {
    const int64_t step = sum_step_;
    FiniteCheck<float> check = check_;  // a copy can stay in a register
    transform_square<OutputTransform>([&](int y, int x) { return sums[x * step + y * kInputs * step]; },
                                      [&](int y, int x, Vector value) {
                                        check.add(value);
                                        prefetch<Use::kWrite>(target + y * row_step + x * column_step,
                                                              kOutputs * column_step);
                                        store(target + y * row_step + x * column_step, value + bias);
                                      });
    check_ = check;
  }

  const Problem& p_;
  const Operands<float>& operands_;
  const int64_t slice_, capacity_, input_step_, sum_step_;
  Scratch<Vector> scratch_;
  Vector* const inputs_;  // [position][channel / kWidth][tile]
  Vector* const sums_;    // [position][tile][vector of the panel]
  Vector* const stage_;   // [row][column]: pixels that cannot be read or written in place
  Vector* const slice_weights_;
  int64_t first_ = 0, count_ = 0;
  FiniteCheck<float> check_;
};

// Every block reads all the weights. While those fit in L2, small blocks leave them there; beyond that, a
// block is as large as L2 allows.
int64_t tiles_per_block(const Problem& p) {
  constexpr int64_t kCacheBytes = 640 << 10;
  if (winograd_prepared_size(p) * int64_t{sizeof(float)} <= kCacheBytes) return kMostTiles;
  const int64_t tile_bytes = kPositions * (p.in_channels + kPanel) * sizeof(float);
  return round_up(std::max<int64_t>(kCacheBytes / tile_bytes, 16), kMostTiles);
}

}  // namespace

int64_t winograd_prepared_size(const Problem& p) {
  return ceil_div(p.out_channels, kPanel) * panel_size(p) * kWidth;
}

void winograd_prepare(const Problem& p, const float* weight, float* prepared, const Threads& threads) {
  threads.parallel_for(ceil_div(p.out_channels, kPanel), 1, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      transform_weights(p, weight, panel, 0, p.in_channels,
                        reinterpret_cast<Vector*>(prepared) + panel * panel_size(p));
    }
  });
}

bool winograd_conv(const Problem& p, const Operands<float>& operands, const float* prepared,
                   const Threads& threads) {
  const int64_t tiles = p.batch * ceil_div(p.out_h, kOutputs) * ceil_div(p.out_w, kOutputs);
  const int64_t panels = ceil_div(p.out_channels, kPanel);
  int64_t blocks = ceil_div(tiles, tiles_per_block(p));
  const int64_t size = winograd_prepared_size(p);
  if (!prepared && blocks > 1 && size * int64_t{sizeof(float)} <= kTransformedWeightBytes) {
    Scratch<float> transformed(size);
    winograd_prepare(p, operands.weight, transformed.data(), threads);
    return winograd_conv(p, operands, transformed.data(), threads);
  }

  // With too few blocks to go round, threads share a block's panels, and each transforms its input.
  const int64_t shares = std::clamp<int64_t>(threads.count / blocks, 1, panels);
  if (shares == 1 && blocks % threads.count && blocks < 8 * threads.count) {
    blocks = std::min(round_up(blocks, threads.count), tiles);
  }
  const int64_t block_tiles = ceil_div(tiles, blocks);
  std::atomic<bool> finite{true};
  threads.parallel_for(ceil_div(tiles, block_tiles) * shares, 1, [&](int64_t begin, int64_t end) {
    Worker worker(p, operands, block_tiles, prepared ? 0 : kSliceChannels);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / shares * block_tiles, share = task % shares;
      worker.read_block(first, std::min(block_tiles, tiles - first));
      for (int64_t panel = panels * share / shares; panel < panels * (share + 1) / shares; ++panel) {
        worker.write_panel(panel, reinterpret_cast<const Vector*>(prepared));
      }
    }
    if (!worker.all_finite()) finite = false;
  });
  return finite;
}

}  // namespace convlab
