#pragma once

// Runs gangs on the calling thread. Each task of a gang is a fiber, and they take turns between barriers.

#include <deque>

#include "backends/cpu/abi.hpp"
#include "base/fibers.hpp"
#include "runtime/backend.hpp"

namespace tegula::cpu {

class Gangs {
 public:
  // The tasks divide the workspace among them.
  Gangs(const runtime::Launch& launch, PhaseFunction function, GangShape shape, const Host& host,
        std::span<std::byte> workspace);

  // Throws if a barrier can never be passed.
  void run(int64_t gang);

 private:
  enum class State : std::uint8_t { ready, at_cluster_barrier, at_gang_barrier, finished };

  struct Task : GangHost {
    Task(const Gangs& gangs, const Host& host, std::byte* workspace, std::byte* shared);

    int64_t number = 0;
    State state = State::finished;
    int64_t waits_at = 0;  // the barrier's number
    Fiber fiber;
  };

  static void wait_at_barrier(GangHost* host, int64_t scope, int64_t barrier);
  // Whether these tasks were all at one barrier of this kind, and so now go on.
  bool release(int64_t first, int64_t count, State kind);
  [[noreturn]] void fail_deadlock() const;

  const runtime::Launch& launch_;
  PhaseFunction function_;
  GangShape shape_;
  std::deque<Task> tasks_;
};

}  // namespace tegula::cpu
