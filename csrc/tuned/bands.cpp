#include "tuned/bands.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tuned/lanes.h"

namespace convlab {
namespace {

// With fewer, moving the rows that two bands share would cost as much as the cache saves.
constexpr int64_t kFewestRows = 2;

struct Rows {
  int64_t begin = 0, end = 0;

  int64_t count() const { return end - begin; }
};

Rows inputs_under(const Problem& p, Rows outputs) {
  const int64_t top = outputs.begin * p.stride_h - p.pad_top;
  return {std::max<int64_t>(top, 0), std::min(top + p.height().span(outputs.count()), p.in_h)};
}

// Where each layer's rows start in the scratch space, for a band of the last layer. The last entry is the
// size.
std::vector<int64_t> lay_out(const std::vector<BandedLayer>& layers, int64_t rows) {
  std::vector<int64_t> starts(layers.size());
  for (size_t i = layers.size() - 1; i > 0; --i) {
    const Problem& p = *layers[i].problem;
    rows = std::min(p.height().span(rows), p.in_h);
    starts[i] = round_up(rows * layers[i - 1].problem->output.h, kWidth);
  }
  for (size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
  return starts;
}

int64_t rows_per_band(const std::vector<BandedLayer>& layers) {
  const Problem& last = *layers.back().problem;
  const int64_t most = last.settings.l2_bytes / 3 / sizeof(float);
  int64_t rows = kFewestRows;
  while (rows < last.out_h && lay_out(layers, rows + 2).back() <= most) rows += 2;
  return rows;
}

// One thread's bands of one image, from the top down.
class Sweep {
 public:
  Sweep(const std::vector<BandedLayer>& layers, const std::vector<int64_t>& starts, float* scratch,
        int64_t image)
      : layers_(layers), starts_(starts), scratch_(scratch), image_(image), held_(layers.size()) {}

  void write(Rows rows) {
    const Problem& p = *layers_.back().problem;
    const Operands<float>& whole = layers_.back().operands;
    const int64_t offset = image_ * p.output.n + rows.begin * p.output.h;
    compute(layers_.size() - 1, rows, whole.output + offset,
            whole.residual ? whole.residual + offset : nullptr);
  }

 private:
  void compute(size_t layer, Rows rows, float* output, const float* residual) {
    Problem p = *layers_[layer].problem;
    Operands<float> operands = layers_[layer].operands;
    const Rows inputs = inputs_under(p, rows);
    operands.input =
        layer > 0 ? hold(layer - 1, inputs) : operands.input + image_ * p.input.n + inputs.begin * p.input.h;
    operands.output = output, operands.residual = residual;
    p.pad_top += inputs.begin - rows.begin * p.stride_h;
    p.batch = 1, p.in_h = inputs.count(), p.out_h = rows.count(), p.settings.threads = 1;
    layers_[layer].kernel->run(p, operands, Threads{});
  }

  // These rows of a layer's output. Those that the band before had too are moved, and not computed again.
  const float* hold(size_t layer, Rows rows) {
    const int64_t pitch = layers_[layer].problem->output.h;
    const Rows before = std::exchange(held_[layer], rows);
    const int64_t kept = std::max<int64_t>(before.end - rows.begin, 0);
    float* const first = scratch_ + starts_[layer];
    if (kept > 0)
      std::memmove(first, first + (rows.begin - before.begin) * pitch, kept * pitch * sizeof(float));
    if (kept < rows.count()) compute(layer, {rows.begin + kept, rows.end}, first + kept * pitch, nullptr);
    return first;
  }

  const std::vector<BandedLayer>& layers_;
  const std::vector<int64_t>& starts_;
  float* const scratch_;
  const int64_t image_;
  std::vector<Rows> held_;
};

}  // namespace

void run_in_bands(const std::vector<BandedLayer>& layers, const Threads& threads) {
  const Problem& last = *layers.back().problem;
  const int64_t rows = rows_per_band(layers);
  const std::vector<int64_t> starts = lay_out(layers, rows);
  threads.parallel_for(last.batch * last.out_h, kFewestRows, [&](int64_t begin, int64_t end) {
    const Scratch<float> scratch(starts.back());
    for (int64_t image = begin / last.out_h; image * last.out_h < end; ++image) {
      Sweep sweep(layers, starts, scratch.data(), image);
      const int64_t top = image * last.out_h, bottom = std::min(end - top, last.out_h);
      for (int64_t y = std::max<int64_t>(begin - top, 0); y < bottom; y += rows)
        sweep.write({y, std::min(y + rows, bottom)});
    }
  });
}

}  // namespace convlab
