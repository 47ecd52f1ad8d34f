// A gather waits for memory, so the work is to keep many cache misses in flight. Both the rows to come and
// the lines they will land in are prefetched; the latter measured faster than streaming stores.
#include "tuned/gather.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "tuned/prefetch.h"

namespace convlab {
namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kReadAheadBytes = 4096, kMostRowsAhead = 32, kWriteAheadBytes = 1024;
constexpr int64_t kPagesAhead = 48;
constexpr int64_t kBytesPerThread = 1 << 16, kIdsPerThread = 1 << 15;

// Rows of at least kChunk bytes, in moves of that size. The last move overlaps the one before it.
template <int kChunk, typename Id>
void copy_rows(Table table, const Id* ids, int64_t count, char* target) {
  const auto row = [&](int64_t id) { return table.data + (id < 0 ? id + table.rows : id) * table.row_pitch; };
  const int64_t ahead = std::min(ceil_div(kReadAheadBytes, table.row_bytes), kMostRowsAhead);
  const int64_t last = table.row_bytes - kChunk;
  for (int64_t i = 0; i < count; ++i, target += table.row_bytes) {
    const char* source = row(ids[i]);
    const char* coming = row(ids[std::min(i + ahead, count - 1)]);
    // A long row's prefetches would all wait for one walk of the page table, so that starts earlier still.
    if (ahead < kMostRowsAhead) prefetch<Use::kReadLater>(row(ids[std::min(i + kPagesAhead, count - 1)]), 0);
    const auto move = [&](int64_t offset) {
      prefetch<Use::kRead>(coming, offset);
      prefetch<Use::kWrite>(target, offset + kWriteAheadBytes);
      std::memcpy(target + offset, source + offset, kChunk);
    };
    for (int64_t offset = 0; offset < last; offset += kChunk) move(offset);
    move(last);
    prefetch<Use::kRead>(coming, table.row_bytes - 1);
  }
}

template <typename Id, int kChunk = kLine>
auto copier_for(int64_t row_bytes) -> void (*)(Table, const Id*, int64_t, char*) {
  if constexpr (kChunk > 1) {
    if (row_bytes < kChunk) return copier_for<Id, kChunk / 2>(row_bytes);
  }
  return copy_rows<kChunk, Id>;
}

template <typename Id>
int64_t first_out_of_range(const Id* ids, int64_t count, int64_t rows, const Threads& threads) {
  // ~id is -id - 1, which maps the valid negative ids onto the valid positive ones.
  const auto folded = [](Id id) -> int64_t { return id < 0 ? ~id : id; };
  std::atomic<bool> found{false};
  threads.parallel_for(count, kIdsPerThread, [&](int64_t begin, int64_t end) {
    int64_t largest = -1;
    for (int64_t i = begin; i < end; ++i) largest = std::max(largest, folded(ids[i]));
    if (largest >= rows) found = true;
  });
  return found ? std::find_if(ids, ids + count, [&](Id id) { return folded(id) >= rows; }) - ids : -1;
}

}  // namespace

template <typename Id>
int64_t gather_rows(const Table& table, const Id* ids, int64_t count, char* output, const Threads& threads) {
  const int64_t bad = first_out_of_range(ids, count, table.rows, threads);
  if (bad >= 0 || table.row_bytes == 0) return bad;
  const auto copy = copier_for<Id>(table.row_bytes);
  const int64_t grain = ceil_div(kBytesPerThread, std::max(table.row_bytes, kLine));
  threads.parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    copy(table, ids + begin, end - begin, output + begin * table.row_bytes);
  });
  return -1;
}

template int64_t gather_rows(const Table&, const int32_t*, int64_t, char*, const Threads&);
template int64_t gather_rows(const Table&, const int64_t*, int64_t, char*, const Threads&);

}  // namespace convlab
