#pragma once

#include <span>
#include <vector>

#include "plan/launch.hpp"

namespace tegula::graph {

// For a chain of evaluated steps. Each is a kernel of its own.
std::vector<ScheduledKernel> schedule_for_gpu(std::span<const Step> chain, const Target& target, bool merges);

}  // namespace tegula::graph
