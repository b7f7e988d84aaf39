#pragma once

#include <vector>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// What needs each node, and when. Nodes that no output depends on do not count as users.
class Usage {
 public:
  explicit Usage(const Graph& graph);

  // A node appears once for each operand of it that is the value.
  const Values& users(Value value) const { return users_[value->id]; }
  // Its places among the graph's outputs.
  const std::vector<size_t>& outputs(Value value) const { return outputs_[value->id]; }
  size_t count(Value value) const { return users(value).size() + outputs(value).size(); }
  // The condition under which the value is needed: 1 outside branches, and 0 if it never is.
  const Dim& needed(Value value) const { return needed_[value->id]; }
  // The condition under which a node needs this operand.
  Dim needed_by(Value user, size_t operand) const;

 private:
  std::vector<Values> users_;
  std::vector<std::vector<size_t>> outputs_;
  Dims needed_;
};

}  // namespace tegula::graph
