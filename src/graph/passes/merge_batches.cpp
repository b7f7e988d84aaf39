// A batch of matmuls by one matrix, as a 1 x 1 convolution is, becomes a single tall one. A GPU's tiles are taller than
// the rows of one image, so that pays even where it takes a copy. Decomposing does the same for constant weights.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {

Value merge_batches(Builder& builder, Value node) {
  if (node->op != Op::dot || node->rank() == 2 || node->operands[1]->rank() != 2) return nullptr;
  const Value a = node->operands[0];
  const Value rows = builder.reshape(a, {product(std::span(a->shape).first(a->rank() - 1)), a->shape.back()});
  return builder.reshape(builder.matmul(rows, node->operands[1], node->dtype), node->shape);
}

}  // namespace tegula::graph
