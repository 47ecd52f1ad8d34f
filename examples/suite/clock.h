#include <time.h>

static inline double now(void) {
  struct timespec moment;
  clock_gettime(CLOCK_MONOTONIC, &moment);
  return moment.tv_sec + 1e-9 * moment.tv_nsec;
}
