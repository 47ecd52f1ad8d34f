#include "tuned/fingerprint.h"

#include <algorithm>
#include <atomic>

#include "tuned/prefetch.h"
#include "tuned/simd.h"

namespace convlab {
namespace {

// Independent chains hide the latency of the multiplication.
constexpr int kChains = 8, kStepBytes = kChains * kVectorBytes;
constexpr int64_t kChunkBytes = 128 << 10, kAheadBytes = 2048;

// Each step of both mixes can be undone, so no later word erases a difference except by chance.
CONVLAB_INLINE Vec<uint32_t> mix(Vec<uint32_t> state, Vec<uint32_t> words) {
  state = (state ^ words) * 0x9e3779b1u;
  return state ^ state >> 15;
}

uint64_t mix(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15u;
  return state ^ state >> 32;
}

uint64_t hash_chunk(const char* data, int64_t bytes, uint64_t seed) {
  Vec<uint32_t> chains[kChains] = {};
  const auto step = [&](const char* source) {
    CONVLAB_UNROLL
    for (int i = 0; i < kChains; ++i, source += kVectorBytes) {
      Vec<uint32_t> words;
      prefetch<Use::kRead>(source, kAheadBytes);
      std::memcpy(&words, source, kVectorBytes);
      chains[i] = mix(chains[i], words);
    }
  };
  for (; bytes >= kStepBytes; bytes -= kStepBytes, data += kStepBytes) step(data);
  char rest[kStepBytes] = {};
  std::memcpy(rest, data, bytes);
  step(rest);

  uint64_t words[kStepBytes / sizeof(uint64_t)], hash = mix(0, seed);
  std::memcpy(words, chains, kStepBytes);
  for (const uint64_t word : words) hash = mix(hash, word);
  return hash;
}

}  // namespace

uint64_t fingerprint(const char* data, int64_t bytes, const Threads& threads) {
  std::atomic<uint64_t> sum{0};
  threads.parallel_for(ceil_div(bytes, kChunkBytes), 2, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t offset = chunk * kChunkBytes;
      sum += hash_chunk(data + offset, std::min(kChunkBytes, bytes - offset), chunk);
    }
  });
  return sum;
}

}  // namespace convlab
