#pragma once

// Turns a step of a plan into a launch, for given values of the symbols.

#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "graph/plan.hpp"
#include "runtime/backend.hpp"

namespace tegula::graph {

using Symbols = std::span<const int64_t>;

// Whether the step's branch is taken, and it has something to write.
bool is_active(const Step& step, Symbols symbols);
// The tensor as it lies in a storage that starts at `base`.
Buffer locate(const Tensor& tensor, Symbols symbols, std::byte* base);
// A tensor of fixed shape in a constant storage.
Buffer locate(const Tensor& tensor);
Buffer buffer_of(const Dims& elements, DType type, Symbols symbols);

// A model's kernels, one for each recipe and schedule. Safe from many threads.
class KernelLibrary {
 public:
  // The interpreter computes small constants.
  KernelLibrary(Device device, Device interpreter) : device_(std::move(device)), interpreter_(std::move(interpreter)) {}

  const Device& device() const { return device_; }
  const Kernel& kernel(const Recipe& recipe, const Schedule& schedule);
  // `buffers` are the step's arguments, located. Where tiles must fit in a core's memory, this compiles the kernel.
  Schedule schedule(const Step& step, Symbols symbols, const std::vector<Buffer>& buffers, const Device& device);
  // Runs a step whose arguments are all constant.
  void run_now(const Step& step);

 private:
  Device device_;
  Device interpreter_;
  std::mutex mutex_;
  std::map<Recipe, std::map<Schedule, Kernel>> kernels_;
};

// Where the step's arguments start among the kernel's parameters.
inline constexpr size_t first_argument = 3;

// Compiles the kernel if need be. `buffers` are the step's arguments, located.
runtime::Launch bind_step(const Step& step, const Kernel& kernel, Symbols symbols, std::vector<Buffer> buffers,
                          const Device& device);

}  // namespace tegula::graph
