// A kernel with the C signature as a pybind11 torch extension, for setuptools and cpp_extension.load.
// The narrow headers compile in a third of the time of torch/extension.h.
#include <ATen/ops/empty.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>

#include "convlab.h"

static double inside_seconds = 0;

static at::Tensor conv2d(const at::Tensor& input, const at::Tensor& weight) {
  const int64_t rows = input.size(2) - weight.size(2) + 1, columns = input.size(3) - weight.size(3) + 1;
  const convlab_shape shape = {input.size(0),
                               input.size(1),
                               input.size(2),
                               input.size(3),
                               weight.size(0),
                               rows,
                               columns,
                               weight.size(2),
                               weight.size(3),
                               1,
                               1,
                               0,
                               0,
                               1,
                               1,
                               1,
                               1};
  at::Tensor output = at::empty({shape.batch, shape.out_channels, rows, columns}, input.options());
  const auto start = std::chrono::steady_clock::now();
  const int status = convlab_conv2d(input.data_ptr<float>(), weight.data_ptr<float>(), nullptr,
                                    output.data_ptr<float>(), &shape);
  inside_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  TORCH_CHECK(status == 0, "the kernel does not handle this shape");
  return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("conv2d", &conv2d);
  module.def("inside_seconds", [] { return inside_seconds; });
}
