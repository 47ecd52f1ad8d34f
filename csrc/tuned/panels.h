// Weights packed so that a vector holds neighbouring output channels, and the register tile that uses them.
#pragma once

#include <cstdint>

#include "tuned/epilogue.h"
#include "tuned/lanes.h"
#include "tuned/problem.h"

namespace convlab {

// 6 rows x 4 vectors = 24 accumulators, leaving 8 of 32 registers for the weights and an input.
inline constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;

// Up to kTileVectors vectors of one group's output channels, packed as [tap][input channel][vector].
struct Panel {
  int64_t group, channel, channels;  // `channel` is the first, counted over all groups
  int vectors;
  int64_t offset;  // in vectors, from the start of the packed weights
};

class Panels {
 public:
  explicit Panels(const Problem& p) : p_(p) {}

  int64_t count() const { return p_.groups * per_group; }
  Panel operator[](int64_t index) const;
  // Of the first group.
  Panel holding(int64_t channel) const { return (*this)[((channel / kWidth + 1) * per_group - 1) / vectors]; }
  int64_t size() const { return p_.groups * vectors * depth; }  // in vectors

  void pack(const Panel& panel, const float* weight, Vector* target) const;
  void unpack(const Panel& panel, const Vector* source, float* weight) const;
  void pack_all(const float* weight, Vector* target, const Threads& threads) const;
  double packing_cycles() const;

 private:
  template <typename Move>
  void for_each_run(const Panel& panel, const Move& move) const;

  const Problem& p_;

 public:
  const int64_t depth = p_.taps() * p_.group_inputs();
  const int64_t vectors = ceil_div(p_.group_outputs(), kWidth);  // a group
  const int64_t per_group = ceil_div(vectors, kTileVectors);
};

// Consecutive terms of a sum.
struct Terms {
  int64_t offset, count;
};

// For each row r and vector v, target[targets[r] + v] = start + the sum over the terms of
// input[rows[r] + offset + i * step] * weights[v], where the weights move on by `vectors` with each term.
struct Product {
  const float* input;
  const int64_t* rows;
  const Terms *begin, *end;
  int64_t step;
  const Vector* weights;
  const Vector* start;  // one for each vector, or null to add to the target
  float* target;
  const int64_t* targets;
  int64_t ahead = 0;        // the weights that come this many vectors later are fetched meanwhile
  int last_lanes = kWidth;  // how much of each row's last vector the target has
  const Finisher* finisher = nullptr;
};

void multiply(const Product& product, int64_t rows, int vectors);

// Rough cycles for each term of `multiply`.
double term_cycles(int64_t rows, double vectors);

}  // namespace convlab
