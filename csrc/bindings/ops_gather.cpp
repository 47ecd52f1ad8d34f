// The entry point of gather_rows.
#include "bindings/torch_threads.h"
#include "tuned/gather.h"

namespace convlab {

// Sets `bad` to the position of the first id out of range, or to -1.
CONVLAB_EXPORT int convlab_gather(const char* data, int64_t rows, int64_t row_bytes, int64_t row_pitch,
                                  const void* ids, int64_t id_bytes, int64_t count, char* output,
                                  int64_t* bad) {
  return guarded([&] {
    const Table table{data, rows, row_bytes, row_pitch};
    *bad = id_bytes == 4
               ? gather_rows(table, static_cast<const int32_t*>(ids), count, output, torch_threads())
               : gather_rows(table, static_cast<const int64_t*>(ids), count, output, torch_threads());
  });
}

}  // namespace convlab
