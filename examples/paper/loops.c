// Four loops over n floats, which an optimiser can help to different degrees.

void dot(const float* restrict x, float* restrict y, long n) {
  float sum = 0;
  for (long i = 0; i < n; ++i) sum += x[i] * x[i];
  y[0] = sum;
}

void smooth(const float* restrict x, float* restrict y, long n) {
  for (long i = 1; i < n - 1; ++i) y[i] = 0.25f * (x[i - 1] + x[i + 1]) + 0.5f * x[i];
}

void clamp(const float* restrict x, float* restrict y, long n) {
  for (long i = 0; i < n; ++i) y[i] = x[i] < 0.5f ? x[i] : 0.5f;
}

void scan(const float* restrict x, float* restrict y, long n) {
  float sum = 0;
  for (long i = 0; i < n; ++i) y[i] = sum += x[i];
}
