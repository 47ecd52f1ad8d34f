// Notes where a process is at each tick of the kernel's CPU-time clock. It needs no hardware counters.
// A program gets it through LD_PRELOAD and CONVLAB_SAMPLES; a worker calls the two functions itself.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <ucontext.h>

enum { kMostSamples = 1 << 16 };
static void* places[kMostSamples];
static int count;

static void note(int signal, siginfo_t* info, void* context) {
  const mcontext_t* machine = &((ucontext_t*)context)->uc_mcontext;
  const int index = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
#ifdef __x86_64__
  if (index < kMostSamples) places[index] = (void*)machine->gregs[REG_RIP];
#else
  if (index < kMostSamples) places[index] = (void*)machine->pc;
#endif
}

static void tick_every(long microseconds) {
  const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
  setitimer(ITIMER_PROF, &timer, NULL);
}

void convlab_start_sampling(void) {
  const struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigaction(SIGPROF, &action, NULL);
  tick_every(100);  // the kernel rounds this up to its own tick
}

// Appends a line for each sample: its address within its file, and the file, which is empty for the program.
void convlab_stop_sampling(const char* path) {
  tick_every(0);
  FILE* log = fopen(path, "a");
  for (int index = 0; log && index < count && index < kMostSamples; ++index) {
    Dl_info found;
    struct link_map* file;
    if (dladdr1(places[index], &found, (void**)&file, RTLD_DL_LINKMAP))
      fprintf(log, "%lx %s\n", (unsigned long)places[index] - file->l_addr, file->l_name);
  }
  if (log) fclose(log);
}

__attribute__((constructor)) static void begin(void) {
  if (getenv("CONVLAB_SAMPLES")) convlab_start_sampling();
}

__attribute__((destructor)) static void end(void) {
  if (getenv("CONVLAB_SAMPLES")) convlab_stop_sampling(getenv("CONVLAB_SAMPLES"));
}
