// The entry points of FFT convolution.
#include "bindings/torch_threads.h"
#include "tuned/fft.h"

namespace convlab {
namespace {

template <typename T>
void prepare(const Problem& problem, FftTile tile, const void* weight, void* spectra) {
  fft_prepare(problem, tile, static_cast<const T*>(weight), static_cast<T*>(spectra), torch_threads());
}

template <typename T>
bool run(const Problem& problem, FftTile tile, const void* input, const void* weight, const void* bias,
         void* output, const void* spectra) {
  const Operands<T> operands{static_cast<const T*>(input), static_cast<const T*>(weight),
                             static_cast<const T*>(bias), static_cast<T*>(output)};
  return fft_conv(problem, tile, operands, static_cast<const T*>(spectra), torch_threads());
}

}  // namespace

CONVLAB_EXPORT int convlab_fft_prepare(const Problem* problem, int64_t item_bytes, int64_t height,
                                       int64_t width, const void* weight, void* spectra) {
  const auto typed = item_bytes == sizeof(float) ? prepare<float> : prepare<double>;
  return guarded([&] { typed(*problem, {height, width}, weight, spectra); });
}

CONVLAB_EXPORT int convlab_fft(const Problem* problem, int64_t item_bytes, int64_t height, int64_t width,
                               const void* input, const void* weight, const void* bias, void* output,
                               const void* spectra, bool* finite) {
  const auto typed = item_bytes == sizeof(float) ? run<float> : run<double>;
  return guarded([&] { *finite = typed(*problem, {height, width}, input, weight, bias, output, spectra); });
}

}  // namespace convlab
