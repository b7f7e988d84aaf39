#pragma once

// Warp specialisation. A phase with TMA loads (`fetch` ops) has one more warpgroup, the *producer*. One of its threads
// runs ahead through the tasks, and does only the fetches and what they depend on. Each fetch has a *ring* of slots,
// and each slot two barriers in shared memory, which say that it is full and that it is empty again.

#include <unordered_set>

#include "backends/gpu/codegen/tiles.hpp"
#include "backends/gpu/program.hpp"

namespace tegula::gpu {

// Places the rings, adds their boxes to the program, and gives the kernel's further parameters.
Texts open_rings(Tiles& tiles, const ir::Module& module, const ir::Op& phase, Program& program);
// Throws a device error unless they are scalar arithmetic, loops and branches.
std::unordered_set<const ir::Op*> producer_ops(const ir::Op& phase);
// Writes the branch between the two roles. Gives how many blocks fit in a multiprocessor.
int64_t emit_roles(Tiles& tiles, const std::function<void()>& produce, const std::function<void()>& consume);

void start_tma_load(Tiles& tiles, const ir::Op& fetch);
void await_tma_load(Tiles& tiles, const ir::Op& fetch);
// Gives the producer the oldest slot, if the consumers hold more than `kept`.
void release_slot(Tiles& tiles, Ring& ring, int kept);

}  // namespace tegula::gpu
