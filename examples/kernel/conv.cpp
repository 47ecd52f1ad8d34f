// A kernel with convlab's C signature. It handles bias, stride and padding, and declines the rest.
#include <algorithm>

#include "axpy.h"
#include "convlab.h"

extern "C" int convlab_conv2d(const float* input, const float* weight, const float* bias, float* output,
                              const convlab_shape* s) {
  if (s->groups != 1 || s->dilation_height != 1 || s->dilation_width != 1) return 1;
  const int64_t step = s->stride_width;
#pragma omp parallel for collapse(2) num_threads(s->threads)
  for (int64_t n = 0; n < s->batch; ++n)
    for (int64_t f = 0; f < s->out_channels; ++f)
      for (int64_t y = 0; y < s->out_height; ++y) {
        float* out = output + ((n * s->out_channels + f) * s->out_height + y) * s->out_width;
        std::fill_n(out, s->out_width, bias ? bias[f] : 0.0f);
        for (int64_t c = 0; c < s->in_channels; ++c)
          for (int64_t i = 0; i < s->kernel_height; ++i) {
            const int64_t row = y * s->stride_height + i - s->padding_top;
            if (row < 0 || row >= s->height) continue;
            const float* in = input + ((n * s->in_channels + c) * s->height + row) * s->width;
            const float* taps = weight + ((f * s->in_channels + c) * s->kernel_height + i) * s->kernel_width;
            for (int64_t j = 0; j < s->kernel_width; ++j) {
              const int64_t shift = j - s->padding_left;
              const int64_t begin = std::max<int64_t>(0, (step - 1 - shift) / step);
              const int64_t end = std::min(s->out_width, (s->width - shift + step - 1) / step);
              axpy(out, in + shift, taps[j], step, begin, end);
            }
          }
      }
  return 0;
}
