// The caller posts a run and starts on it at once. Each worker joins when it can. A worker may be late by any time, so
// a run's memory serves another call only when no worker holds it.

#include "runtime/threads/pool.hpp"

#include <pthread.h>
#include <strings.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <system_error>
#include <thread>

#include "base/settings.hpp"
#include "runtime/threads/core_watch.hpp"

namespace tegula::runtime {
namespace {

// A worker spins for so long after a run, since the next often comes soon and waking takes tens of microseconds.
std::chrono::microseconds spinning_time() {
  static const bool is_passive = strcasecmp(environment_text("OMP_WAIT_POLICY").c_str(), "passive") == 0;
  return std::chrono::microseconds(is_passive ? 0 : 3000);
}

class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (Worker& worker : workers_) worker.thread.request_stop();
    post(workers_.size());
  }

  void run(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
    const size_t helpers = hire(threads - 1);
    const auto is_free = [&](const HeldRun& each) { return &each != latest_ && each.holders == 0; };
    const auto found = std::ranges::find_if(runs_, is_free);
    HeldRun& held = found != runs_.end() ? *found : runs_.emplace_back();
    held.run.start(phases, work, threads);
    latest_ = &held;
    post(helpers);
    held.run.take_part(0);
  }

 private:
  struct HeldRun {
    TeamRun run;
    alignas(64) std::atomic<int> holders = 0;
  };
  struct alignas(64) Worker {
    std::atomic<int> is_asleep = 0;
    std::jthread thread;
  };

  // Gives how many there are of those wanted. The system may refuse some, and the run does without them.
  size_t hire(size_t wanted) {
    while (workers_.size() < wanted) {
      Worker& worker = workers_.emplace_back();
      const auto place = static_cast<int>(workers_.size());
      try {
        worker.thread =
            std::jthread([this, &worker, place](const std::stop_token& stop) { serve(worker, place, stop); });
      } catch (const std::system_error&) {
        workers_.pop_back();
        break;
      }
    }
    return std::min(wanted, workers_.size());
  }

  // Either the caller sees that a worker is asleep, or the worker sees the new post before it sleeps.
  void post(size_t helpers) {
    ++posts_;
    for (size_t index = 0; index < helpers; ++index)
      if (std::atomic<int>& is_asleep = workers_[index].is_asleep; is_asleep != 0) {
        is_asleep = 0;
        is_asleep.notify_one();
      }
  }

  void serve(Worker& self, int place, const std::stop_token& stop) {
    using Clock = std::chrono::steady_clock;
    CoreWatch watch(stop);
    Clock::time_point last_used = Clock::now();
    for (uint64_t seen = posts_; !stop.stop_requested(); seen = posts_) {
      if (join_latest(place, watch)) last_used = Clock::now();
      for (int64_t looks = 0; posts_ == seen && Clock::now() - last_used < spinning_time(); ++looks) {
        spin(looks);
        watch.step_aside_if_crowded();
      }
      if (posts_ != seen) continue;
      self.is_asleep = 1;
      if (posts_ == seen) self.is_asleep.wait(1);
      self.is_asleep = 0;
      watch.restart();
    }
  }

  // Gives whether the run has a place for this worker.
  bool join_latest(int place, CoreWatch& watch) {
    HeldRun* const held = latest_;
    if (held == nullptr) return false;
    ++held->holders;
    // If it is no longer the latest, the caller may have missed this hold, and be starting it anew.
    const bool has_place = latest_ == held && place < held->run.threads();
    if (has_place) held->run.take_part(place, &watch);
    --held->holders;
    return has_place;
  }

  alignas(64) std::atomic<uint64_t> posts_ = 0;
  std::atomic<HeldRun*> latest_ = nullptr;
  alignas(64) std::deque<HeldRun> runs_;
  std::deque<Worker> workers_;  // last, so that they are joined first
};

thread_local std::unique_ptr<Pool> own_pool;

// A forked child has none of the workers, so it can neither use their pool nor end it.
[[gnu::constructor]] void leave_pool_to_parent() {
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(&own_pool); });
}

}  // namespace

void run_on_pool(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
  if (!own_pool) own_pool = std::make_unique<Pool>();
  own_pool->run(phases, work, threads);
}

}  // namespace tegula::runtime
