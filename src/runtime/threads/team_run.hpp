#pragma once

#include <atomic>
#include <vector>

#include "runtime/threads/team.hpp"

namespace tegula::runtime {

class CoreWatch;

// One call of `run_on_team`. A worker may still be going through it after the caller has returned. So it has its own
// copy of the phases, and touches the work only while it holds a task.
class TeamRun {
 public:
  // No thread may be taking part.
  void start(std::span<const TeamPhase> phases, TeamWork& work, int threads);
  // The caller's place is 0. A worker that has a watch consults it after each phase.
  void take_part(int place, CoreWatch* watch = nullptr);

  int threads() const { return threads_; }
  // Whether this thread is taking part in any.
  static bool has_this_thread();

 private:
  struct alignas(64) Counter {
    std::atomic<int64_t> value = 0;
  };
  class Atomics;

  std::vector<TeamPhase> phases_;
  TeamWork* work_ = nullptr;
  int threads_ = 0;
  std::vector<Counter> counters_;
  int64_t earlier_tasks_ = 0;  // of earlier calls, which left the counters where this one's start
};

// One step of a wait, after so many others.
void spin(int64_t looks);

}  // namespace tegula::runtime
