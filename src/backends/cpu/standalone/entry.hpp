#pragma once

// The part of a standalone program that runs on the caller's thread, before any kernel.

#include "backends/cpu/standalone/features.hpp"
#include "backends/cpu/standalone/thread_team.hpp"

namespace tegula::cpu {

// The run's values lie in the workspace, after the arena.
inline int64_t values_end(const Standalone& program) {
  return program.arena_bytes + static_cast<int64_t>((program.first_formula() + program.formulas.size()) * sizeof(Word));
}

// Adds NAME_run, and grants the features to all that it calls once it has tested for them.
void emit_entry(LLVMModuleRef module, const Machine& machine, const Standalone& program, const ThreadTeam& team,
                LLVMValueRef work, LLVMValueRef weights);

}  // namespace tegula::cpu
