#pragma once

// A cache that the executor has made may share its memory with the next one only if the run appends to it, and so
// changes nothing that the caller can see. For an `extend`, data decides that. It must be known before the outputs are
// made, so the few nodes that decide it run first, as a graph of their own.

#include <optional>
#include <vector>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

struct AppendTest {
  Graph graph;                 // its outputs are booleans, all of which must hold
  std::vector<size_t> inputs;  // the places of its inputs among the whole graph's
};

// Nothing if the graph has no `extend` of an input that could grow.
std::optional<AppendTest> append_test_of(const Graph& graph);

}  // namespace tegula::graph
