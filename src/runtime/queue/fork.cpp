// A forked child has none of OpenMP's threads, and GCC's runtime would wait for them for ever. So the forking thread
// ends its pool first, and each side makes a new one when it next needs it.

#include <omp.h>
#include <pthread.h>

namespace {

[[gnu::constructor]] void prepare_for_forks() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace
