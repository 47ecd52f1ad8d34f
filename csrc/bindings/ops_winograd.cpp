// The entry points of Winograd convolution.
#include "bindings/torch_threads.h"
#include "tuned/winograd.h"

namespace convlab {

CONVLAB_EXPORT int64_t convlab_winograd_prepared_size(const Problem* problem) {
  return winograd_prepared_size(*problem);
}

CONVLAB_EXPORT int convlab_winograd_prepare(const Problem* problem, const float* weight, float* prepared) {
  return guarded([&] { winograd_prepare(*problem, weight, prepared, torch_threads()); });
}

CONVLAB_EXPORT int convlab_winograd(const Problem* problem, const float* input, const float* weight,
                                    const float* bias, float* output, const float* prepared, bool* finite) {
  return guarded(
      [&] { *finite = winograd_conv(*problem, {input, weight, bias, output}, prepared, torch_threads()); });
}

}  // namespace convlab
