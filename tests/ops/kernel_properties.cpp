// Seeded random problems for every kernel in csrc/tuned, against plain loops in float64. Needs no torch, so
// it runs under sanitizers and emulators. Buffers have their exact sizes, for AddressSanitizer to guard.
//
// Usage: kernel_properties SEED CASES
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <random>
#include <vector>

#include "tuned/direct.h"
#include "tuned/fft.h"
#include "tuned/fingerprint.h"
#include "tuned/gather.h"
#include "tuned/simd.h"
#include "tuned/winograd.h"

namespace convlab {
namespace {

std::mt19937_64 generator;
char current_case[400];

int64_t between(int64_t low, int64_t high) { return low + generator() % (high - low + 1); }
bool one_in(int odds) { return between(1, odds) == 1; }
int64_t one_of(std::initializer_list<int64_t> choices) {
  return choices.begin()[generator() % choices.size()];
}

void expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "not true that %s: %s\n", property, current_case);
  std::exit(1);
}

// Splits the work as a pool would, but runs the parts backwards on this thread, so that a failure repeats.
Threads some_threads() {
  static int count;
  count = one_of({1, 2, 3, 8});
  return {count, [](int64_t items, int64_t grain, Threads::Body body, void* context) {
            const int64_t size = std::max(grain, ceil_div(items, count));
            for (int64_t begin = (items - 1) / size * size; begin >= 0; begin -= size) {
              body(begin, std::min(begin + size, items), context);
            }
          }};
}

Strides dense(int64_t c, int64_t h, int64_t w, bool channels_last) {
  return channels_last ? Strides{h * w * c, 1, w * c, c} : Strides{c * h * w, h * w, w, 1};
}

// Mostly one of the two dense layouts; otherwise a slice of one, with gaps along some dimensions.
Strides some_layout(int64_t c, int64_t h, int64_t w, bool channels_last) {
  if (!one_in(4)) return dense(c, h, w, channels_last);
  const int64_t step = between(1, 2);
  Strides strides = dense(c + between(0, 2), h + between(0, 1), w * step + between(0, 3), one_in(2));
  strides.w *= step;
  return strides;
}

int64_t at(Strides s, int64_t n, int64_t c, int64_t h, int64_t w) {
  return n * s.n + c * s.c + h * s.h + w * s.w;
}

// Chooses the padding, the input's size and the layouts, given the channels, the kernel and the output's
// size.
void complete(Problem& p) {
  const auto fit = [](int64_t out, int64_t kernel, int64_t stride, int64_t dilation, int64_t& pad,
                      int64_t& in) {
    const int64_t reach = (kernel - 1) * dilation, padded = (out - 1) * stride + reach + 1;
    pad = std::min(one_of({0, reach / 2, reach / 2, between(0, reach + 2)}), (padded - 1) / 2);
    in = std::max<int64_t>(1, padded - 2 * pad - (pad > 0 && one_in(4))) + between(0, stride - 1);
  };
  fit(p.out_h, p.kernel_h, p.stride_h, p.dilation_h, p.pad_top, p.in_h);
  fit(p.out_w, p.kernel_w, p.stride_w, p.dilation_w, p.pad_left, p.in_w);
  const bool channels_last = one_in(2);
  p.input = some_layout(p.in_channels, p.in_h, p.in_w, channels_last);
  p.weight = some_layout(p.group_inputs(), p.kernel_h, p.kernel_w, one_in(2));
  p.output = dense(p.out_channels, p.out_h, p.out_w, channels_last);
}

Problem with_channels(int64_t groups, int64_t group_inputs, int64_t group_outputs) {
  Problem p{};
  p.batch = one_of({1, 1, 2});
  p.groups = groups;
  p.in_channels = groups * group_inputs;
  p.out_channels = groups * group_outputs;
  p.stride_h = p.stride_w = p.dilation_h = p.dilation_w = 1;
  return p;
}

template <typename T>
std::vector<T> random_numbers(int64_t count) {
  std::vector<T> numbers(count);
  for (T& number : numbers) number = (generator() >> 11) * 0x1p-52 - 1;
  return numbers;
}

// A problem with numbers in it, and perhaps one NaN or infinity in the input.
template <typename T>
class Trial {
 public:
  Trial(const char* algorithm, const Problem& p)
      : p_(p),
        input_(random_numbers<T>(1 + at(p.input, p.batch - 1, p.in_channels - 1, p.in_h - 1, p.in_w - 1))),
        weight_(random_numbers<T>(
            1 + at(p.weight, p.out_channels - 1, p.group_inputs() - 1, p.kernel_h - 1, p.kernel_w - 1))),
        bias_(random_numbers<T>(one_in(2) ? p.out_channels : 0)),
        output_(p.batch * p.out_channels * p.out_h * p.out_w, 1e30),
        poisoned_(one_in(6)) {
    if (poisoned_) {
      input_[between(0, input_.size() - 1)] = one_in(2) ? NAN : INFINITY;
    }
    int length =
        std::snprintf(current_case, sizeof current_case, "%s, float%zu, Problem", algorithm, 8 * sizeof(T));
    int64_t fields[sizeof p / sizeof(int64_t)];
    std::memcpy(fields, &p, sizeof p);
    for (const long long field : fields) {
      length += std::snprintf(current_case + length, sizeof current_case - length, " %lld", field);
    }
  }

