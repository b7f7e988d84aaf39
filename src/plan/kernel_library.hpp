#pragma once

// Turns scheduled steps into a call of a kernel.

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "plan/call.hpp"
#include "runtime/backend.hpp"

namespace tegula::graph {

// One kernel for one step, or for several in a nest.
struct ScheduledKernel {
  std::vector<Step> stages;
  std::vector<Schedule> schedules;
  std::optional<kernels::Nest> nest = {};
  kernels::Division<int64_t> division = {};
  kernels::Prediction prediction = {};
  std::vector<std::string> declined = {};

  bool is_in_scratch(size_t stage, size_t argument) const;
  std::string name() const;
  // What tells it apart from other ways to run the same steps: a nest's division, and then each stage's tiles.
  std::vector<Shape> numbers() const;
  std::string text() const;
};

// Where a storage starts.
using Bases = std::function<std::byte*(const Storage&)>;

// A tensor of a fixed layout, in a constant storage.
Buffer locate(const Tensor& tensor);
Buffer buffer_of(const Dims& elements, DType type, Symbols symbols);

// A model's kernels, one for each kernel key. Safe from many threads.
class KernelLibrary {
 public:
  // The interpreter computes small constants, and the folder, whose kernels can use the host's memory, the others.
  KernelLibrary(Device device, Device interpreter, Device folder)
      : device_(std::move(device)), interpreter_(std::move(interpreter)), folder_(std::move(folder)) {}

  const Device& device() const { return device_; }
  // The stages are narrowed to the box, and their storages are among those given.
  Call call_of(ScheduledKernel scheduled, const Storages& storages, const Box& box);
  // For evaluated steps. It compiles the kernel if need be.
  runtime::Launch bind(const ScheduledKernel& scheduled, const Bases& bases) { return bind(scheduled, bases, device_); }
  // For a device whose tiles must fit in a core's memory, of which they aim to take so many bytes. It compiles the
  // kernel.
  ScheduledKernel fit(const Step& step, int64_t bytes);
  // Runs a step whose arguments are all constant.
  void run_now(const Step& step);

 private:
  const Kernel& kernel(const ScheduledKernel& scheduled);
  runtime::Launch bind(const ScheduledKernel& scheduled, const Bases& bases, const Device& device);

  Device device_;
  Device interpreter_;
  Device folder_;
  std::mutex mutex_;
  std::map<KernelKey, Kernel> kernels_;
};

}  // namespace tegula::graph
