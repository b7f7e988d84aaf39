#include "base/fibers.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <exception>
#include <utility>

#include "base/error.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace tegula {
namespace {

// As much as a thread has. Only the pages that are touched take memory.
constexpr size_t stack_bytes = size_t{8} << 20;
constexpr size_t guard_bytes = size_t{1} << 20;

struct Context {
  ucontext_t registers{};
  const void* stack = nullptr;
  size_t size = 0;
  void* sanitizer_fiber = nullptr;  // ThreadSanitizer keeps a call stack for each
};

// AddressSanitizer must be told of each change of stack. It says which stack was left.
void arrive([[maybe_unused]] void* saved, [[maybe_unused]] Context& from) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &from.stack, &from.size);
#endif
}

void switch_context(Context& from, Context& to, [[maybe_unused]] bool for_good = false) {
  void* saved = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(for_good ? nullptr : &saved, to.stack, to.size);
#endif
#ifdef __SANITIZE_THREAD__
  from.sanitizer_fiber = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(to.sanitizer_fiber, 0);
#endif
  swapcontext(&from.registers, &to.registers);
  arrive(saved, to);
}

// makecontext passes only ints.
thread_local Fiber* entering = nullptr;

}  // namespace

struct Fiber::State {
  static void enter() {
    Fiber& fiber = *entering;
    State& state = *fiber.state_;
    arrive(nullptr, state.outside);
    state.started = true;
    try {
      state.body(fiber);
    } catch (...) {
      state.thrown = std::current_exception();
    }
    state.done = true;
    switch_context(state.inside, state.outside, true);
  }

  std::function<void(Fiber&)> body;
  void* mapping = nullptr;
  Context inside, outside;
  std::exception_ptr thrown;
  bool started = false;
  bool done = false;
  bool abandoned = false;
};

Fiber::Fiber(std::function<void(Fiber&)> body) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.body = std::move(body);
  state.mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (state.mapping == MAP_FAILED) fail(ErrorKind::device, "there is no memory for a task's stack");
  mprotect(state.mapping, guard_bytes, PROT_NONE);
  void* const stack = static_cast<std::byte*>(state.mapping) + guard_bytes;
  state.inside.stack = stack;
  state.inside.size = stack_bytes;
  getcontext(&state.inside.registers);
  state.inside.registers.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = stack_bytes};
  makecontext(&state.inside.registers, State::enter, 0);
#ifdef __SANITIZE_THREAD__
  state.inside.sanitizer_fiber = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
  state_->abandoned = true;
  if (state_->started && !state_->done) switch_context(state_->outside, state_->inside);
#ifdef __SANITIZE_THREAD__
  __tsan_destroy_fiber(state_->inside.sanitizer_fiber);
#endif
  munmap(state_->mapping, guard_bytes + stack_bytes);
}

void Fiber::resume() {
  if (done()) return;
  entering = this;
  switch_context(state_->outside, state_->inside);
  if (state_->thrown) std::rethrow_exception(std::exchange(state_->thrown, nullptr));
}

bool Fiber::done() const { return state_->done; }

bool Fiber::suspend() {
  if (!state_->abandoned) switch_context(state_->inside, state_->outside);
  return !state_->abandoned;
}

}  // namespace tegula
