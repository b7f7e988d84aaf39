#pragma once

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

// Adds a PhaseFunction for one phase of a lowered module. Returns the bytes of workspace that it needs.
int64_t emit_phase(LLVMModuleRef target, const Machine& machine, const ir::Module& module, const ir::Op& phase,
                   const std::string& name, const Shape& areas);
// Gives where in the workspace each one's area starts, and then where the last ends.
Shape emit_functions(LLVMModuleRef target, const Machine& machine, const ir::Module& module);

struct Counts {
  Reg are_accepted;  // every `require` holds, and no count overflows
  Regs tasks;        // for each phase
};
// What runtime::HostCode works out, in a function that has a phase's parameters.
Counts emit_counts(const Emitter& out, const ir::Module& module);

}  // namespace tegula::cpu
