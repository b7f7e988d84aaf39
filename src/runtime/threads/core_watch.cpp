#include "runtime/threads/core_watch.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "runtime/background.hpp"

namespace tegula::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto between_looks = 1ms;
// The system's own threads mostly want a core for less.
constexpr auto shortest_turn = 500us;
// A passing crowd costs only the first nap, and a lasting one is seldom disturbed.
constexpr std::chrono::milliseconds first_nap = 1ms, longest_nap = 32ms;
constexpr int yields_in_probe = 4;

}  // namespace

CoreWatch::Usage CoreWatch::Usage::now() {
  timespec on_core{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &on_core);
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return {Clock::now(), std::chrono::seconds(on_core.tv_sec) + std::chrono::nanoseconds(on_core.tv_nsec),
          usage.ru_nivcsw};
}

// A thread that wakes gets an idle core if there is one. If it is not alone there, yielding lets the other run.
bool CoreWatch::has_core_to_itself() {
  const long before = Usage::now().preemptions;
  for (int count = 0; count < yields_in_probe; ++count) std::this_thread::yield();
  return Usage::now().preemptions == before;
}

void CoreWatch::step_aside_if_crowded() {
  if (Clock::now() - last_.time < between_looks) return;
  const Usage before = std::exchange(last_, Usage::now());
  // Time is also lost to a hypervisor, or while a task sleeps, but neither preempts the thread.
  const Clock::duration lost = (last_.time - before.time) - (last_.on_core - before.on_core);
  const bool is_crowded = last_.preemptions > before.preemptions && lost > shortest_turn;
  // The background thread has a low priority, so that calls can go on at nearly their full speed beside it.
  if (!is_crowded || background::is_busy()) return;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  std::minstd_rand random(gettid());
  for (auto nap = first_nap; !stop_.stop_requested(); nap = std::min(2 * nap, longest_nap)) {
    // Workers that woke together would take each other for a crowd, again and again.
    const std::chrono::microseconds spread(random() % std::chrono::microseconds(nap).count());
    never.wait_for(lock, stop_, nap + spread, [] { return false; });
    if (has_core_to_itself()) break;
  }
  restart();
}

}  // namespace tegula::runtime
