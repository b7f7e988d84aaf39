#pragma once

// The microkernel's block on AMX: 2 x 2 tiles of sums, each 16 x 16, which stay in their registers for a whole batch.

#include "backends/cpu/matmul/microkernel.hpp"

namespace tegula::cpu::amx {

inline constexpr int64_t block_rows = 32;

// It never depends on the rows, which would make a sum's order depend on the schedule.
bool suits(const Machine& machine, const Microkernel& kernel);
int64_t spare_bytes(const Microkernel& kernel);
// Blocks run between these two.
void configure(const Emitter& out, const Microkernel& kernel);
void release(const Emitter& out);
void emit_block(const Emitter& out, const Microkernel& kernel, const BlockCall& call, int64_t width);

}  // namespace tegula::cpu::amx
