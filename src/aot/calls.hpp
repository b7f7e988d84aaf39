#pragma once

// Schedules a plan for a whole box of extents at once.

#include <variant>

#include "aot/box.hpp"
#include "plan/launch.hpp"

namespace tegula::aot {

// The value of one of the library's parameters.
struct Passed {
  size_t parameter;
};

// A tensor with no storage gives only its extents.
using Operand = std::variant<Dim, Passed, graph::Tensor>;

// Its Dims are narrowed to the box.
struct Call {
  const Kernel* kernel;
  std::vector<Operand> operands = {};
  Dim condition = 1;
};

// With outputs that are dense, and never grow in place.
void drop_kv_caches(graph::Plan& plan);

// The schedules are the best for the largest extents, on so many threads as the device has.
std::vector<Call> calls_in(const Box& box, const graph::Plan& plan, graph::KernelLibrary& kernels, const Device& device,
                           bool merges);

}  // namespace tegula::aot
