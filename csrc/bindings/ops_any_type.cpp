// The kernels that exist for both float and double.
#include "bindings/torch_threads.h"
#include "tuned/kernels.h"

namespace convlab {

CONVLAB_EXPORT const Kernel<Real> convlab_streaming = streaming_kernel<Real>();
CONVLAB_EXPORT const Kernel<Real> convlab_pixelwise = pixelwise_kernel<Real>();
CONVLAB_EXPORT const Kernel<Real> convlab_channelwise = channelwise_kernel<Real>();
CONVLAB_EXPORT const Kernel<Real> convlab_fft = fft_kernel<Real>();

}  // namespace convlab
