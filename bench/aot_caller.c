/* Runs the library `net` for aot.py, which defines ARGUMENTS:
 *
 *   aot_caller THREADS LENGTH OUTPUT BYTES INPUT...
 *
 * It writes the output, then takes turns at timing as timing.hpp does. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "net.h"

enum { most_inputs = 8, most_times = 1 << 16 };

static _Alignas(net_WORKSPACE_ALIGNMENT) char workspace[net_WORKSPACE_BYTES];
static void *input[most_inputs], *output;
static int64_t length;

static void in_parallel(void* context, int count, void (*work)(void*), void* job) {
#pragma omp parallel num_threads(count)
  work(job);
}

static void* contents(const char* path) {
  FILE* file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  const size_t bytes = ftell(file);
  void* data = malloc(bytes);
  rewind(file);
  if (fread(data, 1, bytes, file) != bytes) exit(1);
  fclose(file);
  return data;
}

static double timed_run(const net_threads* threads) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  if (net_run(ARGUMENTS, workspace, threads) != net_OK) exit(1);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
}

static int by_value(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }

static double median_ms(const net_threads* threads, double least_ms) {
  static double times[most_times];
  int count = 0;
  for (double spent_ms = 0; spent_ms < least_ms && count < most_times;) spent_ms += times[count++] = timed_run(threads);
  qsort(times, count, sizeof *times, by_value);
  return times[count / 2];
}

int main(int argc, char** argv) {
  const net_threads threads = {.count = atoi(argv[1]), .run = in_parallel};
  length = atoll(argv[2]);
  const size_t bytes = atoll(argv[4]);
  output = malloc(bytes);
  for (int index = 5; index < argc; ++index) input[index - 5] = contents(argv[index]);

  timed_run(&threads);
  FILE* file = fopen(argv[3], "wb");
  if (fwrite(output, 1, bytes, file) != bytes || fclose(file) != 0) return 1;
  for (puts("ready"); fflush(stdout) == 0 && getchar() != EOF;) {
    median_ms(&threads, 20);
    printf("%g\n", median_ms(&threads, 80));
  }
  puts("{}");
  return 0;
}
