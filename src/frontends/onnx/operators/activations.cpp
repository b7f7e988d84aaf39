#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

// Applies a formula to the node's input, rounding only its result to a 16-bit type.
template <class Formula>
Tensor activate(Node& node, Formula formula) {
  const Tensor x = node.input(0);
  return formula(x.widened()).cast(x.dtype());
}

Tensor exponential_linear(Tensor x, double alpha) { return select(x > 0, x, alpha * exp_minus_one(x)); }

}  // namespace

Tensor hard_sigmoid(Tensor x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Results Relu(Node& node) { return maximum(node.input(0), 0); }
Results Sigmoid(Node& node) { return sigmoid(node.input(0)); }
Results Tanh(Node& node) { return tanh(node.input(0)); }
Results Softplus(Node& node) { return activate(node, graph::ops::softplus); }

Results Celu(Node& node) {
  const double alpha = node.real("alpha", 1);
  return activate(node, [&](Tensor x) { return select(x < 0, alpha * exp_minus_one(x / alpha), x); });
}

Results Elu(Node& node) {
  return activate(node, [&](Tensor x) { return exponential_linear(x, node.real("alpha", 1)); });
}

Results Selu(Node& node) {
  const double alpha = node.real("alpha", 1.67326324F), gamma = node.real("gamma", 1.05070099F);
  return activate(node, [&](Tensor x) { return gamma * exponential_linear(x, alpha); });
}

Results Gelu(Node& node) {
  if (node.choice("approximate", {"none", "tanh"}) == "none") return elementwise(Opcode::gelu, {node.input(0)});
  return activate(node, graph::ops::gelu_by_tanh);
}

Results HardSigmoid(Node& node) {
  return activate(node, [&](Tensor x) { return hard_sigmoid(x, node.real("alpha", 0.2F), node.real("beta", 0.5F)); });
}

Results HardSwish(Node& node) {
  return activate(node, [](Tensor x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
}

Results LeakyRelu(Node& node) {
  return activate(node, [&](Tensor x) { return select(x > 0, x, x * node.real("alpha", 0.01F)); });
}

Results Mish(Node& node) { return activate(node, graph::ops::mish); }

Results PRelu(Node& node) {
  const Tensor x = node.input(0);
  return select(x > 0, x, x * node.input(1).broadcast(x.shape()));
}

Results Shrink(Node& node) {
  const Tensor input = node.input(0), x = is_float(input.dtype()) ? input.widened() : input.cast(f64);
  const double bias = node.real("bias", 0), threshold = node.real("lambd", 0.5F);
  return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0)).cast(input.dtype());
}

Results Softsign(Node& node) {
  return activate(node, [](Tensor x) { return x / (abs(x) + 1); });
}

Results Swish(Node& node) {
  return activate(node, [&](Tensor x) { return x * sigmoid(x * node.real("alpha", 1)); });
}

Results ThresholdedRelu(Node& node) {
  return activate(node, [&](Tensor x) { return select(x > node.real("alpha", 1), x, 0); });
}

}  // namespace tegula::onnx::operators
