#include "tuned/epilogue.h"

#include "tuned/activations.h"

namespace convlab {
namespace {

template <typename Activate>
CONVLAB_INLINE void apply_to_rows(Residual when, float* values, const float* residual, int64_t length,
                                  int64_t rows, int64_t pitch, const Activate& activate) {
  const auto finish = [&](int64_t i, const auto& read) __attribute__((always_inline)) {
    Vector value = read(values + i);
    if (when == Residual::kBefore) value += read(residual + i);
    value = activate(value);
    return when == Residual::kAfter ? value + read(residual + i) : value;
  };
  const int rest = length % kWidth;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t i = row * pitch;
    for (const int64_t end = i + length - rest; i < end; i += kWidth) {
      store(values + i, finish(i, [](const float* source) { return load(source); }));
    }
    if (rest) {
      store_first(values + i, finish(i, [&](const float* source) { return load_first(source, rest); }), rest);
    }
  }
}

}  // namespace

Finisher::Finisher(const Operands<float>& operands) : whole_(operands.epilogue), rest_(whole_) {
  residual_distance_ =
      reinterpret_cast<intptr_t>(operands.residual) - reinterpret_cast<intptr_t>(operands.output);
  low_ = broadcast(whole_.low), high_ = broadcast(whole_.high);
  const bool is_linear = whole_.activation == Activation::kNone;
  tile_adds = whole_.residual == Residual::kBefore || (whole_.residual == Residual::kAfter && is_linear);
  tile_clamps = whole_.activation == Activation::kClamp;
  if (tile_adds) rest_.residual = Residual::kNone;
  if (tile_clamps) rest_.activation = Activation::kNone;
  has_rest = !rest_.is_empty();
}

void Finisher::apply(const Epilogue& epilogue, float* values, const float* residual, int64_t length,
                     int64_t rows, int64_t pitch) {
  const auto with = [&](const auto& activate) __attribute__((always_inline)) {
    apply_to_rows(epilogue.residual, values, residual, length, rows, pitch, activate);
  };
  const Vector low = broadcast(epilogue.low), high = broadcast(epilogue.high);
  switch (epilogue.activation) {
    case Activation::kNone:
      return with([](Vector x) { return x; });
    case Activation::kClamp:
      return with([&](Vector x) { return at_most(at_least(x, low), high); });
    case Activation::kLeakyRelu:
      return with([&](Vector x) { return x > 0 ? x : x * low; });
    case Activation::kHardswish:
      return with([](Vector x) { return hardswish(x); });
    case Activation::kSilu:
      return with([](Vector x) { return gated(x, x); });
    case Activation::kSigmoid:
      return with([](Vector x) { return gated(broadcast(1.0f), x); });
    case Activation::kGelu:
      return with([](Vector x) { return gelu(x); });
    case Activation::kGeluTanh:
      return with([](Vector x) { return gelu_tanh(x); });
  }
}

void Finisher::scatter(const float* source, int64_t pitch, float* target, const Lanes& lanes) const {
  if (whole_.is_empty() || lanes.lane_step == 1 || lanes.step == 1) {
    scatter_lanes(source, pitch, target, lanes);
    return lanes.lane_step == 1 ? in_memory(target, lanes.lanes, lanes.count, lanes.step)
                                : in_memory(target, lanes.count, lanes.lanes, lanes.lane_step);
  }
  for (int64_t first = 0; first < lanes.count; first += kWidth) {
    const Lanes square{lanes.lanes, lanes.lane_step, lanes_from(first, lanes.count), lanes.step};
    float* corner = target + first * lanes.step;
    Vector values[kWidth], residual[kWidth];
    for (int64_t j = 0; j < square.count; ++j) values[j] = load(source + (first + j) * pitch);
    if (whole_.residual != Residual::kNone)
      gather_lanes(residual_at(corner), square, numbers(residual), kWidth);
    apply(whole_, numbers(values), numbers(residual), square.count * kWidth, 1, 0);
    scatter_lanes(numbers(values), kWidth, corner, square);
  }
}

void finish_output(const Operands<float>& operands, int64_t count, const Threads& threads) {
  constexpr int64_t kNumbersPerThread = 1 << 15;
  if (operands.epilogue.is_empty()) return;
  const Finisher finisher(operands);
  threads.parallel_for(count, kNumbersPerThread, [&](int64_t begin, int64_t end) {
    finisher.in_memory(operands.output + begin, end - begin);
  });
}

}  // namespace convlab
