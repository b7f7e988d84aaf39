#pragma once

#include "graph/ir/builder.hpp"

namespace tegula::graph::ops {

// What a composite op means, in other ops, on these operands. It is the reference for whatever a pass puts in the op's
// place, and what its gradient is made from. It may hold a `dot` or a `softmax`, but no other composite op.
Value decompose(Builder& builder, const Node& composite, const Values& operands);

}  // namespace tegula::graph::ops
