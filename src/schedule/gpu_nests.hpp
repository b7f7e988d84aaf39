#pragma once

// On a GPU each kernel in a chain of dependent ones costs a microsecond or two, however little it does. A step of
// decoding is mostly such waits, so two kinds of nest run several of its steps in one kernel:
//
//   streams   matmuls of the same few rows, which only stream their weights. A row-wise step that makes those rows,
//             such as a norm, is their prologue, and each task computes it again
//   in turn   steps that are too small to share among tasks. Those that depend on each other share one

#include <optional>

#include "plan/kernel_library.hpp"
#include "schedule/merge.hpp"

namespace tegula::graph {

// The steps are evaluated, and there are several.
std::optional<ScheduledKernel> gpu_nest(std::span<const Step> steps, const Target& target, const Merge& merge_part);

}  // namespace tegula::graph
