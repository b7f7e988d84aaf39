#include "runtime/schedule.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <utility>

#include "runtime/buffer.hpp"

namespace tegula {
namespace runtime {

struct Job {
  struct Access {
    AddressRange addresses;
    bool writes = false;
    bool borrowed = false;
    std::weak_ptr<void> owner;

    // Freed memory may be handed out again, and a failure must not stick to its addresses.
    bool is_live() const { return borrowed || !owner.expired(); }
  };

  std::function<void()> work;
  std::vector<Use> uses;
  std::vector<Access> accesses;
  std::vector<std::shared_ptr<Job>> waits_for;  // on other queues
  const Worker* worker = nullptr;               // null once the queue is gone
  uint64_t number = 0;                          // counts submits, over all queues
  std::exception_ptr error;                     // set before it runs if it depends on failed work
  bool done = false;
  double elapsed_ms = 0;
  std::condition_variable finished;
};

namespace {

using JobPointer = std::shared_ptr<Job>;
using Lock = std::unique_lock<std::mutex>;

// One lock guards this, every Job and every Worker.
struct Tracker {
  std::mutex mutex;
  std::vector<Worker*> workers;
  std::vector<JobPointer> failed;  // done, and not yet reported
  uint64_t submits = 0;
};

// Never destroyed, since a Queue may itself be static.
Tracker& tracker() {
  static auto* const instance = new Tracker;
  return *instance;
}

Job::Access access_of(const Use& use) {
  const BufferState& state = state_of(use.buffer);
  return {addresses_of(state), use.writes, state.owner == nullptr, state.owner};
}

bool writes_any(const Job& job, std::span<const Job::Access> accesses) {
  for (const Job::Access& own : job.accesses)
    for (const Job::Access& other : accesses)
      if (own.writes && own.addresses.overlaps(other.addresses) && own.is_live()) return true;
  return false;
}

void wait_until_done(Job& job, Lock& lock) {
  job.finished.wait(lock, [&] { return job.done; });
}

// Throws the job's error. That also reports it for the earlier work of its queue that failed in the same way.
[[noreturn]] void report(const JobPointer job) {  // NOLINT(performance-unnecessary-value-param): it may be erased
  std::erase_if(tracker().failed, [&](const JobPointer& other) {
    return other->worker == job->worker && other->number <= job->number && other->error == job->error;
  });
  std::rethrow_exception(job->error);
}

}  // namespace

// A queue's thread and its unfinished jobs.
class Worker {
 public:
  Worker() : thread_([this] { serve(); }) {
    const Lock lock(tracker().mutex);
    tracker().workers.push_back(this);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    Lock lock(tracker().mutex);
    closing_ = true;
    woken_.notify_one();
    lock.unlock();
    thread_.join();
    lock.lock();
    std::erase(tracker().workers, this);
    disown_failures();
  }

  void submit(const JobPointer& job) {
    const Lock lock(tracker().mutex);
    job->worker = this;
    job->number = ++tracker().submits;
    const auto conflicts = [&](const Job& other) {
      return writes_any(other, job->accesses) || writes_any(*job, other.accesses);
    };
    for (const Worker* other : tracker().workers)
      if (JobPointer earlier = other != this ? other->last_job(conflicts) : nullptr)
        job->waits_for.push_back(std::move(earlier));
    for (const JobPointer& failed : tracker().failed) pass_on_failure(*failed, *job);
    jobs_.push_back(job);
    woken_.notify_one();
  }

  void wait() const {
    Lock lock(tracker().mutex);
    const uint64_t covered = tracker().submits;
    if (const JobPointer last = jobs_.empty() ? nullptr : jobs_.back()) wait_until_done(*last, lock);
    JobPointer found;  // the last job that the first failure brought down
    for (const JobPointer& job : tracker().failed)
      if (job->worker == this && job->number <= covered && (!found || job->error == found->error)) found = job;
    if (found) report(found);
  }

