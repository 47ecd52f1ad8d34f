// Plain loops for any kernel size: the textbook order, or with REORDERED the output column innermost.
// Built with OpenMP, the output rows are shared among threads.
#include "convlab.h"

#ifndef STUDY_INDEX
#define STUDY_INDEX uint32_t
#endif
typedef STUDY_INDEX Index;

static void convolve_row(const float* in, const float* weight, float* out, Index channels, Index height,
                         Index width, Index kernel_rows, Index kernel_columns) {
  const Index columns = width - kernel_columns + 1;
#ifdef REORDERED
  for (Index x = 0; x < columns; ++x) out[x] = 0;
  for (Index c = 0; c < channels; ++c)
    for (Index i = 0; i < kernel_rows; ++i)
      for (Index j = 0; j < kernel_columns; ++j) {
        const float tap = weight[(c * kernel_rows + i) * kernel_columns + j];
        const float* source = in + (c * height + i) * width + j;
        for (Index x = 0; x < columns; ++x) out[x] += tap * source[x];
      }
#else
  for (Index x = 0; x < columns; ++x) {
    float sum = 0;
    for (Index c = 0; c < channels; ++c)
      for (Index i = 0; i < kernel_rows; ++i)
        for (Index j = 0; j < kernel_columns; ++j)
          sum += weight[(c * kernel_rows + i) * kernel_columns + j] * in[(c * height + i) * width + x + j];
    out[x] = sum;
  }
#endif
}

extern "C" int convlab_conv2d(const float* input, const float* weight, const float* bias, float* output,
                              const convlab_shape* s) {
  if (!convlab_is_plain(s, bias)) return 1;
  const int64_t filter_size = s->in_channels * s->kernel_height * s->kernel_width;
#pragma omp parallel for collapse(3) num_threads(s->threads)
  for (int64_t n = 0; n < s->batch; ++n)
    for (int64_t f = 0; f < s->out_channels; ++f)
      for (int64_t y = 0; y < s->out_height; ++y)
        convolve_row(input + (n * s->in_channels * s->height + y) * s->width, weight + f * filter_size,
                     output + ((n * s->out_channels + f) * s->out_height + y) * s->out_width, s->in_channels,
                     s->height, s->width, s->kernel_height, s->kernel_width);
  return 0;
}
