#pragma once

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

int64_t threads_for_scaled_mma(const ir::Op& op);
void emit_scaled_mma(Tiles& tiles, const ir::Op& op);

}  // namespace tegula::gpu
