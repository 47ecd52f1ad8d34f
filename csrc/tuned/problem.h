// What every tuned kernel is given: a convolution's geometry, and the caller's threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>

namespace convlab {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Distances in elements, which may be negative. For weights, n is the output channel and c the input channel,
// both within the group.
struct Strides {
  int64_t n, c, d, h, w;
};

// One dimension of a problem. Under tap k, output i reads input i * stride + k * dilation - pad.
struct Axis {
  int64_t inputs, taps, outputs, stride, pad, dilation;

  // How many neighbouring inputs this many neighbouring outputs reach over.
  int64_t span(int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  bool is_padded() const { return pad > 0 || span(outputs) - pad > inputs; }
};

// What the plan has found out or decided.
struct Settings {
  int64_t threads, l2_bytes;
  int64_t guarded;                  // whether a transform must keep each output's error within its window's
  int64_t tile_height, tile_width;  // of the FFT
};

// A cross-correlation as torch defines it; an image has depth 1, and a signal height 1 too. No size is zero.
// Whatever a window covers outside the input is zero, so the padding at the far ends follows from the
// output's size. Negative padding skips inputs. Mirrored field for field by convlab/ops/problem.py.
struct Problem {
  int64_t batch, groups, in_channels, out_channels;  // channels count all groups
  int64_t in_d, kernel_d, out_d, stride_d, pad_front, dilation_d;
  int64_t in_h, kernel_h, out_h, stride_h, pad_top, dilation_h;
  int64_t in_w, kernel_w, out_w, stride_w, pad_left, dilation_w;
  Strides input, weight, output;
  int64_t weight_group;  // from one group's weights to the next one's
  Settings settings;

  Axis depth() const { return {in_d, kernel_d, out_d, stride_d, pad_front, dilation_d}; }
  Axis height() const { return {in_h, kernel_h, out_h, stride_h, pad_top, dilation_h}; }
  Axis width() const { return {in_w, kernel_w, out_w, stride_w, pad_left, dilation_w}; }
  bool is_padded() const { return depth().is_padded() || height().is_padded() || width().is_padded(); }
  bool is_flat() const { return in_d == 1 && kernel_d == 1 && out_d == 1 && pad_front == 0; }

  int64_t group_inputs() const { return in_channels / groups; }
  int64_t group_outputs() const { return out_channels / groups; }
  int64_t taps() const { return kernel_d * kernel_h * kernel_w; }
  int64_t in_pixels() const { return batch * in_d * in_h * in_w; }
  int64_t out_pixels() const { return batch * out_d * out_h * out_w; }

  // Where an output channel's weights start.
  int64_t filter(int64_t channel) const {
    return channel / group_outputs() * weight_group + channel % group_outputs() * weight.n;
  }
};

// The indices i in [0, count) for which start + i * stride lies in [0, size).
struct Span {
  int64_t begin, end;

  Span(int64_t start, int64_t stride, int64_t size, int64_t count) {
    const auto steps = [&](int64_t distance) {
      return std::clamp<int64_t>(stride == 1 ? distance : ceil_div(distance, stride), 0, count);
    };
    begin = steps(-start);
    end = steps(size - start);
  }
};

enum class Activation : int32_t { kNone, kClamp, kLeakyRelu, kHardswish, kSilu, kSigmoid, kGelu, kGeluTanh };
enum class Residual : int32_t { kNone, kBefore, kAfter };  // the activation

// What follows the bias. Mirrored by convlab/ops/epilogue.py.
struct Epilogue {
  Activation activation = Activation::kNone;
  Residual residual = Residual::kNone;
  float low = 0, high = 0;  // a clamp's bounds; `low` is also a leaky ReLU's slope

  bool is_empty() const { return activation == Activation::kNone && residual == Residual::kNone; }
};

// A kernel for the weights' gradient gets the output's gradient as `weight`, and writes to `output` in the
// weights' strides.
template <typename T>
struct Operands {
  const T* input;
  const T* weight;
  const T* bias;  // contiguous, or null
  T* output;
  const T* prepared = nullptr;  // from the kernel's `prepare`, aligned like a vector
  // Only for the kernels that take an epilogue.
  Epilogue epilogue = {};
  const T* residual = nullptr;  // in the output's strides, and not overlapping it
};

// The caller owns the threads. `split` divides [0, items) into at most `count` ranges of at least `grain`
// items, and calls the body once on each. An exception from a body must reach the caller of `split`.
struct Threads {
  using Body = void (*)(int64_t begin, int64_t end, void* context);

  int count = 1;
  void (*split)(int64_t items, int64_t grain, Body body, void* context) = nullptr;

  template <typename F>
  void parallel_for(int64_t items, int64_t grain, const F& body) const {
    if (count == 1 || items <= grain) return body(int64_t{0}, items);
    const Body call = [](int64_t begin, int64_t end, void* f) { (*static_cast<const F*>(f))(begin, end); };
    split(items, grain, call, const_cast<F*>(&body));
  }
};

// Uninitialised memory, aligned to a cache line, that lives for one call. Throws std::bad_alloc.
template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : block_(count ? ::operator new(count * sizeof(T) + kLine) : nullptr) {}
  ~Scratch() { ::operator delete(block_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(block_), kLine)); }

 private:
  static constexpr int kLine = 64;
  void* block_;
};

}  // namespace convlab
