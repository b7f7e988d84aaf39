#pragma once

// A few very long reductions, such as a batch norm's, would be a few tasks that each stride through all of memory.

#include <optional>
#include <vector>

#include "graph/ir/dim.hpp"

namespace tegula::graph {

struct Step;

// Steps that do the same, in which tasks reduce parts of the first axis. The step itself, if that would not help.
std::vector<Step> split_reduction(Step step, bool is_on_gpu);

}  // namespace tegula::graph
