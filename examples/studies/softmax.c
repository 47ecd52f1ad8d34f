#include <math.h>

void softmax(const float* restrict x, float* restrict y, long rows, long columns) {
  for (long row = 0; row < rows; ++row, x += columns, y += columns) {
    float largest = x[0], sum = 0;
    for (long i = 0; i < columns; ++i) largest = fmaxf(largest, x[i]);
    for (long i = 0; i < columns; ++i) sum += y[i] = expf(x[i] - largest);
    for (long i = 0; i < columns; ++i) y[i] /= sum;
  }
}
