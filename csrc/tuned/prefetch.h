// Asks for a cache line ahead of its use.
#pragma once

#include <cstdint>

namespace convlab {

enum class Use { kRead, kWrite, kReadLater };

// The element at `offset` may lie beyond the buffer, which a prefetch allows and pointer arithmetic does not.
// A line to be read later comes only as far as L2.
template <Use kUse, typename T>
inline __attribute__((always_inline)) void prefetch(const T* base, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), kUse == Use::kWrite,
                     kUse == Use::kReadLater ? 2 : 3);
}

}  // namespace convlab
