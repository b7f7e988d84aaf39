#pragma once

// Tiles of 16-bit elements travel in pairs, since each would otherwise take a register of its own.

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

// Whether a tile in this layout can.
bool suits_pairs(const Dialect& dialect, const Layout& layout);
// An array of u32, with two slots in each.
Text declare_pairs(Source& out, const Layout& layout);
void pack(Source& out, const Registers& tile, const Text& pairs);
void unpack(Source& out, const Text& pairs, const Registers& tile, DType type);

// A tensor core leaves each thread 4 bytes of a row. If the layout is such a one, this gives the layout in which it has
// 16, for which only four neighbouring threads need to swap.
std::optional<Layout> widened(const Layout& layout);
// Both take the narrow layout.
Text widen(Source& out, const Text& pairs, const Layout& layout);
Text narrow(Source& out, const Text& pairs, const Layout& layout);

}  // namespace tegula::gpu
