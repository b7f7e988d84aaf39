// The tangent, and the inverse and hyperbolic functions.

#include "frontends/onnx/operators.hpp"
#include "graph/ops/maths.hpp"

namespace tegula::onnx::operators {
namespace {

Tensor rounded_once(Node& node, Tensor (*formula)(Tensor)) {
  const Tensor x = node.input(0);
  expect(is_float(x.dtype()), "the input must be floating, not {}", x.dtype());
  return formula(x.widened()).cast(x.dtype());
}

}  // namespace

Results Acos(Node& node) { return rounded_once(node, graph::ops::acos); }
Results Acosh(Node& node) { return rounded_once(node, graph::ops::acosh); }
Results Asin(Node& node) { return rounded_once(node, graph::ops::asin); }
Results Asinh(Node& node) { return rounded_once(node, graph::ops::asinh); }
Results Atan(Node& node) { return rounded_once(node, graph::ops::atan); }
Results Atanh(Node& node) { return rounded_once(node, graph::ops::atanh); }
Results Cosh(Node& node) { return rounded_once(node, graph::ops::cosh); }
Results Sinh(Node& node) { return rounded_once(node, graph::ops::sinh); }
Results Tan(Node& node) { return rounded_once(node, graph::ops::tan); }

}  // namespace tegula::onnx::operators
