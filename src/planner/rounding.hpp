#pragma once

// On a GPU, rounding each op's result to 16 bits and widening it again costs as much as the ops themselves. So a kernel
// goes on with the f32, which is also the more exact.

#include "plan/fused_op.hpp"

namespace tegula::graph {

// Clears `skips_rounding` wherever a slight change of the value could change a result by much.
void keep_telling_roundings(FusedOp& fused);

}  // namespace tegula::graph
