#pragma once

#include <functional>

#include "graph/ir/builder.hpp"

namespace tegula::graph {

// Gives what is to take a node's place, or null. The node's operands have been rewritten already. The replacement has
// the node's type, and as many elements.
using Rule = std::function<Value(Builder& builder, Value node)>;

// Applies the rule to each node that an output needs, in order, and drops the others. It is not applied again to what
// it builds. Nodes that become equal are merged, and those that become small and constant are folded.
void rewrite(Graph& graph, const Rule& rule);
// But for the inputs.
void remove_dead_nodes(Graph& graph);

}  // namespace tegula::graph
