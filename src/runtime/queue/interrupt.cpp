#include "runtime/queue/interrupt.hpp"

#include <utility>

#include "base/error.hpp"

namespace tegula {
namespace {

using Clock = std::chrono::steady_clock;

thread_local InterruptPoll* innermost_poll = nullptr;

}  // namespace

InterruptPoll::InterruptPoll(std::function<void()> poll)
    : poll_(std::move(poll)), due_(Clock::now() + interval), outer_(std::exchange(innermost_poll, this)) {}

InterruptPoll::~InterruptPoll() { innermost_poll = outer_; }

void detail::poll_for_interrupt() {
  InterruptPoll* const poll = innermost_poll;
  if (poll == nullptr || Clock::now() < poll->due_) return;
  poll->poll_();
  poll->due_ = Clock::now() + InterruptPoll::interval;
}

void runtime::InterruptRelay::stop_if_interrupted() const {
  if (is_interrupted_) fail(ErrorKind::fault, "the run was interrupted");
}

void runtime::InterruptRelay::wait(const Event& job) {
  const std::future<void> done = done_.get_future();
  try {
    // A job that fails never says that it is done.
    while (done.wait_for(InterruptPoll::interval) == std::future_status::timeout && !job.done())
      detail::poll_for_interrupt();
  } catch (...) {
    is_interrupted_ = true;
    try {
      job.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller gets the interrupt instead
    }
    throw;
  }
  job.wait();
}

}  // namespace tegula
