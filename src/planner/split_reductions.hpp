#pragma once

// A few very long reductions, such as a batch norm's, would be a few tasks that each stride through all of memory.

#include <optional>
#include <vector>

#include "graph/ir/dim.hpp"

namespace tegula::graph {

struct Step;

// A length that provably divides the extent into several parts: the largest in this range, or else a symbol.
std::optional<Dim> even_part(const Dim& extent, int64_t least, int64_t most);

// Steps that do the same, in which tasks reduce parts of the first axis. The step itself, if that would not help.
std::vector<Step> split_reduction(Step step);

}  // namespace tegula::graph
