// What every tuned kernel is given: a convolution's geometry, and the caller's threads.
#pragma once

#include <cstdint>
#include <new>

namespace convlab {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Distances in elements. For weights, n is the output channel and c the input channel within the group.
struct Strides {
  int64_t n, c, h, w;
};

// A cross-correlation as torch defines it; a 1-D signal has height 1. No size is zero. Whatever a window
// covers outside the input is zero, so the padding below and to the right follows from the output's size.
// Mirrored field for field by convlab/ops/problem.py.
struct Problem {
  int64_t batch, groups, in_channels, out_channels;  // channels count all groups
  int64_t in_h, in_w, kernel_h, kernel_w, out_h, out_w;
  int64_t stride_h, stride_w, pad_top, pad_left, dilation_h, dilation_w;
  Strides input, weight, output;  // the output is dense: contiguous or channels-last

  int64_t group_inputs() const { return in_channels / groups; }
  int64_t group_outputs() const { return out_channels / groups; }
};

template <typename T>
struct Operands {
  const T* input;
  const T* weight;
  const T* bias;  // contiguous, or null
  T* output;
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
  explicit Scratch(int64_t count) : block_(::operator new(count * sizeof(T) + kLine)) {}
  ~Scratch() { ::operator delete(block_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(block_), kLine)); }

 private:
  static constexpr int kLine = 64;
  void* block_;
};

}  // namespace convlab
