#include "graph/ir/usage.hpp"

#include "graph/ir/regions.hpp"

namespace tegula::graph {

Usage::Usage(const Graph& graph)
    : users_(graph.nodes.size()), outputs_(graph.nodes.size()), needed_(graph.nodes.size()) {
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    outputs_[graph.outputs[index].value->id].push_back(index);
    needed_[graph.outputs[index].value->id] = 1;
  }
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Value node = graph.nodes[id].get();
    if (needed_[id] == 0) continue;
    for (size_t index = 0; index < node->operands.size(); ++index) {
      const size_t operand = node->operands[index]->id;
      users_[operand].push_back(node);
      needed_[operand] = maximum(needed_[operand], needed_by(node, index));
    }
  }
}

Dim Usage::needed_by(Value user, size_t operand) const {
  if (user->op == Op::repeat && operand > repeat_first_pair && (operand - repeat_first_pair) % 2 == 1)
    return minimum(needed(user), less(0, user->operands[repeat_head]->as<attr::Loop>().iterations));
  if (user->op != Op::branch) return needed(user);
  const Dim& condition = user->as<attr::Branch>().condition;
  return minimum(needed(user), operand == 0 ? condition : 1 - condition);
}

}  // namespace tegula::graph
