// An op that reads a row-wise kernel's result through a reshape cannot join that kernel. So it is computed in the shape
// from before, and reshaped afterwards. A reduction that drops its axes is the usual case.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

Dims without_ones(Dims shape) {
  std::erase(shape, 1);
  return shape;
}

// Null if the operand might need a copy to have that shape.
Value in_shape(Builder& builder, Value operand, const Dims& shape) {
  if (uniform_value(operand) && product(unbroadcast(operand)->shape) == 1)
    return builder.broadcast(builder.reshape(unbroadcast(operand), {}), shape);
  const bool had_shape = operand->op == Op::reshape && operand->operands[0]->shape == shape;
  const bool is_alike = operand->op != Op::broadcast && without_ones(operand->shape) == without_ones(shape);
  return had_shape || is_alike ? builder.reshape(operand, shape) : nullptr;
}

bool is_row_wise(Value value) {
  return !value->is_constant && (value->op == Op::reduce || value->op == Op::elementwise);
}

// As a cast of a norm's weights is. It had better join its reader, than draw that away from another kernel.
bool is_from_inputs_alone(Value value) {
  return value->op == Op::elementwise &&
         std::ranges::all_of(value->operands, [](Value operand) { return root_of(operand)->kind() == OpKind::source; });
}

}  // namespace

Value sink_reshapes(Builder& builder, Value node) {
  if (node->op != Op::elementwise || node->is_constant) return nullptr;
  const bool has_home = std::ranges::any_of(node->operands, is_row_wise);
  const auto reshaped = std::ranges::find_if(node->operands, [&](Value operand) {
    return operand->op == Op::reshape && is_row_wise(operand->operands[0]) &&
           !(has_home && is_from_inputs_alone(operand->operands[0]));
  });
  if (reshaped == node->operands.end()) return nullptr;
  Values operands;
  for (const Value operand : node->operands)
    if (operands.emplace_back(in_shape(builder, operand, (*reshaped)->operands[0]->shape)) == nullptr) return nullptr;
  return builder.with_operands(node, std::move(operands));
}

}  // namespace tegula::graph
