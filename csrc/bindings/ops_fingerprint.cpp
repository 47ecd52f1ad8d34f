// The entry point of the hash that guards prepared weights.
#include "bindings/torch_threads.h"
#include "tuned/fingerprint.h"

namespace convlab {

CONVLAB_EXPORT int convlab_fingerprint(const char* data, int64_t bytes, uint64_t* result) {
  return guarded([&] { *result = fingerprint(data, bytes, torch_threads()); });
}

}  // namespace convlab
