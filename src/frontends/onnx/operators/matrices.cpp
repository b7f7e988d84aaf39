#include <algorithm>
#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

Tensor matrix(Node& node, size_t index, std::string_view transposed) {
  const Tensor x = node.input(index);
  expect(x.rank() == 2, "input {} must be a matrix, but has the shape {}", index, graph::dims_text(x.shape()));
  return node.flag(transposed) ? x.transpose({1, 0}) : x;
}

Tensor scaled(Tensor x, double factor) {
  if (!is_float(x.dtype()) && (factor != std::floor(factor) || factor < 0))
    fail(ErrorKind::unsupported, "Gemm of integers with a negative or fractional factor");
  return factor == 1 ? x : x * factor;
}

}  // namespace

Results MatMul(Node& node) { return matmul(node.input(0), node.input(1)); }

Results Gemm(Node& node) {
  const Tensor product = scaled(matmul(matrix(node, 0, "transA"), matrix(node, 1, "transB")), node.real("alpha", 1));
  const std::optional<Tensor> addend = node.optional_input(2);
  const double beta = node.real("beta", 1);
  // As in BLAS, a factor of 0 hides even a NaN.
  return addend && beta != 0 ? product + scaled(*addend, beta).broadcast(product.shape()) : product;
}

// Gaussian elimination, spelled out. Step k takes as its pivot the largest element of column k, from row k down.
Results Det(Node& node) {
  const Tensor input = node.input(0);
  expect(is_float(input.dtype()), "the input must be floating, not {}", input.dtype());
  const Dim& order = input.extent(-1);
  Dims shape(input.shape().begin(), input.shape().end() - std::min<size_t>(input.rank(), 2));
  shape.insert(shape.end(), {order, order});
  const Tensor matrices = shaped(input.widened(), shape, "the input"), rows = node.iota(order).with_rank(2);
  std::fill(shape.end() - 2, shape.end(), 1);
  const auto eliminate = [&](Tensor k, const Tensors& values) -> Tensors {
    const Tensor &x = values[0], &product = values[1];
    const auto column = [&](Tensor of) { return of.gather(k.with_rank(1), -1); };
    const Tensor best = select(rows >= k, abs(column(x)), -1).reduce(Reduction::argmax, {-2});
    const Tensor row = select(equal(rows, best), x, 0).reduce(Reduction::sum, {-2}), pivot = column(row);
    const Tensor swapped = select(equal(rows, best), x.gather(k.with_rank(1), -2), x);
    const Tensor factors = select((rows <= k) | equal(pivot, 0), 0, column(swapped) / pivot);
    return {swapped - factors * row, product * select(equal(best, k), pivot, -pivot)};
  };
  const Tensors last = iterate(order, {matrices, matrices.number(1).broadcast(shape)}, eliminate);
  return last[1].regrouped(-2, 2, {}).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
