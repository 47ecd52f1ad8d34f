// Copies rows of a table, chosen by id, into a dense result. Rows are opaque bytes, so every dtype is served.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

struct Table {
  const char* data;
  int64_t rows;
  int64_t row_bytes;  // each row is dense
  int64_t row_pitch;  // bytes from one row to the next
};

// Negative ids count from the end. Returns the position of the first id outside [-rows, rows), having written
// nothing, or -1 after writing all `count` rows. `output` overlaps neither the table nor the ids.
template <typename Id>
int64_t gather_rows(const Table& table, const Id* ids, int64_t count, char* output, const Threads& threads);

}  // namespace convlab
