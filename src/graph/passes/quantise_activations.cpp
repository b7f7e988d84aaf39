// Where a model permits it, a matmul with quantised weights takes its rows as bytes, and so runs on integer dot
// products. Siblings share the rounding, since equal ops are merged.

#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value quantise_activations(Builder& builder, Value node) {
  if (node->op != Op::block_scaled_matmul) return nullptr;
  auto family = std::get<kernels::BlockScaledMatmul>(node->as<attr::Anchor>().family);
  if (!family.may_take_bytes || family.takes_bytes) return nullptr;
  family.takes_bytes = true;
  Values operands = node->operands;
  const Dim &rows = node->shape[0], &blocks = operands[2]->shape[0];
  operands[0] = builder.anchor_with_side(kernels::QuantiseRows{family.block}, {operands[0]}, i8,
                                         {rows, blocks * family.block}, f32, {rows, blocks});
  operands.push_back(builder.written(operands[0], 0));
  return builder.anchor(family, operands, node->dtype, node->shape);
}

}  // namespace tegula::graph
