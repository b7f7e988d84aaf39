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

// Needs finish-async and simplify. Brings the operands ahead of time, through scratches that are marked as slots.
// Throws an Obstacle if TMA cannot reach one that a loop loads.
void pipeline_operands(ir::Module& module, const Dialect& dialect, Copies copies);

}  // namespace tegula::gpu
