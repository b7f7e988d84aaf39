#pragma once

#include "backends/gpu/dialect.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// Needs finish-async. Has pipeline-loops fetch the tensor cores' operands some trips ahead, through scratches that are
// marked as slots. Each of its copies becomes an `async` of a load and a store, which lower-views can take.
void pipeline_operands(ir::Module& module, const Dialect& dialect);

}  // namespace tegula::gpu
