#include "runtime/threads/team.hpp"

#include <omp.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/float_mode.hpp"
#include "runtime/threads/pool.hpp"

namespace tegula::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// An OpenMP region ends only when all its threads have come to the end. If one has no core, that takes milliseconds.
// After such a stall, the caller uses the pool's workers for so many times as long.
constexpr auto shortest_stall = std::chrono::milliseconds(1);
constexpr int stalls_on_the_pool = 100;

// Under OMP_PROC_BIND the first thread is bound to one core, and any thread that it started itself would be too.
std::atomic<bool> prefers_openmp = omp_get_proc_bind() != omp_proc_bind_false;
thread_local Clock::time_point avoids_openmp_until;

void run_on_openmp(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
  thread_local TeamRun own;
  TeamRun& run = own;  // the other threads have one of that name too
  run.start(phases, work, threads);
  const Clock::time_point start = Clock::now();
  Clock::time_point began, ended;
#pragma omp parallel num_threads(threads)
  {
    const int place = omp_get_thread_num();
    if (place == 0) began = Clock::now();
    run.take_part(place);
    if (place == 0) ended = Clock::now();
  }
  const Clock::time_point end = Clock::now();
  const Clock::duration stall = (began - start) + (end - ended);
  if (stall > shortest_stall && stall > ended - began) avoids_openmp_until = end + stall * stalls_on_the_pool;
}

void run_alone(std::span<const TeamPhase> phases, TeamWork& work) {
  const DefaultFloatMode mode;
  for (size_t index = 0; index < phases.size(); ++index) {
    if (phases[index].tasks > 0) work.run(index, 0, phases[index].tasks);
    work.leave();
    work.end(index);
  }
}

class EachIndex final : public TeamWork {
 public:
  explicit EachIndex(const std::function<void(int64_t)>& visit) : visit_(visit) {}

  void run(size_t /*phase*/, int64_t first, int64_t last) override {
    for (int64_t index = first; index < last; ++index) try {
        visit_(index);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!failure_ || index < failed_at_)
          std::tie(failure_, failed_at_) = std::pair(std::current_exception(), index);
      }
  }

  void throw_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const std::function<void(int64_t)>& visit_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  int64_t failed_at_ = 0;
};

}  // namespace

void run_on_team(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
  int64_t widest = 1;
  for (const TeamPhase& phase : phases) widest = std::max(widest, phase.tasks);
  threads = static_cast<int>(std::min<int64_t>(threads, widest));
  if (threads <= 1 || TeamRun::has_this_thread()) return run_alone(phases, work);
  if (prefers_openmp.load(std::memory_order_relaxed) && Clock::now() >= avoids_openmp_until)
    run_on_openmp(phases, work, threads);
  else run_on_pool(phases, work, threads);
}

void in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& visit) {
  EachIndex work(visit);
  const TeamPhase phase{count};
  run_on_team({&phase, 1}, work, threads);
  work.throw_failure();
}

void prefer_openmp_threads() { prefers_openmp.store(true, std::memory_order_relaxed); }

}  // namespace tegula::runtime
