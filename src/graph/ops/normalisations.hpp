#pragma once

// Softmax and norms. Each gives f32 or wider.

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

Tensor softmax(Tensor x, const Integers& axes);
Tensor log_softmax(Tensor x, const Integers& axes);

struct Standardised {
  Tensor values, mean, deviation;
};
// Brings a tensor to variance 1 over these axes, and to mean 0 if `centres`.
Standardised standardise(Tensor x, const Integers& axes, double epsilon, bool centres = true);
Tensor scale_and_shift(Tensor x, Tensor scale, std::optional<Tensor> shift);

// Of a `softmax`, a `layer_norm` or an `rms_norm` op.
Tensor decompose_normalisation(const Node& node, Tensor x);

}  // namespace tegula::graph::ops
