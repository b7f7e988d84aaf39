#pragma once

// A piece of queued work. One lock, `schedule_lock`, guards all jobs and all that orders them.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/everlasting.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula::runtime {

using Lock = std::unique_lock<std::mutex>;
using JobPointer = std::shared_ptr<Job>;

Lock schedule_lock();

struct Access {
  ByteRange addresses;  // the host's, wherever the bytes are
  bool writes = false;
  const Backend* place = nullptr;  // whose own memory is touched; null for the host's
  bool borrowed = false;
  std::weak_ptr<void> owner = {};

  // Freed memory may be handed out again, and a failure must not stick to its addresses.
  bool is_live() const { return borrowed || !owner.expired(); }
  bool meets(const Access& other) const { return addresses.overlaps(other.addresses) && is_live() && other.is_live(); }
};

Access access_of(const BufferState& buffer, bool writes, const Backend* place = nullptr);

struct Job {
  enum class Kind : std::uint8_t {
    work,    // a kernel, copy, fill or model
    wait,    // Queue::wait_for
    upload,  // these two are added by the runtime
    download,
  };

  Kind kind = Kind::work;
  std::shared_ptr<const Backend> backend;  // of the device that does it
  Action action;
  std::vector<std::byte*> addresses;
  // Not the Buffers themselves: chip memory must come back when the user lets go, whatever the threads have reached.
  std::vector<std::shared_ptr<void>> memory;
  std::vector<Access> accesses;
  JobPointer awaited;               // by a wait
  std::vector<JobPointer> follows;  // conflicting work in other lanes
  JobPointer before_on_device;      // the job before it on its simulated device, which takes one at a time
  uint64_t lane = 0;                // its serial number
  uint64_t number = 0;              // counts jobs, over all lanes
  std::exception_ptr error;         // set before it runs if it depends on failed work
  std::atomic<bool> done = false;
  bool orphaned = false;  // it failed, and its queue is gone
  Turn turn;
  Outcome outcome;  // a real device's job takes no modelled time, but passes on that of the work before it
  std::chrono::steady_clock::time_point started, ended;
  std::condition_variable finished;

  bool is_simulated() const { return backend->is_simulated(); }
  bool is_on_gpu() const { return backend->target().kind == DeviceKind::gpu; }
  bool is_transfer() const { return kind == Kind::upload || kind == Kind::download; }
  // In any memory.
  bool writes_any(std::span<const Access> others) const;
  // Whether the two must keep their order. A transfer changes no value, so it meets only work in the same memory.
  bool conflicts_with(const Job& other) const;
  void wait_until_done(Lock& lock);
};

}  // namespace tegula::runtime
