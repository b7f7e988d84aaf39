#pragma once

#include <atomic>
#include <future>

#include "tegula/interrupt.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

// A blocking call that hands its work to a queue must still poll on the caller's thread, and pass an interrupt on to
// the queue's.
class InterruptRelay {
 public:
  // The job's own poll. It throws once the caller's has.
  void stop_if_interrupted() const;
  // The job calls this last, so that the caller need not sleep until its next poll.
  void job_is_done() { done_.set_value(); }
  // As Event::wait. If the caller's poll throws, so does this, once the job has stopped.
  void wait(const Event& job);

 private:
  std::atomic<bool> is_interrupted_ = false;
  std::promise<void> done_;
};

}  // namespace tegula::runtime
