// What the harness needs from C++: a clock around a kernel, and the machine's two limits.
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "convlab.h"

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
#if defined(__aarch64__)
constexpr int kChains = 24;  // up to 4 pipes x 4 cycles of latency, within 32 registers
#else
constexpr int kChains = 12;  // up to 2 pipes x 5 cycles of latency, within 16 registers
#endif
typedef float Vector __attribute__((vector_size(4 * kLanes)));

template <typename Work>
void on_threads(int64_t threads, Work work) {
  std::vector<std::thread> others;
  for (int64_t t = 1; t < threads; ++t) others.emplace_back(work, t);
  work(0);
  for (auto& thread : others) thread.join();
}

}  // namespace

extern "C" {

int convlab_timed(decltype(convlab_conv2d)* kernel, const float* input, const float* weight,
                  const float* bias, float* output, const convlab_shape* shape, double* seconds) {
  const auto start = std::chrono::steady_clock::now();
  const int status = kernel(input, weight, bias, output, shape);
  *seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return status;
}

int64_t convlab_fma_width() { return kLanes * kChains; }

// Runs value = value * scale + 1 in every lane of every chain, from the lane's own number.
void convlab_fma(int64_t steps, float scale, int64_t threads, float* values) {
  on_threads(threads, [=](int64_t t) {
    Vector chains[kChains];
    float* mine = values + t * kLanes * kChains;
    for (int i = 0; i < kLanes * kChains; ++i) mine[i] = i;
    std::memcpy(chains, mine, sizeof chains);
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
      for (int c = 0; c < kChains; ++c) chains[c] = chains[c] * scale + 1.0f;
    }
    std::memcpy(mine, chains, sizeof chains);
  });
}

void convlab_copy(const char* source, char* target, int64_t bytes, int64_t threads) {
  on_threads(threads, [=](int64_t t) {
    const int64_t begin = bytes * t / threads, end = bytes * (t + 1) / threads;
    std::memcpy(target + begin, source + begin, end - begin);
  });
}
}