  JobPointer last_job(const auto& matches) const {
    const auto found = std::find_if(jobs_.rbegin(), jobs_.rend(), [&](const JobPointer& job) { return matches(*job); });
    return found == jobs_.rend() ? nullptr : *found;
  }

 private:
  static void pass_on_failure(const Job& failed, Job& later) {
    if (later.number > failed.number && !later.error && writes_any(failed, later.accesses)) later.error = failed.error;
  }

  static std::exception_ptr attempt(Job& job) {
    const auto start = std::chrono::steady_clock::now();
    try {
      job.work();
    } catch (...) {
      return std::current_exception();
    }
    job.elapsed_ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    return nullptr;
  }

  void serve() {
    Lock lock(tracker().mutex);
    while (true) {
      woken_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      const JobPointer job = jobs_.front();
      for (const JobPointer& earlier : std::exchange(job->waits_for, {})) wait_until_done(*earlier, lock);
      std::exception_ptr error = job->error;
      lock.unlock();
      if (!error) error = attempt(*job);
      job->work = nullptr;
      job->uses.clear();
      lock.lock();
      jobs_.pop_front();
      job->done = true;
      job->error = error;
      if (error) record_failure(job);
      job->finished.notify_all();
    }
  }

  static void record_failure(const JobPointer& job) {
    tracker().failed.push_back(job);
    for (const Worker* worker : tracker().workers)
      for (const JobPointer& later : worker->jobs_) pass_on_failure(*job, *later);
  }

  // Reading a buffer will still report these. Borrowed memory now goes back to an owner who cannot be told that way.
  void disown_failures() const {
    std::exception_ptr untold;
    for (const JobPointer& job : tracker().failed) {
      if (job->worker != this) continue;
      job->worker = nullptr;
      if (std::erase_if(job->accesses, [](const auto& access) { return access.borrowed && access.writes; }) > 0)
        untold = job->error;
    }
    std::erase_if(tracker().failed,
                  [](const JobPointer& job) { return job->worker == nullptr && !writes_any(*job, job->accesses); });
    try {
      if (untold) std::rethrow_exception(untold);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "tegula: nothing waited for work that failed: %s\n", error.what());
    }
  }

  std::deque<JobPointer> jobs_;  // the first may be running
  std::condition_variable woken_;
  bool closing_ = false;
  std::thread thread_;
};

Event enqueue(Queue& queue, std::vector<Use> uses, std::function<void()> work) {
  Event event;
  const JobPointer& job = detail::Internals::job(event) = std::make_shared<Job>();
  job->accesses.reserve(uses.size());
  for (const Use& use : uses) job->accesses.push_back(access_of(use));
  job->uses = std::move(uses);
  job->work = std::move(work);
  detail::Internals::worker(queue)->submit(job);
  return event;
}

void wait_for_writers(const Buffer& buffer) {
  const Job::Access access = access_of({buffer});
  const auto writes_it = [&](const Job& job) { return writes_any(job, {&access, 1}); };
  Lock lock(tracker().mutex);
  std::vector<JobPointer> writers;
  for (const Worker* worker : tracker().workers)
    if (JobPointer writer = worker->last_job(writes_it)) writers.push_back(std::move(writer));
  for (const JobPointer& writer : writers) wait_until_done(*writer, lock);
  JobPointer found;
  for (const JobPointer& job : tracker().failed)
    if (writes_it(*job) && (!found || job->error == found->error)) found = job;
  if (found) report(found);
}

}  // namespace runtime

bool Event::done() const {
  const runtime::Lock lock(runtime::tracker().mutex);
  return job_ == nullptr || job_->done;
}

void Event::wait() const {
  if (job_ == nullptr) return;
  runtime::Lock lock(runtime::tracker().mutex);
  runtime::wait_until_done(*job_, lock);
  if (job_->error) runtime::report(job_);
}

double Event::elapsed_ms() const {
  wait();
  return job_ != nullptr ? job_->elapsed_ms : 0;
}

Queue::Queue(Device device) : device_(std::move(device)), worker_(std::make_shared<runtime::Worker>()) {}

void Queue::wait() { worker_->wait(); }

}  // namespace tegula
