#pragma once

#include <chrono>
#include <functional>

#include "tegula/export.hpp"

namespace tegula {

namespace detail {
// Calls the innermost poll of this thread, if it has one and it is due.
void poll_for_interrupt();
}  // namespace detail

// Lets a caller stop a model whose Loop or Scan runs for too long. While one lives, a blocking run on its thread calls
// `poll` on that thread, between trips and about once each `interval`. Whatever `poll` throws ends the run and reaches
// the caller, and the model stays usable. A kernel that has started is never interrupted.
class TEGULA_API InterruptPoll {
 public:
  static constexpr std::chrono::milliseconds interval{50};

  explicit InterruptPoll(std::function<void()> poll);
  InterruptPoll(const InterruptPoll&) = delete;
  InterruptPoll& operator=(const InterruptPoll&) = delete;
  ~InterruptPoll();

 private:
  friend void detail::poll_for_interrupt();

  std::function<void()> poll_;
  std::chrono::steady_clock::time_point due_;
  InterruptPoll* outer_;
};

}  // namespace tegula
