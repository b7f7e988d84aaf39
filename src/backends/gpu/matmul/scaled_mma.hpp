#pragma once

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

int64_t threads_for_scaled_mma(const ir::Op& op);
// The one that a scaled_mma takes it in, if the value is only that op's words, scales or zero points.
std::optional<Layout> layout_as_scaled_weights(Tiles& tiles, const ir::Value* value);
void emit_scaled_mma(Tiles& tiles, const ir::Op& op);

}  // namespace tegula::gpu
