// The weights' gradient with neighbouring output channels in a vector's lanes. It is the dense kernel's
// matrix product with other roles: each tap of each input channel is a row, and the sum runs over the pixels.
#include <algorithm>
#include <numeric>
#include <vector>

#include "tuned/blocks.h"
#include "tuned/kernels.h"
#include "tuned/panels.h"

namespace convlab {
namespace {

constexpr int64_t kBlockPixels = 256;

struct Division {
  Panels panels;
  Blocks blocks;
  int64_t shares;  // of the blocks, each with sums of its own

  explicit Division(const Problem& p)
      : panels(p),
        blocks(p, p.group_inputs(), kBlockPixels, p.settings.l2_bytes / 4, panels.count()),
        shares(panels.count() >= 4 * p.settings.threads
                   ? 1
                   : std::min(blocks.count(),
                              p.settings.threads / std::gcd(p.settings.threads, panels.count()))) {}
};

// Sums one panel's gradient over a range of the blocks.
void sum_blocks(const Problem& p, const Operands<float>& operands, const Blocks& blocks, const Panel& panel,
                int64_t begin, int64_t end, Vector* sums) {
  const Strides &patch = blocks.patch, &out = p.output;
  const int64_t inputs = p.group_inputs(), pitch = panel.vectors * kWidth;
  std::vector<int64_t> rows, targets;
  for (int64_t tap = 0; tap < p.taps(); ++tap) {
    const int64_t x = tap % p.kernel_w, y = tap / p.kernel_w % p.kernel_h, z = tap / p.kernel_w / p.kernel_h;
    for (int64_t c = 0; c < inputs; ++c) {
      targets.push_back(rows.size() * pitch);
      rows.push_back(z * patch.d + y * p.dilation_h * patch.h + x * p.dilation_w * patch.w + c);
    }
  }
  const Scratch<float> input(blocks.patch_size());
  const Scratch<Vector> upstream(blocks.largest.pixels() * panel.vectors);
  const Vector zeros[kTileVectors] = {};
  Terms runs[kBlockPixels];
  for (int64_t index = begin; index < end; ++index) {
    const Block block = blocks[index];
    blocks.stage(block, operands.input + panel.group * inputs * p.input.c, inputs, input.data());
    int64_t row = 0;
    for_each_row(block, out, [&](int64_t offset, int64_t pixel) {
      for (int64_t o = 0; o < panel.channels; o += kWidth) {
        gather_lanes(operands.weight + offset + (panel.channel + o) * out.c,
                     {lanes_from(o, panel.channels), out.c, block.columns, out.w},
                     numbers(upstream.data()) + pixel * pitch + o, pitch);
      }
      runs[row] = {row / block.rows * patch.n + row % block.rows * p.stride_h * patch.h, block.columns};
      ++row;
    });
    multiply({input.data(), rows.data(), runs, runs + row, p.stride_w * patch.w, upstream.data(),
              index == begin ? zeros : nullptr, numbers(sums), targets.data()},
             rows.size(), panel.vectors);
  }
}

Work count_work(const Problem& p) {
  const auto [panels, blocks, shares] = Division(p);
  const double pixels = 1.0 * p.out_pixels(), vectors = 1.0 * p.groups * panels.vectors;
  const Lanes lanes{lanes_from(0, p.group_outputs()), p.output.c, 1, p.output.w};
  Work work;
  work.items = panels.count() * shares;
  work.arithmetic = pixels * panels.count() * term_cycles(panels.depth, vectors / panels.count());
  work.transforms = 0.2 * pixels * panels.count() * panels.depth;
  work.copies = panels.count() * blocks.copies(p.group_inputs()) + pixels * vectors * lanes.copies();
  work.scattered = panels.count() * blocks.scattered(p.group_inputs()) + pixels * vectors * lanes.scattered();
  work.steps = panels.count() * (30 * blocks.staged_rows() + panels.depth * pixels / blocks.largest.columns);
  work.spills = 3.0 * blocks.count() * panels.size();
  work.preparation = panels.packing_cycles();
  work.scratch_bytes = double{sizeof(float)} * blocks.patch_size() + 4.0 * sizeof(int64_t) * panels.depth +
                       1.0 * panels.size() * kVectorBytes * shares / p.settings.threads;
  return work;
}

void differentiate(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  const Division division(p);
  const Panels& panels = division.panels;
  const int64_t shares = division.shares, blocks = division.blocks.count();
  const Scratch<Vector> sums(shares > 1 ? shares * panels.size() : 0);
  share(threads, count_work(p), [&](int64_t begin, int64_t end) {
    const Scratch<Vector> own(shares > 1 ? 0
                                         : panels.depth * std::min<int64_t>(panels.vectors, kTileVectors));
    for (int64_t item = begin; item < end; ++item) {
      const int64_t part = item % shares;
      const Panel panel = panels[item / shares];
      Vector* target = shares > 1 ? sums.data() + part * panels.size() + panel.offset : own.data();
      sum_blocks(p, operands, division.blocks, panel, blocks * part / shares, blocks * (part + 1) / shares,
                 target);
      if (shares == 1) panels.unpack(panel, target, operands.output);
    }
  });
  if (shares == 1) return;
  threads.parallel_for(panels.count(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Panel panel = panels[index];
      Vector* total = sums.data() + panel.offset;
      for (int64_t part = 1; part < shares; ++part) {
        for (int64_t i = 0; i < panels.depth * panel.vectors; ++i)
          total[i] += total[part * panels.size() + i];
      }
      panels.unpack(panel, total, operands.output);
    }
  });
}

}  // namespace

Kernel<float> dense_gradient_kernel() { return {count_work, nullptr, differentiate}; }

}  // namespace convlab
