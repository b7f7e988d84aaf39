#include "graph/ops/normalisations.hpp"

#include <algorithm>

namespace tegula::graph::ops {
namespace {

Tensor less_maximum(Tensor x, const Integers& axes) { return x - x.reduce(Reduction::max, axes); }

// One division for a whole row, and for its gradient. The reciprocal of a softmax's sum, or of a square root, neither
// overflows nor vanishes.
Tensor normalised(Tensor x, Tensor divisor) {
  return x.dtype() == f32 && x.shape() != divisor.shape() ? x * (1 / divisor) : x / divisor;
}

Tensor spelled_out_softmax(Tensor x, const Integers& axes) {
  const Tensor weights = exp(less_maximum(x, axes));
  return normalised(weights, weights.reduce(Reduction::sum, axes));
}

Standardised spelled_out_norm(Tensor x, const Integers& axes, double epsilon, bool centres) {
  const Tensor mean = x.mean(axes), centred = centres ? x - mean : x;
  const Tensor deviation = sqrt((centred * centred).mean(axes) + epsilon);
  return {normalised(centred, deviation), centres ? mean : mean.number(0).broadcast(mean.shape()), deviation};
}

// In order, each once, and none negative.
Shape canonical_axes(Tensor x, const Integers& axes) {
  Shape chosen;
  for (const int64_t axis : x.axes_from(0))
    if (std::ranges::any_of(axes, [&](int64_t given) { return x.axis(given) == x.axis(axis); })) chosen.push_back(axis);
  return chosen;
}

Tensor named(Op op, Attributes attributes, Tensor x) {
  return x.with(x.builder().composite(op, std::move(attributes), {x.value()}, x.dtype(), x.shape()));
}

}  // namespace

Tensor softmax(Tensor x, const Integers& axes) {
  spelled_out_softmax(x.widened(), axes);  // checks the operand. Nothing will read those nodes
  return named(Op::softmax, attr::Softmax{canonical_axes(x, axes)}, x.widened());
}

Tensor log_softmax(Tensor x, const Integers& axes) {
  const Tensor shifted = less_maximum(x.widened(), axes);
  return shifted - log(exp(shifted).reduce(Reduction::sum, axes));
}

// If the mean or the deviation is read, the op's decomposition builds equal nodes, which become one.
Standardised standardise(Tensor x, const Integers& axes, double epsilon, bool centres) {
  Standardised result = spelled_out_norm(x.widened(), axes, epsilon, centres);
  result.values =
      named(centres ? Op::layer_norm : Op::rms_norm, attr::Norm{canonical_axes(x, axes), epsilon}, x.widened());
  return result;
}

Tensor decompose_normalisation(const Node& node, Tensor x) {
  if (node.op == Op::softmax) return spelled_out_softmax(x, node.as<attr::Softmax>().axes);
  const auto& [axes, epsilon] = node.as<attr::Norm>();
  return spelled_out_norm(x, axes, epsilon, node.op == Op::layer_norm).values;
}

Tensor scale_and_shift(Tensor x, Tensor scale, std::optional<Tensor> shift) {
  const auto fitted = [&](Tensor parameter) { return parameter.cast(x.dtype()).broadcast(x.shape()); };
  return shift ? fma(x, fitted(scale), fitted(*shift)) : x * fitted(scale);
}

}  // namespace tegula::graph::ops
