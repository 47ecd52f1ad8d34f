// Direct convolution with neighbouring output channels in a vector's lanes: a matrix product of the pixels'
// windows and the packed weights, in which no window is ever unfolded.
#include "tuned/direct_dense.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "tuned/blocks.h"
#include "tuned/dots.h"
#include "tuned/kernels.h"
#include "tuned/panels.h"

namespace convlab {
namespace {

// Accumulators restart from zero after this many terms. That bounds the growth of rounding error, and the
// weights that a block's tiles share.
constexpr int64_t kTermsPerSum = 256;
constexpr int64_t kBlockPixels = 384;

bool reads_in_place(const Problem& p) { return (p.input.c == 1 || p.group_inputs() == 1) && !p.is_padded(); }

Blocks blocks_of(const Problem& p, const Panels& panels) {
  // Each block reads all the weights. If they come from beyond L2, that is worth a larger part of it.
  const int64_t bytes = p.settings.l2_bytes / (panels.size() * kVectorBytes > p.settings.l2_bytes ? 2 : 4);
  return Blocks(p, p.group_inputs(), kBlockPixels, bytes, panels.count());
}

// Into how many lots the panels are divided, each of which goes through all blocks before the next. With a
// lot for each thread, the threads all read the input, and not all the weights.
int64_t count_lots(const Problem& p, const Panels& panels) {
  const bool weights_are_larger = panels.size() * kWidth > p.in_pixels() * p.in_channels;
  return weights_are_larger ? std::gcd(panels.count(), p.settings.threads) : 1;
}

// The terms of a window, in the order of the packed weights, as runs of neighbouring numbers.
struct Window {
  std::vector<Terms> runs;
  std::vector<size_t> sums{0};  // the first run of each sum, and the end
  int64_t sum_terms;

  // `input` has the distance between planes that neighbouring taps read.
  Window(const Problem& p, const Strides& input, int64_t depth)
      : sum_terms(ceil_div(depth, ceil_div(depth, kTermsPerSum))) {
    for (int64_t z = 0; z < p.kernel_d; ++z) {
      for (int64_t y = 0; y < p.kernel_h; ++y) {
        for (int64_t x = 0; x < p.kernel_w; ++x) {
          add({z * input.d + y * p.dilation_h * input.h + x * p.dilation_w * input.w, p.group_inputs()});
        }
      }
    }
    if (sums.back() < runs.size()) sums.push_back(runs.size());
  }

 private:
  void add(Terms terms) {
    while (terms.count > 0) {
      const int64_t taken = std::min(terms.count, sum_terms - filled_);
      if (filled_ > 0 && runs.back().offset + runs.back().count == terms.offset) {
        runs.back().count += taken;
      } else {
        runs.push_back({terms.offset, taken});
      }
      terms = {terms.offset + taken, terms.count - taken};
      if ((filled_ += taken) == sum_terms) filled_ = 0, sums.push_back(runs.size());
    }
  }

  int64_t filled_ = 0;
};

Strides window_strides(const Problem& p, const Blocks& blocks) {
  if (!reads_in_place(p)) return blocks.patch;
  return {p.input.n, 1, p.dilation_d * p.input.d, p.input.h, p.input.w};
}

class Worker {
 public:
  Worker(const Problem& p, const Operands<float>& operands, const Blocks& blocks, const Window& window)
      : p_(p), operands_(operands), blocks_(blocks), window_(window) {
    for (int64_t i = 0; p.output.c != 1 && i < capacity_; ++i) slots_[i] = i * kTileVectors * kWidth;
  }

