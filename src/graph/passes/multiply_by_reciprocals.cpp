// Dividing each element by the same square root, as a norm that was not raised does, needs only one division: the
// reciprocal of a square root neither overflows nor vanishes.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value multiply_by_reciprocals(Builder& builder, Value node) {
  if (!node->is(ir::Opcode::div) || node->dtype != f32 || node->operands[1]->op != Op::broadcast) return nullptr;
  const ops::Tensor x(builder, node->operands[0]), divisor(builder, unbroadcast(node->operands[1]));
  return divisor.value()->is(ir::Opcode::sqrt) && !divisor.value()->is_constant ? (x * (1 / divisor)).value() : nullptr;
}

}  // namespace tegula::graph
