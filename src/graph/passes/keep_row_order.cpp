// nn.MultiheadAttention turns [batch, tokens, width] into [tokens, batch, width] for its projections, and back
// afterwards. A matmul merges the two axes into its rows, so each turn would be a copy. But it treats all rows alike,
// and can as well take them in the order in which they lie.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ops::Tensor;

// A bias and an activation take fewer.
constexpr int most_ops = 12;

bool swaps_rows(Value value) {
  return value->op == Op::transpose && value->as<attr::Transpose>().order == Shape{1, 0, 2};
}

// If the matrix merges the first two axes of a transpose into its rows: the same with those two swapped.
std::optional<Tensor> with_rows_swapped(Tensor matrix) {
  if (matrix.value()->op != Op::reshape || matrix.value()->operands[0]->op != Op::transpose) return std::nullopt;
  const Tensor apart = matrix.with(matrix.value()->operands[0]);
  if (apart.rank() < 3 || apart.extent(0) * apart.extent(1) != matrix.extent(0)) return std::nullopt;
  return apart.moved(0, 1).reshape(matrix.shape());
}

// The same for a matmul of such a matrix, whose outer axis has this extent, and for element-wise ops on its result.
Value computed_swapped(Builder& builder, Value value, const Dim& outer, int ops_left) {
  if (value->op == Op::broadcast) return value->operands[0]->shape[0] == 1 ? value : nullptr;
  if (builder.uses(value) != 1 || ops_left == 0) return nullptr;
  if (value->op == Op::dot) {
    const std::optional<Tensor> left = with_rows_swapped({builder, value->operands[0]});
    if (!left || value->operands[0]->operands[0]->shape[0] != outer) return nullptr;
    return builder.with_operands(value, {left->value(), value->operands[1]});
  }
  if (value->op != Op::elementwise) return nullptr;
  Values operands;
  for (const Value operand : value->operands)
    if (operands.emplace_back(computed_swapped(builder, operand, outer, ops_left - 1)) == nullptr) return nullptr;
  return builder.with_operands(value, std::move(operands));
}

}  // namespace

Value keep_row_order(Builder& builder, Value node) {
  if (swaps_rows(node) && node->operands[0]->op == Op::reshape && builder.uses(node->operands[0]) == 1) {
    const Value matrix = node->operands[0]->operands[0];
    const bool has_same_rows = matrix->rank() == 2 && matrix->shape[1] == node->shape[2];
    return has_same_rows ? computed_swapped(builder, matrix, node->shape[1], most_ops) : nullptr;
  }
  // The result is turned in place of the operand. That is free only where its readers take any order, as attention
  // does.
  if (node->op != Op::dot || node->rank() != 2 || node->operands[0]->op != Op::reshape) return nullptr;
  const Value turned = node->operands[0]->operands[0];
  const std::optional<Tensor> left =
      swaps_rows(turned) ? with_rows_swapped({builder, node->operands[0]}) : std::nullopt;
  if (!left) return nullptr;
  const Tensor product = left->with(builder.with_operands(node, {left->value(), node->operands[1]}));
  return product.reshape({turned->shape[1], turned->shape[0], node->shape[1]}).moved(0, 1).value();
}

}  // namespace tegula::graph
