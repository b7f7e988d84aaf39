#pragma once

// Tasks that take turns on one thread, and meet at barriers.

#include <functional>
#include <ranges>
#include <string>
#include <vector>

#include "base/fibers.hpp"
#include "runtime/backend.hpp"

namespace tegula::interp {

// How a fault names the launch.
std::string launch_name(const runtime::Launch& launch);

// Of a phase. A lone task is a gang of one.
struct GangShape {
  explicit GangShape(const ir::Op& phase);
  int size() const { return clusters * cores; }

  int clusters = 1;
  int cores = 1;  // in each
};

// Which tasks of a gang may run. A task's place is its number in the gang, cluster by cluster.
class Gang {
 public:
  using Places = std::ranges::iota_view<int, int>;

  Gang(const runtime::Launch& launch, GangShape shape) : launch_(launch), shape_(shape) {}

  void start(int64_t first_task);
  int64_t task(int place) const { return first_task_ + place; }
  bool can_run(int place) const { return stops_[place] == nullptr; }
  bool has_ended() const { return unfinished_ == 0; }

  // These two throw if no task is left that can run. The last task to arrive gets all that now go on.
  Places arrive(int place, const ir::Op& barrier);
  void finish(int place);

 private:
  Places awaited(int place) const;
  void check_for_deadlock() const;

  const runtime::Launch& launch_;
  GangShape shape_;
  int64_t first_task_ = 0;
  std::vector<const ir::Op*> stops_;  // the barrier at which each waits, or something else once it has ended
  int unfinished_ = 0;
  int running_ = 0;
};

// Runs a job again and again, on a stack of its own.
class Turns {
 public:
  explicit Turns(const std::function<void()>& job);

  // Goes on with the job, or starts it anew, until it ends or gives way. Throws what it throws.
  void resume() { fiber_.resume(); }
  // For the job. Unwinds it if this object is destroyed meanwhile.
  void give_way();

 private:
  Fiber fiber_;
};

}  // namespace tegula::interp
