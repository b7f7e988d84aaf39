#pragma once

// The generators of the ops that have no regions, but for mma. Each has a file of its own.

#include "backends/cpu/codegen/tiles.hpp"

namespace tegula::cpu {

// The lowered family. It hands read_at, write_at and atomic_at to the next.
void emit_access(Tiles& tiles, const ir::Op& op);
// For a `read` that was left to its only user.
void read_into(const Tiles& tiles, const ir::Op& read, const Memory& buffer);
// `fill` computes the first extents of the value into a memory.
void emit_write(Tiles& tiles, const ir::Op& op, const std::function<void(const Memory&, const Regs&)>& fill);
void emit_scattered(Tiles& tiles, const ir::Op& op);
// Where to make a tile that `write` will store: in its window if that holds `extents` of it, or else in `buffer`.
Memory destination(const Tiles& tiles, const ir::Op& write, const Memory& buffer, const Shape& shape,
                   const Regs& extents);
void emit_rearrangement(Tiles& tiles, const ir::Op& op);
void emit_reduction(Tiles& tiles, const ir::Op& op);

}  // namespace tegula::cpu
