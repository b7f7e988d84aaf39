#pragma once

// Warp specialisation. A phase with TMA loads (`fetch` ops) has one more warpgroup, the *producer*. One of its threads
// runs ahead through the tasks, and does only the fetches and what they depend on. Each fetch fills a Ring.

#include <unordered_set>

#include "backends/gpu/codegen/tiles.hpp"
#include "backends/gpu/program.hpp"

namespace tegula::gpu {

using Ops = std::unordered_set<const ir::Op*>;

// Throws an Obstacle unless they are loops, branches, and scalars from arithmetic or from memory that is only read.
Ops producer_ops(const ir::Module& module, const ir::Op& phase);

// The fetches that bring the same box for a task with an even number and for the next. Empty unless it pays to run
// those two in a cluster of two blocks, where one load serves both.
Ops fetches_to_share(const Dialect& dialect, const ir::Op& phase, const Ops& of_producer);

// Places the rings, and adds their tensor maps to the kernel's parameters and to the program.
void open_rings(Tiles& tiles, const ir::Op& phase, const Ops& shared, Kernel& kernel, Program& program);

void start_tma_load(Tiles& tiles, const ir::Op& fetch);
void await_tma_load(Tiles& tiles, const ir::Op& fetch);

}  // namespace tegula::gpu
