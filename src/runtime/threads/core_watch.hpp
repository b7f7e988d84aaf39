#pragma once

// A worker that shares its core with another busy thread does more harm than good. Linux gives the two turns of a few
// milliseconds, and a task that the worker holds meanwhile keeps its whole team waiting. So a worker watches for that,
// and takes no tasks until it has a core to itself again. The rest of its team works on.

#include <chrono>
#include <stop_token>

namespace tegula::runtime {

// Of the thread that makes it.
class CoreWatch {
 public:
  explicit CoreWatch(std::stop_token stop) : stop_(std::move(stop)) {}

  // After a sleep, which is no sign of a crowd.
  void restart() { last_ = Usage::now(); }
  // Mostly this only reads the clock.
  void step_aside_if_crowded();

 private:
  using Clock = std::chrono::steady_clock;
  struct Usage {
    static Usage now();

    Clock::time_point time;
    Clock::duration on_core;
    long preemptions;
  };

  static bool has_core_to_itself();

  std::stop_token stop_;
  Usage last_ = Usage::now();
};

}  // namespace tegula::runtime
