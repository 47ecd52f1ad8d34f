// Applies an Epilogue to results that are still in registers or in the L1 cache.
#pragma once

#include <cstdint>

#include "tuned/lanes.h"
#include "tuned/problem.h"

namespace convlab {

// What a register tile does itself: add the residual, then clamp. Other activations need many registers, and
// would multiply the tiles' code, so they are applied just after the tile is stored.
class Finisher {
 public:
  Finisher() = default;
  explicit Finisher(const Operands<float>& operands);

  bool has_residual() const { return whole_.residual != Residual::kNone; }
  // The residual's number for a place in the output.
  CONVLAB_INLINE const float* residual_at(const float* target) const {
    return reinterpret_cast<const float*>(reinterpret_cast<intptr_t>(target) + residual_distance_);
  }

  CONVLAB_INLINE Vector clamp(Vector value) const { return at_most(at_least(value, low_), high_); }

  // What the tile left to do, for `rows` runs of `length` neighbouring results that are `pitch` apart.
  CONVLAB_INLINE void after_store(float* target, int64_t length, int64_t rows = 1, int64_t pitch = 0) const {
    if (has_rest) apply(rest_, target, residual_at(target), length, rows, pitch);
  }

  // All of it, for results that are already in the output.
  CONVLAB_INLINE void in_memory(float* target, int64_t length, int64_t rows = 1, int64_t pitch = 0) const {
    if (!whole_.is_empty()) apply(whole_, target, residual_at(target), length, rows, pitch);
  }

  // scatter_lanes, with all of it.
  void scatter(const float* source, int64_t pitch, float* target, const Lanes& lanes) const;

  bool tile_adds = false, tile_clamps = false, has_rest = false;

 private:
  static void apply(const Epilogue& epilogue, float* values, const float* residual, int64_t length,
                    int64_t rows, int64_t pitch);

  Epilogue whole_, rest_;
  intptr_t residual_distance_ = 0;  // in bytes
  Vector low_{}, high_{};
};

// For kernels that take no epilogue: a pass over a dense output of `count` numbers.
void finish_output(const Operands<float>& operands, int64_t count, const Threads& threads);

}  // namespace convlab
