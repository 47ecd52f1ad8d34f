// fft_conv2d of convlab_lab/convolution/torch_fft.py, step for step, as a C++ extension.
#include <ATen/core/Tensor.h>
#include <ATen/ops/fft_irfftn.h>
#include <ATen/ops/fft_rfftn.h>
#include <torch/library.h>

static at::Tensor fft_conv2d(const at::Tensor& input, const at::Tensor& weight, at::IntArrayRef size,
                             at::IntArrayRef window) {
  const int64_t channels = weight.size(1), groups = input.size(1) / channels;
  const at::Tensor signal = at::fft_rfftn(input, size).unflatten(1, {groups, 1, channels});
  const at::Tensor response = at::fft_rfftn(weight.flip({2, 3}), size).unflatten(0, {groups, -1});
  const at::Tensor terms = signal.mul(response);
  const at::Tensor product = channels == 1 ? terms.squeeze(3) : terms.sum(3);
  return at::fft_irfftn(product.flatten(1, 2), size)
      .slice(2, window[0], window[1])
      .slice(3, window[2], window[3]);
}

TORCH_LIBRARY(convlab_study, library) { library.def("fft_conv2d", &fft_conv2d); }
