// How Winograd's short filters cover a kernel of any length, stride or dilation.
//
// Along each axis the taps are split into pieces of equal length: by the phase of the stride, and then into
// runs. Each piece reads its own shifted input, so the pieces are summed just as the input channels are.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuned/problem.h"

namespace convlab::winograd {

// Every transform has six points, so a piece of t taps gives 7 - t outputs. A piece of one tap stands for no
// transform at all.
constexpr int points_for(int taps) { return taps == 1 ? 1 : 6; }
constexpr int outputs_for(int taps) { return points_for(taps) + 1 - taps; }

struct Cut {
  Axis axis;
  int taps;  // of a piece
  int points = points_for(taps), outputs = outputs_for(taps);
  // Under dilation, a tile's outputs lie apart, and the tiles form one line for each remainder.
  int64_t spacing = taps == 1 ? 1 : axis.dilation;
  int64_t step = axis.stride * spacing;  // between a tile's inputs
  int64_t line_tiles = ceil_div(ceil_div(axis.outputs, spacing), outputs);
  int64_t tiles = std::min(spacing, axis.outputs) * line_tiles;
  int64_t pieces = axis.taps / (axis.stride * taps) * axis.stride +
                   std::min(axis.taps % (axis.stride * taps), axis.stride);

  // A piece's taps lie a stride apart. Those beyond the kernel's end count as zeros.
  int64_t first_tap(int64_t piece) const {
    return piece % axis.stride + piece / axis.stride * axis.stride * taps;
  }
  int64_t first_output(int64_t tile) const {
    return tile / line_tiles + tile % line_tiles * outputs * spacing;
  }
  int64_t first_input(int64_t output, int64_t piece) const {
    return output * axis.stride + first_tap(piece) * axis.dilation - axis.pad;
  }
  // How many of `count` outputs from this one on exist.
  int64_t existing(int64_t output, int64_t count) const {
    return Span(output, spacing, axis.outputs, count).end;
  }
};

struct Tiling {
  Cut z, y, x;
  int positions = y.points * x.points;
  int64_t pieces = z.pieces * y.pieces * x.pieces;

  Tiling(const Problem& p, int tall, int wide) : z{p.depth(), 1}, y{p.height(), tall}, x{p.width(), wide} {}

  struct Piece {
    int64_t z, y, x;
  };
  Piece piece(int64_t index) const {
    return {index / x.pieces / y.pieces, index / x.pieces % y.pieces, index % x.pieces};
  }
};

}  // namespace convlab::winograd
