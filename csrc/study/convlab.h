// The C signature of a convolution kernel: ours under study, and yours (docs/kernels.md).
#ifndef CONVLAB_H
#define CONVLAB_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Tensors are contiguous float32, laid out as for torch.nn.functional.conv2d:
//   input  [batch, in_channels, height, width]
//   weight [out_channels, in_channels / groups, kernel_height, kernel_width]
//   output [batch, out_channels, out_height, out_width], not initialised
typedef struct {
  int64_t batch, in_channels, height, width;
  int64_t out_channels, out_height, out_width;
  int64_t kernel_height, kernel_width;
  int64_t stride_height, stride_width;
  int64_t padding_top, padding_left;
  int64_t dilation_height, dilation_width;
  int64_t groups;
  int64_t threads;  // how many the kernel may use
} convlab_shape;

// `bias` may be null. Returns 0, or anything else for a shape that the kernel does not handle.
int convlab_conv2d(const float* input, const float* weight, const float* bias, float* output,
                   const convlab_shape* shape);

#ifdef __cplusplus
}
#endif

// True for a convolution with none of the optional arguments.
static inline int convlab_is_plain(const convlab_shape* s, const float* bias) {
  return !bias && s->groups == 1 && s->stride_height == 1 && s->stride_width == 1 &&
         s->dilation_height == 1 && s->dilation_width == 1 &&
         s->out_height == s->height - s->kernel_height + 1 && s->out_width == s->width - s->kernel_width + 1;
}

#endif
