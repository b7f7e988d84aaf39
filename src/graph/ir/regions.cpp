#include "graph/ir/regions.hpp"

namespace tegula::graph {

Regions::Regions(const Graph& graph) : heads_(graph.nodes.size()) {
  for (const auto& node : graph.nodes) {
    Value& head = heads_[node->id];
    if (node->op == Op::loop || node->op == Op::carried) {
      head = node->operands.empty() ? nullptr : node->operands[0];
    } else if (node->op == Op::repeat || node->op == Op::after) {
      head = of(node->operands[0]);
    } else {
      // The operands' loops lie one inside another, and an inner one starts later.
      for (const Value operand : node->operands)
        if (of(operand) != nullptr && (head == nullptr || of(operand)->id > head->id)) head = of(operand);
    }
  }
}

}  // namespace tegula::graph
