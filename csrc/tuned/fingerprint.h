// A fast hash of a tensor's memory, to notice when prepared weights are out of date. Not cryptographic.
#pragma once

#include <cstdint>

#include "tuned/problem.h"

namespace convlab {

// A change to one word always changes the result, and a larger change fails to with a chance of 2^-32 at
// worst. The result depends on the instruction set, but not on the threads.
uint64_t fingerprint(const char* data, int64_t bytes, const Threads& threads);

}  // namespace convlab
