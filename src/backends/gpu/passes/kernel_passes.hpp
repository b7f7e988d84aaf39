#pragma once

// The passes on the GPU-level IR, each in the file of its name. pipeline.cpp puts them in order.

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/kernel.hpp"

namespace tegula::gpu {

void release_slots(Kernel& kernel, const Dialect& dialect);
void await_mmas(Kernel& kernel, const Dialect& dialect);
void join_rings(Kernel& kernel, const Dialect& dialect);
void place_barriers(Kernel& kernel, const Dialect& dialect);
void take_turns(Kernel& kernel, const Dialect& dialect);
void read_weights_early(Kernel& kernel, const Dialect& dialect);
void suit_pocl(Kernel& kernel, const Dialect& dialect);

}  // namespace tegula::gpu
