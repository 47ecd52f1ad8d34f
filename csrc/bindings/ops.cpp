// Torch's thread pool, through its stable C interface, and the entry points of direct convolution.
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

#include "bindings/torch_threads.h"
#include "tuned/direct.h"
#include "tuned/simd.h"

namespace convlab {
namespace {

void split_on_torch(int64_t items, int64_t grain, Threads::Body body, void* context) {
  // The C interface would flatten an exception to an error code, so carry the first one across it.
  struct Job {
    Threads::Body body;
    void* context;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } job{body, context};
  const auto run = [](int64_t begin, int64_t end, void* opaque) {
    Job& job = *static_cast<Job*>(opaque);
    try {
      job.body(begin, end, job.context);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  };
  if (torch_parallel_for(0, items, grain, run, &job) != AOTI_TORCH_SUCCESS) throw std::exception();
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace

Threads torch_threads() {
  uint32_t count = 1;
  torch_get_num_threads(&count);
  return {static_cast<int>(count), split_on_torch};
}

CONVLAB_EXPORT int convlab_vector_bytes() { return kVectorBytes; }

CONVLAB_EXPORT int convlab_direct_f32(const Problem* p, const float* input, const float* weight,
                                      const float* bias, float* output) {
  return guarded([&] { direct_conv<float>(*p, {input, weight, bias, output}, torch_threads()); });
}

CONVLAB_EXPORT int convlab_direct_f64(const Problem* p, const double* input, const double* weight,
                                      const double* bias, double* output) {
  return guarded([&] { direct_conv<double>(*p, {input, weight, bias, output}, torch_threads()); });
}

CONVLAB_EXPORT Estimate convlab_direct_estimate(const Problem* p, int element_bytes) {
  const auto estimate = element_bytes == sizeof(float) ? direct_estimate<float> : direct_estimate<double>;
  return estimate(*p, torch_threads().count);
}

}  // namespace convlab
