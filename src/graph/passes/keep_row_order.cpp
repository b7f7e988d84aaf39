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

// Which transposes are worth taking out, given the extent of the outer of the two axes.
struct Wanted {
  Dim outer;
  bool only_swaps;  // of those two axes, and nothing else

  bool operator()(Value turned) const { return turned->shape[0] == outer && (!only_swaps || swaps_rows(turned)); }
};

// The same for a matmul of such a matrix, and for element-wise ops on its result.
Value computed_swapped(Builder& builder, Value value, const Wanted& is_wanted, int ops_left = most_ops) {
  if (value->op == Op::broadcast) return value->operands[0]->shape[0] == 1 ? value : nullptr;
  if (builder.uses(value) != 1 || ops_left == 0) return nullptr;
  if (value->op == Op::dot) {
    const std::optional<Tensor> left = with_rows_swapped({builder, value->operands[0]});
    if (!left || !is_wanted(value->operands[0]->operands[0])) return nullptr;
    return builder.with_operands(value, {left->value(), value->operands[1]});
  }
  if (value->op != Op::elementwise) return nullptr;
  Values operands;
  for (const Value operand : value->operands)
    if (operands.emplace_back(computed_swapped(builder, operand, is_wanted, ops_left - 1)) == nullptr) return nullptr;
  return builder.with_operands(value, std::move(operands));
}

bool is_computed_matrix(Value value) {
  return value->rank() == 2 && !value->is_constant && (value->op == Op::dot || value->op == Op::elementwise);
}

}  // namespace

Value keep_row_order(Builder& builder, Value node) {
  if (swaps_rows(node) && node->operands[0]->op == Op::reshape && builder.uses(node->operands[0]) == 1) {
    const Value matrix = node->operands[0]->operands[0];
    const bool has_same_rows = is_computed_matrix(matrix) && matrix->shape[1] == node->shape[2];
    return has_same_rows ? computed_swapped(builder, matrix, {node->shape[1], false}) : nullptr;
  }
  // Where the rows are split again, the result is turned in place of the operand. Its readers take any order.
  if (node->op != Op::reshape || node->rank() < 3 || !is_computed_matrix(node->operands[0])) return nullptr;
  const Value matrix = node->operands[0];
  const std::optional<Dim> inner = node->shape[0] == 0 ? std::nullopt : exact_div(matrix->shape[0], node->shape[0]);
  const Value swapped = inner ? computed_swapped(builder, matrix, {node->shape[0], true}) : nullptr;
  if (swapped == nullptr) return nullptr;
  return Tensor(builder, swapped).reshape({*inner, node->shape[0], matrix->shape[1]}).moved(0, 1).value();
}

}  // namespace tegula::graph
