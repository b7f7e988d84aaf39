#pragma once

#include <memory>
#include <source_location>
#include <string>
#include <variant>
#include <vector>

#include "tegula/buffer.hpp"
#include "tegula/counters.hpp"
#include "tegula/device.hpp"
#include "tegula/kernel.hpp"

namespace tegula {

namespace runtime {
struct Executable;
struct Job;
class Worker;
}  // namespace runtime

// The completion of submitted work. A default Event is already complete.
class TEGULA_API Event {
 public:
  Event() = default;

  bool done() const;
  // Throws the work's Error if it failed.
  void wait() const;
  // These wait first. The time that the device spent on the work, which on a simulated device is modelled.
  double elapsed_ms() const;
  // Summed over all cores, but for `cycles`, which is the work's length. Only simulated devices count.
  std::int64_t count(Counter which, Space space = Space::global) const;
  // What the work's kernels keep in each on-chip memory. Empty but on a simulated device.
  std::string memory_table() const;
  // A line for each loop of the kernel: how wide it was vectorised, or why it was not. Empty but for a kernel's event.
  std::string remarks() const;

 private:
  friend class Queue;
  friend struct detail::Internals;
  std::shared_ptr<runtime::Job> job_;
  std::shared_ptr<const runtime::Backend> backend_;
  std::shared_ptr<const runtime::Executable> kernel_;
};

// Waits for them all, then gives the time from the first start to the last end, whichever queues they ran on.
TEGULA_API double elapsed_ms(const std::vector<Event>& events);

namespace detail {

using Argument = std::variant<Number, Buffer, std::vector<Buffer>>;

struct KernelAt {
  KernelAt(const Kernel& submitted, Where line = Where::current()) : kernel(submitted), where(line) {}
  const Kernel& kernel;
  Where where;
};

}  // namespace detail

// Runs kernels on one device, in the order submitted. Work on other queues that touches the same memory is waited for,
// and data is brought from wherever it is.
class TEGULA_API Queue {
 public:
  Queue() : Queue(Device()) {}
  explicit Queue(const std::string& device) : Queue(Device(device)) {}
  explicit Queue(Device device);

  // Traces and compiles the kernel if need be, and returns without waiting for the device. An argument is a Buffer, a
  // number for a Scalar, or a vector of Buffers for Args; Args in the last place also takes loose Buffers.
  template <class... Arguments>
  Event submit(detail::KernelAt kernel, const Arguments&... arguments) {
    return enqueue(kernel, {argument(arguments)...});
  }

  // Both are asynchronous, and ordered by their accesses as kernels are. The buffers of a copy have one type and shape,
  // and may overlap. The number must fit the buffer's type, as a literal must in a kernel.
  Event copy(const Buffer& to, const Buffer& from, detail::Where where = detail::Where::current());
  template <Element T>
  Event fill(const Buffer& buffer, T number, detail::Where where = detail::Where::current()) {
    return fill_with(buffer, detail::number(number), where);
  }

  // Holds back this queue's later work until the event is complete, without blocking the host. It fails if that did.
  Event wait_for(const Event& event);

  // Blocks until all submitted work is done. Throws the first failure that no wait has reported yet.
  void wait();

  const Device& device() const { return device_; }

 private:
  friend struct detail::Internals;
  template <class T>
  static detail::Argument argument(const T& value) {
    if constexpr (Element<T>) return detail::number(value);
    else return value;
  }
  Event enqueue(detail::KernelAt kernel, const std::vector<detail::Argument>& arguments);
  Event fill_with(const Buffer& buffer, detail::Number number, detail::Where where);

  Device device_;
  std::shared_ptr<runtime::Worker> worker_;  // the last copy of a Queue waits for its work
};

}  // namespace tegula
