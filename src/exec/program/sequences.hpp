#pragma once

// Sequences are lists that the host keeps. Only joining or stacking one copies any tensor.

#include "exec/program/values.hpp"
#include "graph/ir/program.hpp"

namespace tegula::graph::host {

ValuePtr apply(const SequenceOp& op, const ValuePtrs& operands, const TensorMover& tensors);

}  // namespace tegula::graph::host
