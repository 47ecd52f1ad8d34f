#include "tuned/max_pool.h"

#include <limits>
#include <vector>

#include "tuned/lanes.h"
#include "tuned/prefetch.h"

namespace convlab {
namespace {

constexpr int64_t kWindowsAhead = 12, kLineNumbers = 16;

// Of kVectors vectors of channels. `taps` are the offsets of the window's pixels.
template <int kVectors>
CONVLAB_INLINE void pool(const float* input, const int64_t* taps, int64_t count, int lanes, float* output) {
  Vector largest[kVectors];
  CONVLAB_UNROLL
  for (int v = 0; v < kVectors; ++v) largest[v] = broadcast(-std::numeric_limits<float>::infinity());
  for (int64_t tap = 0; tap < count; ++tap) {
    CONVLAB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const float* source = input + taps[tap] + v * kWidth;
      const Vector value = lanes == kWidth ? load(source) : load_first(source, lanes);
      largest[v] = value != value ? value : at_least(largest[v], value);
    }
  }
  CONVLAB_UNROLL
  for (int v = 0; v < kVectors; ++v) store_first(output + v * kWidth, largest[v], lanes);
}

// One row of the output. `lines` are the offsets of the input's rows under it.
void pool_row(const Problem& p, const float* input, const std::vector<int64_t>& lines, int64_t* taps,
              float* output) {
  for (int64_t x = 0; x < p.out_w; ++x, output += p.output.w) {
    const int64_t left = x * p.stride_w - p.pad_left;
    const Span inside(left, p.dilation_w, p.in_w, p.kernel_w);
    int64_t count = 0, c = 0;
    for (const int64_t line : lines) {
      for (int64_t k = inside.begin; k < inside.end; ++k)
        taps[count++] = line + (left + k * p.dilation_w) * p.input.w;
    }
    // The input is often a part of a concatenation, whose gaps the hardware does not prefetch across.
    for (const int64_t line : lines) {
      for (int64_t k = 0; k < p.stride_w; ++k) {
        const int64_t ahead = line + (left + kWindowsAhead * p.stride_w + k) * p.input.w;
        for (int64_t i = 0; i < p.in_channels; i += kLineNumbers) prefetch<Use::kRead>(input, ahead + i);
      }
    }
    for (; c + 4 * kWidth <= p.in_channels; c += 4 * kWidth)
      pool<4>(input + c, taps, count, kWidth, output + c);
    for (; c < p.in_channels; c += kWidth)
      pool<1>(input + c, taps, count, lanes_from(c, p.in_channels), output + c);
  }
}

}  // namespace

void max_pool(const Problem& p, const float* input, float* output, const Threads& threads) {
  constexpr int64_t kNumbersPerThread = 1 << 16;
  const int64_t grain = ceil_div(kNumbersPerThread, p.out_w * p.in_channels * p.taps());
  threads.parallel_for(p.batch * p.out_d * p.out_h, grain, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> lines, taps(p.taps());
    for (int64_t row = begin; row < end; ++row) {
      const int64_t image = row / p.out_h / p.out_d, z = row / p.out_h % p.out_d, y = row % p.out_h;
      const int64_t front = z * p.stride_d - p.pad_front, top = y * p.stride_h - p.pad_top;
      const Span zs(front, p.dilation_d, p.in_d, p.kernel_d), ys(top, p.dilation_h, p.in_h, p.kernel_h);
      lines.clear();
      for (int64_t i = zs.begin; i < zs.end; ++i) {
        for (int64_t j = ys.begin; j < ys.end; ++j)
          lines.push_back((front + i * p.dilation_d) * p.input.d + (top + j * p.dilation_h) * p.input.h);
      }
      pool_row(p, input + image * p.input.n, lines, taps.data(),
               output + image * p.output.n + z * p.output.d + y * p.output.h);
    }
  });
}

}  // namespace convlab
