// Torch's thread pool, through its stable C interface, and the entry points that every part of
// the library has.
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

#include "bindings/torch_threads.h"
#include "tuned/kernels.h"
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

CONVLAB_EXPORT void convlab_work(const Kernel<Real>* kernel, const Problem* problem, Work* work) {
  *work = kernel->work(*problem);
}

CONVLAB_EXPORT int convlab_prepare(const Kernel<Real>* kernel, const Problem* problem, const Real* weight,
                                   Real* prepared) {
  return guarded([&] { kernel->prepare(*problem, weight, prepared, torch_threads()); });
}

CONVLAB_EXPORT int convlab_run(const Kernel<Real>* kernel, const Problem* problem, const Real* input,
                               const Real* weight, const Real* bias, Real* output, const Real* prepared) {
  return guarded([&] { kernel->run(*problem, {input, weight, bias, output, prepared}, torch_threads()); });
}

}  // namespace convlab
