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

  std::function<Outcome(const Turn&)> work;
  // Not the Buffers themselves: chip memory must come back when the user lets go, whatever the threads have reached.
  std::vector<std::shared_ptr<void>> memory;
  std::vector<Access> accesses;
  std::vector<std::shared_ptr<Job>> follows;    // conflicting work on other queues
  std::vector<std::shared_ptr<Job>> waits_for;  // the earlier work of its simulated device, on other queues
  const Worker* worker = nullptr;               // null once the queue is gone
  uint64_t number = 0;                          // counts submits, over all queues
  std::exception_ptr error;                     // set before it runs if it depends on failed work
  bool done = false;
  bool simulated = false;
  Turn turn;
  Outcome outcome;  // a real device's job takes no modelled time, but passes on that of the work before it
  std::chrono::steady_clock::time_point started, ended;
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
  Picoseconds host_clock = 0;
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
      if (own.writes && own.addresses.overlaps(other.addresses) && own.is_live() && other.is_live()) return true;
  return false;
}

void wait_until_done(Job& job, Lock& lock) {
  job.finished.wait(lock, [&] { return job.done; });
}

// Unlike a queue's thread, the host spends modelled time when it waits.
void wait_on_host(Job& job, Lock& lock) {
  wait_until_done(job, lock);
  tracker().host_clock = std::max(tracker().host_clock, job.outcome.end);
}

// Throws the job's error. That also reports it for the earlier work of its queue that failed in the same way.
[[noreturn]] void report(const JobPointer job) {  // NOLINT(performance-unnecessary-value-param): it may be erased
  std::erase_if(tracker().failed, [&](const JobPointer& other) {
    return other->worker == job->worker && other->number <= job->number && other->error == job->error;
  });
  std::rethrow_exception(job->error);
}

}  // namespace

// A queue's thread and its jobs.
class Worker {
 public:
  explicit Worker(const Device& device)
      : backend_(detail::Internals::backend(device)), threads_(device.threads()), thread_([this] { serve(); }) {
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
    tracker().host_clock = std::max(tracker().host_clock, clock_);
    std::erase(tracker().workers, this);
    disown_failures();
  }

  void submit(const JobPointer& job) {
    const Lock lock(tracker().mutex);
    job->worker = this;
    job->number = ++tracker().submits;
    job->simulated = backend_->is_simulated();
    job->turn = {threads_, tracker().host_clock, tracker().host_clock};
    const auto conflicts = [&](const Job& other) {
      return writes_any(other, job->accesses) || writes_any(*job, other.accesses);
    };
    for (Worker* other : tracker().workers) {
      other->forget_past();
      if (other == this) continue;
      if (JobPointer earlier = other->last_job(conflicts)) job->follows.push_back(std::move(earlier));
      if (job->simulated && other->backend_ == backend_ && !other->jobs_.empty())
        job->waits_for.push_back(other->jobs_.back());
    }
    for (const JobPointer& failed : tracker().failed) pass_on_failure(*failed, *job);
    jobs_.push_back(job);
    woken_.notify_one();
  }

  void wait() const {
    Lock lock(tracker().mutex);
    const uint64_t covered = tracker().submits;
    if (const JobPointer last = last_job([](const Job&) { return true; })) wait_on_host(*last, lock);
    JobPointer found;  // the last job that the first failure brought down
    for (const JobPointer& job : tracker().failed)
      if (job->worker == this && job->number <= covered && (!found || job->error == found->error)) found = job;
    if (found) report(found);
  }

  JobPointer last_job(const auto& matches) const {
    for (const std::deque<JobPointer>* jobs : {&jobs_, &ahead_of_host_})
      for (auto job = jobs->rbegin(); job != jobs->rend(); ++job)
        if (matches(**job)) return *job;
    return nullptr;
  }

 private:
  static void pass_on_failure(const Job& failed, Job& later) {
    if (later.number > failed.number && !later.error && writes_any(failed, later.accesses)) later.error = failed.error;
  }

  void forget_past() {
    while (!ahead_of_host_.empty() && ahead_of_host_.front()->outcome.end <= tracker().host_clock)
      ahead_of_host_.pop_front();
  }

  static std::exception_ptr attempt(Job& job) {
    job.started = std::chrono::steady_clock::now();
    try {
      Outcome outcome = job.work(job.turn);
      if (job.simulated) job.outcome = std::move(outcome);
    } catch (...) {
      return std::current_exception();
    }
    job.ended = std::chrono::steady_clock::now();
    return nullptr;
  }

  void serve() {
    Lock lock(tracker().mutex);
    while (true) {
      woken_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      const JobPointer job = jobs_.front();
      for (const JobPointer& earlier : std::exchange(job->waits_for, {})) wait_until_done(*earlier, lock);
      Picoseconds& ready = job->turn.ready = std::max(job->turn.ready, clock_);
      for (const JobPointer& earlier : std::exchange(job->follows, {})) {
        wait_until_done(*earlier, lock);
        ready = std::max(ready, earlier->outcome.end);
      }
      job->outcome.start = job->outcome.end = ready;
      std::exception_ptr error = job->error;
      lock.unlock();
      if (!error) error = attempt(*job);
      job->work = nullptr;
      job->memory.clear();
      lock.lock();
      jobs_.pop_front();
      clock_ = std::max(ready, job->outcome.end);
      if (clock_ > tracker().host_clock) ahead_of_host_.push_back(job);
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

  std::shared_ptr<const Backend> backend_;
  int threads_;
  std::deque<JobPointer> jobs_;           // the first may be running
  std::deque<JobPointer> ahead_of_host_;  // done, but in modelled time not yet, so later work may still follow them
  Picoseconds clock_ = 0;                 // the modelled end of the last job that is done
  std::condition_variable woken_;
  bool closing_ = false;
  std::thread thread_;
};

Event enqueue(Queue& queue, const std::vector<Use>& uses, std::function<Outcome(const Turn&)> work) {
  Event event;
  const JobPointer& job = detail::Internals::job(event) = std::make_shared<Job>();
  job->accesses.reserve(uses.size());
  job->memory.reserve(uses.size());
  for (const Use& use : uses) {
    job->accesses.push_back(access_of(use));
    job->memory.push_back(state_of(use.buffer).owner);
  }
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
  for (const JobPointer& writer : writers) wait_on_host(*writer, lock);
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
  runtime::wait_on_host(*job_, lock);
  if (job_->error) runtime::report(job_);
}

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
  if (std::ranges::none_of(jobs, &runtime::Job::simulated))
    return std::chrono::duration<double, std::milli>(span(&runtime::Job::started, &runtime::Job::ended)).count();
  if (!std::ranges::all_of(jobs, &runtime::Job::simulated))
    fail(ErrorKind::argument, "elapsed_ms got events of simulated and of real devices, whose times do not compare");
  return static_cast<double>(
             span([](auto* job) { return job->outcome.start; }, [](auto* job) { return job->outcome.end; })) /
         1e9;
}

Queue::Queue(Device device) : device_(std::move(device)), worker_(std::make_shared<runtime::Worker>(device_)) {}

void Queue::wait() { worker_->wait(); }

}  // namespace tegula