  Operands<T> operands() {
    return {input_.data(), weight_.data(), bias_.empty() ? nullptr : bias_.data(), output_.data()};
  }

  // A kernel may decline a poisoned input. One that accepts it must spoil exactly the windows that hold it.
  void check(bool accepted, double tolerance) const {
    if (!accepted) return expect(poisoned_, "a finite input is accepted");
    double largest = 1, worst = 0;
    for (int64_t i = 0; i < static_cast<int64_t>(output_.size()); ++i) {
      const int64_t x = i % p_.out_w, y = i / p_.out_w % p_.out_h, plane = i / p_.out_w / p_.out_h;
      const int64_t n = plane / p_.out_channels, o = plane % p_.out_channels;
      const double expected = reference(n, o, y, x), actual = output_[at(p_.output, n, o, y, x)];
      expect(std::isfinite(actual) == std::isfinite(expected), "the same outputs are finite");
      if (!std::isfinite(expected)) continue;
      largest = std::max(largest, std::abs(expected));
      worst = std::max(worst, std::abs(actual - expected));
    }
    expect(worst <= (sizeof(T) == 4 ? tolerance : 1e-12) * largest, "the error is within the tolerance");
  }

 private:
  // Only the kernels need guarding, and most of the time would go here.
  __attribute__((no_sanitize("address", "undefined"))) double reference(int64_t n, int64_t o, int64_t y,
                                                                        int64_t x) const {
    const Problem& p = p_;
    const int64_t inputs = p.group_inputs();
    const T* group = input_.data() + at(p.input, n, o / p.group_outputs() * inputs, 0, 0);
    const T* kernel = weight_.data() + o * p.weight.n;
    double sum = bias_.empty() ? 0 : bias_[o];
    for (int64_t i = 0; i < p.kernel_h; ++i) {
      for (int64_t j = 0; j < p.kernel_w; ++j) {
        const int64_t row = y * p.stride_h + i * p.dilation_h - p.pad_top;
        const int64_t column = x * p.stride_w + j * p.dilation_w - p.pad_left;
        if (row < 0 || row >= p.in_h || column < 0 || column >= p.in_w) continue;
        const T *pixel = group + row * p.input.h + column * p.input.w,
                *tap = kernel + i * p.weight.h + j * p.weight.w;
        for (int64_t c = 0; c < inputs; ++c) sum += double{pixel[c * p.input.c]} * tap[c * p.weight.c];
      }
    }
    return sum;
  }

  Problem p_;
  std::vector<T> input_, weight_, bias_, output_;
  bool poisoned_;
};

// Halves the larger side of the output until the reference is quick.
void limit_work(Problem& p) {
  const int64_t each = p.batch * p.out_channels * (p.group_inputs() * p.kernel_h * p.kernel_w + 20);
  while (each * p.out_h * p.out_w > 2'000'000 && p.out_h * p.out_w > 1) {
    int64_t& side = p.out_h > p.out_w ? p.out_h : p.out_w;
    side = ceil_div(side, 2);
  }
}

template <typename T>
void test_direct() {
  Problem p = one_in(2) ? with_channels(one_of({1, 3, 16, between(1, 70)}), 1, one_of({1, 1, 1, 2}))
                        : with_channels(one_of({1, 1, 2}), between(1, 5), between(1, 9));
  p.kernel_w = one_of({1, 3, 3, 5, 7, between(1, 33)});
  p.kernel_h = one_of({1, p.kernel_w, p.kernel_w, between(1, 12)});
  p.out_h = one_of({1, between(1, 9), between(1, 40)});
  p.out_w = one_of({between(1, 16), between(1, 70), between(1, 300)});
  if (one_in(3)) p.stride_h = p.stride_w = 2;
  if (one_in(6)) p.stride_h = between(1, 4), p.stride_w = between(1, 4);
  if (one_in(6)) p.dilation_h = between(1, 3), p.dilation_w = between(1, 3);
  limit_work(p);
  complete(p);
  Trial<T> trial("direct", p);
  direct_conv(p, trial.operands(), some_threads());
  trial.check(true, 1e-5);
}

int64_t some_length(int64_t unit, int64_t least) {
  int64_t length = unit * one_of({1, 1, 2, 3, 4, 9});
  while (length < least) length *= 2;
  return length;
}

