// The kernels for the weights' gradient.
#include "bindings/torch_threads.h"
#include "tuned/kernels.h"

namespace convlab {

CONVLAB_EXPORT const Kernel<float> convlab_dense_gradient = dense_gradient_kernel();
CONVLAB_EXPORT const Kernel<float> convlab_channelwise_gradient = channelwise_gradient_kernel();
CONVLAB_EXPORT const Kernel<float> convlab_pixelwise_gradient = pixelwise_gradient_kernel();

}  // namespace convlab
