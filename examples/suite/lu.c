// Factors a diagonally dominant matrix of the given size, and prints the logarithm of its determinant.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

int main(int count, char** words) {
  const int n = count > 1 ? atoi(words[1]) : 100;
  double* a = malloc(sizeof(double) * n * n);
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) a[i * n + j] = i == j ? n : sin(i + 2.0 * j);
  const double start = now();
  for (int k = 0; k < n; ++k)
    for (int i = k + 1; i < n; ++i) {
      const double factor = a[i * n + k] / a[k * n + k];
      for (int j = k + 1; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
    }
  fprintf(stderr, "kernel: %.9f s\n", now() - start);
  double logarithm = 0;
  for (int k = 0; k < n; ++k) logarithm += log(a[k * n + k]);
  printf("%.6f\n", logarithm);
  free(a);
}