template <typename T>
void test_fft() {
  Problem p = one_in(2) ? with_channels(between(1, 4), 1, 1)
                        : with_channels(between(1, 2), between(1, 3), between(1, 3));
  const bool signal = one_in(3);
  p.kernel_h = signal ? 1 : between(1, 20);
  p.kernel_w = between(1, signal ? 300 : 20);
  p.out_h = signal ? one_of({1, 1, 3}) : between(1, 90);
  p.out_w = between(1, signal ? 3000 : 90);
  if (one_in(5)) p.dilation_h = between(1, 3), p.dilation_w = between(1, 3);
  limit_work(p);
  complete(p);
  constexpr int kWidth = kLanes<T>;
  const int64_t height = (p.kernel_h - 1) * p.dilation_h + 1, width = (p.kernel_w - 1) * p.dilation_w + 1;
  const FftTile tile =
      signal ? FftTile{1, some_length(2 * kWidth * kWidth, width + width / 4)}
             : FftTile{some_length(2 * kWidth, height + height / 4), some_length(kWidth, width + width / 4)};
  Trial<T> trial("fft", p);
  const bool prepared = one_in(2);
  Scratch<T> spectra(prepared * p.out_channels * p.group_inputs() * tile.height * tile.width);
  if (prepared) fft_prepare(p, tile, trial.operands().weight, spectra.data(), some_threads());
  trial.check(fft_conv<T>(p, tile, trial.operands(), prepared ? spectra.data() : nullptr, some_threads()),
              1e-4);
}

void test_winograd() {
  const auto channels = [] { return one_of({between(1, 5), 16, 32, between(1, 80)}); };
  const int64_t inputs = channels();
  Problem p = with_channels(1, inputs, channels());
  p.kernel_h = p.kernel_w = 3;
  p.out_h = between(1, 24);
  p.out_w = between(1, 140);
  limit_work(p);
  complete(p);
  Trial<float> trial("winograd", p);
  const bool prepared = one_in(2);
  Scratch<float> weights(prepared * winograd_prepared_size(p));
  if (prepared) winograd_prepare(p, trial.operands().weight, weights.data(), some_threads());
  trial.check(winograd_conv(p, trial.operands(), prepared ? weights.data() : nullptr, some_threads()), 1e-4);
}

std::vector<char> random_bytes(int64_t count) {
  std::vector<char> bytes(count);
  for (char& byte : bytes) byte = generator();
  return bytes;
}

template <typename Id>
void test_gather() {
  const int64_t rows = between(1, 40), count = one_of({1, between(1, 50), 2500});
  const int64_t row_bytes = one_of({between(1, 9), 64, between(1, 300)}),
                pitch = row_bytes + one_of({0, 0, 5});
  std::snprintf(current_case, sizeof current_case, "gather, %d rows of %d bytes", int(count), int(row_bytes));
  const std::vector<char> table = random_bytes((rows - 1) * pitch + row_bytes);
  std::vector<char> output(count * row_bytes), expected = output;
  std::vector<Id> ids(count);
  for (Id& id : ids) id = between(-rows, rows - 1);
  const int64_t bad = one_in(4) ? between(0, count - 1) : -1;
  if (bad >= 0)
    ids[bad] = one_of({rows, -rows - 1, std::numeric_limits<Id>::min(), std::numeric_limits<Id>::max()});
  for (int64_t i = 0; i < count && bad < 0; ++i) {
    std::memcpy(&expected[i * row_bytes], &table[(ids[i] + rows) % rows * pitch], row_bytes);
  }
  const int64_t found =
      gather_rows({table.data(), rows, row_bytes, pitch}, ids.data(), count, output.data(), some_threads());
  expect(found == bad, "the id out of range is found");
  expect(output == expected, "all the rows are written, or none");
}

void test_fingerprint() {
  std::vector<char> bytes = random_bytes(one_in(10) ? between(1, 400'000) : between(1, 2000));
  std::snprintf(current_case, sizeof current_case, "fingerprint, %zu bytes", bytes.size());
  const auto hash = [&] { return fingerprint(bytes.data(), bytes.size(), some_threads()); };
  const uint64_t original = hash();
  expect(hash() == original, "the threads do not matter");
  bytes[between(0, bytes.size() - 1)] ^= 1 << between(0, 7);
  expect(hash() != original, "a flipped bit is noticed");
}

}  // namespace
}  // namespace convlab

int main(int argc, char** argv) {
  using namespace convlab;
  if (argc != 3) return std::fprintf(stderr, "usage: %s SEED CASES\n", argv[0]), 2;
  generator.seed(std::atoi(argv[1]));
  const int cases = std::atoi(argv[2]);
  for (int i = 0; i < cases; ++i) {
    for (const auto test : {test_direct<float>, test_direct<double>, test_fft<float>, test_fft<double>,
                            test_winograd, test_gather<int32_t>, test_gather<int64_t>, test_fingerprint}) {
      test();
    }
  }
  std::printf("%d cases passed with %d-byte vectors\n", cases, kVectorBytes);
}
