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

#include "tuned/fingerprint.h"
#include "tuned/gather.h"
#include "tuned/kernels.h"
#include "tuned/simd.h"

namespace convlab {
namespace {

std::mt19937_64 generator;
char current_case[600];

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
Threads some_threads(int wanted = one_of({1, 2, 3, 8})) {
  static int count;
  count = wanted;
  return {count, [](int64_t items, int64_t grain, Threads::Body body, void* context) {
            const int64_t size = std::max(grain, ceil_div(items, count));
            for (int64_t begin = (items - 1) / size * size; begin >= 0; begin -= size) {
              body(begin, std::min(begin + size, items), context);
            }
          }};
}

struct Shape {
  int64_t n, c, d, h, w;
};

Strides dense(Shape s, bool channels_last) {
  const int64_t plane = s.h * s.w, volume = s.d * plane;
  return channels_last ? Strides{volume * s.c, 1, plane * s.c, s.w * s.c, s.c}
                       : Strides{s.c * volume, volume, plane, s.w, 1};
}

// Mostly one of the two dense layouts; otherwise a slice of one, with gaps along some dimensions.
Strides some_layout(Shape s, bool channels_last) {
  if (!one_in(4)) return dense(s, channels_last);
  const int64_t step = between(1, 3);
  Strides strides =
      dense({s.n, s.c + between(0, 2), s.d, s.h + between(0, 1), s.w * step + between(0, 3)}, one_in(2));
  strides.w *= step;
  return strides;
}

int64_t at(Strides s, Shape i) { return i.n * s.n + i.c * s.c + i.d * s.d + i.h * s.h + i.w * s.w; }
int64_t extent(Strides s, Shape size) {
  return 1 + at(s, {size.n - 1, size.c - 1, size.d - 1, size.h - 1, size.w - 1});
}

Shape input_shape(const Problem& p) { return {p.batch, p.in_channels, p.in_d, p.in_h, p.in_w}; }
Shape weight_shape(const Problem& p) {
  return {p.out_channels, p.group_inputs(), p.kernel_d, p.kernel_h, p.kernel_w};
}
Shape output_shape(const Problem& p) { return {p.batch, p.out_channels, p.out_d, p.out_h, p.out_w}; }

// Chooses the padding, the input's size and the layouts, given the channels, the kernel and the output's
// size. The output is first cut down until the reference is quick.
void complete(Problem& p) {
  const int64_t each = p.batch * p.out_d * p.out_channels * (p.group_inputs() * p.taps() + 20);
  while (each * p.out_h * p.out_w > 1'000'000 && p.out_h * p.out_w > 1) {
    int64_t& side = p.out_h > p.out_w ? p.out_h : p.out_w;
    side = ceil_div(side, 2);
  }
  const auto fit = [](const Axis& axis, int64_t& pad, int64_t& in) {
    const int64_t reach = axis.span(1) - 1, padded = axis.span(axis.outputs);
    pad = std::min(one_of({0, reach / 2, reach / 2, between(-2, reach + 2)}), (padded - 1) / 2);
    in = std::max<int64_t>(1, padded - 2 * pad - (pad > 0 && one_in(4))) + between(0, axis.stride - 1);
  };
  if (p.kernel_d * p.out_d > 1) fit(p.depth(), p.pad_front, p.in_d);
  fit(p.height(), p.pad_top, p.in_h);
  fit(p.width(), p.pad_left, p.in_w);
  const bool channels_last = one_in(2);
  p.input = some_layout(input_shape(p), channels_last);
  p.weight = some_layout(weight_shape(p), one_in(2));
  p.weight_group = p.group_outputs() * p.weight.n;
  p.output = some_layout(output_shape(p), channels_last);
  p.settings = {one_of({1, 2, 3, 8}), one_of({32 << 10, 1 << 20}), !one_in(3), 0, 0};
}

Problem with_channels(int64_t groups, int64_t group_inputs, int64_t group_outputs) {
  Problem p{};
  p.batch = one_of({1, 1, 2, 3});
  p.groups = groups;
  p.in_channels = groups * group_inputs;
  p.out_channels = groups * group_outputs;
  p.in_d = p.kernel_d = p.out_d = 1;
  p.stride_d = p.stride_h = p.stride_w = p.dilation_d = p.dilation_h = p.dilation_w = 1;
  return p;
}

void choose_window(Problem& p, int64_t longest) {
  p.kernel_w = one_of({1, 3, 3, 5, between(1, 7), between(1, longest)});
  p.kernel_h = one_of({1, p.kernel_w, p.kernel_w, between(1, longest / 2)});
  p.out_h = one_of({1, between(1, 9), between(1, 40)});
  p.out_w = one_of({between(1, 16), between(1, 70), between(1, 300)});
  if (one_in(3)) p.stride_h = p.stride_w = 2;
  if (one_in(6)) p.stride_h = between(1, 4), p.stride_w = between(1, 4);
  if (one_in(6)) p.dilation_h = between(1, 3), p.dilation_w = between(1, 3);
  if (one_in(4))
    p.kernel_d = between(1, 3), p.out_d = between(1, 3), p.stride_d = between(1, 2),
    p.dilation_d = between(1, 2);
}

template <typename T>
std::vector<T> random_numbers(int64_t count) {
  std::vector<T> numbers(count);
  for (T& number : numbers) number = (generator() >> 11) * 0x1p-52 - 1;
  return numbers;
}

double finished(const Epilogue& epilogue, double x, double residual) {
  if (epilogue.residual == Residual::kBefore) x += residual;
  const double activations[] = {x,
                                std::clamp<double>(x, epilogue.low, epilogue.high),
                                x > 0 ? x : epilogue.low * x,
                                x * std::clamp(x + 3, 0.0, 6.0) / 6,
                                x / (1 + std::exp(-x)),
                                1 / (1 + std::exp(-x)),
                                x * std::erfc(-x / std::sqrt(2)) / 2,
                                x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2};
  return activations[static_cast<int>(epilogue.activation)] +
         (epilogue.residual == Residual::kAfter) * residual;
}

// A problem with numbers in it. A rough input has stretches of zeros, of tiny numbers and of huge ones, and
// perhaps a NaN or an infinity.
template <typename T>
class Trial {
 public:
  Trial(const char* kernel, const Problem& p, bool rough)
      : p_(p),
        input_(random_numbers<T>(extent(p.input, input_shape(p)))),
        weight_(random_numbers<T>(extent(p.weight, weight_shape(p)))),
        bias_(random_numbers<T>(one_in(2) ? p.out_channels : 0)),
        output_(random_numbers<T>(extent(p.output, output_shape(p)))) {
    const int64_t size = input_.size();
    for (int stretch = 0; rough && stretch < 3; ++stretch) {
      const T scale = one_in(2) ? 0 : std::pow(10, between(-6, 6));
      const int64_t first = between(0, size - 1),
                    end = std::min(size, first + one_of({1, size / 10, size / 2}));
      for (int64_t i = first; i < end; ++i) input_[i] *= scale;
    }
    if (rough && one_in(3)) input_[between(0, size - 1)] = one_in(2) ? NAN : INFINITY;
    // As an input gradient reads them.
    if (one_in(4)) first_weight_ = (p.kernel_w - 1) * p.weight.w, p_.weight.w *= -1;
    int length =
        std::snprintf(current_case, sizeof current_case, "%s, float%zu, Problem", kernel, 8 * sizeof(T));
    int64_t fields[sizeof p / sizeof(int64_t)];
    std::memcpy(fields, &p_, sizeof p);
    for (const long long field : fields) {
      length += std::snprintf(current_case + length, sizeof current_case - length, " %lld", field);
    }
  }

