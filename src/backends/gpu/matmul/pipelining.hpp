#pragma once

#include "backends/gpu/dialect.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// How the tensor cores' operands reach shared memory.
enum class Copies : std::uint8_t {
  tma,           // by `fetch` ops
  asynchronous,  // by an `async` of a load and a store, which lower-views can take
  plain,         // through registers, when they are needed
};

// Needs finish-async. Has pipeline-loops bring the operands some trips ahead, through scratches that are marked as
// slots. Throws an Obstacle if one of them is out of a bulk copy's reach.
void pipeline_operands(ir::Module& module, const Dialect& dialect, Copies copies);

}  // namespace tegula::gpu
