#include "runtime/queue/failures.hpp"

#include <cstdio>

#include "runtime/queue/lane.hpp"

namespace tegula::runtime {
namespace {

struct Unreported {
  std::vector<JobPointer> jobs;
};

std::vector<JobPointer>& unreported() { return everlasting<Unreported>().jobs; }

// A transfer always runs: the runtime has already noted where its bytes will be, and some of them may be sound.
void pass_on(const Job& failed, Job& later) {
  if (later.number < failed.number || later.error || later.is_transfer()) return;
  if (failed.kind == Job::Kind::wait ? later.lane == failed.lane : failed.writes_any(later.accesses))
    later.error = failed.error;
}

}  // namespace

void inherit_failure(Job& job) {
  for (const JobPointer& failed : unreported()) pass_on(*failed, job);
}

void spread_failure(const JobPointer& job) {
  unreported().push_back(job);
  for (const Lane* lane : open_lanes())
    for (const JobPointer& later : lane->unfinished()) pass_on(*job, *later);
}

void report_failure(const Job& job) {
  if (!job.error) return;
  std::erase_if(unreported(), [&](const JobPointer& other) {
    const bool has_same_queue = other->lane == job.lane || (other->orphaned && job.orphaned);
    return (has_same_queue || other->is_transfer()) && other->number <= job.number && other->error == job.error;
  });
  std::rethrow_exception(job.error);
}

void report_first_failure(const std::function<bool(const Job&)>& matches) {
  JobPointer found;  // the last job that the first failure brought down
  for (const JobPointer& job : unreported())
    if (matches(*job) && (!found || job->error == found->error)) found = job;
  if (found) report_failure(*found);
}

void disown_failures(uint64_t lane) {
  std::exception_ptr untold;
  for (const JobPointer& job : unreported()) {
    if (job->lane != lane) continue;
    job->orphaned = true;
    if (std::erase_if(job->accesses, [](const Access& access) { return access.borrowed && access.writes; }) > 0)
      untold = job->error;
  }
  std::erase_if(unreported(), [](const JobPointer& job) { return job->orphaned && !job->writes_any(job->accesses); });
  try {
    if (untold) std::rethrow_exception(untold);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tegula: nothing waited for work that failed: %s\n", error.what());
  }
}

}  // namespace tegula::runtime
