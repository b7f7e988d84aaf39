#pragma once

// Runs tasks on the calling thread and on worker threads. A worker that is late, or has no core, holds nobody up: the
// caller waits only for tasks that have been started.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace tegula::runtime {

// Memory that is about to be read, in equal parts that the threads will divide among them.
struct ComingReads {
  const std::byte* first = nullptr;
  int64_t parts = 0, part_bytes = 0;
};

// Tasks that may run at once, when those of all earlier phases are done.
struct TeamPhase {
  int64_t tasks = 0;
  // A step of a language model is a chain of short matmuls that wait for memory, and between them the memory would be
  // idle. So a thread that waits for this phase to end prefetches its share of these.
  ComingReads next = {};
};

// None of its functions may throw. The calling thread runs each phase of a single task.
class TeamWork {
 public:
  virtual void run(size_t phase, int64_t first_task, int64_t last_task) = 0;
  // The tasks that this thread has run are about to count as done. After that, the caller may return at any time.
  virtual void leave() {}
  // On the calling thread, for each phase in order.
  virtual void end(size_t /*phase*/) {}

 protected:
  ~TeamWork() = default;
};

// `threads` counts the calling one. A call from inside a task uses no other.
void run_on_team(std::span<const TeamPhase> phases, TeamWork& work, int threads);
// Visits each index below `count`, and then throws what the lowest that failed threw.
void in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& visit);

// From now on the workers are OpenMP's. Those spin after each of the program's own parallel loops, and would then take
// the cores from any others.
void prefer_openmp_threads();

}  // namespace tegula::runtime
