#include "runtime/queue/lane.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/queue/failures.hpp"
#include "runtime/queue/recording.hpp"

namespace tegula::runtime {
namespace {

struct Lanes {
  std::vector<Lane*> open;
  uint64_t opened = 0;
  uint64_t jobs = 0;
  Picoseconds host_clock = 0;
  std::map<const Backend*, std::weak_ptr<Job>> last_on_simulated_device;
};

Lanes& lanes() { return everlasting<Lanes>(); }

// Waking a thread takes longer than many of a GPU's kernels run, so around them threads stay awake for a while.
constexpr std::chrono::microseconds wait_awake{5000}, idle_awake{200};

void poll(Lock& lock, std::chrono::microseconds limit, const auto& is_over) {
  lock.unlock();
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!is_over() || !lock.try_lock())
    if (std::chrono::steady_clock::now() > end) return lock.lock();
}

std::exception_ptr attempt(Job& job) {
  job.started = std::chrono::steady_clock::now();
  try {
    Outcome outcome = job.action(job.turn, job.addresses);
    if (!job.is_simulated()) outcome.start = outcome.end = job.turn.ready;
    job.outcome = std::move(outcome);
  } catch (...) {
    return std::current_exception();
  }
  job.ended = std::chrono::steady_clock::now();
  return nullptr;
}

}  // namespace

const std::vector<Lane*>& open_lanes() { return lanes().open; }
uint64_t jobs_so_far() { return lanes().jobs; }
Picoseconds host_clock() { return lanes().host_clock; }

void wait_on_host(Job& job, Lock& lock) {
  if (!job.done && job.is_on_gpu()) poll(lock, wait_awake, [&] { return job.done.load(); });
  job.wait_until_done(lock);
  lanes().host_clock = std::max(host_clock(), job.outcome.end);
}

void Lane::open() {
  if (serial_number_ != 0) return;
  if (runner_ == Runner::own_thread) thread_ = std::thread([this] { serve(); });
  lanes().open.push_back(this);
  serial_number_ = ++lanes().opened;
}

void Lane::add(const JobPointer& job, const Origin& origin) {
  open();
  job->lane = serial_number_;
  job->number = last_number_ = ++lanes().jobs;
  job->turn.submitted = job->turn.ready = host_clock();
  for (Lane* lane : open_lanes()) {
    std::deque<JobPointer>& ahead = lane->ahead_of_host_;
    while (!ahead.empty() && ahead.front()->outcome.end <= host_clock()) ahead.pop_front();
    if (lane == this || job->accesses.empty()) continue;
    if (JobPointer earlier = lane->last_job([&](const Job& other) { return job->conflicts_with(other); }))
      job->follows.push_back(std::move(earlier));
  }
  if (job->awaited) job->follows.push_back(job->awaited);
  if (job->is_simulated())
    job->before_on_device = std::exchange(lanes().last_on_simulated_device[job->backend.get()], job).lock();
  inherit_failure(*job);
  record(*job, origin);
  jobs_.push_back(job);
  woken_.notify_one();
}

void Lane::close(Lock& lock) {
  closing_ = true;
  if (thread_.joinable()) {
    woken_.notify_one();
    lock.unlock();
    thread_.join();
    lock.lock();
  }
  while (!jobs_.empty()) run_first(lock);
  lanes().host_clock = std::max(host_clock(), clock_);
  std::erase(lanes().open, this);
}

void Lane::serve() {
  Lock lock = schedule_lock();
  while (true) {
    woken_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const bool is_on_gpu = jobs_.front()->is_on_gpu();
    run_first(lock);
    if (is_on_gpu && jobs_.empty() && !closing_)
      poll(lock, idle_awake, [this, last = last_number_.load()] { return last_number_ != last || closing_; });
  }
}

void Lane::run_first(Lock& lock) {
  const JobPointer job = jobs_.front();
  if (const JobPointer before = std::exchange(job->before_on_device, nullptr)) before->wait_until_done(lock);
  Picoseconds& ready = job->turn.ready = std::max(job->turn.ready, clock_);
  for (const JobPointer& earlier : std::exchange(job->follows, {})) {
    earlier->wait_until_done(lock);
    ready = std::max(ready, earlier->outcome.end);
  }
  job->outcome.start = job->outcome.end = ready;
  const JobPointer awaited = std::exchange(job->awaited, nullptr);
  std::exception_ptr error = awaited && awaited->error ? awaited->error : job->error;
  lock.unlock();
  if (!error) error = attempt(*job);
  job->action = nullptr;
  job->memory.clear();
  lock.lock();
  jobs_.pop_front();
  clock_ = std::max(ready, job->outcome.end);
  if (clock_ > host_clock()) ahead_of_host_.push_back(job);
  job->done = true;
  job->error = error;
  if (error) spread_failure(job);
  job->finished.notify_all();
}

}  // namespace tegula::runtime
