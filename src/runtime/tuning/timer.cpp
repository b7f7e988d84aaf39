#include <algorithm>
#include <chrono>

#include "base/internals.hpp"
#include "runtime/queue/schedule.hpp"
#include "runtime/tuning/tuning.hpp"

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

// The candidates take turns, so that a busy spell of the machine slows them all.
std::vector<double> time_candidates(const Backend& backend, const std::vector<std::vector<Launch>>& candidates,
                                    int threads, const std::function<void()>& reset) {
  const int least_rounds = backend.is_simulated() ? 1 : 9, most_rounds = backend.is_simulated() ? 1 : 201;
  const double budget_ms = 3 * static_cast<double>(candidates.size());
  std::vector<std::vector<double>> times(candidates.size());
  const Clock::time_point begin = Clock::now();
  for (int round = 0; round < least_rounds || (round < most_rounds && milliseconds_since(begin) < budget_ms); ++round)
    for (size_t index = 0; index < candidates.size(); ++index) {
      reset();
      const Clock::time_point start = Clock::now();
      if (!backend.is_simulated()) backend.run(candidates[index], threads);
      times[index].push_back(backend.is_simulated() ? modelled_ms(backend, candidates[index], threads)
                                                    : milliseconds_since(start));
    }
  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}

}  // namespace tegula::runtime
