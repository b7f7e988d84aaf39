// A spelled-out norm or softmax divides each element by a figure of its row. One division for the row is enough, since
// the reciprocal of a square root, or of a softmax's sum, neither overflows nor vanishes.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

bool is_reduction(Value value, Reduction reduction, Value of) {
  return value->op == Op::reduce && value->as<attr::Reduce>().reduction == reduction && value->operands[0] == of;
}

// Whether `x` is exp(y - max y), and the divisor its sum along the same axes.
bool is_softmax(Value x, Value divisor) {
  if (!is_reduction(divisor, Reduction::sum, x) || !x->is(Opcode::exp) || !x->operands[0]->is(Opcode::sub))
    return false;
  const Values& shifted = x->operands[0]->operands;
  const Value greatest = unbroadcast(shifted[1]);
  return is_reduction(greatest, Reduction::max, shifted[0]) &&
         greatest->as<attr::Reduce>().axes == divisor->as<attr::Reduce>().axes;
}

}  // namespace

Value multiply_by_reciprocals(Builder& builder, Value node) {
  if (!node->is(Opcode::div) || node->dtype != f32 || node->operands[1]->op != Op::broadcast) return nullptr;
  const ops::Tensor x(builder, node->operands[0]), divisor(builder, unbroadcast(node->operands[1]));
  const bool is_norm = divisor.value()->is(Opcode::sqrt) && !divisor.value()->is_constant;
  return is_norm || is_softmax(x.value(), divisor.value()) ? (x * (1 / divisor)).value() : nullptr;
}

}  // namespace tegula::graph