  // Lists the chosen pixels of a block.
  void enter(const Block& block, const uint8_t* chosen) {
    block_ = block;
    group_ = -1;
    const Strides in = window_strides(p_, blocks_), &out = p_.output;
    // In local variables, which the stores to the lists cannot change.
    const int64_t columns = block.columns, in_step = p_.stride_w * in.w, out_step = out.w;
    int64_t pixels = 0;
    for (int64_t n = 0; n < block.images; ++n) {
      for (int64_t y = 0; y < block.rows; ++y) {
        const int64_t image = block.image + n, row = block.top + y;
        const int64_t first = ((image * p_.out_d + block.z) * p_.out_h + row) * p_.out_w + block.left;
        const int64_t target = image * out.n + block.z * out.d + row * out.h + block.left * out.w;
        const int64_t window = n * in.n + y * p_.stride_h * in.h;
        for (int64_t x = 0; x < columns; ++x) {
          windows_[pixels] = window + x * in_step;
          targets_[pixels] = target + x * out_step;
          pixels += !chosen || chosen[first + x];
        }
      }
    }
    pixels_ = pixels;
  }

  void convolve(const Panel& panel, const Vector* weights) {
    if (pixels_ == 0) return;
    if (panel.group != group_) read_group(panel.group);
    Vector bias[kTileVectors] = {};
    if (operands_.bias) std::copy_n(operands_.bias + panel.channel, panel.channels, numbers(bias));
    float* output = operands_.output + panel.channel * p_.output.c;
    const bool in_place = p_.output.c == 1;
    Product product{input_,
                    windows_,
                    nullptr,
                    nullptr,
                    1,
                    weights,
                    bias,
                    in_place ? output : numbers(sums_.data()),
                    in_place ? targets_ : slots_,
                    window_.sum_terms * panel.vectors};
    if (in_place) product.last_lanes = panel.channels - (panel.vectors - 1) * kWidth;
    for (size_t sum = 0; sum + 1 < window_.sums.size(); ++sum) {
      product.begin = window_.runs.data() + window_.sums[sum];
      product.end = window_.runs.data() + window_.sums[sum + 1];
      product.weights = weights + sum * product.ahead;
      if (in_place && sum + 2 == window_.sums.size()) product.finisher = &finisher_;
      multiply(product, pixels_, panel.vectors);
      product.start = nullptr;
    }
    if (!in_place) write(panel, output);
  }

 private:
  void read_group(int64_t group) {
    const Strides& in = p_.input;
    group_ = group;
    input_ = operands_.input + group * p_.group_inputs() * in.c;
    if (reads_in_place(p_)) {
      input_ += block_.image * in.n + (block_.z * p_.stride_d - p_.pad_front) * in.d +
                (block_.top * p_.stride_h - p_.pad_top) * in.h +
                (block_.left * p_.stride_w - p_.pad_left) * in.w;
    } else {
      blocks_.stage(block_, input_, p_.group_inputs(), patch_.data());
      input_ = patch_.data();
    }
  }

  // Pixels that follow each other at the output's step are written together, even from different rows.
  void write(const Panel& panel, float* output) const {
    const Strides& out = p_.output;
    for (int64_t first = 0, end; first < pixels_; first = end) {
      for (end = first + 1; end < pixels_ && targets_[end] == targets_[end - 1] + out.w;) ++end;
      for (int64_t o = 0; o < panel.channels; o += kWidth) {
        finisher_.scatter(numbers(sums_.data()) + slots_[first] + o, kTileVectors * kWidth,
                          output + o * out.c + targets_[first],
                          {lanes_from(o, panel.channels), out.c, end - first, out.w});
      }
    }
  }

