// Cuts the output into blocks, and copies the patch of input under a block into a padded, channels-last
// buffer. There every tap is just an offset, whatever the arguments and the layout were.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// The same rectangle of one output plane, in one or more images.
struct Block {
  int64_t image, images, z, top, rows, left, columns;

  int64_t pixels() const { return images * rows * columns; }
};

class Blocks {
 public:
  // A pixel of a patch takes `pitch` numbers. Threads share each block in `parts`.
  Blocks(const Problem& p, int64_t pitch, int64_t most_pixels, int64_t most_bytes, int64_t parts);

  int64_t count() const { return ceil_div(p_.batch, largest.images) * p_.out_d * down_ * across_; }
  Block operator[](int64_t index) const;

  // How many numbers a buffer needs: a patch, and a vector that may be read or written beyond it.
  int64_t patch_size() const;
  // Copies this many channels, at most the pitch, from those that start at `input`.
  void stage(const Block& block, const float* input, int64_t channels, float* target) const;

  // Rough cycles to stage every block once.
  double copies(int64_t channels) const;
  double scattered(int64_t channels) const;
  double staged_rows() const;

  Block largest;
  Strides patch;  // its planes are the kernel's taps in depth

 private:
  void cut(int64_t down, int64_t across);

  const Problem& p_;
  int64_t down_, across_;
};

// Calls visit(offset, first pixel) on each row of a block, in a tensor of the output's shape.
template <typename Visit>
void for_each_row(const Block& block, const Strides& strides, const Visit& visit) {
  const int64_t corner = block.z * strides.d + block.top * strides.h + block.left * strides.w;
  for (int64_t n = 0; n < block.images; ++n) {
    for (int64_t y = 0; y < block.rows; ++y) {
      visit(corner + (block.image + n) * strides.n + y * strides.h, (n * block.rows + y) * block.columns);
    }
  }
}

}  // namespace convlab