  // `tolerance` is relative to the largest output. `local` demands the bound of each output's own window too.
  void check_forward(const Kernel<T>& kernel, double tolerance, bool local) {
    const Threads threads = some_threads(p_.settings.threads);
    const bool prepares = kernel.work(p_).prepared_bytes > 0 && one_in(2);
    const Scratch<char> memory(prepares ? kernel.work(p_).prepared_bytes : 0);
    T *prepared = prepares ? reinterpret_cast<T*>(memory.data()) : nullptr, *weight = &weight_[first_weight_];
    if (prepares) kernel.prepare(p_, weight, prepared, threads);
    std::vector<T> untouched = output_;
    kernel.run(p_, {input_.data(), weight, bias_.empty() ? nullptr : bias_.data(), output_.data(), prepared},
               threads);

    double largest = 1, worst = 0;
    for_each_output([&](Shape index) {
      const double bias = bias_.empty() ? 0 : bias_[index.c], actual = output_[at(p_.output, index)];
      double sum = bias, size = 0;
      for_each_tap(index,
                   [&](double x, int64_t tap) { sum += x * weight[tap], size += std::abs(x * weight[tap]); });
      untouched[at(p_.output, index)] = output_[at(p_.output, index)] = 0;
      expect(std::isfinite(actual) == std::isfinite(sum), "the same outputs are finite");
      if (!std::isfinite(sum)) return;
      const double error = std::abs(actual - sum);
      expect(!local || error <= (size > 0) * kErrorAllowed * (size + std::abs(bias)),
             "each output is within its bound");
      largest = std::max({largest, std::abs(sum), size / 10});
      worst = std::max(worst, error);
    });
    expect(worst <= (sizeof(T) == 4 ? tolerance : 1e-12) * largest, "the error is within the tolerance");
    expect(output_ == untouched, "the gaps in the output are left alone");
  }

