#include "tuned/blocks.h"

#include <algorithm>

#include "tuned/copy_row.h"
#include "tuned/lanes.h"

namespace convlab {

Blocks::Blocks(const Problem& p, int64_t pitch, int64_t most_pixels, int64_t most_bytes, int64_t parts)
    : largest{0, 1}, patch{0, 1, 0, 0, pitch}, p_(p) {
  constexpr int64_t kFewestPixels = 48;  // to reuse each weight on
  const int64_t threads = p.settings.threads, most_numbers = most_bytes / sizeof(float);
  const auto is_uneven = [&] { return count() * parts % threads && count() * parts < 8 * threads; };
  cut(1, 1);
  while (largest.pixels() > kFewestPixels &&
         (largest.pixels() > most_pixels || patch.n > most_numbers || is_uneven())) {
    // Long rows are quicker to copy, and tall blocks share more of their halo.
    if (largest.rows > 1 && (p.kernel_h == 1 || 16 * largest.rows > largest.columns)) {
      cut(std::max(down_ + down_ / 8, ceil_div(p.out_h, largest.rows - 1)), across_);
    } else {
      cut(down_, std::max(across_ + across_ / 8, ceil_div(p.out_w, largest.columns - 1)));
    }
  }
  if (down_ * across_ > 1) return;
  const int64_t fitting = std::min(most_pixels / largest.pixels(), most_numbers / patch.n);
  largest.images = ceil_div(p.batch, round_up(ceil_div(p.batch, std::max<int64_t>(fitting, 1)), threads));
}

void Blocks::cut(int64_t down, int64_t across) {
  largest.rows = ceil_div(p_.out_h, down);
  largest.columns = ceil_div(p_.out_w, across);
  down_ = ceil_div(p_.out_h, largest.rows);
  across_ = ceil_div(p_.out_w, largest.columns);
  patch.h = p_.width().span(largest.columns) * patch.w;
  patch.d = p_.height().span(largest.rows) * patch.h;
  patch.n = p_.kernel_d * patch.d;
}

Block Blocks::operator[](int64_t index) const {
  const auto take = [&](int64_t count) { return std::exchange(index, index / count) % count; };
  const int64_t column = take(across_), row = take(down_), z = take(p_.out_d), image = index * largest.images;
  const int64_t top = p_.out_h * row / down_, left = p_.out_w * column / across_;
  return {image, std::min(largest.images, p_.batch - image), z, top, p_.out_h * (row + 1) / down_ - top,
          left,  p_.out_w * (column + 1) / across_ - left};
}

int64_t Blocks::patch_size() const { return largest.images * patch.n + kWidth; }

void Blocks::stage(const Block& block, const float* input, int64_t channels, float* target) const {
  const Strides& in = p_.input;
  const int64_t top = block.top * p_.stride_h - p_.pad_top, left = block.left * p_.stride_w - p_.pad_left;
  const int64_t rows = p_.height().span(block.rows), columns = p_.width().span(block.columns),
                pitch = patch.w;
  const Span xs(left, 1, p_.in_w, columns);
  const int64_t count = xs.end - xs.begin;
  for (int64_t plane = 0; plane < block.images * p_.kernel_d; ++plane) {
    const int64_t z = block.z * p_.stride_d + plane % p_.kernel_d * p_.dilation_d - p_.pad_front;
    const int64_t corner = (block.image + plane / p_.kernel_d) * in.n + z * in.d + (left + xs.begin) * in.w;
    const Span ys(top, 1, p_.in_h, z >= 0 && z < p_.in_d && count > 0 ? rows : 0);
    for (int64_t y = 0; y < rows; ++y) {
      float* row = target + plane * patch.d + y * patch.h;
      if (y < ys.begin || y >= ys.end) {
        std::fill_n(row, columns * pitch, 0.0f);
        continue;
      }
      const float* source = input + corner + (top + y) * in.h;
      float* inside = row + xs.begin * pitch;
      if (pitch == 1) {
        copy_row(source, in.w, count, inside);
      } else if (in.c == 1 && in.w == pitch && channels == pitch) {
        copy_row(source, 1, count * pitch, inside);
      } else {
        // The last vector goes first, as its spare lanes fall on the next pixel.
        for (int64_t c = (channels - 1) / kWidth * kWidth; c >= 0; c -= kWidth) {
          gather_lanes(source + c * in.c, {lanes_from(c, channels), in.c, count, in.w}, inside + c, pitch);
        }
      }
      std::fill(row, inside, 0.0f);
      std::fill(row + xs.end * pitch, row + columns * pitch, 0.0f);
    }
  }
}

double Blocks::staged_rows() const { return 1.0 * count() * largest.images * patch.n / patch.h; }

double Blocks::copies(int64_t channels) const {
  const bool whole_rows = patch.w == 1 || (p_.input.c == 1 && p_.input.w == patch.w);
  const Lanes lanes{lanes_from(0, channels), p_.input.c, 1, p_.input.w};
  return staged_rows() * (whole_rows ? 2.0 * ceil_div(patch.h, kWidth)
                                     : lanes.copies() * ceil_div(channels, kWidth) * patch.h / patch.w);
}

double Blocks::scattered(int64_t channels) const {
  const bool vectorised = p_.input.w == 1 || (p_.input.c == 1 && patch.w > 1);
  return vectorised ? 0 : staged_rows() * channels * patch.h / patch.w;
}

}  // namespace convlab
