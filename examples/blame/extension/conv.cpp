// A pybind11 torch extension that is slow when setuptools builds it.
// torch/extension.h works as well; these two headers compile faster.
#include <ATen/ops/zeros.h>
#include <torch/csrc/utils/pybind.h>

#pragma GCC optimize("O3", "unroll-loops")

__attribute__((noinline)) static void convolve(const float* in, const float* weight, float* out, int channels,
                                               int filters, int side) {
  const int size = side - 2;
  for (int f = 0; f < filters; ++f)
    for (int c = 0; c < channels; ++c)
      for (int y = 0; y < size; ++y)
        for (int i = 0; i < 3; ++i)
          for (int j = 0; j < 3; ++j) {
            const float tap = weight[((f * channels + c) * 3 + i) * 3 + j];
            for (int x = 0; x < size; ++x)
              out[(f * size + y) * size + x] += tap * in[(c * side + y + i) * side + x + j];
          }
}

#pragma GCC reset_options

static at::Tensor conv3x3(const at::Tensor& input, const at::Tensor& weight) {
  const int64_t side = input.size(2);
  at::Tensor output = at::zeros({weight.size(0), side - 2, side - 2}, input.options());
  convolve(input.data_ptr<float>(), weight.data_ptr<float>(), output.data_ptr<float>(), input.size(0),
           weight.size(0), side);
  return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("conv3x3", &conv3x3); }