  // Against the same kernel's plain results.
  void check_epilogue(const Kernel<T>& kernel) {
    const Epilogue epilogue{static_cast<Activation>(between(0, 7)), static_cast<Residual>(between(0, 2)),
                            -0.25, 1};
    const std::vector<T> residual = random_numbers<T>(output_.size());
    std::vector<T> plain = output_;
    Operands<T> operands{input_.data(), &weight_[first_weight_], bias_.empty() ? nullptr : bias_.data(),
                         plain.data()};
    kernel.run(p_, operands, some_threads(p_.settings.threads));
    operands.output = output_.data(), operands.epilogue = epilogue, operands.residual = residual.data();
    kernel.run(p_, operands, some_threads(p_.settings.threads));
    for_each_output([&](Shape index) {
      const int64_t i = at(p_.output, index);
      const double expected = finished(epilogue, plain[i], residual[i]);
      expect(std::abs(output_[i] - expected) <= 1e-6 * (1 + std::abs(plain[i])),
             "the epilogue is applied once");
      output_[i] = plain[i];
    });
    expect(output_ == plain, "the epilogue leaves the gaps in the output alone");
  }

  void check_weight_gradient(const Kernel<T>& kernel) {
    std::vector<double> expected(weight_.begin(), weight_.end()), sizes(weight_.size());
    for (const bool adds : {false, true}) {
      for_each_output([&](Shape index) {
        const double upstream = output_[at(p_.output, index)];
        for_each_tap(index, [&](double x, int64_t tap) {
          expected[first_weight_ + tap] = adds ? expected[first_weight_ + tap] + x * upstream : 0;
          sizes[first_weight_ + tap] += std::abs(x * upstream) * adds;
        });
      });
    }
    kernel.run(p_, {input_.data(), output_.data(), nullptr, &weight_[first_weight_]},
               some_threads(p_.settings.threads));
    for (size_t i = 0; i < weight_.size(); ++i) {
      expect(std::abs(weight_[i] - expected[i]) <= 1e-5 * sizes[i], "each gradient is within the tolerance");
    }
  }

