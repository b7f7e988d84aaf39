// What queues and events do, in terms of lanes.

#include "runtime/queue/schedule.hpp"

#include <bit>

#include "runtime/profile.hpp"
#include "runtime/queue/failures.hpp"
#include "runtime/queue/migration.hpp"

namespace tegula {
namespace runtime {
namespace {

// Follows every wait. All that a wait covers is done, was submitted no later than `last`, and has ended in modelled
// time. Other work may pass this test too, which only brings its borrowed memory back sooner.
JobPointer give_back_after_wait(uint64_t last, Picoseconds now, Lock& lock) {
  return give_back([=](const Job& job) { return job.done && job.number <= last && job.outcome.end <= now; }, lock);
}

// Queued work keeps memory that its user has let go of, so a full device is not yet an error.
std::vector<MirrorPointer> place(const std::shared_ptr<const Backend>& backend, std::span<const Use> uses,
                                 Location where, Lock& lock) {
  for (int attempt = 0;; ++attempt) {
    Placement placement(backend, uses);
    if (placement.homeless == nullptr) return std::move(placement.mirrors);
    if (attempt == 2) fail_for_room(*backend, *placement.homeless, placement.homeless_bytes, where);
    const auto is_on_device = [&](const Job& job) { return job.backend == backend; };
    if (attempt == 0) wait_in_each_lane(is_on_device, &Job::wait_until_done, lock);
    else give_back([&](const Job& job) { return job.done && is_on_device(job); }, lock);
  }
}

}  // namespace

// A queue's work has one lane. The transfers that it needs have another, so that they overlap its earlier work.
class Worker {
 public:
  explicit Worker(const Device& device) : backend_(detail::Internals::backend(device)), threads_(device.threads()) {
    const Lock lock = schedule_lock();
    work_.open();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    Lock lock = schedule_lock();
    work_.close(lock);
    transfers_.close(lock);
    if (const JobPointer failed = give_back_after_wait(work_.last_number(), host_clock(), lock))
      disown_failures(failed->lane);
    disown_failures(transfers_.serial_number());
    disown_failures(work_.serial_number());
  }

  Event submit(const JobPointer& job, const Origin& origin, std::span<const Use> uses) {
    job->backend = backend_;
    job->turn.threads = threads_;
    job->accesses.reserve(uses.size());
    job->addresses.reserve(uses.size());
    job->memory.reserve(uses.size());
    Lock lock = schedule_lock();
    const std::vector<MirrorPointer> mirrors = place(backend_, uses, origin.where, lock);
    for (size_t index = 0; index < uses.size(); ++index) {
      const BufferState& buffer = state_of(uses[index].buffer);
      const MirrorPointer& mirror = mirrors[index];
      if (uses[index].reads()) bring(buffer, mirror, transfers_);
      job->accesses.push_back(access_of(buffer, uses[index].writes(), mirror ? backend_.get() : nullptr));
      job->addresses.push_back(mirror ? mirror->address_of(std::bit_cast<std::uintptr_t>(buffer.data)) : buffer.data);
      job->memory.push_back(buffer.owner);
      if (mirror) job->memory.push_back(mirror->memory);
    }
    for (size_t index = 0; index < uses.size(); ++index) note_use(uses[index], mirrors[index], job);
    work_.add(job, origin);
    Event event;
    detail::Internals::job(event) = job;
    return event;
  }

  void wait() const {
    Lock lock = schedule_lock();
    const uint64_t covered = work_.last_number();
    if (const JobPointer last = work_.last_job([](const Job&) { return true; })) wait_on_host(*last, lock);
    const JobPointer failed = give_back_after_wait(covered, host_clock(), lock);
    report_first_failure([&](const Job& job) { return job.lane == work_.serial_number() && job.number <= covered; });
    if (failed) report_failure(*failed);
  }

