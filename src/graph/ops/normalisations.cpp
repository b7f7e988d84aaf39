#include "graph/ops/normalisations.hpp"

namespace tegula::graph::ops {
namespace {

Tensor less_maximum(Tensor x, const Integers& axes) { return x - x.reduce(Reduction::max, axes); }

// One division for a whole row, and for its gradient. The reciprocal of a softmax's sum, or of a square root, neither
// overflows nor vanishes.
Tensor normalised(Tensor x, Tensor divisor) {
  return x.dtype() == f32 && x.shape() != divisor.shape() ? x * (1 / divisor) : x / divisor;
}

}  // namespace

Tensor softmax(Tensor x, const Integers& axes) {
  const Tensor weights = exp(less_maximum(x.widened(), axes));
  return normalised(weights, weights.reduce(Reduction::sum, axes));
}

Tensor log_softmax(Tensor x, const Integers& axes) {
  const Tensor shifted = less_maximum(x.widened(), axes);
  return shifted - log(exp(shifted).reduce(Reduction::sum, axes));
}

Standardised standardise(Tensor x, const Integers& axes, double epsilon, bool centres) {
  const Tensor wide = x.widened(), mean = wide.mean(axes), centred = centres ? wide - mean : wide;
  const Tensor deviation = sqrt((centred * centred).mean(axes) + epsilon);
  return {normalised(centred, deviation), centres ? mean : mean.number(0).broadcast(mean.shape()), deviation};
}

Tensor scale_and_shift(Tensor x, Tensor scale, std::optional<Tensor> shift) {
  const auto fitted = [&](Tensor parameter) { return parameter.cast(x.dtype()).broadcast(x.shape()); };
  return shift ? fma(x, fitted(scale), fitted(*shift)) : x * fitted(scale);
}

}  // namespace tegula::graph::ops
