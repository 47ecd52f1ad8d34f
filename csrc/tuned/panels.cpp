#include "tuned/panels.h"

#include <algorithm>
#include <array>

#include "tuned/prefetch.h"

namespace convlab {
namespace {

// Hides where a pointer came from. Otherwise compilers work out every address of a tile early, and spill
// them.
template <typename T>
CONVLAB_INLINE T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

template <Use kUse, int kRows, int kVectors>
CONVLAB_INLINE void prefetch_tile(const float* base, const int64_t* rows) {
  CONVLAB_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const float* row = opaque(base + rows[r]);
    CONVLAB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (v * kVectorBytes % 64 == 0) prefetch<kUse>(row, v * kWidth);
    }
  }
}

template <int kRows, int kVectors>
CONVLAB_INLINE void write_tile(const Product& product, const int64_t* targets,
                               Vector (&sums)[kRows][kVectors]) {
  const int lanes = product.last_lanes;
  const auto add = [&](const float* base) __attribute__((always_inline)) {
    CONVLAB_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float* row = opaque(base + targets[r]);
      CONVLAB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += v + 1 < kVectors ? load(row + v * kWidth) : load_first(row + v * kWidth, lanes);
      }
    }
  };
  if (const Vector* const start = product.start) {
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] += start[i % kVectors];
  } else {
    add(product.target);
  }
  const Finisher* const finisher = product.finisher;
  if (finisher && finisher->tile_adds) add(finisher->residual_at(product.target));
  if (finisher && finisher->tile_clamps) {
    CONVLAB_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = finisher->clamp(sums[i / kVectors][i % kVectors]);
    }
  }
  float* const target = product.target;
  CONVLAB_UNROLL
  for (int r = 0; r < kRows; ++r) {
    float* row = opaque(target + targets[r]);
    CONVLAB_UNROLL
    for (int v = 0; v + 1 < kVectors; ++v) store(row + v * kWidth, sums[r][v]);
    store_first(row + (kVectors - 1) * kWidth, sums[r][kVectors - 1], lanes);
  }
}

// Weights to come are fetched at an even pace: this many bytes on for each term.
struct Fetch {
  const char* next;
  int64_t step;
};

// The rows from `first` on.
template <int kRows, int kVectors>
void multiply_tile(const Product& product, int64_t first, Fetch& fetch) {
  prefetch_tile<Use::kWrite, kRows, kVectors>(product.target, product.targets + first);
  if (product.finisher && product.finisher->has_residual()) {
    prefetch_tile<Use::kRead, kRows, kVectors>(product.finisher->residual_at(product.target),
                                               product.targets + first);
  }
  Vector sums[kRows][kVectors] = {};
  const float* rows[kRows];
  CONVLAB_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = opaque(product.input + product.rows[first + r]);
  const Vector* weights = product.weights;
  const int64_t step = product.step, fetch_step = fetch.step;
  const char* fetched = fetch.next;
  const Terms* terms = product.begin;
  do {
    int64_t i = terms->offset;
    const Vector* const end = weights + terms->count * kVectors;
    do {
      Vector weight[kVectors];
      CONVLAB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weight[v] = *weights++;
        keep_in_register(weight[v]);
      }
      if (kVectors > 1) {  // one vector leaves no load to spare
        prefetch<Use::kReadLater>(fetched, 0);
        fetched += fetch_step;
      }
      asm("" : "+r"(i));  // so that all rows share one index
      CONVLAB_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vector value = broadcast(rows[r][i]);
        CONVLAB_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] += value * weight[v];
      }
      i += step;
    } while (weights != end);
  } while (++terms != product.end);
  fetch.next = fetched;
  write_tile(*opaque(&product), product.targets + first, sums);
}

// Narrower panels take more rows, as far as the general registers can point to them.
constexpr int kMostRows = 8;
constexpr int most_rows(int vectors) { return vectors == kTileVectors ? kTileRows : kMostRows; }

template <int... kIndex>
constexpr auto list_tiles(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_tile<kIndex % kMostRows + 1, kIndex / kMostRows + 1>...};
}
constexpr auto kTiles =
    list_tiles(std::make_integer_sequence<int, kMostRows*(kTileVectors - 1) + kTileRows>{});

// Rows that lie evenly apart are finished together.
void finish_rows(const Product& product, int64_t first, int64_t end, int vectors) {
  const int64_t* const targets = product.targets;
  for (int64_t next; first < end; first = next) {
    const int64_t pitch = first + 1 < end ? targets[first + 1] - targets[first] : 0;
    for (next = first + 1; next < end && targets[next] == targets[next - 1] + pitch;) ++next;
    product.finisher->after_store(product.target + targets[first],
                                  (vectors - 1) * kWidth + product.last_lanes, next - first, pitch);
  }
}

// Whether packing goes along a kernel's taps, and not along the input channels.
bool along_taps(const Problem& p) {
  return p.taps() > 1 && p.weight.w == 1 && (p.kernel_h == 1 || p.weight.h == p.kernel_w) &&
         (p.kernel_d == 1 || p.weight.d == p.kernel_h * p.kernel_w);
}

}  // namespace

void multiply(const Product& product, int64_t rows, int vectors) {
  const int64_t tiles = ceil_div(rows, most_rows(vectors)), least = rows / tiles, larger = rows % tiles;
  Fetch fetch{reinterpret_cast<const char*>(product.weights + product.ahead),
              product.ahead ? std::min<int64_t>(ceil_div(vectors * kVectorBytes, tiles), 64) : 0};
  const bool has_rest = product.finisher && product.finisher->has_rest;
  for (int64_t tile = 0, first = 0; tile < tiles; ++tile) {
    const int64_t height = least + (tile < larger);
    kTiles[(vectors - 1) * kMostRows + height - 1](product, first, fetch);
    if (has_rest) finish_rows(product, first, first + height, vectors);
    first += height;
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
