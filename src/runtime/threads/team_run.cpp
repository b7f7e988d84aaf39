#include "runtime/threads/team_run.hpp"

#include <thread>
#include <utility>

#include "base/float_mode.hpp"
#include "runtime/background.hpp"
#include "runtime/threads/core_watch.hpp"
#include "runtime/threads/task_sharing.hpp"

namespace tegula::runtime {
namespace {

thread_local bool is_taking_part = false;

// Fetches a few cache lines at a time, so that its thread can soon look again whether the wait is over.
class Prefetcher {
 public:
  Prefetcher(const ComingReads& reads, int place, int threads) {
    const int64_t first = reads.parts * place / threads, last = reads.parts * (place + 1) / threads;
    next_ = reads.first + first * reads.part_bytes;
    end_ = next_ + std::min((last - first) * reads.part_bytes, most_bytes);
  }

  // False once there are no more.
  bool fetch_some() {
    if (end_ - next_ < lines_at_once * line_bytes) return false;
    for (int64_t line = 0; line < lines_at_once; ++line, next_ += line_bytes) __builtin_prefetch(next_, 0, 2);
    return true;
  }

 private:
  // Well within a second-level cache, whose other contents the next phase needs too.
  static constexpr int64_t most_bytes = 128 << 10;
  static constexpr int64_t line_bytes = 64, lines_at_once = 4;

  const std::byte *next_, *end_;
};

}  // namespace

// The `Code` of task_sharing.hpp that does each step at once.
class TeamRun::Atomics {
 public:
  using Number = int64_t;
  struct Variable {
    int64_t value;

    int64_t get() const { return value; }
    void set(int64_t next) { value = next; }
  };

  explicit Atomics(Counter* counters) : counters_(counters) {}

  static int64_t number(int64_t value) { return value; }
  static Variable variable(int64_t value) { return {value}; }
  static void when(bool condition, const auto& body, const auto&... otherwise) {
    if (condition) body();
    else (otherwise(), ...);
  }
  static void loop_while(const auto& condition, const auto& body) {
    while (condition()) body();
  }

  int64_t peek(int64_t index) const { return counters_[index].value.load(std::memory_order_relaxed); }
  int64_t acquire(int64_t index) const { return counters_[index].value.load(std::memory_order_acquire); }
  bool replace(int64_t index, int64_t seen, int64_t next) const {
    return counters_[index].value.compare_exchange_weak(seen, next, std::memory_order_relaxed);
  }
  int64_t add(int64_t index, int64_t amount) const {
    return counters_[index].value.fetch_add(amount, std::memory_order_acq_rel);
  }

 private:
  Counter* counters_;
};

void TeamRun::start(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
  phases_.assign(phases.begin(), phases.end());
  work_ = &work;
  if (std::exchange(threads_, threads) != threads) counters_ = std::vector<Counter>(sharing::counters_for(threads));
  earlier_tasks_ = counters_[0].value.load(std::memory_order_relaxed);
}

bool TeamRun::has_this_thread() { return is_taking_part; }

void TeamRun::take_part(int place, CoreWatch* watch) {
  const DefaultFloatMode mode;
  const Atomics atomics(counters_.data());
  is_taking_part = true;
  int64_t before = earlier_tasks_;
  const auto next_phase = [&](int64_t tasks) {
    return sharing::Phase(atomics, int64_t{threads_}, std::exchange(before, before + tasks), tasks);
  };
  const auto waiting_for = [&](const TeamPhase& phase) {
    return [prefetcher = Prefetcher(phase.next, place, threads_)](int64_t looks) mutable {
      if (!prefetcher.fetch_some()) spin(looks);
    };
  };
  // The caller runs a series of single tasks with no barrier between them, and then counts them as one.
  const TeamPhase* last_alone = nullptr;
  for (size_t index = 0; index < phases_.size(); ++index) {
    const TeamPhase& phase = phases_[index];
    const auto run = [&](int64_t first, int64_t last) { work_->run(index, first, last); };
    const auto leave = [&] { work_->leave(); };
    if (phase.tasks == 1) {
      if (place == 0) {
        run(0, 1);
        leave();
      }
      last_alone = &phase;
    } else if (phase.tasks > 1) {
      if (last_alone != nullptr && place == 0) next_phase(1).count_all();
      else if (last_alone != nullptr) next_phase(1).await(waiting_for(*last_alone));
      last_alone = nullptr;
      next_phase(phase.tasks).share(place, run, leave, waiting_for(phase));
      if (watch != nullptr) watch->step_aside_if_crowded();
    }
    if (place == 0) work_->end(index);
  }
  is_taking_part = false;
}

void spin(int64_t looks) {
  // A yield gives the background thread a whole time slice, whatever its priority. So while that is busy, they come
  // only about once in a millisecond.
  constexpr int64_t spins_between_rare_yields = 1 << 15;
  if (looks > sharing::spins_before_yielding && (!background::is_busy() || looks % spins_between_rare_yields == 0))
    return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

}  // namespace tegula::runtime
