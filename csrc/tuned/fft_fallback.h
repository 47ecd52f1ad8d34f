// Computes directly what the FFT's guard has refused: some tiles, or everything if they are many.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <type_traits>
#include <vector>

#include "tuned/kernels.h"

namespace convlab::fft {

struct Range {
  int64_t begin, end;
};

// The outputs of one tile, for some output channels of one group.
struct Region {
  int64_t image, group, y, x, height, width;
  Range channels;

  int64_t outputs() const { return height * width * (channels.end - channels.begin); }
};

template <typename T>
class Fallback {
 public:
  Fallback(const Problem& p, const Operands<T>& operands) : p_(p), operands_(operands) {}

  // Whether the rest of the transforms would be wasted.
  bool takes_all() const { return takes_all_; }

  void count_done(const Region& region) { done_ += region.outputs(); }

  void refuse(const Region& region) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (refused_.empty())
      whole_cycles_ = cheapest(p_).cycles, fft_cycles_ = fft_kernel<T>().work(p_).cycles();
    refused_.push_back(region);
    refused_cycles_ += cheapest(part(region, 1)).cycles;
    // The tiles to come are expected to be a little kinder than those so far.
    const double done = 1.0 * done_ / (p_.out_pixels() * p_.out_channels), left = 1 - done;
    if (refused_cycles_ * (1 + left / (done + 0.04)) + fft_cycles_ * left > whole_cycles_) takes_all_ = true;
  }

  void run_all(const Threads& threads) const {
    cheapest(p_).kernel.run(p_, {operands_.input, operands_.weight, operands_.bias, operands_.output},
                            threads);
  }

  void finish(const Threads& threads) const {
    const Operands<T>& all = operands_;
    if (takes_all_) return run_all(threads);
    for (const Region& r : refused_) {
      const Problem p = part(r, threads.count);
      const int64_t first = r.channels.begin;
      cheapest(p).kernel.run(
          p,
          {all.input + r.image * p.input.n + r.group * p.in_channels * p.input.c,
           all.weight + p_.filter(first), all.bias ? all.bias + first : nullptr,
           all.output + r.image * p.output.n + first * p.output.c + r.y * p.output.h + r.x * p.output.w},
          threads);
    }
  }

 private:
  struct Choice {
    Kernel<T> kernel;
    double cycles;
  };

  static Choice cheapest(const Problem& p) {
    Choice best{pixelwise_kernel<T>(), std::numeric_limits<double>::infinity()};
    const auto consider = [&](const Kernel<T>& kernel) {
      const Work work = kernel.work(p);
      if (work.items && work.cycles() + work.preparation < best.cycles)
        best = {kernel, work.cycles() + work.preparation};
    };
    consider(pixelwise_kernel<T>());
    consider(channelwise_kernel<T>());
    if constexpr (std::is_same_v<T, float>) consider(dense_kernel());
    return best;
  }

  Problem part(const Region& r, int threads) const {
    Problem p = p_;
    p.batch = p.groups = 1;
    p.in_channels = p_.group_inputs(), p.out_channels = r.channels.end - r.channels.begin;
    p.out_h = r.height, p.out_w = r.width;
    p.pad_top -= r.y, p.pad_left -= r.x;
    p.settings.threads = threads;
    return p;
  }

  const Problem& p_;
  const Operands<T>& operands_;
  std::atomic<int64_t> done_{0};
  std::atomic<bool> takes_all_{false};
  std::mutex mutex_;
  std::vector<Region> refused_;
  double refused_cycles_ = 0, whole_cycles_ = 0, fft_cycles_ = 0;
};

}  // namespace convlab::fft
