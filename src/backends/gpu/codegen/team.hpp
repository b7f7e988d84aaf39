#pragma once

// How many threads run a phase's tasks, and in which roles.

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/kernel.hpp"

namespace tegula::gpu {

// These two give nothing unless the number is fixed.
std::optional<int64_t> task_count(const ir::Op& phase);
std::optional<int64_t> iterations_of(const ir::Op& loop);

// But for whether its blocks are paired.
Team team_for(const Dialect& dialect, const ir::Op& phase, bool has_producer);

// How many neighbouring elements a thread has of a tile whose layout is free. The phase is lowered.
int64_t longest_run(const ir::Op& phase);

}  // namespace tegula::gpu