  const Problem& p_;
  const Operands<float>& operands_;
  const Blocks& blocks_;
  const Window& window_;
  const Finisher finisher_{operands_};
  const int64_t capacity_ = blocks_.largest.pixels();
  Scratch<float> patch_{reads_in_place(p_) ? 0 : blocks_.patch_size()};
  Scratch<Vector> sums_{p_.output.c == 1 ? 0 : capacity_ * kTileVectors};
  int64_t windows_[kBlockPixels], targets_[kBlockPixels], slots_[kBlockPixels];  // of each listed pixel
  Block block_{};
  int64_t group_ = -1, pixels_ = 0;
  const float* input_ = nullptr;
};

Work count_work(const Problem& p) {
  const Panels panels(p);
  const Blocks blocks = blocks_of(p, panels);
  const double pixels = 1.0 * p.out_pixels(), vectors = 1.0 * p.groups * panels.vectors;
  const double sums = ceil_div(panels.depth, kTermsPerSum);
  Work work;
  work.items = blocks.count() * panels.count();
  work.arithmetic = 1.0 * work.items * panels.depth *
                    term_cycles(ceil_div(p.out_pixels(), blocks.count()), vectors / panels.count());
  // Narrow panels load an input for nearly every multiplication.
  work.transforms = 0.2 * pixels * panels.count() * panels.depth;
  const double runs = p.dilation_w == 1 ? p.taps() / p.kernel_w : p.taps();
  work.steps =
      150.0 * work.items + pixels * (2 + panels.count() * (4 * sums + runs)) + pixels * vectors * 2 * sums;
  if (!reads_in_place(p)) {
    work.copies = p.groups * blocks.copies(p.group_inputs());
    work.scattered = p.groups * blocks.scattered(p.group_inputs());
    work.steps += 30 * p.groups * blocks.staged_rows();
    work.scratch_bytes = double{sizeof(float)} * blocks.patch_size();
  }
  if (p.output.c != 1) {
    const Lanes lanes{lanes_from(0, p.group_outputs()), p.output.c, 1, p.output.w};
    work.copies += pixels * vectors * lanes.copies();
    work.scattered += pixels * vectors * lanes.scattered();
  }
  work.prepared_bytes = 1.0 * panels.size() * kVectorBytes;
  work.scratch_bytes += work.prepared_bytes / p.settings.threads;
  work.spills = work.prepared_bytes > p.settings.l2_bytes / 2 ? 1.0 * blocks.count() * panels.size() : 0;
  work.preparation = std::min(panels.packing_cycles(), dots_overhead(p));
  return work;
}

void prepare(const Problem& p, const float* weight, float* prepared, const Threads& threads) {
  Panels(p).pack_all(weight, reinterpret_cast<Vector*>(prepared), threads);
}

void convolve(const Problem& p, const Operands<float>& operands, const Threads& threads) {
  if (!operands.prepared && dots_overhead(p) < Panels(p).packing_cycles()) {
    return convolve_by_dots(p, operands, threads);
  }
  dense_conv(p, operands, nullptr, threads);
}

}  // namespace

void dense_conv(const Problem& p, const Operands<float>& operands, const uint8_t* chosen,
                const Threads& threads) {
  const Panels panels(p);
  const Blocks blocks = blocks_of(p, panels);
  const Window window(p, window_strides(p, blocks), panels.depth);
  // With a single block, each panel is packed just before its only use, and never leaves the cache.
  const bool packs_first = !operands.prepared && blocks.count() > 1;
  const Scratch<Vector> packed(packs_first ? panels.size() : 0);
  if (packs_first) panels.pack_all(operands.weight, packed.data(), threads);
  const Vector* weights = packs_first ? packed.data() : reinterpret_cast<const Vector*>(operands.prepared);
  const int64_t lot_panels = panels.count() / count_lots(p, panels), block_count = blocks.count();
  share(threads, count_work(p), [&](int64_t begin, int64_t end) {
    Worker worker(p, operands, blocks, window);
    const Scratch<Vector> own(weights ? 0 : panels.depth * std::min<int64_t>(panels.vectors, kTileVectors));
    for (int64_t item = begin; item < end; ++item) {
      const int64_t visit = item / lot_panels, within = item % lot_panels;
      if (item == begin || within == 0) worker.enter(blocks[visit % block_count], chosen);
      const Panel panel = panels[visit / block_count * lot_panels + within];
      if (!weights) panels.pack(panel, operands.weight, own.data());
      worker.convolve(panel, weights ? weights + panel.offset : own.data());
    }
  });
}

Kernel<float> dense_kernel() { return {count_work, prepare, convolve}; }

}  // namespace convlab
