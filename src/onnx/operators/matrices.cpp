#include <cmath>

#include "onnx/operators.hpp"

namespace tegula::onnx::operators {
namespace {

Tensor matmul(Tensor a, Tensor b) { return a.with(a.builder().matmul(a.value(), b.value())); }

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

}  // namespace tegula::onnx::operators
