#pragma once

#include "backends/cpu/codegen/tiles.hpp"

namespace tegula::cpu {

// Copies the elements from `begins` up to `ends` of a tile of this shape, between memories with any strides.
void copy_box(const Tiles& tiles, const Memory& to, const Memory& from, const Shape& shape, const Regs& begins,
              const Regs& ends);

}  // namespace tegula::cpu
