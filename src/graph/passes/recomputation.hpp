#pragma once

// On a GPU, a kernel that only widens a bias, or makes a batch norm's scale, costs far more to launch than to run. Such
// a vector is never stored: each kernel that broadcasts it computes it again, from the graph's inputs.

#include <vector>

#include "graph/ir/usage.hpp"

namespace tegula::graph {

// What is read later than the graph's order says must not be updated in place meanwhile. This says that it cannot be.
bool is_only_read(const Usage& usage, Value value);

// By node: 0 if it is stored as usual, and otherwise how many ops and loads it takes to compute again.
std::vector<size_t> find_recomputed(const Graph& graph, const Usage& usage);

// By node: whether it is an f32 that its readers can each make from 16-bit floats, in a few cheap steps. Those are then
// stored in its place, and take no more memory.
std::vector<bool> find_left_to_readers(const Graph& graph, const Usage& usage, const std::vector<size_t>& recomputed);

}  // namespace tegula::graph
