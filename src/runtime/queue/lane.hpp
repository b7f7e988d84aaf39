#pragma once

// Runs jobs in order, each after the jobs of other lanes that it conflicts with. Every call needs the schedule's lock.

#include <atomic>
#include <deque>
#include <thread>

#include "runtime/queue/job.hpp"

namespace tegula::runtime {

class Lane {
 public:
  enum class Runner : std::uint8_t { own_thread, caller };

  explicit Lane(Runner runner) : runner_(runner) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  // Starts the thread, if the first job has not.
  void open();
  void add(const JobPointer& job, const Origin& origin);
  // Waits for the jobs, or runs them if that is the caller's part. It must come before the lane is destroyed.
  void close(Lock& lock);

  uint64_t serial_number() const { return serial_number_; }
  uint64_t last_number() const { return last_number_; }
  const std::deque<JobPointer>& unfinished() const { return jobs_; }

  // Among those that later work may have to follow.
  JobPointer last_job(const auto& matches) const {
    for (const std::deque<JobPointer>* jobs : {&jobs_, &ahead_of_host_})
      for (auto job = jobs->rbegin(); job != jobs->rend(); ++job)
        if (matches(**job)) return *job;
    return nullptr;
  }

 private:
  void serve();
  void run_first(Lock& lock);

  Runner runner_;
  uint64_t serial_number_ = 0;             // 0 until it is open
  std::atomic<uint64_t> last_number_ = 0;  // of its last job
  std::deque<JobPointer> jobs_;            // the first may be running
  std::deque<JobPointer> ahead_of_host_;   // done, but in modelled time not yet
  Picoseconds clock_ = 0;                  // the modelled end of the last job that is done
  std::condition_variable woken_;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

const std::vector<Lane*>& open_lanes();
uint64_t jobs_so_far();
// It moves only when the host waits.
Picoseconds host_clock();
// Unlike a lane, the host spends modelled time when it waits.
void wait_on_host(Job& job, Lock& lock);
// For the last job that matches in each lane. `wait` is called as wait_on_host is.
void wait_in_each_lane(const auto& matches, const auto& wait, Lock& lock) {
  std::vector<JobPointer> found;
  for (const Lane* lane : open_lanes())
    if (JobPointer job = lane->last_job(matches)) found.push_back(std::move(job));
  for (const JobPointer& job : found) std::invoke(wait, *job, lock);
}

}  // namespace tegula::runtime
