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

// Gaussian elimination, spelled out. Each step takes the row with the largest first element as its pivot.
Results Det(Node& node) {
  constexpr int64_t largest = 64;
  const Tensor input = node.input(0);
  expect(is_float(input.dtype()), "the input must be floating, not {}", input.dtype());
  const int64_t order = node.fixed(input.extent(-1), "order");
  if (order > largest) fail(ErrorKind::unsupported, "Det of more than {} rows", largest);
  Dims shape(input.shape().begin(), input.shape().end() - std::min<size_t>(input.rank(), 2));
  shape.insert(shape.end(), {order, order});
  Tensor x = shaped(input.widened(), shape, "the input"), product = x.number(1);
  for (int64_t left = order; left > 0; --left) {
    const Tensor best = abs(x.slice(-1, 0, 1)).reduce(Reduction::argmax, {-2});
    const Tensor is_best = equal(node.iota(left).with_rank(2), best);
    const Tensor row = select(is_best, x, 0).reduce(Reduction::sum, {-2}), pivot = row.slice(-1, 0, 1);
    const Tensor others = select(is_best, x.slice(-2, 0, 1), x).slice(-2, 1, left - 1);
    product = product * select(equal(best, 0), pivot, -pivot);
    const Tensor factors = select(equal(pivot, 0), 0, others.slice(-1, 0, 1) / pivot);
    x = others.slice(-1, 1, left - 1) - factors * row.slice(-1, 1, left - 1);
  }
  std::fill(shape.end() - 2, shape.end(), 1);
  return product.broadcast(shape).regrouped(-2, 2, {}).cast(input.dtype());
}

}  // namespace tegula::onnx::operators