 private:
  template <typename Visit>
  void for_each_output(const Visit& visit) const {
    for (int64_t i = 0; i < p_.out_pixels() * p_.out_channels; ++i) {
      const int64_t row = i / p_.out_w, plane = row / p_.out_h, map = plane / p_.out_d;
      visit(Shape{map / p_.out_channels, map % p_.out_channels, plane % p_.out_d, row % p_.out_h,
                  i % p_.out_w});
    }
  }

  // Calls visit(input, offset of the weight) on an output's window, where the padding holds zeros.
  template <typename Visit>
  void for_each_tap(Shape out, const Visit& visit) const {
    const Problem& p = p_;
    const int64_t inputs = p.group_inputs(), first = out.c / p.group_outputs() * inputs,
                  filter = p.filter(out.c);
    const T* const numbers = input_.data();
    for (int64_t tap = 0, taps = p.taps(); tap < taps; ++tap) {
      const int64_t kx = tap % p.kernel_w, ky = tap / p.kernel_w % p.kernel_h,
                    kz = tap / p.kernel_w / p.kernel_h;
      const int64_t z = out.d * p.stride_d + kz * p.dilation_d - p.pad_front;
      const int64_t y = out.h * p.stride_h + ky * p.dilation_h - p.pad_top;
      const int64_t x = out.w * p.stride_w + kx * p.dilation_w - p.pad_left;
      const bool inside = z >= 0 && z < p.in_d && y >= 0 && y < p.in_h && x >= 0 && x < p.in_w;
      const int64_t pixel = at(p.input, {out.n, first, z, y, x}),
                    weight = filter + at(p.weight, {0, 0, kz, ky, kx});
      for (int64_t c = 0; c < inputs; ++c)
        visit(inside ? numbers[pixel + c * p.input.c] : 0, weight + c * p.weight.c);
    }
  }

