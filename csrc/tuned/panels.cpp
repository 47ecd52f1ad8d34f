#include "tuned/panels.h"

#include <algorithm>
#include <array>

#include "tuned/prefetch.h"

namespace convlab {
namespace {

template <int kRows, int kVectors>
void multiply_tile(const Product& product) {
  Vector sums[kRows][kVectors] = {};
  const float* rows[kRows];
  CONVLAB_UNROLL
  for (int r = 0; r < kRows; ++r) {
    rows[r] = product.input + product.rows[r];
    CONVLAB_UNROLL
    for (int v = 0; v < kVectors; ++v) prefetch<Use::kWrite>(product.target, product.targets[r] + v * kWidth);
  }
  if (product.finisher && product.finisher->has_residual()) {
    const float* residual = product.finisher->residual_at(product.target);
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      prefetch<Use::kRead>(residual, product.targets[i / kVectors] + i % kVectors * kWidth);
  }
  const Vector* weights = product.weights;
  const int64_t step = product.step;
  const Vector* fetched = weights + product.ahead;
  for (const Terms* terms = product.begin; terms != product.end; ++terms) {
    int64_t i = terms->offset;
    const Vector* const end = weights + terms->count * kVectors;
    do {
      Vector weight[kVectors];
      CONVLAB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weight[v] = *weights++;
        keep_in_register(weight[v]);
      }
      if (kVectors > 1) prefetch<Use::kReadLater>(fetched++, 0);  // one vector leaves no load to spare
      CONVLAB_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vector value = broadcast(rows[r][i]);
        CONVLAB_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] += value * weight[v];
      }
      i += step;
    } while (weights != end);
  }
  float* targets[kRows];
  CONVLAB_UNROLL
  for (int r = 0; r < kRows; ++r) targets[r] = product.target + product.targets[r];
  const int lanes = product.last_lanes;
  const auto each = [&](const auto& visit) __attribute__((always_inline)) {
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      visit(sums[r][v], targets[r] + v * kWidth, v);
    }
  };
  const auto read = [&](const float* source, int v) {
    return v + 1 < kVectors ? load(source) : load_first(source, lanes);
  };
  if (const Vector* const start = product.start) {
    each([&](Vector& sum, float*, int v) { sum += start[v]; });
  } else {
    each([&](Vector& sum, float* target, int v) { sum += read(target, v); });
  }
  const Finisher* const finisher = product.finisher;
  if (finisher && finisher->tile_adds) {
    each([&](Vector& sum, float* target, int v) { sum += read(finisher->residual_at(target), v); });
  }
  if (finisher && finisher->tile_clamps) each([&](Vector& sum, float*, int) { sum = finisher->clamp(sum); });
  each([&](Vector& sum, float* target, int v) {
    v + 1 < kVectors ? store(target, sum) : store_first(target, sum, lanes);
  });
}

template <int... kIndex>
constexpr auto list_tiles(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}
constexpr auto kTiles = list_tiles(std::make_integer_sequence<int, kTileRows * kTileVectors>{});

// Whether packing goes along a kernel's taps, and not along the input channels.
bool along_taps(const Problem& p) {
  return p.taps() > 1 && p.weight.w == 1 && (p.kernel_h == 1 || p.weight.h == p.kernel_w) &&
         (p.kernel_d == 1 || p.weight.d == p.kernel_h * p.kernel_w);
}

}  // namespace

void multiply(Product product, int64_t rows, int vectors) {
  int64_t terms = 0;
  for (const Terms* run = product.begin; run != product.end; ++run) terms += run->count;
  const int64_t tiles = ceil_div(rows, kTileRows), least = rows / tiles, larger = rows % tiles;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t height = least + (tile < larger);
    kTiles[(vectors - 1) * kTileRows + height - 1](product);
    for (int64_t r = 0; product.finisher && product.finisher->has_rest && r < height; ++r) {
      product.finisher->after_store(product.target + product.targets[r],
                                    (vectors - 1) * kWidth + product.last_lanes);
    }
    product.rows += height;
    product.targets += height;
    // A tile fetches one vector a term, so the first few fetch them all.
    product.ahead = product.ahead && tile + 1 < vectors ? product.ahead + terms : 0;
  }
}

double term_cycles(int64_t rows, double vectors) {
  constexpr double kLatency = 4;
  return std::max(rows * vectors, kLatency * ceil_div(rows, kTileRows));
}

Panel Panels::operator[](int64_t index) const {
  const int64_t group = index / per_group, within = index % per_group;
  const int64_t first = vectors * within / per_group, end = vectors * (within + 1) / per_group;
  return {group, group * p_.group_outputs() + first * kWidth,
          std::min(end * kWidth, p_.group_outputs()) - first * kWidth, static_cast<int>(end - first),
          (group * vectors + first) * depth};
}

// Calls move(offset in the weights, their lanes, offset in the panel, pitch in the panel).
template <typename Move>
void Panels::for_each_run(const Panel& panel, const Move& move) const {
  const Strides& w = p_.weight;
  const int64_t inputs = p_.group_inputs(), pitch = panel.vectors * kWidth;
  for (int64_t o = 0; o < panel.channels; o += kWidth) {
    const int64_t filter = p_.filter(panel.channel + o);
    const int lanes = lanes_from(o, panel.channels);
    if (along_taps(p_)) {
      for (int64_t c = 0; c < inputs; ++c) {
        move(filter + c * w.c, Lanes{lanes, w.n, p_.taps(), 1}, c * pitch + o, inputs * pitch);
      }
      continue;
    }
    for (int64_t tap = 0; tap < p_.taps(); ++tap) {
      const int64_t x = tap % p_.kernel_w, y = tap / p_.kernel_w % p_.kernel_h,
                    z = tap / p_.kernel_w / p_.kernel_h;
      move(filter + z * w.d + y * w.h + x * w.w, Lanes{lanes, w.n, inputs, w.c}, tap * inputs * pitch + o,
           pitch);
    }
  }
}

void Panels::pack(const Panel& panel, const float* weight, Vector* target) const {
  for_each_run(panel, [&](int64_t from, const Lanes& lanes, int64_t to, int64_t pitch) {
    gather_lanes(weight + from, lanes, numbers(target) + to, pitch);
  });
}

void Panels::unpack(const Panel& panel, const Vector* source, float* weight) const {
  for_each_run(panel, [&](int64_t to, const Lanes& lanes, int64_t from, int64_t pitch) {
    scatter_lanes(numbers(source) + from, pitch, weight + to, lanes);
  });
}

void Panels::pack_all(const float* weight, Vector* target, const Threads& threads) const {
  constexpr int64_t kVectorsPerThread = 1000;
  threads.parallel_for(count(), ceil_div(kVectorsPerThread, depth * kTileVectors),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t i = begin; i < end; ++i)
                           pack((*this)[i], weight, target + (*this)[i].offset);
                       });
}

double Panels::packing_cycles() const {
  const int64_t count = along_taps(p_) ? p_.taps() : p_.group_inputs();
  const Lanes lanes{lanes_from(0, p_.group_outputs()), p_.weight.n, count, along_taps(p_) ? 1 : p_.weight.c};
  return size() * (lanes.copies() * round_up(count, kWidth) / count + 1.5 * lanes.scattered());
}

}  // namespace convlab
