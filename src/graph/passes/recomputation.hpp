#pragma once

// On a GPU, a kernel that only widens a bias, or makes a batch norm's scale, costs far more to launch than to run. Such
// a vector is never stored: each kernel that broadcasts it computes it again, from the graph's inputs.

#include <vector>

#include "graph/ir/usage.hpp"

namespace tegula::graph {

// By node: 0 if it is stored as usual, and otherwise how many ops and loads it takes to compute again.
std::vector<size_t> find_recomputed(const Graph& graph, const Usage& usage);

// Whether the node only widens 16-bit floats, for readers that could each do that themselves. Its operand is then
// stored in its place, at half the size.
bool is_widened_by_readers(const Usage& usage, Value node);

}  // namespace tegula::graph
