// Activations of a vector, accurate to a few roundings of float. Each keeps NaN.
#pragma once

#include "tuned/lanes.h"

namespace convlab {

// The highest power's coefficient comes first.
template <typename... Rest>
CONVLAB_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  Vector sum = broadcast(first);
  ((sum = sum * x + rest), ...);
  return sum;
}

// For x from -87 to 89. It is infinite from 88.4 on.
CONVLAB_INLINE Vector exponential(Vector x) {
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr float kRounder = 0x1.8p23f + 127;
  constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;  // the first has exact multiples
  typedef uint32_t Unsigned __attribute__((vector_size(kVectorBytes)));
  const Vector shifted = x * 1.44269504f + kRounder, power = shifted - kRounder;
  const Vector rest = x - power * kLog2High - power * kLog2Low;
  return polynomial(rest, 0.0082903224f, 0.041897999f, 0.166676365f, 0.49999149f, 0.999999707f, 1.0f) *
         reinterpret_cast<Vector>(reinterpret_cast<Unsigned>(shifted) << 23);
}

// value x sigmoid(gate)
CONVLAB_INLINE Vector gated(Vector value, Vector gate) {
  return value / (1 + exponential(at_most(at_least(-gate, broadcast(-40.0f)), broadcast(89.0f))));
}

CONVLAB_INLINE Vector hardswish(Vector x) {
  return x * (at_most(at_least(x + 3, Vector{}), broadcast(6.0f)) * (1.0f / 6));
}

// max(x, 0) - |x| P(normal > |x|), with a minimax fit to the logarithm of that tail, which ends at 8.
CONVLAB_INLINE Vector gelu(Vector x) {
  const Vector size = at_most(magnitude(x), broadcast(8.0f));
  const Vector log_tail =
      polynomial(size, -6.64908432e-07f, 1.19925983e-05f, -5.85779775e-05f, -0.000257042727f, 0.00509291128f,
                 -0.036509912f, -0.318264609f, -0.797888394f, -0.693147181f);
  return at_least(x, Vector{}) - size * exponential(log_tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
CONVLAB_INLINE Vector gelu_tanh(Vector x) { return gated(x, x * (1.59576912f + 0.0713548163f * x * x)); }

}  // namespace convlab
