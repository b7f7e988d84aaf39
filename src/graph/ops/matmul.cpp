#include "graph/ops/matmul.hpp"

#include <algorithm>

namespace tegula::graph::ops {
namespace {

Dims batch_of(const Dims& shape) { return {shape.begin(), shape.end() - 2}; }

Dims with_matrix(Dims batch, const Dim& rows, const Dim& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

bool keeps_matrices(Value reshape) {
  const Dims &from = reshape->operands[0]->shape, &to = reshape->shape;
  return from.size() > 2 && std::equal(to.end() - 2, to.end(), from.end() - 2);
}

bool transposes_matrices(Tensor x) {
  Integers swapped = x.axes_from(0);
  std::swap(swapped.end()[-2], swapped.back());
  return x.value()->op == Op::transpose && x.value()->as<attr::Transpose>().order == swapped;
}

// A batch of matrices that repeats along some batch axes, with those axes kept apart.
std::optional<Tensor> with_repeats_apart(Tensor matrices) {
  const Value node = matrices.value();
  if (node->rank() < 3 || !node->is_view()) return std::nullopt;
  if (node->op == Op::broadcast) return matrices;
  const Tensor operand = matrices.with(node->operands[0]);
  if (node->op == Op::reshape && keeps_matrices(node)) return with_repeats_apart(operand);
  const std::optional<Tensor> apart = transposes_matrices(matrices) ? with_repeats_apart(operand) : std::nullopt;
  return apart ? std::optional(apart->moved(-1, -2)) : std::nullopt;
}

}  // namespace

Tensor decompose_dot(const Node& node, Tensor a, Tensor b) {
  const Dims batch = batch_of(node.shape);
  const Dim &rows = a.extent(-2), &depth = a.extent(-1), &columns = b.extent(-1);
  const auto multiplied = [&](Tensor left, Tensor right) {
    const Dims shape = with_matrix(batch_of(left.shape()), left.extent(-2), columns);
    return a.with(a.builder().anchor(kernels::Matmul{}, {left.value(), right.value()}, node.dtype, shape))
        .reshape(node.shape);
  };
  // Constant weights are packed once, and all the batch's rows go through them together.
  if (b.value()->is_constant && product(batch_of(b.shape())) == 1)
    return multiplied(a.reshape({product(batch) * rows, depth}), b.reshape({depth, columns}));
  const Tensor left = a.broadcast(with_matrix(batch, rows, depth));
  // Grouped heads read their shared keys and values in place.
  if (const std::optional<Tensor> apart = batch == batch_of(b.shape()) ? with_repeats_apart(b) : std::nullopt;
      apart && apart->rank() > b.rank())
    return multiplied(left.reshape(with_matrix(batch_of(apart->shape()), rows, depth)), *apart);
  return multiplied(left, b.rank() == 2 ? b : b.broadcast(with_matrix(batch, depth, columns)));
}

}  // namespace tegula::graph::ops
