// What the C entry points share: torch's own thread pool, and exceptions turned into status codes.
#pragma once

#include <new>

#include "tuned/problem.h"

#define CONVLAB_EXPORT extern "C" __attribute__((visibility("default")))

namespace convlab {

using Real = CONVLAB_REAL;

// Obeys torch.set_num_threads, and starts no second pool to compete with torch's.
Threads torch_threads();

// Mirrored by convlab/ops/library.py.
enum Status { kOk = 0, kOutOfMemory = 1, kFailed = 2 };

template <typename F>
int guarded(const F& body) noexcept {
  try {
    body();
    return kOk;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (...) {
    return kFailed;
  }
}

}  // namespace convlab
