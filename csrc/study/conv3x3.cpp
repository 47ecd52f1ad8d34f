// The subject of the flags experiment: a 3x3 convolution in three forms that people write.
// The build chooses FORM_ROWS, FORM_PIXELS or FORM_AVX, the STUDY_INDEX type, and the pragmas.
#if defined(PRAGMA_O3)
#pragma GCC optimize("O3", "unroll-loops", "omit-frame-pointer", "inline")
#elif defined(PRAGMA_NO_O3)
#pragma GCC optimize("unroll-loops", "omit-frame-pointer", "inline")
#endif
#if defined(PRAGMA_O3) || defined(PRAGMA_NO_O3)
#if defined(__x86_64__)
#pragma GCC target("avx")
#endif
#pragma STDC FP_CONTRACT ON
#endif

#include <string.h>

#include "convlab.h"

typedef STUDY_INDEX Index;

#if defined(FORM_ROWS)

static void convolve(const float* in, const float* weight, float* out, Index channels, Index filters,
                     Index height, Index width) {
  const Index rows = height - 2, columns = width - 2;
  memset(out, 0, sizeof(float) * filters * rows * columns);
  for (Index f = 0; f < filters; ++f)
    for (Index c = 0; c < channels; ++c)
      for (Index y = 0; y < rows; ++y)
        for (Index i = 0; i < 3; ++i)
          for (Index j = 0; j < 3; ++j) {
            const float tap = weight[((f * channels + c) * 3 + i) * 3 + j];
            for (Index x = 0; x < columns; ++x)
              out[(f * rows + y) * columns + x] += tap * in[(c * height + y + i) * width + x + j];
          }
}

#elif defined(FORM_PIXELS)

static void convolve(const float* in, const float* weight, float* out, Index channels, Index filters,
                     Index height, Index width) {
  const Index rows = height - 2, columns = width - 2;
  for (Index f = 0; f < filters; ++f)
    for (Index y = 0; y < rows; ++y)
      for (Index x = 0; x < columns; ++x) {
        float sum = 0;
        for (Index c = 0; c < channels; ++c)
          for (Index i = 0; i < 3; ++i)
            for (Index j = 0; j < 3; ++j)
              sum += weight[((f * channels + c) * 3 + i) * 3 + j] * in[(c * height + y + i) * width + x + j];
        out[(f * rows + y) * columns + x] = sum;
      }
}

#elif defined(FORM_AVX)

#include <immintrin.h>

__attribute__((target("avx"))) static void convolve(const float* in, const float* weight, float* out,
                                                    Index channels, Index filters, Index height,
                                                    Index width) {
  const Index rows = height - 2, columns = width - 2;
  memset(out, 0, sizeof(float) * filters * rows * columns);
  for (Index f = 0; f < filters; ++f)
    for (Index c = 0; c < channels; ++c) {
      const float* taps = weight + (f * channels + c) * 9;
      for (Index y = 0; y < rows; ++y) {
        const float* source = in + (c * height + y) * width;
        float* target = out + (f * rows + y) * columns;
        Index x = 0;
        for (; x + 8 <= columns; x += 8) {
          __m256 sum = _mm256_loadu_ps(target + x);
          for (Index i = 0; i < 3; ++i)
            for (Index j = 0; j < 3; ++j)
              sum = _mm256_add_ps(sum, _mm256_mul_ps(_mm256_broadcast_ss(taps + i * 3 + j),
                                                     _mm256_loadu_ps(source + i * width + x + j)));
          _mm256_storeu_ps(target + x, sum);
        }
        for (; x < columns; ++x)
          for (Index i = 0; i < 3; ++i)
            for (Index j = 0; j < 3; ++j) target[x] += taps[i * 3 + j] * source[i * width + x + j];
      }
    }
}

#endif

extern "C" int convlab_conv2d(const float* input, const float* weight, const float* bias, float* output,
                              const convlab_shape* s) {
  if (!convlab_is_plain(s, bias) || s->kernel_height != 3 || s->kernel_width != 3) return 1;
  for (int64_t n = 0; n < s->batch; ++n)
    convolve(input + n * s->in_channels * s->height * s->width, weight,
             output + n * s->out_channels * s->out_height * s->out_width, s->in_channels, s->out_channels,
             s->height, s->width);
  return 0;
}
