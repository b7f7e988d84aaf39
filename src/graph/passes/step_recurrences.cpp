// A recurrent layer's steps wait for each other, so one task that takes a sequence through them all uses a single core.
// If a step is worth a barrier, the layer becomes a loop over a kernel for one step, whose tasks share out its weights.

#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value step_recurrences(Builder& builder, Value node) {
  constexpr int64_t fewest_weights = 1 << 17;
  if (node->op != Op::recurrence) return nullptr;
  const auto& layer = std::get<kernels::Recurrence>(node->as<attr::Anchor>().family);
  const int64_t hidden = node->shape.back().constant().value_or(0);
  if (layer.gates() * hidden * hidden < fewest_weights) return nullptr;
  ops::Tensors operands;
  for (const Value operand : node->operands) operands.emplace_back(builder, operand);
  const auto step = [&](ops::Tensor count, const ops::Tensors& history) {
    ops::Tensors own = operands;
    own.front() = history[0];
    own.push_back(count);
    return ops::Tensors{ops::anchor(kernels::RecurrenceStep{layer}, own, node->dtype, node->shape)};
  };
  // The first also sets the initial state, which is the result if there are no steps.
  return ops::iterate(maximum(operands[1].extent(1), 1), {operands[0]}, step)[0].value();
}

}  // namespace tegula::graph