 private:
  std::shared_ptr<const Backend> backend_;
  int threads_;
  Lane work_{Lane::Runner::own_thread};
  Lane transfers_{Lane::Runner::own_thread};
};

Event enqueue(Queue& queue, const Origin& origin, std::span<const Use> uses, Action action) {
  const auto job = std::make_shared<Job>();
  job->action = std::move(action);
  return detail::Internals::worker(queue)->submit(job, origin, uses);
}

void wait_to_read(const Buffer& buffer) {
  const Access read = access_of(state_of(buffer), false);
  const auto gives_value = [&](const Job& job) { return job.kind != Job::Kind::upload && job.writes_any({&read, 1}); };
  Lock lock = schedule_lock();
  if (!residence_of(state_of(buffer)).holders.is_blank()) {
    Lane lane(Lane::Runner::caller);
    bring(state_of(buffer), nullptr, lane);
    lane.close(lock);
  }
  wait_in_each_lane(gives_value, wait_on_host, lock);
  const JobPointer failed = give_back_after_wait(jobs_so_far(), host_clock(), lock);
  report_first_failure(gives_value);
  if (failed) report_failure(*failed);
}

void wait_to_use(std::span<const Buffer> read, std::span<const Buffer> written) {
  Lock lock = schedule_lock();
  const auto is_elsewhere = [](const Buffer& buffer) { return !residence_of(state_of(buffer)).holders.is_blank(); };
  // The usual case, which a call with hundreds of buffers must find quickly.
  if (jobs_so_far() == 0 && std::ranges::none_of(read, is_elsewhere) && std::ranges::none_of(written, is_elsewhere))
    return;
  lock.unlock();
  for (const Buffer& buffer : read) wait_to_read(buffer);
  for (const Buffer& buffer : written) {
    wait_to_read(buffer);
    const Access write = access_of(state_of(buffer), true);
    const auto touches = [&](const Job& job) {
      return std::ranges::any_of(job.accesses, [&](const Access& access) { return access.meets(write); });
    };
    const std::lock_guard relock(lock);
    wait_in_each_lane(touches, wait_on_host, lock);
    note_use({buffer, ir::Access::out}, nullptr, nullptr);
  }
}

void start_on_device(const Buffer& buffer, const std::shared_ptr<const Backend>& backend, Location where) {
  const Use use{buffer, ir::Access::out};
  Lock lock = schedule_lock();
  note_use(use, place(backend, {&use, 1}, where, lock).front(), nullptr);
}

}  // namespace runtime

Queue::Queue(Device device) : device_(std::move(device)), worker_(std::make_shared<runtime::Worker>(device_)) {}

Event Queue::wait_for(const Event& event) {
  const auto job = std::make_shared<runtime::Job>();
  job->kind = runtime::Job::Kind::wait;
  job->awaited = detail::Internals::job(event);
  job->action = [](const runtime::Turn& turn, runtime::Addresses /*none*/) {
    return runtime::Outcome{turn.ready, turn.ready};
  };
  return worker_->submit(job, {"wait"}, {});
}

void Queue::wait() {
  const runtime::profile::Call call("Queue::wait");
  worker_->wait();
}

// Whoever sees that the work is done may go on to use or free the memory that it borrowed.
bool Event::done() const {
  if (job_ == nullptr) return true;
  runtime::Lock lock = runtime::schedule_lock();
  if (!job_->done) return false;
  runtime::give_back_after_wait(job_->number, job_->outcome.end, lock);
  return true;
}

void Event::wait() const {
  if (job_ == nullptr) return;
  const runtime::profile::Call call("Event::wait");
  runtime::Lock lock = runtime::schedule_lock();
  runtime::wait_on_host(*job_, lock);
  const runtime::JobPointer failed = runtime::give_back_after_wait(job_->number, job_->outcome.end, lock);
  runtime::report_failure(*job_);
  if (failed) runtime::report_failure(*failed);
}

}  // namespace tegula
