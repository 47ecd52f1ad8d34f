// The kernels that only the main part has, the hash that guards prepared weights, and gather_rows.
#include "bindings/torch_threads.h"
#include "tuned/fingerprint.h"
#include "tuned/gather.h"
#include "tuned/kernels.h"

namespace convlab {

CONVLAB_EXPORT const Kernel<float> convlab_dense = dense_kernel();
CONVLAB_EXPORT const Kernel<float> convlab_winograd = winograd_kernel();

CONVLAB_EXPORT int convlab_fingerprint(const char* data, int64_t bytes, uint64_t* result) {
  return guarded([&] { *result = fingerprint(data, bytes, torch_threads()); });
}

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
