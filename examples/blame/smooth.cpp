// Smooths a grid many times. Try: convlab blame smooth.cpp --fast "g++ -O3" --slow "setuptools -O3"
#include <cstdio>
#include <vector>

__attribute__((noinline)) void smooth(const float* in, float* out, int rows, int columns) {
  for (int y = 0; y < rows; ++y)
    for (int x = 1; x < columns - 1; ++x)
      out[y * columns + x] =
          0.25f * (in[y * columns + x - 1] + in[y * columns + x + 1]) + 0.5f * in[y * columns + x];
}

int main(int argc, char**) {
  const int rows = 7 + argc, columns = 255 + argc;  // unknown to the compiler, as real sizes are
  std::vector<float> a(rows * columns, 1), b(a);
  a[columns / 2] = 100;
  for (int step = 0; step < 20000; ++step) {
    smooth(a.data(), b.data(), rows, columns);
    a.swap(b);
  }
  std::printf("%.3f\n", a[columns / 2]);
}
