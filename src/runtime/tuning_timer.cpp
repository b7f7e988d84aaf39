#include <algorithm>
#include <chrono>
#include <limits>

#include "base/internals.hpp"
#include "runtime/schedule.hpp"
#include "runtime/tuning.hpp"

namespace tegula::runtime {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Only a queue's jobs take modelled time. This queue ends with the call, so it need not own the back end.
double modelled_ms(const Backend& backend, std::span<const Launch> launches, int threads) {
  std::shared_ptr<Backend> borrowed(std::shared_ptr<void>(), const_cast<Backend*>(&backend));
  Queue queue(detail::Internals::make<Device>(std::move(borrowed), threads));
  const auto run = [&](const Turn& turn, Addresses /*none*/) { return backend.run_job(launches, turn); };
  return enqueue(queue, {"tuning"}, {}, run).elapsed_ms();
}

}  // namespace

double time_launches(const Backend& backend, std::span<const Launch> launches, int threads,
                     const std::function<void()>& reset) {
  if (backend.is_simulated()) {
    if (reset) reset();
    return modelled_ms(backend, launches, threads);
  }
  // The least, because cold caches and other processes only ever add time.
  constexpr int least_runs = 4, most_runs = 200;
  constexpr double budget_ms = 3;
  double least_ms = std::numeric_limits<double>::infinity();
  const Clock::time_point begin = Clock::now();
  for (int runs = 0; runs < least_runs || (runs < most_runs && milliseconds_since(begin) < budget_ms); ++runs) {
    if (reset) reset();
    const Clock::time_point start = Clock::now();
    backend.run(launches, threads);
    least_ms = std::min(least_ms, milliseconds_since(start));
  }
  return least_ms;
}

}  // namespace tegula::runtime
