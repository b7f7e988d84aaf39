/* Runs the library `m` for tests/python/library.py, which defines TENSORS, INPUTS, EXTENTS and ARGUMENTS.
 *
 * A request is: the threads, the extents, each tensor's size in bytes, and the inputs. The answer is the status and the
 * outputs. Every block of memory ends where a page that cannot be touched starts, so that an overrun is a crash, and a
 * tensor is aligned no better than its size makes it. */

#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "m.h"

enum { page = 1 << 16, stack_bytes = 32 << 10 };

static void* guarded(size_t bytes) {
  const size_t usable = (bytes + page - 1) / page * page;
  char* start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) abort();
  return memset(start + usable - bytes, 0xff, bytes);
}

struct task {
  void (*work)(void*);
  void* job;
};

static void* perform(void* task) {
  ((struct task*)task)->work(((struct task*)task)->job);
  return NULL;
}

/* On small stacks, where the system has them. */
static void together(void* context, int count, void (*work)(void*), void* job) {
  struct task task = {work, job};
  pthread_t threads[m_MAX_THREADS];
  pthread_attr_t attributes;
  (void)context;
  if (count < 2 || count > m_MAX_THREADS) abort();
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  for (int index = 0; index < count; ++index)
    if (pthread_create(&threads[index], &attributes, perform, &task) != 0) abort();
  for (int index = 0; index < count; ++index) pthread_join(threads[index], NULL);
}

/* As a pool does that is busy with other things. `context` says how many calls it makes. */
static void in_turn(void* context, int count, void (*work)(void*), void* job) {
  (void)count;
  for (int64_t index = 0; index < *(int64_t*)context; ++index) work(job);
}

static void yield(void* context) {
  (void)context;
  sched_yield();
}

int main(void) {
  void* workspace = guarded(m_WORKSPACE_BYTES);
  int64_t request[1 + EXTENTS + TENSORS];
  while (fread(request, sizeof request, 1, stdin) == 1) {
    const int64_t *extent = request + 1, *bytes = extent + EXTENTS;
    void* tensor[TENSORS];
    for (int index = 0; index < TENSORS; ++index) {
      tensor[index] = guarded(bytes[index]);
      if (index < INPUTS && fread(tensor[index], 1, bytes[index], stdin) != (size_t)bytes[index]) abort();
    }
    /* 0 for no threads; n for so many; -1 - n for n calls in turn. */
    int64_t calls = -1 - request[0];
    const m_threads parallel = {(int)request[0], together, NULL, yield}, serial = {2, in_turn, &calls, NULL};
    const int64_t status = m_run(ARGUMENTS, workspace, request[0] == 0 ? NULL : request[0] > 0 ? &parallel : &serial);
    fwrite(&status, sizeof status, 1, stdout);
    for (int index = INPUTS; index < TENSORS; ++index) fwrite(tensor[index], 1, bytes[index], stdout);
  }
  return 0;
}
