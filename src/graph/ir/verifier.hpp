#pragma once

// Checks that a graph is well formed. What a guard decides once the extents are known, such as whether a reshape keeps
// the number of elements, is checked only where they are constant.

#include <string>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// Both say what is wrong, or give an empty text.
std::string fault_of(const Node& node);
// The results of each call must be consecutive.
std::string calls_fault(const Graph& graph);

// Throws an internal error for the first fault.
void verify(const Graph& graph);

}  // namespace tegula::graph
