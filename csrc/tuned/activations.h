// Activations of a vector, accurate to a few roundings of float. Each keeps NaN.
#pragma once

#include "tuned/lanes.h"

namespace convlab {

// The highest power's coefficient comes first. Even and odd powers are summed apart, as one long chain of
// FMAs would leave the units waiting.
template <int kCount>
CONVLAB_INLINE Vector polynomial(Vector x, const float (&coefficients)[kCount]) {
  const Vector square = x * x;
  Vector sums[] = {broadcast(coefficients[0]), broadcast(coefficients[1])};
  CONVLAB_UNROLL
  for (int i = 2; i < kCount; ++i) sums[i % 2] = sums[i % 2] * square + coefficients[i];
  return sums[kCount % 2] * x + sums[1 - kCount % 2];
}

inline constexpr float kLog2E = 1.44269504f;

// For x from -126 to 128. It is infinite from 127.5 on.
CONVLAB_INLINE Vector power_of_two(Vector x) {
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr float kRounder = 0x1.8p23f + 127;
  typedef uint32_t Unsigned __attribute__((vector_size(kVectorBytes)));
  const Vector shifted = x + kRounder, fraction = x - (shifted - kRounder);
  return polynomial(fraction,
                    {0.00132647395f, 0.00967152873f, 0.0555073384f, 0.240222418f, 0.693146977f, 1.0f}) *
         reinterpret_cast<Vector>(reinterpret_cast<Unsigned>(shifted) << 23);
}

// value x sigmoid(gate)
CONVLAB_INLINE Vector gated(Vector value, Vector gate) {
  return value / (1 + power_of_two(at_most(at_least(-kLog2E * gate, broadcast(-60.0f)), broadcast(128.0f))));
}

CONVLAB_INLINE Vector hardswish(Vector x) {
  return x * (at_most(at_least(x + 3, Vector{}), broadcast(6.0f)) * (1.0f / 6));
}

// max(x, 0) - |x| P(normal > |x|), with a minimax fit to the binary logarithm of that tail, which ends at 8.
CONVLAB_INLINE Vector gelu(Vector x) {
  const Vector size = at_most(magnitude(x), broadcast(8.0f));
  const Vector log_tail =
      polynomial(size, {-9.59260097e-07f, 1.73016621e-05f, -8.45101576e-05f, -0.000370834268f, 0.00734751785f,
                        -0.052672669f, -0.459158773f, -1.15110963f, -1.0f});
  return at_least(x, Vector{}) - size * power_of_two(log_tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
CONVLAB_INLINE Vector gelu_tanh(Vector x) { return gated(x, x * (1.59576912f + 0.0713548163f * x * x)); }

}  // namespace convlab
