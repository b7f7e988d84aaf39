#pragma once

#include "backends/cpu/codegen/tiles.hpp"

namespace tegula::cpu {

void emit_scaled_mma(Tiles& tiles, const ir::Op& op);

}  // namespace tegula::cpu
