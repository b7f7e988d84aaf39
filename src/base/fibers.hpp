#pragma once

#include <functional>
#include <memory>

namespace tegula {

// A body with a stack of its own, which runs on the calling thread whenever it is resumed.
class Fiber {
 public:
  // The body does not start until the first `resume`.
  explicit Fiber(std::function<void(Fiber&)> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Lets a suspended body end: see `suspend`.
  ~Fiber();

  // Runs the body until it suspends or ends, and throws what it throws.
  void resume();
  bool done() const;

  // For the body: goes back to whoever resumed it. False means that the fiber is being destroyed. The body must then
  // return or throw, and what it throws is dropped. Not for use in a catch block, whose state belongs to the thread.
  [[nodiscard]] bool suspend();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula
