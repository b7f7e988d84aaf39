// What an event says of work that is done.

#include <algorithm>
#include <utility>

#include "runtime/queue/job.hpp"

namespace tegula {

double Event::elapsed_ms() const { return tegula::elapsed_ms({*this}); }

int64_t Event::count(Counter which, Space space) const {
  wait();
  return job_ != nullptr ? std::as_const(job_->outcome.counts)(which, space) : 0;
}

std::string Event::memory_table() const {
  wait();
  return job_ != nullptr ? job_->outcome.memory_table : "";
}

double elapsed_ms(const std::vector<Event>& events) {
  std::vector<const runtime::Job*> jobs;
  for (const Event& event : events) {
    event.wait();
    if (const auto& job = detail::Internals::job(event)) jobs.push_back(job.get());
  }
  if (jobs.empty()) return 0;
  const auto span = [&](auto start, auto end) {
    return std::invoke(end, std::ranges::max(jobs, {}, end)) - std::invoke(start, std::ranges::min(jobs, {}, start));
  };
  if (std::ranges::none_of(jobs, &runtime::Job::is_simulated))
    return std::chrono::duration<double, std::milli>(span(&runtime::Job::started, &runtime::Job::ended)).count();
  if (!std::ranges::all_of(jobs, &runtime::Job::is_simulated))
    fail(ErrorKind::argument, "elapsed_ms got events of simulated and of real devices, whose times do not compare");
  return static_cast<double>(
             span([](auto* job) { return job->outcome.start; }, [](auto* job) { return job->outcome.end; })) /
         1e9;
}

}  // namespace tegula
