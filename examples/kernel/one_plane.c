// A kernel with a signature of its own, which driver.py adapts.
#ifdef __cplusplus
extern "C"
#endif
    void correlate(const float* image, const float* taps, float* out, long height, long width, long rows,
                   long columns) {
  const long out_width = width - columns + 1;
  for (long y = 0; y <= height - rows; ++y)
    for (long i = 0; i < rows; ++i)
      for (long j = 0; j < columns; ++j)
        for (long x = 0; x < out_width; ++x)
          out[y * out_width + x] += taps[i * columns + j] * image[(y + i) * width + x + j];
}