  Problem p_;
  std::vector<T> input_, weight_, bias_, output_;
  int64_t first_weight_ = 0;
};

Problem narrow_problem() {
  Problem p = one_in(2) ? with_channels(one_of({1, 3, 16, between(1, 70)}), 1, one_of({1, 1, 1, 2}))
                        : with_channels(one_of({1, 1, 2}), between(1, 5), between(1, 9));
  choose_window(p, 33);
  complete(p);
  return p;
}

// The commonest depthwise layer has loops of its own.
Problem depthwise_3x3() {
  Problem p = with_channels(one_of({16, between(16, 50)}), 1, 1);
  p.kernel_h = p.kernel_w = 3, p.stride_h = p.stride_w = between(1, 2);
  p.out_h = between(1, 7), p.out_w = between(1, 12);
  do complete(p);
  while (p.input.c != 1 || p.output.c != 1);
  return p;
}

Problem depthwise_problem() { return one_in(2) ? depthwise_3x3() : narrow_problem(); }

Problem wide_problem() {
  const auto channels = [] { return one_of({between(1, 5), 16, 32, between(1, 80)}); };
  const int64_t groups = one_of({1, 1, 1, 2}), inputs = channels();
  Problem p = with_channels(groups, inputs, channels());
  choose_window(p, 8);
  complete(p);
  return p;
}

// So few pixels that the dense kernel reads the weights in place.
Problem few_pixels() {
  const int64_t inputs = one_of({between(1, 40), between(100, 1200)});
  Problem p = with_channels(1, inputs, between(1, 20));
  p.kernel_h = one_of({1, 1, 3}), p.kernel_w = one_of({p.kernel_h, 2});
  p.out_h = between(1, 3), p.out_w = between(1, 3), p.stride_h = p.stride_w = between(1, 2);
  if (one_in(4)) p.kernel_d = between(1, 2), p.out_d = between(1, 2), p.dilation_w = between(1, 2);
  complete(p);
  return p;
}

Problem dense_problem() { return one_in(3) ? few_pixels() : one_in(4) ? narrow_problem() : wide_problem(); }

template <typename T>
Problem problem_for(const Kernel<T>& kernel, Problem (*draw)()) {
  Problem p = draw();
  while (kernel.work(p).items == 0) p = draw();
  return p;
}

template <typename T>
void test_direct(const char* name, const Kernel<T>& kernel, Problem (*draw)()) {
  Trial<T>(name, problem_for(kernel, draw), one_in(3)).check_forward(kernel, 1e-5, true);
}

template <typename T>
void test_narrow() {
  test_direct("streaming", streaming_kernel<T>(), narrow_problem);
  test_direct("pixelwise", pixelwise_kernel<T>(), narrow_problem);
  test_direct("channelwise", channelwise_kernel<T>(), depthwise_problem);
}

void test_dense() { test_direct("dense", dense_kernel(), dense_problem); }

void test_weight_gradients() {
  const auto test = [](const char* name, const Kernel<float>& kernel, Problem (*draw)()) {
    Trial<float>(name, problem_for(kernel, draw), false).check_weight_gradient(kernel);
  };
  test("dense gradient", dense_gradient_kernel(), wide_problem);
  test("pixelwise gradient", pixelwise_gradient_kernel(), narrow_problem);
  test("channelwise gradient", channelwise_gradient_kernel(), depthwise_problem);
}

int64_t some_length(int64_t unit, int64_t span) {
  int64_t length = unit * one_of({1, 1, 2, 3, 4, 9});
  while (length < span + span / 4) length *= 2;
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
  complete(p);
  p.settings.tile_height = signal ? 1 : some_length(2 * kLanes<T>, p.height().span(1));
  p.settings.tile_width = some_length(signal ? 2 * kLanes<T> * kLanes<T> : kLanes<T>, p.width().span(1));
  Trial<T>("fft", p, p.settings.guarded && one_in(2))
      .check_forward(fft_kernel<T>(), 1e-4, p.settings.guarded);
}

// Winograd has ways of its own for a map of few tiles and for a volume of many.
Problem small_map() {
  Problem p = with_channels(1, between(17, 70), between(17, 50));
  p.batch = 1, p.kernel_h = 3, p.kernel_w = one_of({3, 3, 6});
  p.out_h = between(3, kLanes<float> > 8 ? 8 : 4), p.out_w = between(3, kLanes<float> > 4 ? 8 : 4);
  complete(p);
  p.settings.l2_bytes = 32 << 10;
  return p;
}

Problem volume() {
  Problem p = with_channels(1, between(1, 4), between(1, 2));
  p.kernel_d = between(2, 3), p.kernel_h = p.kernel_w = 3;
  p.out_d = between(2, 5), p.out_h = between(16, 24), p.out_w = between(16, 24);
  complete(p);
  return p;
}

void test_winograd() {
  const Problem p = problem_for(winograd_kernel(), one_in(2) ? wide_problem : one_in(2) ? small_map : volume);
  Trial<float>("winograd", p, p.settings.guarded && one_in(2))
      .check_forward(winograd_kernel(), 1e-4, p.settings.guarded);
}

void test_epilogues() {
  const auto test = [](const char* name, const Kernel<float>& kernel, Problem (*draw)()) {
    Trial<float>(name, problem_for(kernel, draw), false).check_epilogue(kernel);
  };
  test("channelwise epilogue", channelwise_kernel<float>(), depthwise_problem);
  test("dense epilogue", dense_kernel(), dense_problem);
  test("winograd epilogue", winograd_kernel(), wide_problem);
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
    for (const auto test : {test_narrow<float>, test_narrow<double>, test_dense, test_weight_gradients,
                            test_fft<float>, test_fft<double>, test_winograd, test_winograd, test_epilogues,
                            test_gather<int32_t>, test_gather<int64_t>, test_fingerprint}) {
      test();
    }
  }
  std::printf("%d cases passed with %d-byte vectors\n", cases, kVectorBytes);
}
