// Exporters scale attention's keys before the matmul, which is a pass over all of them. Scaling its scores afterwards
// is free, since it joins the matmul's epilogue.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value scale_scores(Builder& builder, Value node) {
  if (node->op != Op::dot) return nullptr;
  const Value keys = node->operands[1];
  if (!keys->is(ir::Opcode::mul) || keys->dtype != f32 || keys->rank() <= 2 || !keys->operands[0]->is_view())
    return nullptr;
  const std::optional<double> scale = uniform_number(keys->operands[1]);
  if (!scale || !(*scale >= gentlest_scale && *scale <= 1)) return nullptr;
  return (ops::Tensor(builder, builder.matmul(node->operands[0], keys->operands[0])) * *scale).value();
}

}  // namespace tegula::graph
