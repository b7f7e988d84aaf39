#pragma once

#include "graph/ops/tensor.hpp"

namespace tegula::graph::ops {

// The decomposition of a `dot`: a `matmul` anchor, in the views that give its operands the form that its kernel takes.
Tensor decompose_dot(const Node& node, Tensor a, Tensor b);

}  // namespace tegula::graph::ops
