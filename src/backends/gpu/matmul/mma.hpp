#pragma once

// An `mma` op, in whichever way suits its types and its shape.

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

// Why it cannot run on tensor cores, given enough threads. Empty if it can.
std::string_view tensor_core_obstacle(const Dialect& dialect, const ir::Op& mma);
inline bool suits_tensor_cores(const Dialect& dialect, const ir::Op& mma) {
  return tensor_core_obstacle(dialect, mma).empty();
}
// Whether it reads its factors as Operands, which can be fetched ahead: on tensor cores, or by blocks of multiply-adds.
bool takes_operands(const Dialect& dialect, const ir::Op& mma);
// Whether it must have both operands with K contiguous.
bool needs_k_major(const Dialect& dialect, const ir::Op& mma);

// What a factor is, apart from a transposition and from the merging of its leading axes.
struct Factor {
  explicit Factor(const ir::Value* tile);

  const ir::Value* source;
  bool is_transposed = false;
};

Layout product_layout(const Tiles& tiles, const ir::Op& mma);
// Puts a tile in shared memory for good, if only an mma reads it.
bool keep_as_operand(Tiles& tiles, const ir::Value* tile);
void emit_mma(Tiles& tiles, const ir::Op& mma);

}  // namespace tegula::gpu
