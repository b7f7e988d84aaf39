#pragma once

#include <memory>
#include <source_location>
#include <string>
#include <variant>
#include <vector>

#include "tegula/buffer.hpp"
#include "tegula/device.hpp"
#include "tegula/kernel.hpp"

namespace tegula {

namespace runtime {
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
  // Waits, then gives the time that the device spent on the work.
  double elapsed_ms() const;

 private:
  friend struct detail::Internals;
  std::shared_ptr<runtime::Job> job_;
};

namespace detail {

using Argument = std::variant<Number, Buffer, std::vector<Buffer>>;

struct KernelAt {
  KernelAt(const Kernel& submitted, Where line = Where::current()) : kernel(submitted), where(line) {}
  const Kernel& kernel;
  Where where;
};

}  // namespace detail

// Runs kernels on one device, in the order submitted. Work on other queues that touches the same memory is waited for.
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

  Device device_;
  std::shared_ptr<runtime::Worker> worker_;  // the last copy of a Queue waits for its work
};

}  // namespace tegula
